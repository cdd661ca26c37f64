package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/sim"
)

const second = time.Second

func steady(load float64, duration time.Duration, skew float64) sim.Traffic {
	return sim.Traffic{Load: load, Duration: duration, Skew: skew}
}

func moving(load float64) sim.Traffic {
	return sim.Traffic{Load: load, Duration: 120 * second, Skew: 0.9, Move: 2 * second}
}

func bucketTable(p *page) {
	p.header("Limit", "Load", "Error, 8 nodes", "Error, 64 nodes", "Key operations a request", "Waited")
	for _, c := range []struct {
		limit, load string
		traffic     sim.Traffic
	}{
		{"1000/s", "3000/s", steady(3000, 120*second, 0)},
		{"1000/s", "3000/s, skewed", steady(3000, 120*second, 0.9)},
		{"1000/s", "3000/s, skewed and moving", moving(3000)},
		{"1000/s", "800/s", steady(800, 120*second, 0)},
		{"1000/s", "800/s, skewed and moving", moving(800)},
		{"50000/s", "40000/s", steady(40000, 120*second, 0)},
		{"1000/s", "100000/s, for 30 s", steady(100000, 30*second, 0)},
		{"1000/s, burst: 50", "3000/s", steady(3000, 120*second, 0)},
		{"100/s, burst: 1000", "20000/s over 10,000 keys, Zipf 1.1, for 30 s", sim.Traffic{Load: 20000, Duration: 30 * second, Keys: 10000, Zipf: 1.1}},
		{"10/min", "100 requests in 50 ms", spike()},
		{"100/min", "100 requests in 50 ms", spike()},
	} {
		s := setup{limit: "rate: " + c.limit, traffic: c.traffic}
		small, large := p.run(s.on(8, "5%"), s.on(8, "0")), p.run(s.on(64, "5%"), s.on(64, "0"))
		p.row(c.limit, c.load, small.worstError(), large.worstError(), small[:p.Seeds].ops(), small[:p.Seeds].waited())
	}
}

func spike() (traffic sim.Traffic) {
	for i := range 100 {
		traffic.Requests = append(traffic.Requests, sim.Request{At: time.Duration(i) * 500 * time.Microsecond, Key: "k", Cost: 1})
	}
	return traffic
}

func algorithmTable(p *page) {
	p.header("Algorithm", "Error, 60000/min", "Error, 1000/s", "Key operations a request")
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log", "leaky-bucket"} {
		var onEight results
		errorOf := func(rate string, duration time.Duration) string {
			even := setup{limit: "rate: " + rate + ", algorithm: " + algorithm, traffic: steady(3000, duration, 0)}
			skewed := even
			skewed.traffic.Skew = 0.9
			small := p.run(even.on(8, "5%"), skewed.on(8, "5%"))
			onEight = append(onEight, small...)
			return append(small, p.run(even.on(64, "5%"), skewed.on(64, "5%"))...).worstError()
		}
		slow, fast := errorOf("60000/min", 600*second), errorOf("1000/s", 120*second)
		p.row("`"+algorithm+"`", slow, fast, onEight.ops())
	}
}

// ofExact returns the admissions of a stretch of a run, in percent of the exact limiter's.
func ofExact(from, to time.Duration) func(*sim.Result) float64 {
	return func(r *sim.Result) float64 {
		sum := r.Timeline.Sum(from, to)
		return percent(sum.Admitted, sum.Exact)
	}
}

func outageTable(p *page) {
	row := func(name string, traffic sim.Traffic, from time.Duration, faults ...string) {
		cells := []string{name}
		for _, noGossip := range []bool{false, true} {
			r := p.run(setup{limit: "rate: 1000/s", nodes: 8, traffic: traffic, faults: faults, noGossip: noGossip})
			cells = append(cells, r.span("%.1f%%", ofExact(from, traffic.Duration)))
		}
		p.row(cells...)
	}
	skewed, even := steady(3000, 40*second, 0.9), steady(3000, 70*second, 0)
	var flaps []string
	for at := 10; at < 70; at += 4 {
		flaps = append(flaps, fmt.Sprintf("redis-down@%ds-%ds", at, at+2))
	}
	p.header("Incident", "With gossip", "Without")
	row("Redis is down for 30 s under skewed load", skewed, 10*second, "redis-down@10s")
	row("The same, with Redis silent", skewed, 10*second, "redis-silent@10s")
	row("The same at 800/s", steady(800, 40*second, 0.9), 10*second, "redis-silent@10s")
	row("Redis is down, and the busy node changes every 2 s", moving(3000), 10*second, "redis-down@10s")
	row("Two other nodes are killed in the outage", skewed, 10*second, "redis-down@10s", "crash:2,3@15s")
	row("Redis is up and down every 2 s for a minute", even, 10*second, flaps...)
	row("Two nodes lose Redis", even, 10*second, "redis-down:1,2@10s")
	row("Two nodes lose Redis and the other nodes", even, 10*second, "isolate:1,2@10s")
	row("A node is killed while Redis is up", even, 10*second, "crash:1@10s")
}

func fleetTable(p *page) {
	p.header("Limit", "Load", "Nodes", "Error", "Key operations a second", "A request", "Waited")
	for _, c := range []struct{ limit, load int }{{1000, 3000}, {50000, 150000}} {
		for _, nodes := range []int{8, 64, 256, 1000} {
			const seconds = 30
			r := p.run(setup{limit: fmt.Sprintf("rate: %d/s", c.limit), nodes: nodes, traffic: steady(float64(c.load), seconds*second, 0)})
			p.row(fmt.Sprint(c.limit, "/s"), fmt.Sprint(c.load, "/s"), fmt.Sprint(nodes), r.worstError(),
				fmt.Sprint(r[0].StoreOps/seconds), r.ops(), r.waited())
		}
	}
}

func traceTable(p *page) {
	p.header("Trace", "Limit", "Exact", "Error, tolerance 0", "Error, tolerance 5%")
	for _, c := range []struct {
		file, limit string
		options     trace.Options
	}{
		{"apache-combined.log", "10/min", trace.Options{}},
		{"apache-combined.log", "60/min, burst: 20", trace.Options{}},
		{"azure-llm-conv.csv", "300000/min", trace.Options{Cost: "ContextTokens+GeneratedTokens"}},
		{"mooncake-conversation.jsonl", "1000000/min", trace.Options{Cost: "input_length+output_length", TimeUnit: "ms"}},
	} {
		s := setup{limit: "rate: " + c.limit}
		if s.traffic, p.err = readTrace(filepath.Join(p.Traces, c.file), c.options); p.err != nil {
			return
		}
		strict, tolerant := p.run(s.on(8, "0")), p.run(s.on(8, "5%"))
		if p.err != nil {
			return
		}
		p.row("`"+c.file+"`", c.limit, fmt.Sprint(strict[0].Exact), strict.worstError(), tolerant.worstError())
	}
}

func readTrace(path string, options trace.Options) (traffic sim.Traffic, err error) {
	file, err := os.Open(path)
	if err != nil {
		return traffic, err
	}
	defer file.Close()
	t, err := trace.Read(file, options)
	if err != nil {
		return traffic, fmt.Errorf("%s: %w", path, err)
	}
	for _, r := range t.Requests {
		traffic.Requests = append(traffic.Requests, sim.Request{At: r.At, Key: t.Keys[r.Key], Cost: r.Cost})
	}
	return traffic, nil
}
