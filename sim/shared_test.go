package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

const sharedRun = 20 * second

// provider shares 1000/s. A key is guaranteed 10/s, and the key "interactive" 300/s.
func provider(t testing.TB) policy.Rule {
	t.Helper()
	p, err := policy.Parse([]byte("rules: {name: r, shared_limit: 1000/s, limits: 10/s, plans: {i: 300/s}, overrides: {interactive: i}}"))
	if err != nil {
		t.Fatal(err)
	}
	return p.Rules[0]
}

// team returns one key's Poisson arrivals from an instant, at the given nodes or else at any.
func team(key string, load float64, from time.Duration, nodes ...int) (requests []Request) {
	traffic := Traffic{Load: load, Duration: sharedRun - from, Keys: 1, Cost: 1}
	for r := range traffic.poisson(uint64(homeOf(key, 0, 1<<30))) {
		if r.Key, r.At = key, from+r.At; len(nodes) > 0 {
			r.Node = nodes[len(requests)%len(nodes)]
		}
		requests = append(requests, r)
	}
	return requests
}

// together returns the teams' requests up to an instant.
func together(until time.Duration, teams ...[]Request) Traffic {
	requests := slices.DeleteFunc(slices.Concat(teams...), func(r Request) bool { return r.At >= until })
	slices.SortStableFunc(requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	return Traffic{Requests: requests, Duration: until}
}

// usedFrom returns the percentage of 1000/s that was admitted from an instant.
func usedFrom(r *Result, from time.Duration) float64 {
	return float64(r.Timeline.Sum(from, r.Duration).Admitted) / (r.Duration - from).Seconds() / 10
}

func TestASharedLimitIsLentAndItsGuaranteesKept(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ batch, others []int }{"evenly": {}, "apart": {[]int{1, 2, 3, 4}, []int{5, 6, 7, 8}}} {
		batch := team("batch", 5000, 0, c.batch...)
		run := func(t *testing.T, until time.Duration, others ...[]Request) *Result {
			return simulateHealthy(t, Config{Rule: provider(t), Nodes: 8, Traffic: together(until, append(others, batch)...)})
		}
		parallel(t, name+"/batch alone", func(t *testing.T) {
			measure(t, "percent used", usedFrom(run(t, sharedRun), 2*second), 97, 101)
		})
		parallel(t, name+"/interactive beside it", func(t *testing.T) {
			interactive := team("interactive", 200, 10*second, c.others...)
			first, all := run(t, 11*second, interactive), run(t, sharedRun, interactive)
			measure(t, "its requests", all.WithinLimit, int64(len(interactive)), int64(len(interactive)))
			measure(t, "percent denied in its first second", percent(first.WronglyDenied, first.WithinLimit), 0, 5)
			measure(t, "percent denied after", percent(all.WronglyDenied-first.WronglyDenied, all.WithinLimit-first.WithinLimit), 0, 1)
			measure(t, "percent used", usedFrom(all, 10*second), 97, 101)
			measure(t, "store ops a request", ratio(all.StoreOps, all.Requests), 0, 0.15)
		})
		parallel(t, name+"/tenants beside it", func(t *testing.T) {
			var tenants [][]Request
			for i := range 50 {
				tenants = append(tenants, team(fmt.Sprint("tenant ", i), 8, 0, c.others...))
			}
			w := worldOf(t, Config{Rule: provider(t), Nodes: 8, Traffic: together(sharedRun, append(tenants, batch)...)})
			measure(t, "percent used", usedFrom(play(t, w), 2*second), 97, 101)
			var offered, denied int64
			for name, key := range w.scorer.rules[0].keys {
				if name != "batch" {
					offered, denied = offered+key.requests, denied+key.denied
				}
			}
			measure(t, "percent denied", percent(denied, offered), 0, 1)
		})
	}
}

func TestBorrowersOnDifferentNodesFareAlike(t *testing.T) {
	t.Parallel()
	for name, teams := range map[string][][]Request{
		"one node and three":  {team("a", 2000, 0, 1), team("b", 2000, 0, 2, 3, 4)},
		"a flood and a tenth": {team("a", 4000, 0, 1), team("b", 400, 0, 2)},
		"a latecomer":         {team("a", 2000, 0, 1), team("b", 2000, 3*second, 2)},
	} {
		parallel(t, name, func(t *testing.T) {
			r := simulateHealthy(t, Config{Rule: provider(t), Nodes: 4, Traffic: together(sharedRun, teams...)})
			measure(t, "the worse one's error", r.KeyErrorMin, -0.5, 0)
		})
	}
}

func TestAGuaranteeOutlastsRedis(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ batch, others []int }{"evenly": {}, "apart": {[]int{1, 2, 3, 4}, []int{5, 6, 7, 8}}} {
		parallel(t, name, func(t *testing.T) {
			traffic := together(sharedRun, team("batch", 5000, 0, c.batch...), team("interactive", 200, 0, c.others...))
			r := simulate(t, Config{Rule: provider(t), Nodes: 8, Traffic: traffic, Faults: faults(t, "redis-down@2s")})
			measure(t, "percent denied", percent(r.WronglyDenied, r.WithinLimit), 0, 1)
			measure(t, "percent used", usedFrom(r, 5*second), 95, 105)
		})
	}
}

func TestGuaranteesPastTheLimitShareItAndNobodyBorrows(t *testing.T) {
	t.Parallel()
	rule := provider(t)
	rule.Overrides = map[string]string{"a": "i", "b": "i", "c": "i", "d": "i", "e": "i"}
	teams := [][]Request{team("batch", 2000, 0)}
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		teams = append(teams, team(name, 280, 0))
	}
	w := worldOf(t, Config{Rule: rule, Nodes: 8, Traffic: together(sharedRun, teams...)})
	measure(t, "percent used", usedFrom(play(t, w), 2*second), 97, 101)
	keys := w.scorer.rules[0].keys
	measure(t, "batch, a second", float64(keys["batch"].admitted)/sharedRun.Seconds(), 0, 40)
	for name := range rule.Overrides {
		measure(t, "a guaranteed team, a second", float64(keys[name].admitted)/sharedRun.Seconds(), 180, 220)
	}
}

func TestAuditCatchesABrokenSharedLimit(t *testing.T) {
	t.Parallel()
	rule := provider(t)
	rule.Limits, rule.Tolerance = []policy.Limit{{Unlimited: true}}, new(policy.Tolerance)
	w := worldOf(t, Config{Rule: rule, Nodes: 8, Traffic: Traffic{Load: 3000, Duration: 5 * second, Keys: 10}})
	stretchLimits(w)
	r, err := w.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	measure(t, "excess", r.Excess, 1, r.Admitted)
}
