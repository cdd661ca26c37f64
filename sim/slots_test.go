package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

func capOf(n int64) policy.Rule { return policy.Rule{Limits: []policy.Limit{{InFlight: n}}} }

func lasting(least, most time.Duration) Mix[time.Duration] {
	return Mix[time.Duration]{{Least: least, Most: most, Weight: 1}}
}

func stream(at time.Duration, node int, lasts time.Duration) Request {
	return Request{At: at, Key: "k", Cost: 1, Node: node, Duration: lasts}
}

func TestASmallCapIsExactOnManyNodes(t *testing.T) {
	t.Parallel()
	// No request comes within a round trip of another's end, where the two limiters may differ.
	requests := steady(0, 2000, 50*ms)
	for i := range requests {
		requests[i].Duration = time.Duration(i*7%11)*50*ms + 25*ms
	}
	r := simulateHealthy(t, Config{Rule: capOf(3), Nodes: 40, Traffic: Traffic{Requests: requests}})
	measure(t, "denied", r.Denied, r.ExactDenied, r.ExactDenied)
	measure(t, "denied by the exact limiter", r.ExactDenied, 500, 1500)
	measure(t, "most in flight", r.Rules[0].PeakInFlight, 3, 3)
}

func TestTheFirstNodesBackFromAnOutageLeaveTheOthersTheirSlots(t *testing.T) {
	t.Parallel()
	r := simulate(t, Config{
		Rule: capOf(1000), Nodes: 8, Faults: faults(t, "redis-down:1,2,3,4@1s-8s", "redis-down:5,6,7,8@1120ms-8s"),
		Traffic: Traffic{Load: 20_000, Duration: 11 * second, Lasts: lasting(100*ms, 100*ms)},
	})
	measure(t, "most in flight", r.Rules[0].PeakInFlight, 1000, 1030)
	measure(t, "mean in flight", r.Rules[0].MeanInFlight, 950, 1000)
}

func TestALargeCapIsUsedAndCheap(t *testing.T) {
	t.Parallel()
	for _, skew := range []float64{0, 0.9} {
		parallel(t, fmt.Sprint("skew ", skew), func(t *testing.T) {
			traffic := Traffic{Load: 20_000, Duration: 10 * second, Lasts: lasting(100*ms, 100*ms), Skew: skew}
			r := simulateHealthy(t, Config{Rule: capOf(1000), Nodes: 8, Traffic: traffic})
			measure(t, "mean in flight", r.Rules[0].MeanInFlight, 950, 1000)
			measure(t, "most in flight", r.Rules[0].PeakInFlight, 950, 1000)
			measure(t, "store ops a request", ratio(r.StoreOps, r.Requests), 0, 0.05)
		})
	}
}

func TestALargeCapDeniesNothingWellWithinIt(t *testing.T) {
	t.Parallel()
	traffic := Traffic{Load: 7000, Duration: 10 * second, Lasts: lasting(50*ms, 150*ms)}
	r := simulateHealthy(t, Config{Rule: capOf(1000), Nodes: 8, Traffic: traffic})
	measure(t, "denied", r.Denied, 0, 0)
	measure(t, "store ops a request", ratio(r.StoreOps, r.Requests), 0, 0.05)
}

func TestStreamsFillALargeCapExactly(t *testing.T) {
	t.Parallel()
	r := simulateHealthy(t, Config{Rule: capOf(500), Nodes: 8, Traffic: Traffic{Load: 5000, Duration: second, Lasts: lasting(minute, minute)}})
	measure(t, "denied before the cap is near", r.Timeline.Sum(0, 80*ms).Denied, 0, 0)
	measure(t, "admitted", r.Admitted, 500, 500)
}

func TestAClientThatMovesToAnotherNodeFindsItsSlotFree(t *testing.T) {
	t.Parallel()
	// The second of each pair starts as the first ends, whose release is slow to arrive.
	var requests []Request
	for i := range 100 {
		at := time.Duration(i) * second
		requests = append(requests, stream(at, 1, 100*ms), stream(at+107*ms, 2, 100*ms))
	}
	r := simulateHealthy(t, Config{Rule: capOf(1), Nodes: 2, NodeRTTs: []time.Duration{6 * ms, ms / 5}, Traffic: Traffic{Requests: requests}})
	measure(t, "denied", r.Denied, 0, 0)
}

func TestWhoHoldsASlot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		faults   []string
		at       time.Duration // of the second request; the first is on node 1, from 0
		admitted int64
	}{
		"a stream of an hour keeps its own":         {nil, 59 * minute, 1},
		"and gives it back":                         {nil, 61 * minute, 2},
		"it keeps it on a lossy network":            {[]string{"lossy=10%:1@1s-1m"}, 59 * second, 1},
		"and through a short pause":                 {[]string{"pause:1@10s-13s"}, 12900 * ms, 1},
		"a dead node's is free within 5 s":          {[]string{"crash:1@10s"}, 15 * second, 2},
		"so is that of a node that is cut off":      {[]string{"isolate:1@10s-20s"}, 15 * second, 2},
		"which takes it again when it is back":      {[]string{"isolate:1@10s-20s"}, 22 * second, 1},
		"a node restores one that Redis has lost":   {[]string{"redis-wipe@10s"}, 12 * second, 1},
		"and one that has expired during an outage": {[]string{"redis-down@10s-30s"}, 31 * second, 1},
	} {
		parallel(t, name, func(t *testing.T) {
			requests := []Request{stream(0, 1, 60*minute), stream(c.at, 2, second)}
			r := simulate(t, Config{Rule: capOf(1), Nodes: 2, NoGossip: true, Faults: faults(t, c.faults...), Traffic: Traffic{Requests: requests}})
			measure(t, "admitted", r.Admitted, c.admitted, c.admitted)
			measure(t, "fallbacks", r.Fallbacks, 0, 0)
		})
	}
}

func TestAnAbsentNodeTakesTheFleetOverByItsOwnRequestsAtMost(t *testing.T) {
	t.Parallel()
	for fault, most := range map[string]int64{"crash:1@1s": 5, "pause:1@1s-3s": 5, "pause:1@1s-20s": 7, "isolate:1@1s-20s": 7} {
		parallel(t, fault, func(t *testing.T) {
			requests := append([]Request{stream(0, 1, minute), stream(0, 1, minute)}, steady(100*ms, 300, 100*ms, 2, 3)...)
			for i := range requests {
				requests[i].Duration = minute
			}
			r := simulate(t, Config{Rule: capOf(5), Nodes: 3, Faults: faults(t, fault), Traffic: Traffic{Requests: requests}})
			measure(t, "most in flight", r.Rules[0].PeakInFlight, most, most)
		})
	}
}

func TestACapInAnOutage(t *testing.T) {
	t.Parallel()
	for action, want := range map[policy.OutageAction]int64{policy.Local: 40, policy.Share: 12, policy.Open: 100, policy.Closed: 0} {
		parallel(t, string(action), func(t *testing.T) {
			rule, requests := capOf(10), steady(second, 100, 50*ms, 1, 2, 3, 4)
			rule.OnOutage = action
			for i := range requests {
				requests[i].Duration = minute
			}
			config := Config{Rule: rule, Nodes: 4, NoGossip: true, Faults: faults(t, "redis-silent@0s"), Traffic: Traffic{Requests: requests}}
			r := simulate(t, config)
			measure(t, "admitted", r.Admitted, want, want)
			measure(t, "requests that waited", r.Waited, 0, 0) // the first poll has opened the breaker
			if config.NoGossip = false; action == policy.Local || action == policy.Share {
				want = 10
			}
			measure(t, "admitted with gossip", simulate(t, config).Admitted, want, want)
		})
	}
}

func rewriteReports(change func(*allocation.SlotReport)) func(*world) {
	return func(w *world) {
		w.redis.intercept = func(b *allocation.Batch) *allocation.Batch {
			wrong := *b
			wrong.Slots = slices.Clone(b.Slots)
			for i := range wrong.Slots {
				change(&wrong.Slots[i])
			}
			return &wrong
		}
	}
}

func TestChaosCatchesABrokenCap(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, want string
		breach     func(*allocation.SlotReport)
	}{
		{"one slot too many", "has an excess", func(r *allocation.SlotReport) { r.Limit++ }},
		{"renewals that renew nothing", "has an excess", func(r *allocation.SlotReport) { r.Keep = 0 }},
		{"a slot that is never released", "still holds", func(r *allocation.SlotReport) { r.Keep = max(r.Keep, 1) }},
		{"half the cap", "healed, the fleet admitted", func(r *allocation.SlotReport) { r.Limit = (r.Limit + 1) / 2 }},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(quickSeeds) {
				s := drawScenario(seed).variant()
				if s == nil || !s.Rule.CapsInFlight() {
					continue
				}
				trial, err := s.try(t.Context(), rewriteReports(c.breach))
				if err != nil {
					t.Fatal(err)
				}
				if strings.Contains(strings.Join(trial.Violations, "\n"), c.want) {
					return
				}
			}
			t.Errorf("none of %d seeds caught it", quickSeeds)
		})
	}
}
