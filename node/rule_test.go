package node_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func algorithms() []policy.Algorithm {
	return []policy.Algorithm{policy.TokenBucket, policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog, policy.LeakyBucket}
}

func TestDenialsChargeNothing(t *testing.T) {
	for _, algorithm := range algorithms() {
		virtual(t, string(algorithm), func(t *testing.T) {
			_, r := lone(t, fmt.Sprintf("limits: [{rate: 10/month, algorithm: %s}]", algorithm))
			r.AllowN(t.Context(), "k", 8)
			for _, step := range []struct {
				cost   int64
				reason node.Reason
				left   int64
			}{
				{5, node.ReasonOverLimit, 2},
				{1_000_000, node.ReasonCostTooLarge, 2},
				{math.MaxInt64, node.ReasonCostTooLarge, 2},
				{-1, node.ReasonNegativeCost, 2},
				{0, node.ReasonExempt, 2},
				{2, node.ReasonWithinLimit, 0},
				{0, node.ReasonExempt, 0},
			} {
				d := r.AllowN(t.Context(), "k", step.cost)
				equal(t, fmt.Sprint("reason for ", step.cost), d.Reason, step.reason)
				equal(t, "allowed", d.Allowed, step.reason <= node.ReasonExempt)
				equal(t, "has a retry time", d.RetryAfter > 0, step.reason == node.ReasonOverLimit)
				equal(t, "left", remaining(t, r, "k"), step.left)
			}
		})
	}
}

func TestExtremeLimitsAreExact(t *testing.T) {
	virtual(t, "a trillion a day", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1000000000000/day}]")
		for _, idle := range []time.Duration{0, 12 * time.Hour, 400 * policy.Day} {
			time.Sleep(idle)
			equal(t, fmt.Sprint("left after ", idle), r.Allow(t.Context(), "k").Remaining, 999_999_999_999)
		}
		equal(t, "the rest fits", r.AllowN(t.Context(), "k", 999_999_999_999).Allowed, true)
		equal(t, "one more fits", r.Allow(t.Context(), "k").Allowed, false)
	})
	virtual(t, "one a month", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1/month}]")
		equal(t, "admitted", admitted(t, r, "k", 2), 1)
		time.Sleep(policy.Month - time.Microsecond)
		equal(t, "retry", r.Allow(t.Context(), "k").RetryAfter, time.Microsecond)
		time.Sleep(time.Microsecond)
		equal(t, "admitted a month on", admitted(t, r, "k", 2), 1)
	})
}

func TestZeroBlocksAndUnlimitedExempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 0/s}], plans: {staff: unlimited}, overrides: {root: staff}")
		d := r.Allow(t.Context(), "k")
		equal(t, "blocked", d, node.Decision{OverLimit: true, Reason: node.ReasonBlocked, Rule: "r", Tier: d.Tier})
		equal(t, "exempt", r.Allow(t.Context(), "root"), node.Decision{Allowed: true, Reason: node.ReasonExempt, Rule: "r"})
		equal(t, "by plan", admitted(t, r.Plan("staff"), "k", 100), 100)
		equal(t, "by unknown plan", admitted(t, r.Plan("nobody"), "k", 100), 0)
		equal(t, "a reset that could reach nothing is refused", r.Reset(t.Context(), "k") != nil, true)
		equal(t, "keys kept", n.Status().Keys, 0)
	})
}

func TestCalendarQuotas(t *testing.T) {
	for _, c := range []struct{ limit, from, resets, next string }{
		{"rate: 1000/month", "2028-01-01T00:00:00Z", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		{"rate: 1000/week", "2028-01-01T00:00:00Z", "2028-01-03T00:00:00Z", "2028-01-10T00:00:00Z"},
		{"rate: 1000/day, zone: Europe/Berlin", "2028-03-25T12:00:00+01:00", "2028-03-26T00:00:00+01:00", "2028-03-27T00:00:00+02:00"},
	} {
		virtual(t, c.limit, func(t *testing.T) {
			sleepUntil(t, c.from)
			_, r := lone(t, "limits: [{algorithm: fixed-window, "+c.limit+"}]")
			for _, end := range []string{c.resets, c.next} {
				equal(t, "admitted", admitted(t, r, "k", 1100), 1000)
				at, _ := time.Parse(time.RFC3339, end)
				time.Sleep(time.Until(at) - time.Second)
				equal(t, "retry", r.Allow(t.Context(), "k").RetryAfter, time.Second)
				time.Sleep(time.Second)
			}
		})
	}
}

func TestTheDecisionNamesTheTierThatBinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 2/s}, {rate: 5/month, algorithm: fixed-window}]")
		for _, want := range []struct {
			admitted int
			per      time.Duration
		}{{2, time.Second}, {2, time.Second}, {1, policy.Month}} {
			equal(t, "admitted", admitted(t, r, "k", 10), want.admitted)
			equal(t, "binding period", r.Allow(t.Context(), "k").Tier.Rate.Per, want.per)
			time.Sleep(time.Second)
		}
	})
}

func TestUseFollowsAKeyAcrossPlans(t *testing.T) {
	perDay := func(count int64) policy.Limit {
		return policy.Limit{Rate: policy.Rate{Count: count, Per: policy.Day}, Algorithm: policy.FixedWindow}
	}
	virtual(t, "same tier", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 10/day, algorithm: fixed-window}], plans: {pro: [{rate: 100/day, algorithm: fixed-window}]}")
		equal(t, "free", admitted(t, r, "k", 20), 10)
		equal(t, "pro", admitted(t, r.Plan("pro"), "k", 200), 90)
		equal(t, "cut", admitted(t, r.WithLimits(perDay(50)), "k", 10), 0)
		equal(t, "left after the cut", remaining(t, r.WithLimits(perDay(50)), "k"), 0)
		equal(t, "raised", admitted(t, r.WithLimits(perDay(105)), "k", 10), 5)
	})
	virtual(t, "longer period", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 10/hour}]")
		equal(t, "hourly", admitted(t, r, "k", 20), 10)
		equal(t, "daily", admitted(t, r.WithLimits(perDay(100)), "k", 200), 90)
	})
	virtual(t, "a downgrade is no life sentence", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 10/min}], plans: {pro: [{rate: 10000/min}]}")
		r.Plan("pro").AllowN(t.Context(), "k", 9000)
		equal(t, "at once", admitted(t, r, "k", 1), 0)
		time.Sleep(time.Minute)
		equal(t, "a minute on", admitted(t, r, "k", 20), 10)
	})
	virtual(t, "invalid limits", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 10/min}]")
		for _, bad := range []*node.Rule{r.WithLimits(), r.WithLimits(policy.Limit{}), r.WithLimits(perDay(-1))} {
			d := bad.Allow(t.Context(), "k")
			equal(t, "decision", d, node.Decision{Reason: node.ReasonInvalidLimits, Rule: "r"})
			if _, err := bad.Usage(t.Context(), "k"); err == nil {
				t.Error("Usage accepted invalid limits")
			}
		}
	})
}

func TestDegradeAndShadowDenyNothing(t *testing.T) {
	for _, action := range []string{"degrade", "shadow"} {
		virtual(t, action, func(t *testing.T) {
			_, r := lone(t, "limits: [{rate: 2/hour}], on_breach: "+action)
			for i := range 5 {
				d := r.Wait(t.Context(), "k")
				equal(t, "allowed", d.Allowed, true)
				equal(t, "over the limit", d.OverLimit, i >= 2)
				equal(t, "shadow", d.Shadow, action == "shadow")
			}
			time.Sleep(30 * time.Minute)
			equal(t, "left, with no debt for the breaches", remaining(t, r, "k"), 1)
		})
	}
}

func TestLookSpendsNothingAndResetForgets(t *testing.T) {
	for _, algorithm := range algorithms() {
		virtual(t, string(algorithm), func(t *testing.T) {
			_, r := lone(t, fmt.Sprintf("limits: [{rate: 500/hour, algorithm: %s}]", algorithm))
			time.Sleep(time.Hour) // for the allowance to fill
			equal(t, "unseen", remaining(t, r, "k"), 500)
			admitted(t, r, "k", 123)
			equal(t, "looked at", remaining(t, r, "k"), 377)
			equal(t, "the rest", admitted(t, r, "k", 500), 377)
			if err := r.Reset(t.Context(), "k"); err != nil {
				t.Fatal(err)
			}
			equal(t, "after a reset", admitted(t, r, "k", 600), 500)
		})
	}
}

func TestLongKeysStayDistinct(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1/hour}]")
		long := strings.Repeat("x", 100_000)
		for _, key := range []string{"", "x", long[:256], long[:257], long, long + "a", long + "b"} {
			equal(t, fmt.Sprint("admitted for ", len(key), " bytes"), admitted(t, r, key, 3), 1)
		}
	})
}

func TestAFloodOfKeysIsBoundedAndFreesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, "rules: [{name: r, limits: [{rate: 100/month}]}]"), MaxKeys: 100})
		r := ruleOf(t, n, "r")
		equal(t, "before", admitted(t, r, "spent", 200), 100)
		for i := range 5000 {
			equal(t, "a new key is served", admitted(t, r, fmt.Sprint(i), 1), 1)
		}
		equal(t, "keys", n.Status().Keys, 100)
		time.Sleep(2 * time.Second)
		equal(t, "after", admitted(t, r, "spent", 200), 0)
	})
}

func TestAFloodOfExhaustedKeysFreesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, "rules: [{name: r, limits: [{rate: 5/hour}]}]"), MaxKeys: 100})
		r := ruleOf(t, n, "r")
		equal(t, "before", admitted(t, r, "spent", 10), 5)
		time.Sleep(13 * time.Minute)
		for i := range 2000 {
			r.AllowN(t.Context(), fmt.Sprint(i), 5)
		}
		equal(t, "after one token's refill", admitted(t, r, "spent", 10), 1)
	})
}

func TestCloseReportsEveryKeyAndMayBeRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 1000000/s}]")
		time.Sleep(time.Second)
		for i := range 20_000 {
			r.Allow(t.Context(), fmt.Sprint(i))
		}
		equal(t, "Close", n.Close(), nil)
		equal(t, "Close again", n.Close(), nil)
	})
}

func TestIdleKeysGoAndExhaustedOnesStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 100/s}], plans: {slow: [{rate: 1/month}]}")
		admitted(t, r.Plan("slow"), "spent", 1)
		for i := range 5000 {
			r.Allow(t.Context(), fmt.Sprint(i))
		}
		time.Sleep(5 * time.Minute)
		equal(t, "keys", n.Status().Keys, 1)
		equal(t, "admitted", admitted(t, r.Plan("slow"), "spent", 1), 0)
	})
}

func TestConcurrentCallersGetTheLimitExactly(t *testing.T) {
	const limit = 200_000
	for _, tolerance := range []string{"0", "5%"} {
		_, r := lone(t, fmt.Sprintf("limits: [{rate: %d/366d, algorithm: sliding-log}], tolerance: %s", limit, tolerance))
		var total atomic.Int64
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() { total.Add(int64(admitted(t, r, "k", limit/10))) })
		}
		callers.Wait()
		// Pacing may have held some back; patience gets them.
		for d := (node.Decision{}); d.RetryAfter < time.Minute; time.Sleep(min(d.RetryAfter, time.Second/100)) {
			if d = r.Allow(t.Context(), "k"); d.Allowed {
				total.Add(1)
			}
		}
		equal(t, "admitted at tolerance "+tolerance, total.Load(), limit)
	}
}

func TestALeasedKeyAllocatesNothing(t *testing.T) {
	custom := []policy.Limit{{Rate: policy.Rate{Count: 1e9, Per: time.Second}}}
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1000000000/s}], tolerance: 0, plans: {none: [{rate: 1/day}]}")
		for name, allow := range map[string]func(context.Context) node.Decision{
			"admitting":  func(ctx context.Context) node.Decision { return r.Allow(ctx, "a") },
			"denying":    func(ctx context.Context) node.Decision { return r.Plan("none").Allow(ctx, "b") },
			"own limits": func(ctx context.Context) node.Decision { return r.WithLimits(custom...).Allow(ctx, "c") },
		} {
			ctx := t.Context()
			for range 100_000 {
				allow(ctx)
			}
			synctest.Wait()
			equal(t, "allocations when "+name, testing.AllocsPerRun(1000, func() { allow(ctx) }), 0)
		}
	})
}

// A flooded key's decisions take a short cut, which must miss nothing.
func TestTheHottestKeyKeepsToItsCostsAndPlans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rule, flood = "rules: [{name: r, limits: 1M/s, plans: {none: 0/s}%s}]", 20_000
		events := 0
		n := start(t, node.Config{Policy: parse(t, fmt.Sprintf(rule, "")), OnDecision: func(node.Event) { events++ }})
		r := ruleOf(t, n, "r")
		time.Sleep(2 * time.Second)
		equal(t, "admitted", admitted(t, r, "k", flood), flood)
		equal(t, "events", events, flood)
		for cost, want := range map[int64]node.Reason{0: node.ReasonExempt, -1: node.ReasonNegativeCost, 2e6: node.ReasonCostTooLarge} {
			equal(t, fmt.Sprint("a cost of ", cost), r.AllowN(t.Context(), "k", cost).Reason, want)
		}
		equal(t, "remaining", r.Allow(t.Context(), "k").Remaining, 1e6-flood-1)
		equal(t, "another key's", r.Allow(t.Context(), "other").Remaining, 1e6-1)
		equal(t, "under another plan", r.Plan("none").Allow(t.Context(), "k").Reason, node.ReasonBlocked)
		equal(t, "SetPolicy", n.SetPolicy(parse(t, fmt.Sprintf(rule, ", overrides: {k: none}"))), nil)
		equal(t, "admitted under an override", admitted(t, r, "k", 10), 0)
	})
}
