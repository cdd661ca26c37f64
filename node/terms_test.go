package node_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func TestQuotasStartOnEachCustomersBillingDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sleepUntil(t, "2000-02-10T00:00:00Z")
		_, r := lone(t, "tolerance: 0, limits: {rate: 3/month, algorithm: fixed-window, starts_on: 17}")
		billedOn := func(day int) *node.Rule {
			return r.WithLimits(policy.Limit{Rate: policy.Rate{Count: 3, Per: policy.Month}, Algorithm: policy.FixedWindow, StartsOn: day})
		}
		spend := func() [3]int {
			return [3]int{admitted(t, r, "a", 5), admitted(t, billedOn(20), "b", 5), admitted(t, billedOn(31), "c", 5)}
		}
		equal(t, "left before any use, under the rule's own day", remaining(t, r, "c"), 3)
		equal(t, "admitted at first", spend(), [3]int{3, 3, 3})
		equal(t, "the wait", billedOn(31).Allow(t.Context(), "c").RetryAfter.Round(time.Second), 19*policy.Day)
		for _, step := range []struct {
			at   string
			want [3]int
		}{
			{"2000-02-16T23:59:59Z", [3]int{}},
			{"2000-02-17T00:00:01Z", [3]int{3, 0, 0}},
			{"2000-02-28T23:59:59Z", [3]int{0, 3, 0}},
			{"2000-02-29T00:00:01Z", [3]int{0, 0, 3}},
			{"2000-03-30T23:59:59Z", [3]int{3, 3, 0}},
		} {
			sleepUntil(t, step.at)
			equal(t, "admitted at "+step.at, spend(), step.want)
		}
		equal(t, "day 32", billedOn(32).Allow(t.Context(), "d").Reason, node.ReasonInvalidLimits)
	})
}

func TestOverridesCoverNetworks(t *testing.T) {
	const terms = `limits: 1/hour, plans: {wide: 2/hour, narrow: 3/hour},
		overrides: {10.0.0.0/8: wide, 10.1.0.0/16: narrow, "2001:db8::1": narrow}`
	synctest.Test(t, func(t *testing.T) {
		_, byAddress := lone(t, terms)
		_, byHeader := lone(t, terms+", key: header:X-Key")
		for key, want := range map[string]int{"10.2.0.1": 2, "10.1.0.1": 3, "10.1.0.2": 3, "11.0.0.1": 1, "2001:DB8:0::1": 3, "2001:db8::2": 1} {
			equal(t, "admitted of "+key, admitted(t, byAddress, key, 5), want)
			equal(t, "admitted of a client that calls itself "+key, admitted(t, byHeader, key, 5), 1)
		}
	})
}

func TestOnDecisionGetsTheCallersContext(t *testing.T) {
	type traceID struct{}
	synctest.Test(t, func(t *testing.T) {
		traced := 0
		n := start(t, node.Config{Policy: parse(t, "rules: [{name: r, limits: 3/s}]"), OnDecision: func(e node.Event) {
			if e.Context.Value(traceID{}) == "abc" {
				traced++
			}
		}})
		r, ctx := ruleOf(t, n, "r"), context.WithValue(t.Context(), traceID{}, "abc")
		r.Allow(ctx, "k")
		r.Reserve(ctx, "k", 1)
		n.WaitAll(ctx, r.Check("k", 1))
		r.Wait(ctx, "k") // queues
		r.Allow(t.Context(), "k")
		equal(t, "events with the trace", traced, 4)
	})
}
