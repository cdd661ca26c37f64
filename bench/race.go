package main

import (
	"fmt"
	"math"
	"runtime"
	"time"
)

// negligible is the part of a turn's calls that may go otherwise than the case says.
const negligible = 0.001

// A race is one case of a speed table.
type race struct {
	name string
	setup
	load
	turn   time.Duration
	expect expectation
	source string // of Weir's decisions, if the case names one
}

// An expectation is what a limiter does with a race's requests.
type expectation uint8

const (
	admitsAll expectation = iota
	deniesAll
	deniesSome
)

// A lap is one turn's figures, for each decision. Times are in nanoseconds.
type lap struct {
	wall, cpu, redisCPU, allocs float64
	fault                       error // from verify
}

// warm starts a contender and brings it to the case's steady state.
func (b *bench) warm(c contender, r race) (*fleet, error) {
	f, err := b.start(c, r.setup)
	if err != nil {
		return nil, err
	}
	r.once(f.allow[0])
	if r.expect == deniesAll {
		r.run(f.allow[0], time.Minute, int(r.count)*len(r.keys))
	}
	runtime.GC()
	warmUp := b.Duration / 4
	if r.source == "lease" { // leases take some ticks to grow to the demand
		warmUp = b.span(2)
	}
	r.run(f.allow[0], warmUp, math.MaxInt)
	return f, nil
}

// lap gives a contender one turn. It is started afresh and then closed, so that
// its background work is never charged to another.
func (b *bench) lap(c contender, r race) (lap, error) {
	f, err := b.warm(c, r)
	if err != nil {
		return lap{}, err
	}
	defer f.close()
	var l lap
	var calls, admitted float64
	before := f.counters()
	redisCPU, err := b.store.cpuDuring(func() {
		mallocs, cpu, began := memStats().Mallocs, processCPU(), time.Now()
		calls, admitted = r.run(f.allow[0], r.turn, math.MaxInt)
		l.wall, l.cpu = float64(time.Since(began))/calls, float64(processCPU()-cpu)/calls
		l.allocs = float64(memStats().Mallocs-mallocs) / calls
	})
	l.redisCPU = float64(redisCPU) / calls
	l.fault = r.verify(c, f, before, calls, admitted)
	return l, err
}

// validLap repeats a turn that was not its case, as after a stall of the
// machine, and says so. The third in a row voids the section.
func (b *bench) validLap(c contender, r race) (lap, error) {
	for attempt := 1; ; attempt++ {
		l, err := b.lap(c, r)
		if err != nil || l.fault == nil || attempt == 3 {
			b.require(l.fault == nil, "%s, %s: %v", r.name, c.name, l.fault)
			return l, err
		}
		fmt.Fprintf(b.out, "\nA turn was repeated: %s, %s: %v.\n", r.name, c.name, l.fault)
	}
}

// verify says how a contender's turn was not the case that it claims to be.
func (r race) verify(c contender, f *fleet, before counters, calls, admitted float64) error {
	counted, expect := f.counters().since(before), r.expect
	if c.name == floor().name {
		expect = admitsAll
	}
	switch failures := float64(f.errors.Load()) + counted["fallback"]; {
	case failures > negligible*calls:
		return fmt.Errorf("%.0f errors or fallbacks in %.0f calls", failures, calls)
	case !expect.met(calls, admitted):
		return fmt.Errorf("admitted %.0f of %.0f", admitted, calls)
	case len(f.weirs) > 0 && r.source != "" && counted[r.source] < 0.99*calls:
		return fmt.Errorf("only %.0f of %.0f decisions have the source %q", counted[r.source], calls, r.source)
	}
	return nil
}

func (e expectation) met(calls, admitted float64) bool {
	some, all := admitted > negligible*calls, calls-admitted <= negligible*calls
	return [...]bool{admitsAll: all, deniesAll: !some, deniesSome: some && !all}[e]
}

// race returns each contender's medians.
func (b *bench) race(r race, contenders []contender) ([]lap, error) {
	laps, err := interleave(b.Rounds, len(contenders), func(i int) (lap, error) { return b.validLap(contenders[i], r) })
	medians := make([]lap, len(laps))
	for i, own := range laps {
		var wall, cpu, redisCPU, allocs []float64
		for _, l := range own {
			wall, cpu = append(wall, l.wall), append(cpu, l.cpu)
			redisCPU, allocs = append(redisCPU, l.redisCPU), append(allocs, l.allocs)
		}
		medians[i] = lap{wall: median(wall), cpu: median(cpu), redisCPU: median(redisCPU), allocs: median(allocs)}
	}
	return medians, err
}
