package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/sim"
)

const (
	approximate = "mode: approximate"
	perCustomer = "rate: 20/s, burst: 40"
)

func customers(load float64, duration time.Duration) sim.Traffic {
	return sim.Traffic{Load: load, Duration: duration, Keys: 50000, Zipf: 1.1}
}

func evenKeys(keys int, each float64, duration time.Duration) sim.Traffic {
	return sim.Traffic{Load: float64(keys) * each, Duration: duration, Keys: keys}
}

func fairnessHeader(p *page, first string) {
	p.header(first, "Error", "Key operations a request", "Waited", "Wrongly denied", "Each limited key", "Peak, bursts")
}

func fairnessRow(p *page, name string, s setup) {
	r := p.run(s)
	wrongly := r.each(func(r *sim.Result) float64 { return percent(r.WronglyDenied, max(r.WithinLimit, 1)) })
	least := slices.Min(r.each(func(r *sim.Result) float64 { return 100 * r.KeyErrorMin }))
	most := slices.Max(r.each(func(r *sim.Result) float64 { return 100 * r.KeyErrorMax }))
	keys := strings.ReplaceAll(fmt.Sprintf("%+.1f%% to %+.1f%%", least, most), "-", "−")
	if r[0].LimitedKeys == 0 {
		keys = "none is limited"
	}
	p.row(name, r.worstError(), r.ops(), r.waited(), fmt.Sprintf("%.3f%%", slices.Max(wrongly)), keys, r.peak())
}

func (all results) peak() string {
	return fmt.Sprintf("%.1f", slices.Max(all.each(func(r *sim.Result) float64 { return r.PeakBursts })))
}

func customerTable(p *page) {
	fairnessHeader(p, "Limit and load")
	row := func(name string, s setup) {
		s.rule = approximate
		fairnessRow(p, name, s)
	}
	usual := customers(50000, 60*second)
	sticky := usual
	sticky.Sticky = 1
	row("20/s, burst 40", setup{limit: perCustomer, nodes: 40, traffic: usual})
	if !p.NoRedis { // their gossip is too much to simulate
		row("The same on 400 nodes", setup{limit: perCustomer, nodes: 400, traffic: usual})
	}
	row("The same, with each key on one node", setup{limit: perCustomer, nodes: 40, traffic: sticky})
	row("The same, with Redis 150 ms away", setup{limit: perCustomer, nodes: 40, traffic: usual, rtts: []time.Duration{150 * time.Millisecond}})
	row("The same, with half the nodes 150 ms away", setup{
		limit: perCustomer, nodes: 40, traffic: usual, rtts: []time.Duration{time.Millisecond, 150 * time.Millisecond},
	})
	row("The same limit; 500 keys, each at 0.9×", setup{limit: perCustomer, nodes: 40, traffic: evenKeys(500, 18, 60*second)})
	row("The same limit; 500 keys, each at 1.2×", setup{limit: perCustomer, nodes: 40, traffic: evenKeys(500, 24, 60*second)})
	row("The same limit; one key floods with 100,000/s", setup{limit: perCustomer, nodes: 40, traffic: evenKeys(1, 100000, 60*second)})
	row("100/s", setup{limit: "rate: 100/s", nodes: 40, traffic: usual})
	row("6/s; 10,000/s", setup{limit: "rate: 6/s", nodes: 40, traffic: customers(10000, 60*second)})
	row("12/min; 90 nodes; 1,500 keys at 100/min, for 10 min", setup{limit: "rate: 12/min", nodes: 90, traffic: evenKeys(1500, 100.0/60, 600*second)})
	row("1000/min; 20,000/s for 180 s", setup{limit: "rate: 1000/min", nodes: 40, traffic: customers(20000, 180*second)})
	row("20/s, burst 40, and 100k/month; 3 nodes; 1,000 keys at 2/s", setup{
		limit: perCustomer + "}, {rate: 100k/month, algorithm: fixed-window", nodes: 3, traffic: evenKeys(1000, 2, 60*second),
	})
	row("5000/hour in a fixed window; 5,000/s for 20 min", setup{
		limit: "rate: 5000/hour, algorithm: fixed-window", nodes: 40, traffic: customers(5000, 1200*second),
	})
}

// smallLimitTable has the first row of customerTable in bounded mode.
func smallLimitTable(p *page) {
	fairnessHeader(p, "Setting")
	for _, rule := range []string{"tolerance: 5%", "tolerance: 100%", "max_wait: 0"} {
		fairnessRow(p, "`"+rule+"`", setup{limit: perCustomer, rule: rule, nodes: 40, traffic: customers(50000, 60*second)})
	}
}

func customerOutageTable(p *page) {
	const from, to = 10 * second, 70 * second
	on := func(nodes int, t sim.Traffic) sim.Traffic {
		t.Sticky = nodes
		return t
	}
	zipf := on(2, customers(4000, to))
	zipf.Keys = 3000
	p.header("Clients", "Bounded", "Approximate", "Bounded, no gossip", "Approximate, no gossip")
	for _, c := range []struct {
		name    string
		nodes   int
		traffic sim.Traffic
		fault   string
	}{
		{"100 customers at half their limit, each on one of 40 nodes", 40, on(1, evenKeys(100, 10, to)), "redis-silent@10s"},
		{"The same, each on all nodes", 40, evenKeys(100, 10, to), "redis-silent@10s"},
		{"30 floods of 100/s, each on one of 12 nodes", 12, on(1, evenKeys(30, 100, to)), "redis-silent@10s"},
		{"The same, each on all nodes", 12, evenKeys(30, 100, to), "redis-silent@10s"},
		{"The same, but the floods began in the outage", 12, evenKeys(30, 100, to), "redis-down@0s"},
		{"4,000/s over 3,000 keys, Zipf 1.1, each on two of 20 nodes", 20, zipf, "redis-down@10s"},
	} {
		cells := []string{c.name}
		for _, noGossip := range []bool{false, true} {
			for _, mode := range []string{"mode: bounded", approximate} {
				r := p.run(setup{limit: perCustomer, rule: mode, nodes: c.nodes, traffic: c.traffic, faults: []string{c.fault}, noGossip: noGossip})
				cells = append(cells, r.span("%.1f%%", ofExact(from, to)))
			}
		}
		p.row(cells...)
	}
}
