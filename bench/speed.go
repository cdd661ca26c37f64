package main

import (
	"fmt"
	"time"

	"github.com/weir/weir/policy"
)

// yardsticks are the floor, and then the peers that keep to one process.
func yardsticks() []contender { return []contender{floor(), goLimiter(), timeRate()} }

// localContenders are Weir in the race's own mode, and then the yardsticks.
func localContenders() []contender { return append([]contender{weir()}, yardsticks()...) }

// onOneAndAllCores returns each race twice.
func onOneAndAllCores(keys func(callers int) load, races ...race) (both []race) {
	for _, r := range races {
		one, all := r, r
		one.name, one.load = r.name+", one goroutine", keys(1)
		all.name, all.load = r.name+", all cores", keys(allCores())
		both = append(both, one, all)
	}
	return both
}

func approximate(s setup) setup {
	s.mode = policy.Approximate
	return s
}

func (b *bench) hotRaces() []race {
	leased := roomy()
	leased.strict = true
	return onOneAndAllCores(hotLoad,
		race{name: "allowance", setup: roomy(), turn: b.Duration, source: "allowance"},
		race{name: "lease", setup: leased, turn: b.Duration, source: "lease"},
		race{name: "deny", setup: setup{count: 10, per: time.Hour}, turn: b.Duration, expect: deniesAll},
		race{name: "approximate", setup: approximate(roomy()), turn: b.Duration, source: "estimate"})
}

func (b *bench) zipfRaces() []race {
	keys := zipfKeys(b.Keys / 10)
	return onOneAndAllCores(func(callers int) load { return load{callers, keys} },
		race{name: "bounded", setup: roomy(), turn: b.span(2)},
		race{name: "approximate", setup: approximate(roomy()), turn: b.span(2), source: "estimate"},
		race{name: "approximate at 20 a second", setup: approximate(customerLimit(1)), turn: b.span(3), source: "estimate", expect: deniesSome},
		race{name: "approximate with a quota", setup: withQuota(approximate(roomy())), turn: b.span(2), source: "estimate"})
}

// withQuota gives Weir a monthly quota that no run reaches. The others have only the rate.
func withQuota(s setup) setup {
	s.monthly = 1e12
	return s
}

func (b *bench) hot() error {
	b.heading("Sixteen hot keys", "Nanoseconds of wall time for each decision, and in brackets its allocations. In bounded mode "+
		"Weir admits from its allowance at the default tolerance, and from leases at tolerance 0. The floor is a lookup in a "+
		"concurrent map, one read of the monotonic clock and one atomic add.")
	return b.localTable("Hot keys", b.hotRaces(), func(l lap) float64 { return l.wall }, func(race) float64 { return 1.5 })
}

func (b *bench) zipf() error {
	b.heading("Many keys", "%d keys, Zipf with exponent 1.01, under a roomy limit unless one is named. Nanoseconds of CPU time "+
		"for each decision, in the whole process and so with background work, and in brackets its allocations.", b.Keys/10)
	return b.localTable("Zipf", b.zipfRaces(), func(l lap) float64 { return l.cpu }, func(r race) float64 {
		if r.mode == policy.Approximate {
			return 2
		}
		return 1.5
	})
}

func (b *bench) localTable(name string, races []race, cost func(lap) float64, overFloor func(race) float64) error {
	var rows []row
	for _, r := range races {
		laps, err := b.race(r, localContenders())
		if err != nil {
			return err
		}
		cells := row{r.name}
		for _, l := range laps {
			cells = append(cells, fmt.Sprintf("%s (%.2f)", figure(cost(l)), l.allocs))
		}
		own, measure := cost(laps[0]), name+", "+r.name
		rows = append(rows, append(cells, figure(own/cost(laps[1]))+"×"))
		if r.monthly > 0 { // no peer does as much
			continue
		}
		b.atMost(measure+": time over the floor's", own/cost(laps[1]), overFloor(r), "×")
		b.atMost(measure+": time over the best peer's", own/min(cost(laps[2]), cost(laps[3])), 1, "×")
		// The count is the whole process's, and each sync allocates. So it tells what
		// a decision does only where syncs are a few in a million decisions.
		if r.expect != deniesSome {
			b.target(measure+": allocations", figure(laps[0].allocs), "0", laps[0].allocs < 0.005)
		}
	}
	return b.table(append(columns("Case", localContenders()), "Weir over floor"), rows)
}

func columns(first string, contenders []contender) row {
	names := row{first}
	for _, c := range contenders {
		names = append(names, c.name)
	}
	return names
}

func (b *bench) distributed() error {
	b.heading("Distributed peers", "One hot key, admitted on all cores. Gubernator is embedded, and at its best on the node that owns the key.")
	contenders := []contender{
		weir(), redisRate(), gubernatorGlobal(), awayFromOwner(gubernatorGlobal()), gubernator(), awayFromOwner(gubernator()),
	}
	// At a higher rate a token is lost in redis_rate's rounding, and it skips its write.
	laps, err := b.race(race{name: "hot key", setup: setup{count: 10e9, per: time.Hour}, load: oneKeyLoad(allCores()), turn: b.Duration}, contenders)
	if err != nil {
		return err
	}
	b.atLeast("Hot key: speed over redis_rate's", laps[1].wall/laps[0].wall, 300, "×")
	b.atLeast("Hot key: speed over Gubernator GLOBAL's", min(laps[2].wall, laps[3].wall)/laps[0].wall, 100, "×")
	return b.relativeTable(contenders, laps)
}

func (b *bench) relativeTable(contenders []contender, laps []lap) error {
	var rows []row
	for i, l := range laps {
		rows = append(rows, row{contenders[i].name, figure(l.wall), figure(l.allocs), figure(l.wall/laps[0].wall) + "×"})
	}
	return b.table(row{"Contender", "ns per decision", "Allocations", "Time over the first's"}, rows)
}

func (b *bench) askRace() race {
	return race{
		name: "asks", setup: setup{count: 1000, per: policy.Day, strict: true, patient: true},
		load: load{manyCallers, keyNames(20_000)}, turn: b.span(3), source: "ask",
	}
}

func (b *bench) asks() error {
	r, contenders := b.askRace(), []contender{weir(), redisRate()}
	b.heading("Every request an ask", "%d callers go round %d keys at tolerance 0, so that no key is busy enough to lease.", r.callers, len(r.keys))
	laps, err := b.race(r, contenders)
	if err != nil {
		return err
	}
	var rows []row
	for i, l := range laps {
		rows = append(rows, row{contenders[i].name, figure(1e9 / l.wall), figure(l.redisCPU / 1e3), figure(l.cpu / 1e3), figure(l.allocs)})
	}
	b.atLeast("Asks: decisions per second over redis_rate's", laps[1].wall/laps[0].wall, 1, "×")
	b.atMost("Asks: Redis CPU over redis_rate's", laps[0].redisCPU/laps[1].redisCPU, 1, "×")
	return b.table(row{"Contender", "Decisions/s", "Redis CPU, µs each", "Own CPU, µs each", "Allocations"}, rows)
}

func limitContenders() []contender {
	return []contender{weirCalled("Plan", byPlan), weirCalled("WithLimits", byLimits), weir()}
}

func (b *bench) limits() error {
	b.heading("Limits chosen for each request", "Sixteen hot keys on one goroutine. The last row uses the rule's own limits.")
	laps, err := b.race(b.hotRaces()[0], limitContenders())
	if err != nil {
		return err
	}
	return b.relativeTable(limitContenders(), laps)
}
