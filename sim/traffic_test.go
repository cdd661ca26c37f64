package sim

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

func configFor(traffic Traffic) Config {
	limit := policy.Limit{Rate: policy.Rate{Count: 100, Per: time.Second}}
	return Config{Rule: policy.Rule{Limits: []policy.Limit{limit}}, Nodes: 8, Seed: 1, Traffic: traffic}
}

func arrivalsOf(t *testing.T, traffic Traffic) []Request {
	t.Helper()
	arrivals, err := Arrivals(configFor(traffic))
	if err != nil {
		t.Fatal(err)
	}
	return slices.Collect(arrivals)
}

func TestAStickyKeyReachesOnlyItsNodes(t *testing.T) {
	for _, sticky := range []int{1, 3, 8, 20} {
		reached, load := map[string]map[int]bool{}, make([]int, 8)
		for _, r := range arrivalsOf(t, Traffic{Load: 80_000, Duration: time.Second, Keys: 400, Sticky: sticky}) {
			if reached[r.Key] == nil {
				reached[r.Key] = map[int]bool{}
			}
			reached[r.Key][r.Node] = true
			load[r.Node-1]++
		}
		for key, nodes := range reached {
			if len(nodes) != min(sticky, 8) {
				t.Fatalf("sticky %d: key %s reached %v", sticky, key, nodes)
			}
		}
		if slices.Max(load) > 2*slices.Min(load) {
			t.Errorf("sticky %d: the nodes got %v", sticky, load)
		}
	}
}

func TestALoadFollowsItsShape(t *testing.T) {
	const s = time.Second
	for shape, want := range map[Shape][4]float64{
		{}:                                  {1, 1, 1, 1},
		{Kind: Ramp, Trough: 0.2}:           {0.3, 0.5, 0.7, 0.9},
		{Kind: Wave, Period: 4 * s}:         {0.18, 0.82, 0.82, 0.18},
		{Kind: OnOff, On: s, Period: 3 * s}: {1, 0, 0, 1},
	} {
		var got [4]float64
		for _, r := range arrivalsOf(t, Traffic{Load: 20_000, Duration: 4 * s, Shape: shape}) {
			got[r.At/s] += 1.0 / 20_000
		}
		if !slices.EqualFunc(got[:], want[:], func(a, b float64) bool { return math.Abs(a-b) < 0.025 }) {
			t.Errorf("%+v: each second has %.2f of the peak, want %v", shape, got, want)
		}
	}
}

func TestMixesChangeCostsAndDurationsButNoArrival(t *testing.T) {
	traffic := Traffic{Load: 10_000, Duration: time.Second, Keys: 50}
	plain := arrivalsOf(t, traffic)
	traffic.Costs = Mix[int64]{{Least: 1, Most: 1, Weight: 3}, {Least: 10, Most: 11, Weight: 1}}
	traffic.Lasts = Mix[time.Duration]{{Least: time.Second, Most: 2 * time.Second, Weight: 1}}
	costs := map[int64]float64{}
	for i, r := range arrivalsOf(t, traffic) {
		if p := plain[i]; r.At != p.At || r.Key != p.Key || r.Node != p.Node || r.Duration < time.Second || r.Duration > 2*time.Second {
			t.Fatalf("request %d is %+v, and was %+v", i, r, p)
		}
		costs[r.Cost] += 1 / float64(len(plain))
	}
	if len(costs) != 3 || math.Abs(costs[1]-0.75) > 0.02 || math.Abs(costs[11]-0.125) > 0.02 {
		t.Errorf("got costs %v", costs)
	}
}

func TestEachNodeHasItsOwnRoundTrip(t *testing.T) {
	for node, want := range map[int]time.Duration{1: time.Millisecond, 2: 10 * time.Millisecond, 3: time.Millisecond} {
		config := configFor(Traffic{Requests: []Request{{Key: "k", Cost: 1, Node: node}}})
		config.NodeRTTs = []time.Duration{time.Millisecond, 10 * time.Millisecond}
		result, err := Run(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		if got := result.LongestWait; got < want*8/10 || got > want*12/10 {
			t.Errorf("a new key waits %v at node %d, want about %v", got, node, want)
		}
	}
}
