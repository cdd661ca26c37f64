package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

func TestTokenBucketMatchesAnExactLimiter(t *testing.T) {
	t.Parallel()
	const long, short = 2 * minute, 30 * second
	for _, c := range []struct {
		name    string
		rate    string
		burst   int64
		traffic Traffic
		// The error and the waits are in percent. The last two are for 8 nodes at 5%.
		err, ops, waited float64
	}{
		{"overload", "1000/s", 0, Traffic{Load: 3000, Duration: long}, 0.5, 0.06, 5},
		{"skewed overload", "1000/s", 0, Traffic{Load: 3000, Duration: long, Skew: 0.9}, 0.5, 0.12, 12},
		{"moving overload", "1000/s", 0, Traffic{Load: 3000, Duration: long, Skew: 0.9, Move: 2 * second}, 0.5, 0.12, 12},
		{"under the limit", "1000/s", 0, Traffic{Load: 800, Duration: long}, 0.05, 0.08, 0.5},
		{"moving under the limit", "1000/s", 0, Traffic{Load: 800, Duration: long, Skew: 0.9, Move: 2 * second}, 0.05, 0.08, 0.5},
		{"large limit", "50000/s", 0, Traffic{Load: 40_000, Duration: sized(short, long)}, 0.05, 0.002, 0.05},
		{"flood", "1000/s", 0, Traffic{Load: 100_000, Duration: short}, 1.5, 0.001, 0.2},
		{"small burst", "1000/s", 50, Traffic{Load: 3000, Duration: long}, 0.5, 0.6, 100},
		{"many keys", "100/s", 1000, Traffic{Load: 20_000, Duration: short, Keys: 10_000, Zipf: 1.1}, 0.5, 0.2, 5},
	} {
		for _, nodes := range []int{8, 64} {
			for _, tolerance := range tolerances() {
				// The quick size has the fleet with the most bounds, and its opposite where the traffic moves.
				quick := (nodes == 8 && tolerance > 0) || (nodes == 64 && tolerance == 0 && c.traffic.Move > 0)
				if !sized(quick, true) {
					continue
				}
				parallel(t, fmt.Sprintf("%s/%d nodes/%v", c.name, nodes, tolerance), func(t *testing.T) {
					rule := ruleOf(tolerance, limitOf(t, c.rate, c.burst, policy.TokenBucket))
					r := simulateHealthy(t, Config{Rule: rule, Nodes: nodes, Traffic: c.traffic})
					bound(t, "error in percent", 100*r.Error, c.err)
					if nodes == 8 && tolerance > 0 {
						bound(t, "store ops a request", ratio(r.StoreOps, r.Requests), c.ops)
						bound(t, "percent that waited", percent(r.Waited, r.Requests), c.waited)
					}
				})
			}
		}
	}
}

func TestTrafficThatMovesFasterThanSyncsIsNotStarved(t *testing.T) {
	t.Parallel()
	for _, interval := range []time.Duration{200 * ms, 500 * ms} {
		for _, move := range []time.Duration{100 * ms, 300 * ms} {
			t.Run(fmt.Sprintf("sync %v/move %v", interval, move), func(t *testing.T) {
				r := simulateHealthy(t, Config{
					Rule: ruleOf(0.05, limitOf(t, "200/s", 400, policy.TokenBucket)), Nodes: 8, SyncInterval: interval,
					Traffic: Traffic{Load: 600, Duration: 2 * minute, Skew: 1, Move: move},
				})
				bound(t, "error in percent", 100*r.Error, 1)
			})
		}
	}
}

func TestSmallLimitIsExactUnderASpike(t *testing.T) {
	t.Parallel()
	for _, count := range []int64{10, 100} {
		for _, nodes := range []int{8, 64} {
			for _, tolerance := range tolerances() {
				t.Run(fmt.Sprintf("%d a minute/%d nodes/%v", count, nodes, tolerance), func(t *testing.T) {
					rule := bucket(t, fmt.Sprint(count, "/min"), tolerance)
					r := simulateHealthy(t, Config{Rule: rule, Nodes: nodes, Traffic: Traffic{Requests: steady(0, 100, ms/2)}})
					measure(t, "admitted", r.Admitted, count, count)
				})
			}
		}
	}
}

func TestLimitThatIsSmallBesideTheFleetCostsNoMoreThanACentralOne(t *testing.T) {
	t.Parallel()
	config := func(t *testing.T, tolerance policy.Tolerance) Config {
		return Config{
			Rule: ruleOf(tolerance, limitOf(t, "20/s", 40, policy.TokenBucket)), Nodes: 40,
			Traffic: Traffic{Load: 50_000, Duration: sized(2*second, 10*second), Keys: 50_000, Zipf: 1.1},
		}
	}
	// At 100%, each node has an allowance of exactly one request.
	for tolerance, waits := range map[policy.Tolerance]float64{0.05: 0.8, 1: 0.4} {
		parallel(t, tolerance.String(), func(t *testing.T) {
			r := simulateHealthy(t, config(t, tolerance))
			bound(t, "part that waited", ratio(r.Waited, r.Requests), waits)
			bound(t, "store ops a request", ratio(r.StoreOps, r.Requests), 1)
		})
	}
	parallel(t, "never waiting", func(t *testing.T) {
		c := config(t, 0.05)
		c.Rule.MaxWait = new(time.Duration)
		r := simulate(t, c)
		t.Log(summary(r))
		bound(t, "requests that waited", float64(r.Waited), 0)
		bound(t, "error in percent", 100*r.Error, 10)
		bound(t, "store ops a request", ratio(r.StoreOps, r.Requests), 1)
	})
}

func TestEveryAlgorithmMatchesItsExactLimiter(t *testing.T) {
	t.Parallel()
	type fleet struct {
		nodes int
		skew  float64
	}
	fleets := []fleet{{8, 0.9}, {64, 0}, {8, 0}, {64, 0.9}}
	for _, c := range []struct {
		rate     string
		duration time.Duration
		err      float64
		fleets   []fleet
	}{{"60000/min", sized(3*minute, 10*minute), 1, fleets[:sized(1, 4)]}, {"1000/s", 30 * second, 5, fleets[:sized(2, 4)]}} {
		for _, algorithm := range algorithms() {
			for _, fleet := range c.fleets {
				parallel(t, fmt.Sprintf("%s/%s/%d nodes/skew %v", algorithm, c.rate, fleet.nodes, fleet.skew), func(t *testing.T) {
					r := simulateHealthy(t, Config{
						Rule: ruleOf(0.05, limitOf(t, c.rate, 0, algorithm)), Nodes: fleet.nodes,
						Traffic: Traffic{Load: 3000, Duration: c.duration, Skew: fleet.skew},
					})
					bound(t, "error in percent", 100*r.Error, c.err)
					if fleet.nodes == 8 && algorithm != policy.LeakyBucket {
						bound(t, "store ops a request", ratio(r.StoreOps, r.Requests), 0.15)
					}
				})
			}
		}
	}
}

func TestLeakyBucketReleasesEvenly(t *testing.T) {
	t.Parallel()
	r := simulateHealthy(t, Config{
		Rule: ruleOf(0.05, limitOf(t, "1000/s", 0, policy.LeakyBucket)), Nodes: 8,
		Traffic: Traffic{Load: 3000, Duration: 30 * second}, Slot: 100 * ms,
	})
	running := r.Timeline.Slots[1:]
	fewest, most := running[0].Released, running[0].Released
	for _, slot := range running {
		fewest, most = min(fewest, slot.Released), max(most, slot.Released)
	}
	measure(t, "fewest released in 100 ms", fewest, 80, 120)
	measure(t, "most released in 100 ms", most, 80, 120)
}

func TestMonthlyQuotaIsExactThroughARollingRestart(t *testing.T) {
	t.Parallel()
	config := Config{
		Rule: ruleOf(0, limitOf(t, "50000/month", 0, policy.FixedWindow)), Nodes: 8,
		Traffic: Traffic{Load: 2000, Duration: 40 * second},
	}
	for node := 1; node <= config.Nodes; node++ {
		config.Faults = append(config.Faults, Fault{Kind: Restart, Nodes: []int{node}, From: time.Duration(node) * 2 * second})
	}
	measure(t, "admitted", simulate(t, config).Admitted, 50_000, 50_000)
}
