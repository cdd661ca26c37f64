package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/sim"
)

// A costCase is a limit in approximate mode and its traffic, with the part of redis_rate's
// Redis CPU that Weir aims at, or zero.
type costCase struct {
	name string
	setup
	traffic sim.Traffic
	target  float64
}

func (b *bench) workloads() []costCase {
	zipf := func(load float64) sim.Traffic {
		return sim.Traffic{Load: load, Keys: customerCount, Zipf: customerZipf}
	}
	return []costCase{
		{"15/s, burst 45", setup{count: 15, per: time.Second, burst: 45, nodes: b.Nodes}, zipf(1.2 * b.Load), 0.1},
		{"6/s", setup{count: 6, per: time.Second, nodes: b.Nodes}, zipf(b.Load), 0.2},
		{"20/s and 100k/month", setup{count: 20, per: time.Second, burst: 40, monthly: 100_000, nodes: b.Nodes}, zipf(b.Load), 0.2},
		{"100k/min, at a cost of 2,000", setup{count: 100_000, per: time.Minute, cost: 2000, nodes: b.Nodes}, zipf(b.Load), 0},
		{"12/min, all keys over it", setup{count: 12, per: time.Minute, nodes: b.Nodes * 15 / 2}, sim.Traffic{Load: b.Load / 2, Keys: int(0.3 * b.Load)}, 0.5},
	}
}

func (b *bench) cost() error {
	span := b.span(100)
	b.heading("What Redis pays", "Redis's CPU time for each request in approximate mode, in µs, over %v. The last row's keys start with "+
		"their bursts spent. Under the quota, each customer has made one request before, as in most of a month. redis_rate has the first limit only. The floor is a script that reads and writes as many keys as Weir did, "+
		"and that each node calls once a sync interval.", span)
	var rows []row
	for _, w := range b.workloads() {
		w.traffic.Duration, w.patient = span, true
		r, err := b.costOf(w)
		if err != nil {
			return err
		}
		rows = append(rows, r)
	}
	return b.table(row{"Limit", "Nodes", "Requests/s", "Key operations a request", "Calls/s", "Published/s", "Weir", "redis_rate", "Floor", "Weir over redis_rate"}, rows)
}

func (b *bench) costOf(w costCase) (row, error) {
	requests, err := requestsOf(sim.Config{Rule: w.rule(ruleName), Nodes: w.nodes, Seed: 1, Traffic: w.traffic})
	if err != nil {
		return nil, err
	}
	if w.traffic.Zipf == 0 {
		w.spent = w.traffic.Keys
	}
	own, err := b.play(weirApproximate(), w.setup, requests)
	if err != nil {
		return nil, err
	}
	central, err := b.play(redisRate(), w.setup, requests)
	if err != nil {
		return nil, err
	}
	floor, err := b.floorCost(w.nodes, own.counters[keyOps], w.traffic.Duration)
	b.require(own.failures+central.failures <= negligible*float64(len(requests)), "%s: %.0f errors or fallbacks", w.name, own.failures+central.failures)
	part := float64(own.redisCPU) / float64(central.redisCPU)
	if w.target > 0 {
		b.atMost("Redis CPU over redis_rate's, "+w.name, part, w.target, "×")
	}
	return row{
		w.name, strconv.Itoa(w.nodes), figure(w.traffic.Load), fmt.Sprintf("%.3f", own.each(own.counters[keyOps])),
		figure(own.counters[roundTrips] / own.elapsed.Seconds()), figure(own.publishes / own.elapsed.Seconds()),
		figure(own.microsEach(own.redisCPU)), figure(central.microsEach(central.redisCPU)), figure(own.microsEach(floor)), fmt.Sprintf("%.2f×", part),
	}, err
}

// openMonth has each customer make its first request of the month, which costs Redis more, and waits for the reports.
func (f *fleet) openMonth() {
	if f.monthly == 0 || len(f.weirs) == 0 {
		return
	}
	for key := range customerCount {
		f.allow[key%f.nodes](strconv.Itoa(key + 1))
	}
	time.Sleep(10 * time.Second) // after which no node goes by what it learnt from them
}

// spendBursts has some keys use up their bursts, at instants spread over the time in which one request refills.
func (f *fleet) spendBursts() {
	for key := range f.spent {
		for i := range int(f.capacity()) {
			f.allow[(key+i)%f.nodes](strconv.Itoa(key + 1))
		}
		time.Sleep(f.per / time.Duration(f.count) / time.Duration(max(f.spent, 1000)))
	}
}

// floorCost returns Redis's CPU time for so many key operations, if a fleet did nothing else.
func (b *bench) floorCost(nodes int, operations float64, span time.Duration) (time.Duration, error) {
	script := redis.NewScript(`for _, key in ipairs(KEYS) do redis.call('SET', key, (redis.call('GET', key) or 0) + 1, 'PX', 60000) end return 0`)
	interval := engine.DefaultSyncInterval.Duration()
	calls, failures := max(int(span/interval), 1), make([]error, nodes)
	keysEach := operations / float64(nodes*calls)
	used, err := b.store.cpuDuring(func() {
		var running sync.WaitGroup
		for node := range nodes {
			running.Go(func() {
				client := b.store.connect()
				defer func() { _ = client.Close() }()
				time.Sleep(interval * time.Duration(node) / time.Duration(nodes))
				for call := 0; call < calls && failures[node] == nil; call++ {
					keys := make([]string, int(keysEach+rand.Float64()))
					for i := range keys {
						keys[i] = strconv.Itoa(rand.IntN(customerCount))
					}
					failures[node] = script.Run(context.Background(), client, keys).Err()
					time.Sleep(interval)
				}
			})
		}
		running.Wait()
	})
	b.store.FlushAll(context.Background())
	return used, errors.Join(err, errors.Join(failures...))
}
