package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

// These tests are about quotas in approximate mode, which counts them exactly and a little late.

func monthOf(count string) string {
	return "mode: approximate, limits: [{rate: " + count + "/month, algorithm: fixed-window}]"
}

func TestAQuotaIsCountedExactlyWithinTenSeconds(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{"{rate: 5M/month, algorithm: fixed-window}", "{rate: 5M/month, algorithm: sliding-window}, 100/s"} {
		for _, script := range [][]string{nil, {"lossy=30%@0s-25s"}, {"restart:1,2,3@5s", "leave:4@20s"}} {
			parallel(t, fmt.Sprint(limits, script), func(t *testing.T) {
				config := Config{Rule: approximate(t, limits), Nodes: 8, NoGossip: true, Faults: faults(t, script...)}
				config.Traffic = Traffic{Requests: steady(0, 1000, 20*ms), Duration: 30 * second}
				w := worldOf(t, config)
				measure(t, "admitted", play(t, w).Admitted, 1000, 1000)
				measure(t, "used", usedInRedis(t, w, "k"), 1000, 1000)
			})
		}
	}
}

func TestAKilledNodeLosesOnlyItsLastTenSeconds(t *testing.T) {
	t.Parallel()
	w := worldOf(t, Config{
		Rule: ruleFrom(t, monthOf("5M")), Nodes: 2, Faults: faults(t, "crash:1@30s"),
		Traffic: Traffic{Requests: steady(0, 300, 100*ms, 1), Duration: 45 * second},
	})
	play(t, w)
	measure(t, "used", usedInRedis(t, w, "k"), 200, 300)
}

func TestAQuotaIsCutOffWithinOnePercent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		quota, nodes int
		gap          time.Duration
	}{{1000, 8, 200 * ms}, {1000, 40, 5 * ms}, {10_000, 8, 20 * ms}, {10_000, 40, ms / 5}, {50_000, 12, ms / 20}} {
		parallel(t, fmt.Sprint(c), func(t *testing.T) {
			config := Config{Rule: ruleFrom(t, monthOf(strconv.Itoa(c.quota))), Nodes: c.nodes, NoGossip: true}
			config.Traffic.Requests = steady(0, c.quota*3/2, c.gap)
			measure(t, "percent of the quota", percent(simulateLocal(t, config).Admitted, int64(c.quota)), 100, 101)
		})
	}
}

func TestCustomersWhoMoveToASmallerPlanKeepOnlyTheirUse(t *testing.T) {
	t.Parallel()
	for _, period := range []string{"month", "hour"} {
		for _, algorithm := range []policy.Algorithm{policy.TokenBucket, policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog} {
			parallel(t, fmt.Sprint(period, " ", algorithm), func(t *testing.T) {
				tier := func(count string) string {
					return fmt.Sprintf("[{rate: %s/%s, algorithm: %s}]", count, period, algorithm)
				}
				r := simulateLocal(t, Config{
					Rule: ruleFrom(t, "mode: approximate, limits: "+tier("50M")+", plans: {small: "+tier("2k")+"}"), Nodes: 8, NoGossip: true,
					Traffic: Traffic{Load: 1000, Keys: 50, Duration: 30 * second},
					Match: func(checks []Check, _ int, r Request) []Check {
						return append(checks, Check{Key: r.Key, Cost: 1, Plan: map[bool]string{true: "small"}[r.At > 25*second]})
					},
				})
				measure(t, "denied", r.Denied, 0, 0)
			})
		}
	}
}

func TestANewNodeAdmitsNothingOfASpentQuota(t *testing.T) {
	t.Parallel()
	s := scriptOf(t, monthOf("100k"), 2, "join:3@40s")
	s.spend(1, 101, 1000)
	measure(t, "admitted", s.until(41100*ms).spend(3, 200, 1), 0, 0)
}

func TestAnOldViewSendsNobodyAway(t *testing.T) {
	t.Parallel()
	s := scriptOf(t, "mode: approximate, limits: [{rate: 5M/day, algorithm: fixed-window}]", 8)
	var reserved []*engine.Check
	for node := 1; node <= 8; node++ {
		reserved = append(reserved, s.until(time.Duration(node)*second).call(node, engine.Admit, 600_000))
	}
	s.until(10 * second)
	for i, r := range reserved {
		r.Settle("k", -100_000, s.until(s.now.Duration() + second).nodes[7-i].clock())
	}
	s.until(50 * second)
	for node := 1; node <= 8; node++ {
		measure(t, "admitted", s.until(s.now.Duration()+second).spend(node, 1, 110_000), 110_000, 110_000)
	}
}

func TestRemainingLacksOnlyTheTenSecondsBeforeANodesLastRequest(t *testing.T) {
	t.Parallel()
	const limit, nodes = 10_000_000, 4
	for _, mode := range []string{"approximate", "bounded"} {
		s, random := scriptOf(t, "mode: "+mode+", limits: [{rate: 10M/month, algorithm: fixed-window}]", nodes), rand.New(rand.NewPCG(1, 1))
		var served []time.Duration
		var last [nodes]time.Duration
		known := 0
		for range 2000 {
			node := min(int(random.ExpFloat64()*0.8), nodes-1) // the last one is seldom asked
			c := s.until(s.now.Duration()+time.Duration(random.ExpFloat64()*float64(200*ms))).call(node+1, engine.Admit, 1)
			if old, _ := slices.BinarySearch(served, last[node]-10*second); c.KnowsQuotas {
				known++
				bound(t, mode+": requests missing from Remaining", float64(max(old-(limit-int(c.Remaining)), 0)), 0)
			}
			served, last[node] = append(served, s.now.Duration()), s.now.Duration()
		}
		measure(t, mode+": decisions that show the quota", known, 1900, 2000)
	}
}

func TestParallelRequestsAtEachWindowsStartGetTheLimit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rate   string
		period time.Duration
		cost   int64
	}{{"100/hour", time.Hour, 1}, {"100/day", policy.Day, 1}, {"100k/hour", time.Hour, 25_000}} {
		for _, algorithm := range []policy.Algorithm{policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog} {
			parallel(t, fmt.Sprint(c.rate, " ", algorithm), func(t *testing.T) {
				config := Config{Rule: approximate(t, fmt.Sprintf("{rate: %s, algorithm: %s}", c.rate, algorithm)), Nodes: 8, NoGossip: true}
				for i := range 24 * 1000 {
					config.Traffic.Requests = append(config.Traffic.Requests, Request{At: time.Duration(i/1000)*(c.period+10*ms) + second, Key: "k", Cost: c.cost})
				}
				r := simulateLocal(t, config)
				limit := 24 * config.Rule.Limits[0].Rate.Count
				// A rush that comes just before its key opens is lost whole.
				measure(t, "percent of the limit", percent(r.Admitted, limit), 0.7*percent(r.Exact, limit), 110)
			})
		}
	}
}

func TestAKeyIsCountedBeforeItIsForgotten(t *testing.T) {
	t.Parallel()
	w := worldOf(t, Config{
		Rule: ruleFrom(t, monthOf("100k")), Nodes: 3, MaxKeys: 1000, Faults: faults(t, "restart:1@5s", "restart:2@10s", "leave:1,2,3@20s"),
		Traffic: Traffic{Load: 3000, Keys: 2000, Duration: 21 * second},
	})
	admitted := play(t, w).Admitted
	measure(t, "admitted", admitted, 59_000, 61_000)
	var used int64
	for key := range 2000 {
		used += usedInRedis(t, w, strconv.Itoa(key+1))
	}
	measure(t, "used", used, admitted, admitted)
}

func TestANodeDoesNotPassAQuotaBetweenTwoAnswers(t *testing.T) {
	t.Parallel()
	for _, before := range []int{10, 200, 499, 800} {
		parallel(t, fmt.Sprint(before, " answered"), func(t *testing.T) {
			rule := approximate(t, "{rate: 1000/month, algorithm: fixed-window}")
			w := worldOf(t, Config{Rule: rule, Nodes: 3, Traffic: Traffic{Load: 1, Duration: second}})
			w.runUntil(t.Context(), 0)
			admitted, p := 0, w.nodes[0]
			for _, requests := range []int{before, 2000} {
				for range requests {
					var out engine.Result
					if p.limiters[0].Try("k", 1, p.clock(), &out); out.Verdict.Allows() {
						admitted++
					}
				}
				w.runUntil(t.Context(), w.now+300*allocation.Millisecond)
			}
			measure(t, "admitted", admitted, 1000, 1000)
		})
	}
}
