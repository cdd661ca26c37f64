package sim

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim/exact"
)

func TestScorerAuditsAdmissionsInOrderOfTime(t *testing.T) {
	t.Parallel()
	admitted := func(at time.Duration) Decision { return Decision{Allowed: true, At: at} }
	for name, c := range map[string]struct {
		costs     [2]int64
		decisions [2]Decision // recorded last to first
		excess    int64
	}{
		"the tolerance":      {[2]int64{100, 5}, [2]Decision{admitted(0), admitted(0)}, 0},
		"past it":            {[2]int64{100, 8}, [2]Decision{admitted(0), admitted(0)}, 3},
		"refilled":           {[2]int64{105, 105}, [2]Decision{admitted(0), admitted(second)}, 0},
		"overtaken":          {[2]int64{105, 105}, [2]Decision{admitted(second), admitted(0)}, 0},
		"a moment too early": {[2]int64{105, 105}, [2]Decision{admitted(0), admitted(second - time.Microsecond)}, 1},
		"a fallback":         {[2]int64{100, 100}, [2]Decision{admitted(0), {Allowed: true, Fallback: true}}, 0},
		"a denial":           {[2]int64{100, 100}, [2]Decision{admitted(0), {}}, 0},
	} {
		s, err := NewScorer(Config{Rule: bucket(t, "100/s", 0.05), Traffic: Traffic{Load: 1, Duration: minute}})
		if err != nil {
			t.Fatal(err)
		}
		first, last := s.Offer(Request{Cost: c.costs[0], Node: 1}), s.Offer(Request{Cost: c.costs[1], Node: 1})
		s.Record(last, c.decisions[1])
		s.Record(first, c.decisions[0])
		if got := s.Result().Excess; got != c.excess {
			t.Errorf("%s: excess %d, want %d", name, got, c.excess)
		}
	}
}

func TestEvenSplitGivesEachNodeItsPart(t *testing.T) {
	t.Parallel()
	for rate, want := range map[string]int64{"40/hour": 2 * 10, "2/hour": 2 * 1} {
		r := simulate(t, Config{Rule: bucket(t, rate, 0), Nodes: 4, Traffic: Traffic{Requests: steady(0, 100, ms, 1, 2)}})
		measure(t, "even split of "+rate, r.EvenSplit, want, want)
	}
}

func TestScorerTellsHowEachKeyFared(t *testing.T) {
	t.Parallel()
	for _, mode := range []policy.Mode{policy.Bounded, policy.Approximate} {
		rule := bucket(t, "10/day", 0)
		rule.Mode = mode
		s, err := NewScorer(Config{Rule: rule, Nodes: 2, Traffic: Traffic{Load: 1, Duration: minute}})
		if err != nil {
			t.Fatal(err)
		}
		for key, c := range map[string]struct{ offered, admitted, node int }{
			"light": {4, 4, 1}, "wronged": {10, 7, 1}, "starved": {20, 8, 2}, "greedy": {40, 25, 2},
		} {
			for i := range c.offered {
				s.Record(s.Offer(Request{Key: key, Cost: 1, Node: c.node}), Decision{Allowed: i < c.admitted})
			}
		}
		r := s.Result()
		want := Fairness{WithinLimit: 14, WronglyDenied: 3, HarmedKeys: 1, WorstHarm: 0.3, LimitedKeys: 2, KeyErrorMin: -0.2, KeyErrorMax: 1.5, PeakBursts: 2.5}
		if r.Fairness != want || r.Denied != 30 || r.ExactDenied != 40 {
			t.Errorf("%s: %+v with %d denied for an exact %d, want %+v with 30 for 40", mode, r.Fairness, r.Denied, r.ExactDenied, want)
		}
		if want := map[policy.Mode]int64{policy.Bounded: 15}[mode]; r.Excess != want {
			t.Errorf("%s: excess %d, want %d", mode, r.Excess, want)
		}
		if sum := r.Timeline.Sum(0, minute); !slices.Equal(sum.NodesOffered, []int64{14, 60}) || !slices.Equal(sum.Nodes, []int64{11, 33}) {
			t.Errorf("%s: the nodes admitted %v of %v", mode, sum.Nodes, sum.NodesOffered)
		}
	}
}

func TestEvenSplitForgetsOnlyNodesThatHaveRefilled(t *testing.T) {
	t.Parallel()
	const nodes = 50
	rule := bucket(t, "100/s", 0)
	config := Config{Rule: rule, Nodes: nodes, Traffic: Traffic{Load: 60, Duration: minute}}
	s, err := NewScorer(config)
	arrivals, err2 := Arrivals(config)
	if err != nil || err2 != nil {
		t.Fatal(err, err2)
	}
	part, uses, want := exact.NewRule(&rule, exact.Part(nodes)), make([]exact.Use, nodes), int64(0)
	for r := range arrivals {
		s.Record(s.Offer(r), Decision{})
		if exact.Decide([]exact.Claim{part.Claim(&Check{Cost: 1}, &uses[r.Node-1])}, r.At.Microseconds()) {
			want++
		}
	}
	if r := s.Result(); r.EvenSplit != want || want == r.Offered {
		t.Errorf("the even split admits %d of %d, want %d, and not all", r.EvenSplit, r.Offered, want)
	}
}

func TestScorerListsTheMostDeniedKeys(t *testing.T) {
	t.Parallel()
	s, err := NewScorer(Config{Rule: bucket(t, "2/day", 0), Traffic: Traffic{Load: 1, Duration: minute}})
	if err != nil {
		t.Fatal(err)
	}
	for at := range 20 { // key n sends once a second, n times
		for key := at + 1; key <= 20; key++ {
			s.Record(s.Offer(Request{At: time.Duration(at) * second, Key: strconv.Itoa(key), Cost: 1, Node: 1}), Decision{})
		}
	}
	rule := s.Result().Rules[0]
	if want := (Denials{Count: 171, First: 2 * second, Last: 19 * second}); rule.Matched != 210 || rule.ExactDenials != want || len(rule.TopKeys) != 10 {
		t.Fatalf("got %+v, want 210 matched, ten keys and %+v", rule, want)
	}
	for i, got := range rule.TopKeys {
		n := 20 - i
		if want := (KeyResult{strconv.Itoa(n), int64(n), Denials{int64(n - 2), 2 * second, time.Duration(n-1) * second}}); got != want {
			t.Errorf("place %d has %+v, want %+v", i+1, got, want)
		}
	}
}

func TestForgettingIdleKeysChangesNoScore(t *testing.T) {
	t.Parallel()
	config, err := Config{
		Rule: bucket(t, "3/s", 0.05), Nodes: 3, RTT: 10 * ms,
		Traffic: Traffic{Load: 2000, Duration: 15 * second, Keys: 50_000, Zipf: 0.8},
	}.complete()
	if err != nil {
		t.Fatal(err)
	}
	forgetful, retentive := newWorld(config), newWorld(config)
	retentive.scorer.rules[0].sweepAt = math.MaxInt
	got, gotErr := forgetful.run(t.Context())
	want, wantErr := retentive.run(t.Context())
	if gotErr != nil || wantErr != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v (%v), want %+v (%v)", got, gotErr, want, wantErr)
	}
	if active := len(forgetful.scorer.rules[0].active); int64(active) > got.Keys/2 {
		t.Errorf("%d of %d keys are still active", active, got.Keys)
	}
}
