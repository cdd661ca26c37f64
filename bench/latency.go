package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/policy"
)

const liveRate = 10_000 // requests per second for the exhausted key

func (b *bench) latency() error {
	b.heading("Latency", "Microseconds in `Allow`, with a read of the clock, in one run. *Syncs*: 10 nodes of 64 goroutines "+
		"offer one key 100,000 requests/s of its 1,000,000/s, for %v. *Evictions*: a table of %d keys is full, and takes "+
		"%d new keys/s beside as many requests for an exhausted key.", b.span(25), b.Keys, liveRate)
	syncs, err := b.whileSyncing()
	if err != nil {
		return err
	}
	evictions, err := b.whileEvicting()
	if err != nil {
		return err
	}
	return b.latencyTable(append(evictions, syncs))
}

func (b *bench) latencyTable(rows []row) error {
	return b.table(row{"While", "p50", "p99", "p99.9", "Max"}, rows)
}

func (b *bench) latencyRow(name string, took []time.Duration) row {
	cells := row{name}
	for _, q := range []float64{0.5, 0.99, 0.999, 1} {
		cells = append(cells, figure(quantile(took, q).Seconds()*1e6))
	}
	b.atMost("Latency, "+name+": p99", quantile(took, 0.99).Seconds()*1e6, 1000, " µs")
	return cells
}

func (b *bench) whileSyncing() (row, error) {
	f, err := b.start(weir(), setup{count: 1_000_000, per: time.Second, nodes: 10})
	if err != nil {
		return nil, err
	}
	defer f.close()
	var denied atomic.Int64
	offer := func(span time.Duration) []time.Duration {
		return pace(f.nodes*manyCallers, 100_000, span, func(i int) {
			if !f.allow[i%f.nodes](hotKey) {
				denied.Add(1)
			}
		})
	}
	offer(b.span(5))
	before := f.counters()
	took := offer(b.span(25))
	counted := f.counters().since(before)
	b.require(denied.Load() == 0, "%d requests within the limit were denied", denied.Load())
	b.require(counted["fallback"] <= negligible*float64(len(took)), "%.0f fallbacks in %d calls", counted["fallback"], len(took))
	b.require(counted[keyOps] > 0, "no sync ran")
	b.atMost("Latency, syncs: key operations in Redis", counted[keyOps]/b.span(25).Seconds(), 100, "/s")
	return b.latencyRow("syncs", took), nil
}

// A crowd is a node with a full table of idle keys, and one live key that has
// spent its only token.
type crowd struct {
	*fleet
	live func() bool
}

func (b *bench) startCrowd() (*crowd, error) {
	s := roomy()
	s.maxKeys = b.Keys + 1
	f, err := b.start(weir(), s)
	if err != nil {
		return nil, err
	}
	yearly := f.weirs[0].rule.WithLimits(policy.Limit{Rate: policy.Rate{Count: 1, Per: policy.MaxPeriod}})
	c := &crowd{f, func() bool { return yearly.Allow(context.Background(), hotKey).Allowed }}
	b.require(c.live(), "the live key's one token was denied")
	b.fill(f)
	return c, nil
}

// watch times the live key while others are dropped for a reason.
func (b *bench) watch(c *crowd, name, reason string) row {
	before, admitted := c.counters(), 0
	took := pace(1, liveRate, b.span(25), func(int) {
		if c.live() {
			admitted++
		}
	})
	counted := c.counters().since(before)
	b.require(admitted == 0, "the exhausted key was admitted %d times", admitted)
	b.require(counted[reason] > 0, "no key was dropped")
	b.require(counted["fallback"] <= negligible*float64(len(took)), "%.0f fallbacks in %d calls", counted["fallback"], len(took))
	b.atMost("Latency, "+name+": the longest", quantile(took, 1).Seconds()*1e3, 20, " ms")
	return b.latencyRow(name, took)
}

func (b *bench) whileEvicting() ([]row, error) {
	c, err := b.startCrowd()
	if err != nil {
		return nil, err
	}
	defer c.close()
	var newcomers []time.Duration
	var churn sync.WaitGroup
	churn.Go(func() {
		newcomers = pace(manyCallers, liveRate, b.span(25), func(i int) { c.allow[0](keyName(b.Keys + i)) })
	})
	live := b.watch(c, "evictions, the exhausted key", "forced")
	churn.Wait()
	return []row{live, b.latencyRow("evictions, new keys", newcomers)}, nil
}

// growth times every call that adds a key, and compares the slowest at each size.
func (b *bench) growth() error {
	const stages = 4
	b.heading("Latency while the table grows", "Microseconds in `Allow`, as one goroutine adds %d keys as fast as it can. "+
		"The maxima include the garbage collector's work.", b.Keys)
	s := roomy()
	s.maxKeys = b.Keys
	f, err := b.start(weir(), s)
	if err != nil {
		return err
	}
	defer f.close()
	took := make([]time.Duration, b.Keys)
	runtime.GC()
	for i := range took {
		key, began := keyName(i), time.Now()
		f.allow[0](key)
		took[i] = time.Since(began)
	}
	b.require(f.weirs[0].Status().Keys == b.Keys, "Weir holds %d of %d keys", f.weirs[0].Status().Keys, b.Keys)
	b.atMost("Latency, a growing table: the longest", slices.Max(took).Seconds()*1e3, 10, " ms")
	var rows []row
	for stage := range stages {
		from, to := stage*b.Keys/stages, (stage+1)*b.Keys/stages
		rows = append(rows, b.latencyRow(fmt.Sprintf("growing to %d keys", to), took[from:to]))
	}
	return b.latencyTable(rows)
}

// expiry takes a minute whatever the flags say: that is when a key counts as idle.
func (b *bench) expiry() error {
	b.heading("Latency while idle keys expire", "Microseconds in `Allow`. %d keys fall idle together, beside an exhausted key "+
		"that gets %d requests/s for %v.", b.Keys, liveRate, b.span(25))
	c, err := b.startCrowd()
	if err != nil {
		return err
	}
	defer c.close()
	if err := await("keys to expire", func() bool { return c.weirs[0].Status().Keys < b.Keys }); err != nil {
		return err
	}
	return b.latencyTable([]row{b.watch(c, "expiry", "idle")})
}
