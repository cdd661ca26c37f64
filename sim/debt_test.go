package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

// An approximate window carries its debt into the next ones. These tests are of use
// that is no debt, and must not keep a key closed for longer than an exact limiter would.

func windows() []policy.Algorithm {
	return []policy.Algorithm{policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog}
}

func TestWhatALargerPlanAllowedIsNoDebtToASmallerOne(t *testing.T) {
	t.Parallel()
	const downgrade, end = 9 * second, 40 * second
	for _, algorithm := range windows() {
		for name, c := range map[string]struct {
			faults []string
			skew   float64
			move   time.Duration
		}{
			"with Redis":       {},
			"on another node":  {skew: 1, move: downgrade},
			"before an outage": {faults: []string{"redis-down@9100ms"}},
			"in an outage":     {faults: []string{"redis-down@3s"}},
			"as Redis returns": {faults: []string{"redis-down@3s-9100ms"}},
		} {
			parallel(t, fmt.Sprint(algorithm, " ", name), func(t *testing.T) {
				rule := ruleFrom(t, fmt.Sprintf(
					"mode: approximate, limits: {rate: 100/2s, algorithm: %s}, plans: {large: {rate: 10k/2s, algorithm: %[1]s}}", algorithm))
				timeline := simulate(t, Config{
					Rule: rule, Nodes: 4, Seed: 1, Slot: second, Faults: faults(t, c.faults...),
					Traffic: Traffic{Load: 2000, Duration: end, Skew: c.skew, Move: c.move},
					Match: func(checks []Check, _ int, r Request) []Check {
						check := Check{Key: r.Key, Cost: r.Cost}
						if r.At < downgrade {
							check.Plan = "large"
						}
						return append(checks, check)
					},
				}).Timeline
				late, whole := timeline.Sum(downgrade+7*second, end), timeline.Sum(downgrade, end)
				measure(t, "admitted once the use has passed, % of exact", percent(late.Admitted, late.Exact), 85, 125)
				measure(t, "admitted since the change, % of exact", percent(whole.Admitted, whole.Exact), 75, 150)
			})
		}
	}
}

func TestFailingOpenLeavesNoDebt(t *testing.T) {
	t.Parallel()
	for _, algorithm := range windows() {
		for name, beside := range map[string]string{"a tighter tier": "60/s", "a quota": "{rate: 60M/month, algorithm: fixed-window}"} {
			parallel(t, fmt.Sprint(algorithm, " beside ", name), func(t *testing.T) {
				rule := approximate(t, fmt.Sprintf("{rate: 200/2s, algorithm: %s}, %s", algorithm, beside))
				rule.OnOutage = policy.Open
				after := simulate(t, Config{
					Rule: rule, Nodes: 3, Seed: 1, Slot: second, Faults: faults(t, "redis-down@3s-15s"),
					Traffic: Traffic{Load: 1000, Duration: 50 * second},
				}).Timeline.Sum(22*second, 50*second)
				measure(t, "admitted, % of exact", percent(after.Admitted, after.Exact), 85, 115)
			})
		}
	}
}
