package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

func TestLowLimitOnManyNodesNeverStalls(t *testing.T) {
	t.Parallel()
	r := simulateHealthy(t, Config{
		Rule: bucket(t, "3/s", 0), Nodes: 5, Slot: 50 * ms,
		Traffic: Traffic{Requests: steady(0, 1200, 50*ms, 1, 2, 3, 4, 5)},
	})
	measure(t, "admitted", r.Admitted, 165, 183)
	for from := time.Duration(0); from <= 58*second; from += 50 * ms {
		if r.Timeline.Sum(from, from+2*second).Admitted == 0 {
			t.Fatalf("nothing admitted in the 2 s from %v", from)
		}
	}
}

func TestRequestLargerThanANodesShareIsAdmitted(t *testing.T) {
	t.Parallel()
	requests := steady(0, 60, second)
	for i := range requests {
		requests[i].Cost = 1000
	}
	r := simulateHealthy(t, Config{Rule: bucket(t, "2000/s", 0), Nodes: 100, Traffic: Traffic{Requests: requests}})
	measure(t, "requests admitted", r.Admitted/1000, 59, 60)
}

func TestTrafficUnderTheLimitIsNotThrottled(t *testing.T) {
	t.Parallel()
	for name, turns := range map[string][]int{"even": {1, 2, 3}, "skewed": {1, 1, 1, 1, 2, 1, 1, 1, 1, 3}} {
		t.Run(name, func(t *testing.T) {
			w := worldOf(t, Config{Rule: bucket(t, "50/s", 0), Nodes: 4, Traffic: Traffic{Requests: steady(0, 2700, second/45, turns...)}})
			idleSyncs := 0
			w.redis.observe = func(b *allocation.Batch, _ *allocation.Reply) {
				if b.Node == 4 {
					idleSyncs += len(b.Syncs)
				}
			}
			measure(t, "admitted", play(t, w).Admitted, 2673, 2700)
			measure(t, "syncs of the idle node, without which it holds nothing", idleSyncs, 0, 0)
		})
	}
}

func TestOldLeasesAddNothingToAFlood(t *testing.T) {
	t.Parallel()
	const flood = 2*minute + second
	w := worldOf(t, Config{
		Rule: bucket(t, "1000/min", 0), Nodes: 10, Slot: second,
		Traffic: Traffic{Requests: slices.Concat(steady(0, 300, 2*ms), steady(flood, 10_000, ms/10))},
	})
	leased := make(map[allocation.NodeID]bool)
	w.redis.observe = func(b *allocation.Batch, reply *allocation.Reply) {
		if w.now < allocation.Second && len(b.Syncs) > 0 && reply.Results[0].Lease > 0 {
			leased[b.Node] = true
		}
	}
	measure(t, "admitted in the flood", play(t, w).Timeline.Sum(flood, flood+second).Admitted, 950, 1017)
	measure(t, "nodes that had a lease", len(leased), 10, 10)
}

func TestCachedBalanceDoesNotOvershoot(t *testing.T) {
	t.Parallel()
	r := simulateHealthy(t, Config{Rule: bucket(t, "500/s", 0), Nodes: 2, Traffic: Traffic{Load: 800, Duration: 30 * second}})
	measure(t, "admitted", r.Admitted, 14_725, 15_500)
}

func TestSkewedClocksAndALateNodeChangeNothing(t *testing.T) {
	t.Parallel()
	rule := bucket(t, "150/s", 0)
	rule.OnOutage = policy.Closed
	w := worldOf(t, Config{Rule: rule, Nodes: 10, Faults: faults(t, "redis-slow=1s:1@0s"), Traffic: Traffic{Load: 5000, Duration: 20 * second}})
	w.maxSkew = 5 * allocation.Second
	var refilled micros
	w.redis.observe = func(_ *allocation.Batch, reply *allocation.Reply) {
		if len(reply.Results) > 0 && !reply.Results[0].Stale {
			at := reply.Results[0].States[0].At
			if at < refilled {
				t.Errorf("the refill time went back by %v", (refilled - at).Duration())
			}
			refilled = at
		}
	}
	measure(t, "admitted", play(t, w).Admitted, 2850, 3150)
}

// A node reads its wall clock once, at its start, so only Redis's can step.
func TestRedisClockThatStepsBackNeitherBlocksNorGrants(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		perSecond   int
		least, most int64
	}{"under the limit": {5, 300, 300}, "over it": {50, 590, 610}} {
		t.Run(name, func(t *testing.T) {
			requests := steady(0, 60*c.perSecond, second/time.Duration(c.perSecond))
			w := worldOf(t, Config{Rule: bucket(t, "10/s", 0), Nodes: 3, Traffic: Traffic{Requests: requests}})
			w.at(10*allocation.Second-10*allocation.Millisecond, func() { w.redis.epoch -= 3600 * allocation.Second })
			measure(t, "admitted", play(t, w).Admitted, c.least, c.most)
		})
	}
}

func TestHotKeyWithARoomyLimitBarelyTouchesRedis(t *testing.T) {
	t.Parallel()
	w := worldOf(t, Config{Rule: bucket(t, "1000000/s", 0), Nodes: 10, Traffic: Traffic{Load: 100_000, Duration: 10 * second}})
	measure(t, "key operations a second", float64(opsFrom(t, w, 2*second))/8, 0, 100)
}
