package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// overloaded is 8 nodes with a limit of 1000/s, under three times that.
func overloaded(t *testing.T, duration time.Duration, script ...string) Config {
	t.Helper()
	return Config{
		Rule: bucket(t, "1000/s", 0.05), Nodes: 8, Slot: 100 * ms,
		Traffic: Traffic{Load: 3000, Duration: duration}, Faults: faults(t, script...),
	}
}

// percentOfRate returns what was admitted in a stretch, as a percentage of 1000/s.
func percentOfRate(r *Result, from, to time.Duration) float64 {
	return float64(r.Timeline.Sum(from, to).Admitted) / (to - from).Seconds() / 10
}

func TestASkewedKeyKeepsItsRateInAnOutage(t *testing.T) {
	t.Parallel()
	for _, kind := range []FaultKind{RedisDown, RedisSilent} {
		config := overloaded(t, 40*second, string(kind)+"@10s-40s")
		config.Traffic.Skew = 0.9
		t.Run(string(kind)+"/overload", func(t *testing.T) {
			measure(t, "percent of the rate", percentOfRate(simulate(t, config), 12*second, 40*second), 95, 105)
		})
		t.Run(string(kind)+"/under the limit", func(t *testing.T) {
			config := config
			config.Traffic.Load = 800
			got := simulate(t, config).Timeline.Sum(12*second, 40*second)
			measure(t, "percent admitted", percent(got.Admitted, got.Offered), 97, 100)
		})
	}
}

func TestBurstsOnOneNodeKeepTheRateInAnOutage(t *testing.T) {
	t.Parallel()
	config := overloaded(t, 0, "redis-down@0s")
	requests := steady(0, 3000, 10*ms, 2, 3, 4, 5, 6, 7, 8)
	for at := time.Duration(0); at < 30*second; at += second {
		requests = append(requests, steady(at, 3000, ms/30, 1)...)
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	config.Traffic = Traffic{Requests: requests}
	measure(t, "percent of the rate", percentOfRate(simulate(t, config), 5*second, 30*second), 90, 105)
}

func TestSharesAreEvenWithoutGossip(t *testing.T) {
	t.Parallel()
	config := overloaded(t, 40*second, "redis-down@10s")
	config.Traffic.Skew, config.NoGossip, config.Rule.OnOutage = 0.9, true, policy.Share
	got := simulate(t, config).Timeline.Sum(12*second, 40*second)
	measure(t, "percent of an even split", percent(got.Admitted, got.EvenSplit), 95, 105)
}

func TestSurvivorsTakeOverFromNodesKilledInAnOutage(t *testing.T) {
	t.Parallel()
	for _, skew := range []float64{0, 0.9} {
		t.Run(fmt.Sprint("skew ", skew), func(t *testing.T) {
			config := overloaded(t, 40*second, "redis-down@10s", "crash:2,3@15s")
			config.Traffic.Skew = skew
			r, from := simulate(t, config), 15*second+latestDeath.Duration()+3*second
			measure(t, "percent of the rate, at first", percentOfRate(r, from, from+2*second), 95, 105)
			measure(t, "percent of the rate", percentOfRate(r, from, 40*second), 95, 105)
		})
	}
}

// Redis's last count has the old processes too, and gossip never met them.
func TestAnOutageJustAfterADeployKeepsTheRate(t *testing.T) {
	t.Parallel()
	r := simulate(t, overloaded(t, 20*second, "redis-down:1-5@1s-1100ms", "restart:1-5@1050ms", "redis-down@3s"))
	steady := r.Timeline.Sum(8*second, 20*second)
	measure(t, "percent of exact", percent(steady.Admitted, steady.Exact), 95, 105)
}

func TestSmallLimitHoldsThroughALongOutage(t *testing.T) {
	t.Parallel()
	r := simulate(t, Config{
		Rule: bucket(t, "5/min", 0.05), Nodes: 8, Faults: faults(t, "redis-down@0s"),
		Traffic: Traffic{Requests: steady(0, 600, second)},
	})
	measure(t, "admitted", r.Admitted, 45, 68)
}

func TestFlappingRedisGrantsNoFreshBursts(t *testing.T) {
	t.Parallel()
	for _, kind := range []FaultKind{RedisDown, RedisSilent} {
		t.Run(string(kind), func(t *testing.T) {
			config := overloaded(t, minute)
			for at := 2 * second; at < minute; at += 4 * second {
				config.Faults = append(config.Faults, Fault{Kind: kind, From: at, To: at + 2*second})
			}
			r := simulate(t, config)
			measure(t, "percent of exact", percent(r.Admitted, r.Exact), 95, 110)
		})
	}
}

func quota(t *testing.T, rate string) policy.Rule {
	t.Helper()
	return ruleOf(0, limitOf(t, rate, 0, policy.FixedWindow))
}

func TestOutageAdmitsOnlyWhatWasLeftOfAQuota(t *testing.T) {
	t.Parallel()
	for _, skew := range []float64{0, 0.9} {
		t.Run(fmt.Sprint("skew ", skew), func(t *testing.T) {
			// The last requests before the outage are one to each node, long after
			// the rest, so that every node sees all but at most seven of the 99%.
			requests := append(steady(0, 99_000-8, ms/10), steady(15*second, 8, ms*10, 1, 2, 3, 4, 5, 6, 7, 8)...)
			r := simulate(t, Config{
				Rule: quota(t, "100000/month"), Nodes: 8, Faults: faults(t, "redis-down@20s"), Slot: second,
				Traffic: Traffic{Requests: append(requests, steady(20*second, 90_000, second/3000)...), Skew: skew},
			})
			measure(t, "admitted before", r.Timeline.Sum(0, 20*second).Admitted, 99_000, 99_000)
			measure(t, "admitted in the outage", r.Timeline.Sum(20*second, minute).Admitted, 1, 1000+8)
		})
	}
}

func TestNodesThatLoseRedisAddOnlyTheirShares(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"redis-down:1,2@0s", "redis-silent:1,2@0s", "isolate:1,2@0s"} {
		t.Run(fault, func(t *testing.T) {
			config := overloaded(t, 30*second, fault)
			config.NoGossip, config.Rule.OnOutage = true, policy.Share
			r := simulate(t, config)
			measure(t, "percent of exact", percent(r.Admitted, r.Exact), 100, 130)
		})
	}
}

func TestSilentRedisDelaysOnlyTheFirstRequests(t *testing.T) {
	t.Parallel()
	config := overloaded(t, 36*second, "redis-silent@2s-32s")
	config.Traffic.Load, config.MaxWait = 1000, 100*ms
	config.Rule, config.NoGossip = bucket(t, "500/s", 0), true
	w := worldOf(t, config)
	sent := func() (batches int) {
		for _, p := range w.running {
			batches += p.batches
		}
		return batches
	}
	var probes int
	w.at(3*allocation.Second, func() { probes = -sent() })
	w.at(32*allocation.Second, func() { probes += sent() })
	r := play(t, w)
	outage := r.Timeline.Sum(3*second, 32*second)
	measure(t, "longest wait in ms", r.LongestWait.Seconds()*1000, 0, 100)
	measure(t, "waited after the first second", outage.Waited, 0, 0)
	measure(t, "percent of fallbacks meanwhile", percent(outage.Fallbacks, outage.Requests), 90, 100)
	measure(t, "probes in 29 s", probes, 1, 29*config.Nodes)
	measure(t, "fallbacks from 2 s after", r.Timeline.Sum(34*second, 36*second).Fallbacks, 0, 0)
}

func TestAccuracyReturnsWithRedis(t *testing.T) {
	t.Parallel()
	for _, skew := range []float64{0, 0.9} {
		t.Run(fmt.Sprint("skew ", skew), func(t *testing.T) {
			config := overloaded(t, 42*second, "redis-down@5s-20s")
			config.Traffic.Skew = skew
			r := simulate(t, config)
			after := r.Timeline.Sum(22*second, 42*second)
			measure(t, "percent of exact", percent(after.Admitted, after.Exact), 99, 101)
			measure(t, "fallbacks", after.Fallbacks, 0, 0)
		})
	}
}

func TestQuotaIncludesWhatWasSpentInAnOutage(t *testing.T) {
	t.Parallel()
	config := overloaded(t, 30*second, "redis-down@3s-13s")
	config.Rule = quota(t, "60000/month")
	r := simulate(t, config)
	measure(t, "admitted in the outage", r.Timeline.Sum(3*second, 13*second).Admitted, 25_000, 35_000)
	measure(t, "admitted", r.Admitted, 60_000-8, 60_000+8)
}

func TestQuotaSurvivesALossOfData(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"redis-wipe@11s", "redis-rollback@2s-11s"} {
		t.Run(fault, func(t *testing.T) {
			r := simulate(t, Config{
				Rule: quota(t, "1000/day"), Nodes: 3, Faults: faults(t, fault),
				Traffic: Traffic{Requests: append(steady(0, 900, 10*ms), steady(12*second, 800, 10*ms)...)},
			})
			measure(t, "admitted", r.Admitted, 1000, 1000)
		})
	}
}

func TestStoppedNodeLosesAtMostItsLease(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"crash:1@5s", "pause:1@5s-15s"} {
		t.Run(fault, func(t *testing.T) {
			config := overloaded(t, 30*second, fault)
			config.Rule = quota(t, "60000/month")
			w := worldOf(t, config)
			// Node 1 is the first to start. It can lose what the ledger last held for it.
			var held int64
			w.redis.observe = func(b *allocation.Batch, reply *allocation.Reply) {
				if b.Node == 1 && len(b.Syncs) > 0 && w.now < 6*allocation.Second {
					held = int64(reply.Results[0].Escrow) + int64(len(b.Syncs[0].Asks))
				}
			}
			r := play(t, w)
			measure(t, "tokens lost", r.Exact-r.Admitted, 0, held)
		})
	}
}

func TestFallbackDoesNotMultiplyTheLimit(t *testing.T) {
	t.Parallel()
	w := worldOf(t, Config{
		Rule: bucket(t, "100/s", 0), Nodes: 5, Faults: faults(t, "redis-down@0s"),
		Traffic: Traffic{Load: 5000, Duration: 30 * second},
	})
	measure(t, "admitted", play(t, w).Admitted, 2700, 3410)
	for _, p := range w.running {
		if p.driver.Stats(p.clock()).ShardsDown != 1 {
			t.Errorf("node %d does not report the outage", p.node)
		}
	}
}

func TestDeadNodesLeaveNoTrace(t *testing.T) {
	t.Parallel()
	config := Config{
		Rule: bucket(t, "1000/s", 0), Nodes: 4, NoGossip: true, Slot: second,
		Traffic: Traffic{Load: 800, Duration: 2 * minute},
	}
	config.Faults = faults(t, "crash:4@0s")
	fresh := opsFrom(t, worldOf(t, config), 100*second)

	config.Faults = faults(t, "crash:4@40s")
	for at := time.Duration(0); at < 40*second; at += 10 * ms {
		config.Faults = append(config.Faults, Fault{Kind: Crash, Nodes: []int{4}, From: at, To: at + ms})
	}
	w := worldOf(t, config)
	measure(t, "percent of a fresh fleet's store ops", percent(opsFrom(t, w, 100*second), fresh), 90, 110)
	measure(t, "processes started", w.boots, 4004, 4004)
	for _, p := range w.running {
		measure(t, "fleet size", p.driver.Stats(p.clock()).Nodes, 3, 3)
	}
}

// opsFrom plays a world, and returns its store operations from an instant on.
func opsFrom(t *testing.T, w *world, from time.Duration) int64 {
	t.Helper()
	var before int64
	w.at(allocation.ToMicros(from), func() { before = w.redis.ops })
	return play(t, w).StoreOps - before
}
