package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

// ruleFrom parses the fields of a rule.
func ruleFrom(t testing.TB, fields string) policy.Rule {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [{name: r, " + fields + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	return p.Rules[0]
}

func approximate(t testing.TB, limits string) policy.Rule {
	t.Helper()
	return ruleFrom(t, "mode: approximate, limits: ["+limits+"]")
}

// simulateLocal also demands that nothing waits.
func simulateLocal(t testing.TB, config Config) *Result {
	t.Helper()
	r := simulateHealthy(t, config)
	if r.Waited != 0 {
		t.Errorf("%d requests waited", r.Waited)
	}
	return r
}

const perCustomer = "{rate: 20/s, burst: 40}"

// These are the rows of docs/accuracy.md with a fifth of the requests, or fewer.
func TestCustomersAreLimitedLocally(t *testing.T) {
	t.Parallel()
	zipf := Traffic{Load: 10000, Duration: minute, Keys: 10000, Zipf: 1.1}
	sticky := zipf
	sticky.Sticky = 1
	for name, c := range map[string]struct {
		limits                  string
		config                  Config
		ops, wrongly, keyErrors float64
	}{
		"40 nodes":       {perCustomer, Config{Nodes: 40, Traffic: zipf}, 0.06, 0.1, 0.15},
		"200 nodes":      {perCustomer, Config{Nodes: 200, Traffic: zipf, NoGossip: true}, 0.06, 0.2, 0.3},
		"sticky":         {perCustomer, Config{Nodes: 40, Traffic: sticky}, 0.06, 0.1, 0.1},
		"100/s":          {"100/s", Config{Nodes: 40, Traffic: zipf}, 0.06, 0.1, 0.1},
		"1000/min":       {"1000/min", Config{Nodes: 40, Traffic: Traffic{Load: 4000, Duration: 3 * minute, Keys: 10000, Zipf: 1.1}}, 0.07, 0.1, 0.1},
		"just under":     {perCustomer, Config{Nodes: 40, Traffic: Traffic{Load: 1800, Duration: minute, Keys: 100}}, 0.12, 1, 0.1},
		"just over":      {perCustomer, Config{Nodes: 40, Traffic: Traffic{Load: 2400, Duration: minute, Keys: 100}}, 0.12, 1, 0.1},
		"another region": {perCustomer, Config{Nodes: 40, Traffic: zipf, RTT: 150 * ms}, 0.06, 0.1, 0.3},
		"two tiers": {
			perCustomer + ", {rate: 100k/month, algorithm: fixed-window}",
			Config{Nodes: 3, Traffic: Traffic{Load: 2000, Duration: minute, Keys: 1000}}, 0.4, 0, 0, // each node reports each quota within 5 s
		},
	} {
		if light := c.config.Traffic.Load < 4000; !sized(light || name == "40 nodes", true) {
			continue
		}
		parallel(t, name, func(t *testing.T) {
			c.config.Rule, c.config.Seed = approximate(t, c.limits), 1
			r := simulateLocal(t, c.config)
			measure(t, "error", r.Error, -0.01, 0.01)
			measure(t, "operations a request", ratio(r.StoreOps, r.Requests), 0, c.ops)
			measure(t, "wrongly denied, %", percent(r.WronglyDenied, max(r.WithinLimit, 1)), 0, c.wrongly)
			measure(t, "worst key", max(-r.KeyErrorMin, r.KeyErrorMax), 0, c.keyErrors)
		})
	}
}

func TestEveryAlgorithmKeepsItsRateInApproximateMode(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		for _, rate := range []string{"20/s", "600/min"} {
			parallel(t, rate+" "+algorithm, func(t *testing.T) {
				// A log dates a report by its arrival, which costs a short one some of its rate.
				// An exact sliding window in overload admits one less than its count in each period.
				most := 0.035
				if rate == "20/s" && strings.HasPrefix(algorithm, "sliding") {
					most = 0.075
				}
				rule := approximate(t, fmt.Sprintf("{rate: %s, algorithm: %s}", rate, algorithm))
				r := simulateLocal(t, Config{Rule: rule, Nodes: 16, Seed: 1, Traffic: Traffic{Load: 200, Duration: 10 * minute, Keys: 4}})
				measure(t, "worst key", max(-r.KeyErrorMin, r.KeyErrorMax), 0, most)
			})
		}
	}
}

func TestNoClientBeatsItsSustainedRate(t *testing.T) {
	t.Parallel()
	const nodes, rate, run = 40, 20, 10 * minute
	everyNode := make([]int, nodes)
	for i := range everyNode {
		everyNode[i] = i + 1
	}
	onAndOff := func(requests int, every time.Duration) (all []Request) {
		for at := time.Duration(0); at < run; at += every {
			all = append(all, steady(at, requests, 50*time.Microsecond, everyNode...)...)
		}
		return all
	}
	for name, requests := range map[string][]Request{
		"all on one node":         steady(0, 120_000, 5*ms, 1),
		"round robin":             steady(0, 120_000, 5*ms, everyNode...),
		"a flood every second":    onAndOff(200, second),
		"a flood every 5 seconds": onAndOff(1000, 5*second),
		"a flood every minute":    onAndOff(5000, minute),
	} {
		parallel(t, name, func(t *testing.T) {
			r := simulateLocal(t, Config{Rule: approximate(t, perCustomer), Nodes: nodes, Seed: 1, Traffic: Traffic{Requests: requests, Duration: run}})
			measure(t, "admitted, of the rate", float64(r.Admitted)/(rate*run.Seconds()), 0, 1.05)
			measure(t, "admitted, of exact", ratio(r.Admitted, r.Exact), 0.95, 1e3)
		})
	}
}

// Each request goes to a process that has never seen the key, and none outlives its next turn.
func TestAClientThatAlwaysFindsAFreshNodeKeepsItsRate(t *testing.T) {
	t.Parallel()
	nodes := sized(400, 1000)
	requests := steady(0, nodes, 600*ms)
	for i := range requests {
		requests[i].Node = i + 1
	}
	rule := approximate(t, "{rate: 30/min, burst: 30}")
	r := simulateLocal(t, Config{Rule: rule, Nodes: nodes, Seed: 1, Traffic: Traffic{Requests: requests}})
	measure(t, "admitted, of exact", ratio(r.Admitted, r.Exact), 0.95, 1.05)
}

func TestAClientThatKeepsToRetryAfterIsAdmitted(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{
		perCustomer, "1000/min", "12/min", "5/15s", "{rate: 100/s, algorithm: fixed-window}",
		"{rate: 600/min, algorithm: sliding-window}", "{rate: 600/min, algorithm: sliding-log}",
	} {
		for _, spread := range []int{1, 4, 16} {
			parallel(t, fmt.Sprint(limits, " on ", spread), func(t *testing.T) {
				w := worldOf(t, Config{Rule: approximate(t, limits), Nodes: 16, Seed: 1, Traffic: Traffic{Load: 1, Duration: second}})
				retries, denied := 0, 0
				w.runUntil(t.Context(), 0)
				for retrying := false; w.now < 300*allocation.Second; {
					p, wait := w.nodes[w.random.IntN(spread)], 2*allocation.Millisecond
					var out engine.Result
					p.limiters[0].Try("k", 1, p.clock(), &out)
					allowed := out.Verdict.Allows()
					if retrying {
						if retries++; !allowed {
							denied++
						}
					}
					if retrying = !allowed; retrying {
						wait = out.RetryAfter
					}
					w.runUntil(t.Context(), w.now+wait)
				}
				measure(t, "retries", retries, 3, 1e6)
				measure(t, "denied again", denied, 0, 0)
			})
		}
	}
}

func TestAMonthlyQuotaIsCutOffNearItsLimit(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{
		"{rate: 100k/month, algorithm: fixed-window}",
		"{rate: 1000/month, algorithm: fixed-window}",
		"{rate: 200/s, burst: 400}, {rate: 10k/month, algorithm: fixed-window}",
	} {
		parallel(t, limits, func(t *testing.T) {
			r := simulateLocal(t, Config{Rule: approximate(t, limits), Nodes: 40, Seed: 1, Traffic: Traffic{Load: 1000, Duration: 8 * minute, Keys: 4}})
			measure(t, "least key", r.KeyErrorMin, -0.03, 0.03)
			measure(t, "most key", r.KeyErrorMax, -0.03, 0.03)
		})
	}
}

func TestApproximateModeHoldsFloodsAndSparesTheRestInAnOutage(t *testing.T) {
	t.Parallel()
	for _, noGossip := range []bool{false, true} {
		outage := func(t *testing.T, load float64, keys int) Timeline {
			return simulate(t, Config{
				Rule: approximate(t, "{rate: 5/s, burst: 10}"), Nodes: 12, Seed: 1, NoGossip: noGossip, Slot: second,
				Traffic: Traffic{Load: load, Duration: 70 * second, Keys: keys}, Faults: faults(t, "redis-down@10s"),
			}).Timeline
		}
		parallel(t, fmt.Sprint("half the limit, no gossip ", noGossip), func(t *testing.T) {
			timeline := outage(t, 125, 50)
			during := timeline.Sum(10*second, 70*second)
			measure(t, "admitted, % of exact", percent(during.Admitted, during.Exact), 99, 101)
		})
		parallel(t, fmt.Sprint("floods, no gossip ", noGossip), func(t *testing.T) {
			const keys, headStart = 10, 4*12 + 3*10
			timeline := outage(t, 600, keys)
			whole, late := timeline.Sum(10*second, 70*second), timeline.Sum(22*second, 70*second)
			measure(t, "head start", (whole.Admitted-whole.Exact)/keys, -10, headStart) // a key may end a burst less in debt than it began
			measure(t, "admitted after it, % of exact", percent(late.Admitted, late.Exact), 90, 110)
		})
	}
}

func TestATinyBurstKeepsItsRateInApproximateMode(t *testing.T) {
	t.Parallel()
	for _, burst := range []int{1, 2, 3, 4, 6} {
		for _, load := range []float64{18, 60} {
			parallel(t, fmt.Sprint("burst ", burst, " at ", load), func(t *testing.T) {
				r := simulateLocal(t, Config{
					Rule: approximate(t, fmt.Sprintf("{rate: 20/s, burst: %d}", burst)), Nodes: 5, Seed: 1,
					Traffic: Traffic{Load: load, Duration: 2 * minute},
				})
				measure(t, "admitted, % of exact", percent(r.Admitted, r.Exact), 95, 1e3) // which loses refill to so small a burst
				measure(t, "admitted, of the rate", float64(r.Admitted)/(20*120), 0, 1.01)
			})
		}
	}
}

func TestWeightedCostsAndCorrectionsCountInApproximateMode(t *testing.T) {
	t.Parallel()
	r := simulateLocal(t, Config{
		Rule: approximate(t, "60000/min"), Nodes: 8, Seed: 1,
		Traffic: Traffic{Load: 100, Duration: 10 * minute, Keys: 5, Costs: Mix[int64]{{Least: 10, Most: 400, Weight: 1}}},
		Match: func(checks []Check, _ int, r Request) []Check {
			return append(checks, Check{Key: r.Key, Cost: 100, Correction: r.Cost - 100})
		},
	})
	measure(t, "least key", r.KeyErrorMin, -0.05, 0.05)
	measure(t, "most key", r.KeyErrorMax, -0.05, 0.05)
}

func TestClosuresOfKeysThatDoNotFloodCostRedisFewWrites(t *testing.T) {
	t.Parallel()
	const nodes, seconds = 90, 40
	r := simulateLocal(t, Config{
		Rule: approximate(t, "12/min"), Nodes: nodes, NoGossip: true, Traffic: Traffic{Load: 2500, Keys: 1500, Duration: seconds * second},
	})
	measure(t, "notices a second", ratio(r.Notices, seconds), 200, 450)
	measure(t, "percent of them that are published", percent(r.Broadcasts, r.Notices), 0, 1)
	measure(t, "calls a second of each node", ratio(r.Batches, nodes*seconds), 0, 2)
	measure(t, "peak in bursts", r.PeakBursts, 1, (12+12+1)/12.) // the burst, the leeway, and a retry that was promised
}

func TestANodeCallsRedisAtMostOnceAnIntervalThoughSomeKeysFlood(t *testing.T) {
	t.Parallel()
	const nodes, seconds = 12, 20
	r := simulateLocal(t, Config{
		Rule: approximate(t, "{rate: 15/s, burst: 45}"), Nodes: nodes, NoGossip: true,
		Traffic: Traffic{Load: 6000, Keys: 20_000, Zipf: 1.1, Duration: seconds * second},
	})
	measure(t, "calls a second of each node", ratio(r.Batches, nodes*seconds), 2, 5)
	measure(t, "peak in bursts", r.PeakBursts, 1, 3.5)
}

func TestAnIdleNodeCallsRedisLessThanTwiceASecond(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"approximate", "bounded"} {
		s, calls := scriptOf(t, "mode: "+mode+", ban: {after: 20/min, for: 10m}, limits: [20/s, {rate: 100k/month, algorithm: fixed-window}]", 1), 0
		s.until(second).call(1, engine.Admit, 1) // a quota, which the node then checks for a loss of data
		s.until(20 * second).redis.observe = func(*allocation.Batch, *allocation.Reply) { calls++ }
		s.until(120 * second)
		// Pings of its subscription and looks for thresholds add 0.3.
		measure(t, mode+": calls a second", float64(calls)/100, 1, 1.7)
	}
}
