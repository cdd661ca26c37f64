package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestARedisSlowerThanMaxWaitChargesEachRequestOnce(t *testing.T) {
	t.Parallel()
	for name, rtts := range map[string][]time.Duration{
		"all nodes": {25 * ms}, "half of them": {25 * ms, ms}, "around MaxWait": {20 * ms}, "far": {300 * ms},
	} {
		parallel(t, name, func(t *testing.T) {
			r := simulate(t, Config{Rule: bucket(t, "60/min", 0.05), Nodes: 4, NodeRTTs: rtts, Seed: 1, Traffic: Traffic{Load: 0.8, Duration: time.Hour}})
			measure(t, "error", r.Error, -0.02, 0.02)
		})
	}
}

func TestASlowRedisStillServesClientsThatKeepToOneNode(t *testing.T) {
	t.Parallel()
	traffic := Traffic{Load: 8, Keys: 10, Sticky: 1, Duration: 5 * minute}
	r := simulate(t, Config{Rule: bucket(t, "60/min", 0.05), Nodes: 4, RTT: 25 * ms, Seed: 1, Traffic: traffic})
	measure(t, "admitted, % of exact", percent(r.Admitted, r.Exact), 95, 105)
}

func TestNodesDoNotBelieveARosterThatIsStillFilling(t *testing.T) {
	t.Parallel()
	for _, back := range []string{"10300ms", "11s", "11500ms", "13s"} {
		parallel(t, "until "+back, func(t *testing.T) {
			r := simulate(t, Config{
				Rule: bucket(t, "200/s", 0.05), Nodes: 8, NoGossip: true, Seed: 1, Traffic: Traffic{Load: 2000, Duration: 40 * second},
				Faults: faults(t, "redis-down@3s-10s", "redis-down@"+back+"-40s"),
			})
			measure(t, "admitted, of exact", ratio(r.Admitted, r.Exact), 0.95, 1.05)
		})
	}
}

func TestSharesOfASmallLimitKeepItsRateAsTheyMove(t *testing.T) {
	t.Parallel()
	for _, traffic := range []Traffic{{Load: 120}, {Load: 1200}, {Load: 240, Skew: 0.5}, {Load: 240, Skew: 0.9}} {
		parallel(t, fmt.Sprint(traffic.Load, "/s, skew ", traffic.Skew), func(t *testing.T) {
			traffic.Keys, traffic.Duration = 2, 70*second
			r := simulate(t, Config{
				Rule: ruleFrom(t, "limits: [{rate: 5/s, burst: 10}]"), Nodes: 12, Seed: 1, Slot: second,
				Traffic: traffic, Faults: faults(t, "redis-down@10s"),
			})
			late := r.Timeline.Sum(22*second, 70*second)
			measure(t, "admitted, % of exact", percent(late.Admitted, late.Exact), 95, 105)
		})
	}
}

func TestEveryNodeAdmitsALikePartOfItsRequests(t *testing.T) {
	t.Parallel()
	for _, skew := range []float64{0, 0.5, 0.7} {
		parallel(t, fmt.Sprint("skew ", skew), func(t *testing.T) {
			r := simulateHealthy(t, Config{Rule: bucket(t, "1000/s", 0.05), Nodes: 12, Seed: 1, Traffic: Traffic{Load: 3000, Duration: 30 * second, Skew: skew}})
			sum := r.Timeline.Sum(0, r.Duration)
			parts := make([]float64, len(sum.Nodes))
			for i := range parts {
				parts[i] = ratio(sum.Nodes[i], sum.NodesOffered[i]) / ratio(sum.Admitted, sum.Offered)
			}
			measure(t, "least node, of the fleet's part", slices.Min(parts), 0.8, 1.2)
			measure(t, "most", slices.Max(parts), 0.8, 1.2)
		})
	}
}

func TestShortOverloadsLoseNoRate(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 8} {
		parallel(t, fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			traffic := Traffic{Load: 6000, Duration: minute, Shape: Shape{Kind: OnOff, Period: 2 * second, On: 500 * ms}}
			r := simulateHealthy(t, Config{Rule: bucket(t, "1000/s", 0.05), Nodes: nodes, Seed: 1, Traffic: traffic})
			measure(t, "error", r.Error, -0.02, 0.02)
		})
	}
}

func TestLargeCostsAreNotStarvedBySmallOnes(t *testing.T) {
	t.Parallel()
	const large, count = 850, 23
	requests := steady(0, 60_000, 2*ms)
	for i := range count {
		requests = append(requests, Request{At: time.Duration(i+1)*5*second + time.Duration(i)*7*ms, Key: "k", Cost: large})
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	for _, nodes := range []int{1, 4, 8} {
		parallel(t, fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			r := simulateHealthy(t, Config{Rule: bucket(t, "1000/s", 0.05), Nodes: nodes, Seed: 1, Traffic: Traffic{Requests: requests}})
			// Each denial of a large request costs 849 tokens more than that of a small one.
			largeDenied := (r.Offered - r.Admitted - r.Denied) / (large - 1)
			measure(t, "large requests admitted", count-largeDenied, 21, count)
			measure(t, "small requests denied", r.Denied-largeDenied, 0, 600)
		})
	}
}
