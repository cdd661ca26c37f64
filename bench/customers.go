package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const (
	customerCount = 20_000
	customerZipf  = 1.1
	// customerCallers are enough that a slow answer seldom holds up the next request.
	customerCallers = 512
)

func customerLimit(nodes int) setup {
	return setup{count: 20, per: time.Second, burst: 40, nodes: nodes}
}

// customerTraffic is the per-customer workload, as the simulator takes it.
func (b *bench) customerTraffic(mode policy.Mode, span time.Duration) sim.Config {
	limit := customerLimit(b.Nodes)
	limit.mode = mode
	return sim.Config{
		Rule: limit.rule(ruleName), Nodes: b.Nodes, NoGossip: true, MaxWait: b.MaxWait, Seed: 1,
		Traffic: sim.Traffic{Load: b.Load, Duration: span, Keys: customerCount, Zipf: customerZipf},
	}
}

func requestsOf(config sim.Config) ([]sim.Request, error) {
	arrivals, err := sim.Arrivals(config)
	if err != nil {
		return nil, err
	}
	return slices.Collect(arrivals), nil
}

// A playback is what a live fleet made of some requests. Its slices are in their order.
type playback struct {
	requests []sim.Request
	at, took []time.Duration
	admitted []bool

	mode             policy.Mode
	elapsed          time.Duration
	redisCPU, ownCPU time.Duration
	busiestCPU       time.Duration // of any one primary
	publishes        float64
	failures         float64
	packets, heap    float64
	counters
}

// play offers requests to a new fleet, each at its time and to its node.
func (b *bench) play(c contender, s setup, requests []sim.Request) (*playback, error) {
	f, err := b.start(c, s)
	if err != nil {
		return nil, err
	}
	defer f.close()
	for _, allow := range f.allow {
		load{4, keyNames(4 * f.nodes)}.once(allow) // opens connections
	}
	f.openMonth()
	f.spendBursts()
	runtime.GC()
	p := &playback{requests: requests, admitted: make([]bool, len(requests)), mode: f.mode, failures: -f.failures()}
	before := f.counters()
	packets, err := loopbackPackets()
	if err != nil {
		return nil, err
	}
	var used usage
	used, p.busiestCPU, err = b.store.usageDuring(func() {
		cpu, began := processCPU(), time.Now()
		p.at, p.took = openLoop(customerCallers, len(requests),
			func(i int) time.Duration { return requests[i].At },
			func(i int) { p.admitted[i] = f.allow[requests[i].Node-1](requests[i].Key) })
		p.ownCPU, p.elapsed = processCPU()-cpu, time.Since(began)
	})
	p.redisCPU, p.publishes = used.cpu, used.publishes
	p.counters, p.failures = f.counters().since(before), p.failures+f.failures()
	after, uncounted := loopbackPackets()
	p.packets, p.heap = after-packets, liveHeap()
	return p, errors.Join(err, uncounted)
}

// each returns an amount for each request.
func (p *playback) each(amount float64) float64 { return amount / float64(len(p.requests)) }

func (p *playback) microsEach(total time.Duration) float64 { return p.each(micros(total)) }

// latency returns a quantile, in microseconds.
func (p *playback) latency(q float64) float64 { return micros(quantile(slices.Clone(p.took), q)) }

func micros(span time.Duration) float64 { return span.Seconds() * 1e6 }

// score compares the decisions with those of an exact limiter, which gets each
// request at the time when the fleet did.
func (p *playback) score(config sim.Config) (*sim.Result, error) {
	scorer, err := sim.NewScorer(config)
	if err != nil {
		return nil, err
	}
	order := make([]int, len(p.requests))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(p.at[i], p.at[j]) })
	for _, i := range order {
		request := p.requests[i]
		request.At = p.at[i]
		scorer.Record(scorer.Offer(request), sim.Decision{Allowed: p.admitted[i], At: request.At})
	}
	return scorer.Result(), nil
}

func (b *bench) customers() error {
	span := b.span(75)
	b.heading("Per-customer limits", "%d nodes share %g requests/s from %d customers, Zipf %g, for %v. Each customer may have 20/s "+
		"with a burst of 40. Error is admitted over what an exact limiter admits, less 1. Latency is the time in the call. "+
		"Redis's CPU time is all that it used, with heartbeats and notices.", b.Nodes, b.Load, customerCount, customerZipf, span)
	requests, err := requestsOf(b.customerTraffic(policy.Bounded, span))
	if err != nil {
		return err
	}
	var plays []*playback
	var accuracy, cost []row
	for _, c := range []contender{weirApproximate(), weirBounded(), redisRate(), gubernator(), gubernatorGlobal()} {
		p, err := b.play(c, customerLimit(b.Nodes), requests)
		if err != nil {
			return err
		}
		rows, err := b.customerAccuracy(c.name, p, b.customerTraffic(p.mode, span))
		if err != nil {
			return err
		}
		plays, accuracy = append(plays, p), append(accuracy, rows...)
		cost = append(cost, row{
			c.name, figure(p.latency(0.5)), figure(p.latency(0.9)), figure(p.latency(0.99)),
			figure(p.microsEach(p.redisCPU)), figure(p.microsEach(p.ownCPU)), fmt.Sprint(p.failures),
		})
	}
	own, central := plays[0], plays[2]
	b.require(own.failures+central.failures <= negligible*float64(len(requests)), "%.0f fallbacks in approximate mode, and %.0f errors of redis_rate",
		own.failures, central.failures)
	b.atLeast("Customers: redis_rate's Redis CPU over approximate mode's", float64(central.redisCPU)/float64(own.redisCPU), 10, "×")
	b.atLeast("Customers: redis_rate's p90 over approximate mode's", central.latency(0.9)/own.latency(0.9), 20, "×")
	if err := b.table(row{"Contender", "p50, µs", "p90", "p99", "Redis CPU, µs each", "Own CPU, µs each", "Errors or fallbacks"}, cost); err != nil {
		return err
	}
	return b.table(row{"Contender", "Error", "Wrongly denied", "Each limited key", "Key operations a request"}, accuracy)
}

// customerAccuracy returns a contender's row and, for Weir, the simulator's for the same requests.
func (b *bench) customerAccuracy(name string, p *playback, config sim.Config) ([]row, error) {
	live, err := p.score(config)
	if err != nil {
		return nil, err
	}
	if len(p.counters) == 0 {
		return []row{accuracyRow(name, live, "")}, nil
	}
	simulated, err := sim.Run(context.Background(), config)
	if err != nil {
		return nil, err
	}
	b.atMost("Customers: live error's distance from the simulator's, "+name, 100*math.Abs(live.Error-simulated.Error), 1, " points")
	return []row{
		accuracyRow(name, live, fmt.Sprintf("%.3f", p.each(p.counters[keyOps]))),
		accuracyRow(name+", simulated", simulated, fmt.Sprintf("%.3f", p.each(float64(simulated.StoreOps)))),
	}, nil
}

func accuracyRow(name string, r *sim.Result, operations string) row {
	return row{
		name, fmt.Sprintf("%+.2f%%", 100*r.Error), fmt.Sprintf("%.2f%%", 100*float64(r.WronglyDenied)/float64(max(r.WithinLimit, 1))),
		fmt.Sprintf("%+.1f%% to %+.1f%%", 100*r.KeyErrorMin, 100*r.KeyErrorMax), operations,
	}
}
