package node_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/weir/weir/node"
)

const hourly = "limits: {rate: 1000/hour, algorithm: fixed-window}"

func used(t testing.TB, r *node.Rule, key string) int64 {
	t.Helper()
	usage, err := r.Usage(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return usage[0].Used
}

func TestChargeRecordsCostsAndRefunds(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log", "leaky-bucket"} {
		virtual(t, algorithm, func(t *testing.T) {
			_, r := lone(t, "limits: {rate: 1000/hour, algorithm: "+algorithm+"}")
			for _, step := range []struct{ cost, want int64 }{{1200, 1200}, {-500, 700}, {0, 700}, {math.MinInt64, 0}, {30, 30}} {
				r.Charge("k", step.cost)
				equal(t, "used", used(t, r, "k"), step.want)
			}
		})
	}
}

func TestPeek(t *testing.T) {
	virtual(t, "spends nothing, and denies a key with nothing left", func(t *testing.T) {
		_, r := lone(t, hourly)
		r.AllowN(t.Context(), "k", 999)
		for range 50 {
			d := r.Peek(t.Context(), "k")
			equal(t, "allowed", d.Allowed, true)
			equal(t, "remaining", d.Remaining, 1)
		}
		equal(t, "the last token is there", r.Allow(t.Context(), "k").Allowed, true)
		d := r.Peek(t.Context(), "k")
		equal(t, "reason", d.Reason, node.ReasonOverLimit)
		equal(t, "retry after", d.RetryAfter, time.Hour)
		equal(t, "used", used(t, r, "k"), 1000)
	})
	virtual(t, "under charge: always, denies a key in debt", func(t *testing.T) {
		_, r := lone(t, "charge: always, limits: 1000/1000s")
		r.Charge("k", 1000)
		equal(t, "allowed at the limit", r.Peek(t.Context(), "k").Allowed, true)
		r.Charge("k", 30)
		equal(t, "retry after", r.Peek(t.Context(), "k").RetryAfter, 30*time.Second)
		time.Sleep(30 * time.Second)
		equal(t, "allowed by then", r.Peek(t.Context(), "k").Allowed, true)
		equal(t, "used", used(t, r, "k"), 1000)
	})
	virtual(t, "names the tier that binds", func(t *testing.T) {
		_, r := lone(t, "limits: [100/s, {rate: 150/hour, algorithm: fixed-window}]")
		r.Charge("k", 90)
		equal(t, "limit", r.Peek(t.Context(), "k").Limit, 100)
		r.Charge("k", 90)
		equal(t, "limit", r.Peek(t.Context(), "k").Limit, 150)
	})
	virtual(t, "follows plans and on_breach", func(t *testing.T) {
		_, r := lone(t, hourly+", on_breach: shadow, plans: {free: unlimited, none: 0}")
		r.Charge("k", 2000)
		d := r.Peek(t.Context(), "k")
		equal(t, "let through, and marked", d.Allowed && d.OverLimit && d.Shadow, true)
		equal(t, "unlimited", r.Plan("free").Peek(t.Context(), "k").Reason, node.ReasonExempt)
		equal(t, "blocked", r.Plan("none").Peek(t.Context(), "k").Reason, node.ReasonBlocked)
	})
}

func TestChargeAlways(t *testing.T) {
	type caller func(ctx context.Context, n *node.Node, r *node.Rule, cost int64) node.Decision
	for name, call := range map[string]caller{
		"AllowN": func(ctx context.Context, _ *node.Node, r *node.Rule, cost int64) node.Decision {
			return r.AllowN(ctx, "k", cost)
		},
		"Reserve": func(ctx context.Context, _ *node.Node, r *node.Rule, cost int64) node.Decision {
			return r.Reserve(ctx, "k", cost).Decision
		},
		"WaitN": func(ctx context.Context, _ *node.Node, r *node.Rule, cost int64) node.Decision {
			return r.WaitN(ctx, "k", cost)
		},
		"AllowAll": func(ctx context.Context, n *node.Node, r *node.Rule, cost int64) node.Decision {
			return n.AllowAll(ctx, r.Check("k", cost), r.Check("other", 1))
		},
		"WaitAll": func(ctx context.Context, n *node.Node, r *node.Rule, cost int64) node.Decision {
			return n.WaitAll(ctx, r.Check("k", cost)).Decision()
		},
	} {
		virtual(t, name, func(t *testing.T) {
			n, r := lone(t, hourly+", charge: always")
			for _, step := range []struct {
				cost, used int64
				reason     node.Reason
			}{
				{900, 900, node.ReasonWithinLimit}, {300, 1200, node.ReasonOverLimit}, {1, 1201, node.ReasonOverLimit},
				{5000, 6201, node.ReasonCostTooLarge}, {-5, 6201, node.ReasonNegativeCost},
			} {
				equal(t, "reason", call(t.Context(), n, r, step.cost).Reason, step.reason)
				equal(t, "used", used(t, r, "k"), step.used)
			}
		})
	}

	virtual(t, "when another rule denies", func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, "rules: [{name: always, charge: always, "+hourly+"}, {name: usual, "+hourly+"}, {name: shut, limits: 0}]")})
		always, usual := ruleOf(t, n, "always"), ruleOf(t, n, "usual")
		d := n.AllowAll(t.Context(), always.Check("k", 7), usual.Check("k", 7), ruleOf(t, n, "shut").Check("k", 1))
		equal(t, "allowed", d.Allowed, false)
		equal(t, "used under always", used(t, always, "k"), 7)
		equal(t, "used under admitted", used(t, usual, "k"), 0)
	})
	virtual(t, "a cost above the limit says when its window ends", func(t *testing.T) {
		_, r := lone(t, hourly+", charge: always")
		time.Sleep(time.Minute)
		equal(t, "reset after", r.AllowN(t.Context(), "k", 4000).ResetAfter, 59*time.Minute)
	})
	virtual(t, "a denied reservation can be settled", func(t *testing.T) {
		_, r := lone(t, hourly+", charge: always")
		r.Reserve(t.Context(), "k", 4000).Settle(1500)
		equal(t, "used", used(t, r, "k"), 1500)
	})
	virtual(t, "a request that degrade lets through", func(t *testing.T) {
		_, r := lone(t, hourly+", charge: always, on_breach: degrade")
		equal(t, "admitted", admitted(t, r, "k", 1100), 1100)
		equal(t, "used", used(t, r, "k"), 1100)
	})
	virtual(t, "a wait is charged once, and not if it is cancelled", func(t *testing.T) {
		_, r := lone(t, "charge: always, limits: [1/s, {rate: 1000/hour, algorithm: fixed-window}]")
		for range 3 {
			equal(t, "allowed", r.Wait(t.Context(), "k").Allowed, true)
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		equal(t, "reason", r.Wait(ctx, "k").Reason, node.ReasonCanceled)
		usage, err := r.Usage(t.Context(), "k")
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "used", usage[1].Used, 3)
	})
}

func TestRetryAfterCountsTheDenialsOwnCharge(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log", "leaky-bucket"} {
		virtual(t, algorithm, func(t *testing.T) {
			_, r := lone(t, "charge: always, limits: {rate: 10/min, algorithm: "+algorithm+"}")
			for range 20 {
				if d := r.AllowN(t.Context(), "k", 3); !d.Allowed {
					time.Sleep(d.RetryAfter)
					equal(t, "allowed after RetryAfter", r.AllowN(t.Context(), "k", 3).Allowed, true)
				}
				time.Sleep(time.Second)
			}
		})
	}
}
