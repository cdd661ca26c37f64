package sim

import (
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

func TestReferencesDecideAsWorkedOutByHand(t *testing.T) {
	t.Parallel()
	const us, hour = time.Microsecond, time.Hour
	type step struct {
		at   time.Duration
		cost int64
		fits bool
	}
	calendar := func(rate, zone string) []policy.Limit {
		l := limitOf(t, rate, 0, policy.FixedWindow)
		l.Zone = zone
		return []policy.Limit{l}
	}
	billed := func(day int, zone string) []policy.Limit {
		limits := calendar("1/month", zone)
		limits[0].StartsOn = day
		return limits
	}
	one := func(rate string, burst int64, a policy.Algorithm) []policy.Limit {
		return []policy.Limit{limitOf(t, rate, burst, a)}
	}
	// ends is a window of one token that ends at an instant.
	ends := func(at time.Duration) []step { return []step{{0, 1, true}, {at - us, 1, false}, {at, 1, true}} }
	thirds := []step{{0, 3, false}, {0, 2, true}, {333_333 * us, 1, false}, {333_334 * us, 1, true}, {second - us, 2, false}, {hour, 2, true}, {hour, 1, false}}
	for name, c := range map[string]struct {
		limits []policy.Limit
		start  string
		steps  []step
	}{
		"token bucket": {one("3/s", 2, policy.TokenBucket), "", thirds},
		"leaky bucket": {one("3/s", 2, policy.LeakyBucket), "", thirds},
		"huge bucket":  {one("1000000000000/day", 0, ""), "", []step{{0, 1e12, true}, {12 * hour, 5e11 + 1, false}, {12 * hour, 5e11, true}}},
		"fixed window": {one("1/min", 0, policy.FixedWindow), "2029-01-01T00:00:45Z", ends(15 * second)},
		"sliding window": {one("10/s", 0, policy.SlidingWindow), "", []step{
			{900 * ms, 10, true}, {second, 1, false}, {1300*ms - us, 3, false}, {1300 * ms, 3, true}, {2 * second, 8, false}, {2 * second, 7, true}, {4 * second, 10, true},
		}},
		"sliding log": {one("3/s", 0, policy.SlidingLog), "", []step{
			{100 * ms, 2, true}, {600 * ms, 1, true}, {1100*ms - us, 1, false}, {1100 * ms, 3, false}, {1100 * ms, 2, true}, {1600 * ms, 1, true},
		}},
		"leap February":    {calendar("1/month", ""), "2028-02-01T00:00:00Z", ends(29 * policy.Day)},
		"billing day":      {billed(17, "Asia/Tokyo"), "2029-01-01T15:00:00Z", ends(15 * policy.Day)},
		"to a last day":    {billed(31, ""), "2029-01-31T00:00:00Z", ends(28 * policy.Day)},
		"from a last day":  {billed(30, ""), "2029-02-28T00:00:00Z", ends(30 * policy.Day)},
		"week":             {calendar("1/week", ""), "2027-01-01T00:00:00Z", ends(3 * policy.Day)},
		"day of 23 hours":  {calendar("1/day", "America/New_York"), "2029-03-11T05:00:00Z", ends(23 * hour)},
		"day of 25 hours":  {calendar("1/day", "America/New_York"), "2029-11-04T04:00:00Z", ends(25 * hour)},
		"half-hour offset": {calendar("1/day", "Asia/Kolkata"), "2029-01-01T18:00:00Z", ends(30 * minute)},
		"a denial is free": {append(one("2/s", 0, ""), one("3/hour", 0, policy.FixedWindow)...), "", []step{{0, 2, true}, {0, 1, false}, {second, 2, false}, {second, 1, true}}},
	} {
		start := time.Date(2029, time.January, 1, 0, 0, 0, 0, time.UTC)
		if c.start != "" {
			if err := start.UnmarshalText([]byte(c.start)); err != nil {
				t.Fatal(err)
			}
		}
		r := newReference(newGauges(c.limits, scale{1, 1}))
		for i, s := range c.steps {
			if got := r.allow(s.cost, start.Add(s.at).UnixMicro()); got != s.fits {
				t.Errorf("%s, step %d: a cost of %d at %v fits: %t, want %t", name, i+1, s.cost, s.at, got, s.fits)
			}
		}
	}
}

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
