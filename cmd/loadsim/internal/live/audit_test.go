package live

import (
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const ms = time.Millisecond

func monday() time.Time { return time.Date(2029, time.January, 1, 0, 0, 0, 0, time.UTC) }

func exactRule(limits ...policy.Limit) policy.Rule {
	return policy.Rule{Limits: limits, Tolerance: new(policy.Tolerance(0))}
}

// spending returns admissions at known instants, and the simulator's audit of them.
// They are what an exact limiter of so many a second admits under overload.
func spending(t *testing.T, config sim.Config, perSecond int64) (admitted []sim.Request, excess int64) {
	t.Helper()
	arrivals, err := sim.Arrivals(config)
	if err != nil {
		t.Fatal(err)
	}
	scorer, err := sim.NewScorer(config)
	if err != nil {
		t.Fatal(err)
	}
	limit := config.Rule.Limits[0]
	limit.Rate.Count = perSecond
	limiter := history{tier: newTiers([]policy.Limit{limit}, 1)[0]}
	for r := range arrivals {
		r.At = r.At.Truncate(time.Microsecond)
		now := config.Start.Add(r.At).UnixNano()
		allowed := limiter.used(now)+float64(r.Cost) <= limiter.capacity
		scorer.Record(scorer.Offer(r), sim.Decision{Allowed: allowed, At: r.At})
		if allowed {
			limiter.add(now, r.Cost)
			admitted = append(admitted, r)
		}
	}
	return admitted, scorer.Result().Excess
}

// blurred audits admissions whose calls began and returned up to blur from their instants.
func blurred(config sim.Config, admitted []sim.Request, blur time.Duration) int64 {
	a, random := newAudit(&config), rand.New(rand.NewPCG(config.Seed, 0))
	stray := func() time.Duration { return time.Duration(random.Float64() * float64(blur)) }
	for _, r := range admitted {
		a.admit(&sim.Check{Key: r.Key, Cost: r.Cost}, false, r.At-stray(), r.At+stray())
	}
	return a.excess(config.Start, 0)[0]
}

func TestAuditIsExactOnKnownInstantsAndNeverOverstates(t *testing.T) {
	for _, algorithm := range []policy.Algorithm{
		policy.TokenBucket, policy.LeakyBucket, policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog,
	} {
		t.Run(string(algorithm), func(t *testing.T) {
			for seed := range uint64(5) {
				config := sim.Config{
					Rule:    exactRule(policy.Limit{Rate: policy.Rate{Count: 200, Per: time.Second}, Algorithm: algorithm}),
					Traffic: sim.Traffic{Load: 300, Duration: 4 * time.Second, Cost: 2},
					Start:   monday().Add(time.Duration(seed) * 170 * ms), Seed: seed,
				}
				within, excess := spending(t, config, 200)
				for _, blur := range []time.Duration{0, ms, 50 * ms, 2 * time.Second} {
					if got := blurred(config, within, blur); got != 0 || excess != 0 {
						t.Errorf("seed %d, blur %v: excess %d (simulator %d) for a fleet within its limit", seed, blur, got, excess)
					}
				}
				over, excess := spending(t, config, 220)
				if got := blurred(config, over, 0); got != excess {
					t.Errorf("seed %d: excess %d on known instants, the simulator finds %d", seed, got, excess)
				}
				if got := blurred(config, over, 20*ms); got < 1 || got > excess {
					t.Errorf("seed %d: excess %d for a fleet 10%% over, want 1 to %d", seed, got, excess)
				}
			}
		})
	}
}

func TestAuditOfParticularAdmissions(t *testing.T) {
	bucket := policy.Limit{Rate: policy.Rate{Count: 100, Per: time.Second}}
	calendar := func(per time.Duration, zone string) policy.Rule {
		return exactRule(policy.Limit{Rate: policy.Rate{Count: 100, Per: per}, Algorithm: policy.FixedWindow, Zone: zone})
	}
	twice := func(first, second time.Duration) []admission {
		return []admission{{first, first, 100}, {second, second, 100}}
	}
	planned := exactRule(policy.Limit{Unlimited: true})
	planned.Plans, planned.Overrides = map[string][]policy.Limit{"small": {bucket}}, map[string]string{"k": "small"}
	// Havana has no midnight on 11 March 2029: the day starts at 05:00 UTC.
	havana := time.Date(2029, time.March, 11, 5, 0, 0, 0, time.UTC).Sub(monday())

	for name, c := range map[string]struct {
		rule       policy.Rule
		admissions []admission
		doubt      time.Duration
		want       int64
	}{
		"one token over":           {rule: exactRule(bucket), admissions: []admission{{0, 0, 101}}, want: 1},
		"a slow call had a refill": {rule: exactRule(bucket), admissions: []admission{{0, 0, 100}, {0, 500 * ms, 50}}},
		"but no more than that":    {rule: exactRule(bucket), admissions: []admission{{0, 0, 100}, {0, 500 * ms, 57}}, want: 7},
		"the default tolerance":    {rule: policy.Rule{Limits: []policy.Limit{bucket}}, admissions: []admission{{0, 0, 107}}, want: 2},
		"a key's own plan":         {rule: planned, admissions: twice(0, 0), want: 100},
		"the second tier":          {rule: exactRule(bucket, calendar(policy.Day, "").Limits[0]), admissions: twice(0, time.Hour), want: 100},
		"two days in Tokyo":        {rule: calendar(policy.Day, "Asia/Tokyo"), admissions: twice(14*time.Hour, 16*time.Hour)},
		"one week":                 {rule: calendar(policy.Week, ""), admissions: twice(0, policy.Week-ms), want: 100},
		"two weeks":                {rule: calendar(policy.Week, ""), admissions: twice(policy.Week-ms, policy.Week)},
		"one long month":           {rule: calendar(policy.Month, ""), admissions: twice(0, 31*policy.Day-ms), want: 100},
		"a skipped midnight":       {rule: calendar(policy.Day, "America/Havana"), admissions: twice(havana-ms, havana)},
		"a doubtful window":        {rule: calendar(policy.Day, ""), admissions: twice(ms, time.Hour), doubt: 2 * ms},
	} {
		a := newAudit(&sim.Config{Rule: c.rule})
		for _, one := range c.admissions {
			a.admit(&sim.Check{Key: "k", Cost: one.cost}, false, one.called, one.returned)
		}
		if got := a.excess(monday(), c.doubt)[0]; got != c.want {
			t.Errorf("%s: excess %d, want %d", name, got, c.want)
		}
	}
}
