package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const fleetSize = 8

// A workload is Poisson arrivals for one key.
type workload struct {
	name string
	setup
	load   float64 // offered over the limit
	skewed bool    // node 0 gets 80%, and the others share the rest
	heavy  bool    // contenders run one after another, not side by side
	span   time.Duration
}

// An arrival is one request, and what a contender and the exact limiter made of it.
type arrival struct {
	at, took        time.Duration
	admitted, exact bool
}

// A trial is one contender's run of a workload.
type trial struct {
	arrivals []*arrival
	failures float64
}

func fleetContenders() []contender {
	strict := contender{"Weir, tolerance 0", func(f *fleet) error {
		f.strict = true
		return weir().start(f)
	}}
	return []contender{weir(), strict, redisRate(), gubernator(), gubernatorGlobal()}
}

func fleetLimit() setup { return setup{count: 200, per: time.Second, nodes: fleetSize} }

func (b *bench) accuracy() error {
	limit, span := fleetLimit(), b.span(30)
	b.heading("Accuracy", "What %d nodes admit, over what one exact token bucket admits of the same arrivals, in one run of %v "+
		"(the flood: %v). The limit is %v, with a second's burst. Skewed sends 80%% of the requests to one node. "+
		"Weir's default tolerance is 5%%.", fleetSize, span, span/2, limit.limit().Rate)
	var rows []row
	for _, w := range []workload{
		{name: "3×, even", setup: limit, load: 3, span: span},
		{name: "3×, skewed", setup: limit, load: 3, skewed: true, span: span},
		{name: "0.8×, skewed", setup: limit, load: 0.8, skewed: true, span: span},
		{name: "flood, 50×", setup: limit, load: 50, heavy: true, span: span / 2},
		{name: "10/min, offered 50/s", setup: setup{count: 10, per: time.Minute, nodes: fleetSize}, load: 300, span: span},
	} {
		trials, err := b.trials(w, func() error { return nil })
		if err != nil {
			return err
		}
		cells := row{w.name}
		for i, t := range trials {
			b.require(t.failures <= negligible*float64(len(t.arrivals)), "%s, %s: %.0f errors or fallbacks in %d calls",
				w.name, fleetContenders()[i].name, t.failures, len(t.arrivals))
			cells = append(cells, overExact(t.arrivals))
		}
		rows = append(rows, cells)
	}
	return b.table(columns("Load", fleetContenders()), rows)
}

func (b *bench) pause() error {
	third := max(b.span(15), 100*time.Millisecond)
	b.heading("While Redis is paused", "The even load of 3× runs for %v before, during and after a SIGSTOP. Admitted over exact, by "+
		"when a request arrived. An error counts as a denial. Gubernator has no Redis to lose.", third)
	trials, err := b.trials(workload{setup: fleetLimit(), load: 3, span: 3 * third}, func() error {
		time.Sleep(third)
		return b.store.freeze(third)
	})
	if err != nil {
		return err
	}
	var rows []row
	for i, t := range trials {
		var phases [3][]*arrival
		var waits []time.Duration
		for _, a := range t.arrivals {
			phase := min(a.at/third, 2)
			if phases[phase] = append(phases[phase], a); phase == 1 {
				waits = append(waits, a.took)
			}
		}
		rows = append(rows, row{
			fleetContenders()[i].name, overExact(phases[0]), overExact(phases[1]), overExact(phases[2]),
			figure(quantile(waits, 0.5).Seconds() * 1e3), figure(quantile(waits, 1).Seconds() * 1e3), fmt.Sprint(t.failures),
		})
	}
	return b.table(row{"Contender", "Before", "During", "After", "Median wait during, ms", "Longest, ms", "Errors or fallbacks"}, rows)
}

// trials offers a workload to a fleet of each contender, while fault runs.
func (b *bench) trials(w workload, fault func() error) ([]trial, error) {
	contenders := fleetContenders()
	fleets, errs := make([]*fleet, len(contenders)), make([]error, len(contenders))
	var running sync.WaitGroup
	for i, c := range contenders {
		running.Go(func() { fleets[i], errs[i] = b.start(c, w.setup) })
	}
	running.Wait()
	for _, f := range fleets {
		if f != nil {
			defer f.close()
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	trials := make([]trial, len(fleets))
	for i, f := range fleets {
		for _, allow := range f.allow {
			allow("opens connections")
		}
		trials[i].failures = -f.failures()
	}
	for i, f := range fleets {
		running.Go(func() { trials[i].arrivals = w.offer(f) })
		if w.heavy {
			running.Wait()
		}
	}
	err := fault()
	running.Wait()
	for i, f := range fleets {
		trials[i].failures += f.failures()
	}
	return trials, err
}

// offer never waits for an answer before the next request, as clients do not.
func (w workload) offer(f *fleet) (arrivals []*arrival) {
	random, exact, began := rand.New(rand.NewPCG(1, 1)), w.exactLimiter(), time.Now()
	var answering sync.WaitGroup
	for due := time.Duration(0); due < w.span; due += time.Duration(random.ExpFloat64() / (w.load * w.perSecond()) * 1e9) {
		allow := f.allow[w.pick(random)]
		time.Sleep(due - time.Since(began))
		now := time.Now()
		a := &arrival{at: due, exact: exact.AllowN(now, 1)}
		arrivals = append(arrivals, a)
		answering.Go(func() {
			a.admitted = allow(hotKey)
			a.took = time.Since(now)
		})
	}
	answering.Wait()
	return arrivals
}

func (w workload) pick(random *rand.Rand) int {
	switch {
	case !w.skewed:
		return random.IntN(w.nodes)
	case random.Float64() < 0.8:
		return 0
	}
	return 1 + random.IntN(w.nodes-1)
}

func overExact(arrivals []*arrival) string {
	var admitted, exact float64
	for _, a := range arrivals {
		if a.admitted {
			admitted++
		}
		if a.exact {
			exact++
		}
	}
	return percent(admitted / exact)
}
