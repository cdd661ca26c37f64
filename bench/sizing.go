package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

const (
	sizingNodes = 4
	busyRate    = 25 // requests per second for a busy key, on each node
	scaleUp     = 4  // from the load that gives a rule to the load that checks it
)

// A demand is traffic, and the key operations per second that it should cost.
type demand struct {
	name string
	setup
	perSecond, predicted float64
	key                  func(i int) string
}

// A redisLoad is what Redis did in each second.
type redisLoad struct{ keyOps, roundTrips, cpuMicros float64 }

func busyKeys(n int) demand {
	keys := keyNames(n)
	return demand{
		name:      fmt.Sprintf("%d busy keys", n),
		setup:     setup{count: 1000, per: time.Second, nodes: sizingNodes, strict: true, patient: true},
		perSecond: float64(n * sizingNodes * busyRate),
		predicted: float64(n*sizingNodes) / engine.DefaultSyncInterval.Duration().Seconds(),
		key:       func(i int) string { return keys[i/sizingNodes%n] },
	}
}

func sparseKeys(perSecond int) demand {
	return demand{
		name:      fmt.Sprintf("%d asks/s", perSecond),
		setup:     setup{count: 10, per: policy.Day, nodes: sizingNodes, strict: true, patient: true},
		perSecond: float64(perSecond), predicted: float64(perSecond), key: keyName,
	}
}

func (b *bench) sizing() error {
	b.heading("Sizing Redis", "%d nodes at tolerance 0. A busy key should cost one key operation per node and sync interval, and "+
		"an ask one. The smaller load of each kind gives the CPU time of an operation, and so predicts the larger.", sizingNodes)
	var rows []row
	for _, pair := range [][]demand{{busyKeys(100), busyKeys(100 * scaleUp)}, {sparseKeys(1000), sparseKeys(1000 * scaleUp)}} {
		var perOp float64
		for i, d := range pair {
			l, err := b.redisLoad(d)
			if err != nil {
				return err
			}
			predicted := ""
			if i > 0 {
				predicted = percent(d.predicted * perOp / 1e6)
			}
			perOp = l.cpuMicros / l.keyOps
			rows = append(rows, row{
				d.name, figure(d.predicted), figure(l.keyOps), figure(l.keyOps / l.roundTrips), figure(perOp), predicted, percent(l.cpuMicros / 1e6),
			})
		}
	}
	return errors.Join(b.table(row{
		"Load", "Operations/s, predicted", "Measured", "Per round trip", "CPU, µs each", "Part of a core, predicted", "Measured",
	}, rows), b.recordSizes())
}

func (b *bench) redisLoad(d demand) (redisLoad, error) {
	f, err := b.start(weir(), d.setup)
	if err != nil {
		return redisLoad{}, err
	}
	defer f.close()
	sent := 0
	offer := func(span time.Duration) {
		sent += len(pace(manyCallers, d.perSecond, span, func(i int) {
			if !f.allow[i%f.nodes](d.key(sent + i)) {
				f.errors.Add(1)
			}
		}))
	}
	offer(b.span(5))
	before, began := f.counters(), time.Now()
	cpu, err := b.store.cpuDuring(func() { offer(b.span(15)) })
	seconds, counted := time.Since(began).Seconds(), f.counters().since(before)
	b.require(f.failures() <= negligible*float64(sent), "%s: %.0f denials or fallbacks in %d calls", d.name, f.failures(), sent)
	return redisLoad{counted[keyOps] / seconds, counted[roundTrips] / seconds, cpu.Seconds() * 1e6 / seconds}, err
}

func (b *bench) recordSizes() error {
	fmt.Fprint(b.out, "\nRedis's `used_memory` for records of one token bucket and no lease.\n")
	var rows []row
	var perRecord float64
	for i, records := range []int{b.Keys / 50, scaleUp * b.Keys / 50} {
		bytes, err := b.recordBytes(records)
		if err != nil {
			return err
		}
		predicted := ""
		if i > 0 {
			predicted = figure(perRecord * float64(records) / 1e6)
		}
		perRecord = bytes / float64(records)
		rows = append(rows, row{fmt.Sprint(records), figure(perRecord), predicted, figure(bytes / 1e6)})
	}
	return b.table(row{"Records", "Bytes each", "MB, predicted", "Measured"}, rows)
}

// recordBytes is what emptying Redis of some records frees, and so leaves out
// connections and scripts.
func (b *bench) recordBytes(records int) (float64, error) {
	s := sparseKeys(0).setup
	s.nodes = 1
	f, err := b.start(weir(), s)
	if err != nil {
		return 0, err
	}
	defer f.close()
	load{manyCallers, keyNames(records)}.once(f.allow[0])
	f.stop()
	ctx := context.Background()
	stored, err1 := b.store.DBSize(ctx).Result()
	b.require(stored >= int64(records), "Redis holds %d of %d records", stored, records)
	full, err2 := b.store.number("Memory", "used_memory")
	err3 := b.store.FlushAll(ctx).Err()
	empty, err4 := b.store.number("Memory", "used_memory")
	return full - empty, errors.Join(err1, err2, err3, err4)
}
