package exact

import (
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/policy"
)

func limitOf(t *testing.T, text string, burst int64, a policy.Algorithm) policy.Limit {
	t.Helper()
	rate, err := policy.ParseRate(text)
	if err != nil {
		t.Fatal(err)
	}
	return policy.Limit{Rate: rate, Burst: burst, Algorithm: a}
}

func TestLimitsDecideAsWorkedOutByHand(t *testing.T) {
	t.Parallel()
	const us, ms, second, minute, hour = time.Microsecond, time.Millisecond, time.Second, time.Minute, time.Hour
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
		var use Use
		rule := NewRule(&policy.Rule{Limits: c.limits}, Whole())
		for i, s := range c.steps {
			if got := Decide([]Claim{rule.Claim(&Check{Cost: s.cost}, &use)}, start.Add(s.at).UnixMicro()); got != s.fits {
				t.Errorf("%s, step %d: a cost of %d at %v fits: %t, want %t", name, i+1, s.cost, s.at, got, s.fits)
			}
		}
	}
}

func TestRulesDecideTogether(t *testing.T) {
	t.Parallel()
	rule := func(rate string, breach policy.BreachAction) *Rule {
		return NewRule(&policy.Rule{Limits: []policy.Limit{limitOf(t, rate, 0, "")}, OnBreach: breach}, Whole())
	}
	const group, route, shadow = 0, 1, 2
	rules, uses := []*Rule{rule("4/day", ""), rule("1/day", ""), rule("2/day", policy.Shadow)}, make([]Use, 3)
	for i, step := range []struct {
		rules, over []int
		refund, fit bool
	}{
		{rules: []int{group, route}, refund: true, fit: true},
		{rules: []int{group, route, shadow}, fit: true},
		{rules: []int{group, route, shadow}, over: []int{route}}, // charges none of them
		{rules: []int{group, shadow}, fit: true},
		{rules: []int{group, shadow}, over: []int{shadow}, fit: true},
		{rules: []int{route, shadow}, over: []int{route}}, // a shadow sees only what the others admit
		{rules: []int{group}, fit: true},
		{rules: []int{group, route}, over: []int{group, route}, refund: true},
	} {
		var claims []Claim
		for _, r := range step.rules {
			check := Check{Cost: 1}
			if step.refund {
				check.Correction = -1
			}
			claims = append(claims, rules[r].Claim(&check, &uses[r]))
		}
		fit, over := Decide(claims, 0), []int(nil)
		for j, c := range claims {
			if c.Over {
				over = append(over, step.rules[j])
			}
		}
		if fit != step.fit || !slices.Equal(over, step.over) {
			t.Errorf("step %d: fits %t with %v over, want %t with %v", i+1, fit, over, step.fit, step.over)
		}
	}
}

func TestAKeyKeepsItsUseUnderOtherLimits(t *testing.T) {
	t.Parallel()
	rule := NewRule(&policy.Rule{
		Limits: []policy.Limit{limitOf(t, "3/min", 0, "")},
		Plans:  map[string][]policy.Limit{"pro": {limitOf(t, "5/min", 0, "")}},
	}, Whole())
	var use Use
	for _, c := range []struct {
		check Check
		fit   int
	}{{Check{}, 3}, {Check{Plan: "pro"}, 2}, {Check{Rate: policy.Rate{Count: 9, Per: time.Hour}}, 4}} {
		fit := 0
		for c.check.Cost = 1; Decide([]Claim{rule.Claim(&c.check, &use)}, 0); {
			fit++
		}
		if fit != c.fit {
			t.Errorf("%+v: %d fit, want %d", c.check, fit, c.fit)
		}
	}
}
