package main

import (
	"runtime"
	"strconv"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

const (
	ticksPerTurn    = 10 // two sweeps
	requestsPerTick = 4  // enough to keep a lease
)

// A ticker drives an engine in virtual time, against the ledger in Go.
type ticker struct {
	engine *engine.Engine
	driver *engine.Driver
	ledger allocation.Ledger
	now    allocation.Micros
	active []string

	busy  time.Duration // in the engine's Step and Complete
	syncs int
}

func (b *bench) tick() error {
	b.heading("The cost of a tick", "The engine's background work in one sync interval, in virtual time, without the "+
		"ledger's. Every active key holds a lease.")
	idle, active := b.Keys/10, b.Keys/2000
	sizes := []struct{ idle, active int }{{idle, active}, {10 * idle, active}, {idle, 10 * active}, {idle, 100 * active}}
	var tickers []*ticker
	for _, size := range sizes {
		t, err := newTicker(size.idle, size.active)
		if err != nil {
			return err
		}
		keys := t.driver.Stats(t.now).Keys
		b.require(keys == size.idle+size.active, "the engine holds %d keys, not %d", keys, size.idle+size.active)
		tickers = append(tickers, t)
	}
	turns, _ := interleave(3*b.Rounds, len(tickers), func(i int) (float64, error) {
		t := tickers[i]
		t.turn()
		b.require(t.syncs >= len(t.active)*ticksPerTurn/2, "%d active keys made only %d syncs", len(t.active), t.syncs)
		return t.busy.Seconds() * 1e6 / ticksPerTurn, nil
	})
	var rows []row
	for i, size := range sizes {
		syncs := float64(tickers[i].syncs) / ticksPerTurn
		rows = append(rows, row{strconv.Itoa(size.idle), strconv.Itoa(size.active), figure(syncs), figure(median(turns[i]))})
	}
	b.atMost("A tick with ten times the idle keys (the same, within noise)", median(turns[1])/median(turns[0]), 1.1, "×")
	b.atMost("A tick with ten times the active keys", median(turns[2])/median(turns[0]), 12, "×")
	// The smallest set fits in a core's cache, and the other two do not.
	b.atMost("A tick with ten times as many again", median(turns[3])/median(turns[2]), 12, "×")
	return b.table(row{"Idle keys", "Active keys", "Syncs per tick", "µs per tick"}, rows)
}

func newTicker(idle, active int) (*ticker, error) {
	leased := setup{count: 1000, per: time.Second, strict: true}
	e, driver, err := engine.New(engine.Config{
		Policy: &policy.Policy{Rules: []policy.Rule{roomy().rule("idle"), leased.rule("active")}},
		Node:   1, MaxKeys: idle + active, Wake: func() {},
	})
	if err != nil {
		return nil, err
	}
	t := &ticker{engine: e, driver: driver, active: keyNames(active)}
	t.stepFor(allocation.Second)
	t.offer("idle", keyNames(idle))
	t.turn()
	runtime.GC()
	return t, nil
}

func (t *ticker) turn() {
	t.busy, t.syncs = 0, 0
	for range ticksPerTurn * requestsPerTick {
		t.offer("active", t.active)
		t.stepFor(engine.DefaultSyncInterval / requestsPerTick)
	}
}

// offer makes a request for each key, and sees through those that have to ask.
func (t *ticker) offer(rule string, keys []string) {
	limiter := t.engine.Limiter(rule)
	var waiting []*engine.Request
	for _, key := range keys {
		if limiter.Try(key, 1, t.now, new(engine.Result)) {
			continue
		}
		request := &engine.Request{Checks: []engine.Check{{Limiter: limiter, Key: key, Cost: 1}}, Wake: func() {}}
		if !t.engine.Advance(request, t.now) {
			waiting = append(waiting, request)
		}
	}
	for _, request := range waiting {
		for !t.engine.Advance(request, t.now) {
			t.stepFor(1)
		}
	}
}

func (t *ticker) stepFor(span allocation.Micros) {
	for end := t.now + span; t.now < end; {
		began := time.Now()
		work := t.driver.Step(t.now)
		t.busy += time.Since(began)
		for _, batch := range work.Batches {
			reply := t.ledger.Apply(&batch.Batch, t.now+allocation.Second)
			began = time.Now()
			t.driver.Complete(batch, &reply, t.now)
			t.busy, t.syncs = t.busy+time.Since(began), t.syncs+len(batch.Syncs)
		}
		if len(work.Batches) == 0 {
			t.now = min(max(work.Next, t.now+1), end)
		}
	}
}
