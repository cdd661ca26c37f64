package node_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// acquired starts so many requests of the key "k", and returns those that were admitted.
func acquired(t *testing.T, r *node.Rule, requests int) (held node.Reservations) {
	for range requests {
		if slot := r.Acquire(t.Context(), "k"); slot.Decision.Allowed {
			held = append(held, slot)
		}
	}
	return held
}

func slotsUsed(t *testing.T, r *node.Rule) int64 {
	t.Helper()
	usage, err := r.Usage(t.Context(), "k")
	if err != nil {
		t.Fatal(err)
	}
	return usage[len(usage)-1].Used
}

func TestAcquire(t *testing.T) {
	virtual(t, "a decision describes the cap", func(t *testing.T) {
		_, r := lone(t, "limits: {in_flight: 3}")
		d := acquired(t, r, 3)[0].Decision
		equal(t, "tier", *d.Tier, policy.Limit{InFlight: 3})
		equal(t, "admission", d, node.Decision{Allowed: true, Limit: 3, Remaining: 2, Rule: "r", Tier: d.Tier})
		equal(t, "denial", r.Acquire(t.Context(), "k").Decision,
			node.Decision{OverLimit: true, Reason: node.ReasonTooManyInFlight, Limit: 3, RetryAfter: time.Second, Rule: "r", Tier: d.Tier})
		equal(t, "another key", r.Acquire(t.Context(), "other").Decision.Allowed, true)
	})
	virtual(t, "releasing twice, or a denial, frees one", func(t *testing.T) {
		_, r := lone(t, "limits: {in_flight: 3}")
		held := acquired(t, r, 3)
		r.Acquire(t.Context(), "k").Release()
		var twice sync.WaitGroup
		twice.Go(held[0].Release)
		twice.Go(held[0].Release)
		twice.Wait()
		equal(t, "admitted", len(acquired(t, r, 3)), 1)
	})
	virtual(t, "a request takes its rate and its slot, or neither", func(t *testing.T) {
		_, r := lone(t, "limits: [5/day, {in_flight: 3}], tolerance: 0")
		held := acquired(t, r, 10)
		equal(t, "rate left", remaining(t, r, "k"), 2)
		held.Release()
		equal(t, "admitted", len(acquired(t, r, 10)), 2)
		equal(t, "slots used", slotsUsed(t, r), 2)
		equal(t, "reason", r.Acquire(t.Context(), "k").Decision.Reason, node.ReasonOverLimit)
	})
	virtual(t, "and so under several rules", func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, `rules: [{name: a, limits: {in_flight: 5}}, {name: b, limits: {in_flight: 2}},
			{name: c, limits: 3/day, tolerance: 0}]`)})
		a, b, c := ruleOf(t, n, "a"), ruleOf(t, n, "b"), ruleOf(t, n, "c")
		for range 4 {
			n.AcquireAll(t.Context(), a.Check("k", 1), b.Check("k", 1), c.Check("k", 1))
		}
		equal(t, "slots used", slotsUsed(t, a), 2)
		equal(t, "rate left", remaining(t, c, "k"), 1)
		equal(t, "reason", n.AcquireAll(t.Context(), a.Check("k", 1), c.Check("k", 2)).Decision().Reason, node.ReasonOverLimit)
		equal(t, "slots used after that", slotsUsed(t, a), 2)
	})
	virtual(t, "plans, overrides and a caller's limits share a key's slots", func(t *testing.T) {
		n, r := lone(t, "limits: {in_flight: 1}, plans: {pro: {in_flight: 3}, staff: unlimited}, overrides: {boss: staff}")
		equal(t, "own", len(acquired(t, r, 9)), 1)
		equal(t, "plan", len(acquired(t, r.Plan("pro"), 9)), 2)
		equal(t, "caller's", len(acquired(t, r.WithLimits(policy.Limit{InFlight: 7}), 9)), 4)
		equal(t, "override", admitted(t, r, "boss", 9), 9)
		if err := n.SetPolicy(parse(t, "rules: [{name: r, limits: {in_flight: 8}}]")); err != nil {
			t.Fatal(err)
		}
		equal(t, "after a reload", len(acquired(t, r, 9)), 1)
	})
	virtual(t, "an override at run time changes the cap, and the key keeps its slots", func(t *testing.T) {
		_, r := lone(t, "limits: {in_flight: 1}, plans: {pro: {in_flight: 3}}")
		held := acquired(t, r, 9)
		setOverride(t, r, "k", node.Override{Plan: "pro"})
		equal(t, "under a plan", len(acquired(t, r, 9)), 2)
		setOverride(t, r, "k", node.Override{Limits: []policy.Limit{{InFlight: 5}}, For: time.Hour})
		equal(t, "under its own", len(acquired(t, r, 9)), 2)
		time.Sleep(time.Hour)
		equal(t, "after that", len(acquired(t, r, 9)), 0)
		setOverride(t, r, "k", node.Override{Block: true})
		equal(t, "blocked", r.Acquire(t.Context(), "k").Decision.Reason, node.ReasonBlocked)
		held.Release()
		equal(t, "slots used beneath the block", slotsUsed(t, r), 4)
	})
	virtual(t, "an override that the rule could not keep is refused", func(t *testing.T) {
		for fields, want := range map[string]string{
			"max_wait: 0": "max_wait: 0", "mode: approximate": "only Redis knows", "match: {domain: edge, descriptor: user}": "see a request end",
		} {
			_, r := lone(t, "limits: 1/s, "+fields)
			if err := r.SetOverride(t.Context(), "k", node.Override{Limits: []policy.Limit{{InFlight: 5}}}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("under %s: %v", fields, err)
			}
		}
	})
	for _, action := range []string{"degrade", "shadow"} {
		virtual(t, action+" lets a request through, with no slot and no charge", func(t *testing.T) {
			_, r := lone(t, "limits: [5/day, {in_flight: 1}], tolerance: 0, on_breach: "+action)
			held := acquired(t, r, 2)
			equal(t, "over the limit", held[1].Decision.OverLimit, true)
			equal(t, "reason", held[1].Decision.Reason, node.ReasonTooManyInFlight)
			held[1].Release()
			equal(t, "slots used", slotsUsed(t, r), 1)
			equal(t, "rate left", remaining(t, r, "k"), 4)
		})
	}
	virtual(t, "a hook that panics leaks nothing", func(t *testing.T) {
		r := ruleOf(t, start(t, node.Config{
			Policy: parse(t, "rules: [{name: r, limits: {in_flight: 1}}]"), OnDecision: func(node.Event) { panic("on purpose") },
		}), "r")
		defer func() {
			equal(t, "panic", recover(), "on purpose")
			equal(t, "slots used", slotsUsed(t, r), 0)
		}()
		r.Acquire(t.Context(), "k")
	})
	virtual(t, "metrics", func(t *testing.T) {
		n, r := lone(t, "limits: {in_flight: 3}")
		acquired(t, r, 7)[0].Release()
		err := testutil.CollectAndCompare(n.Collector(), strings.NewReader(`
# HELP weir_in_flight Requests on this node that hold a slot of an in_flight limit.
# TYPE weir_in_flight gauge
weir_in_flight{fleet="weir",rule="r"} 2
# HELP weir_in_flight_denials_total Requests that found no slot, also those that degrade or shadow let through.
# TYPE weir_in_flight_denials_total counter
weir_in_flight_denials_total{fleet="weir",rule="r"} 4
`), "weir_in_flight", "weir_in_flight_denials_total")
		equal(t, "error", err, nil)
	})
}

func TestCallsThatCannotReleaseAreRefused(t *testing.T) {
	n, r := lone(t, "limits: [5/day, {in_flight: 3}], tolerance: 0")
	ctx := t.Context()
	for name, d := range map[string]node.Decision{
		"Allow": r.Allow(ctx, "k"), "Wait": r.Wait(ctx, "k"), "Reserve": r.Reserve(ctx, "k", 1).Decision, "Peek": r.Peek(ctx, "k"),
		"AllowAll": n.AllowAll(ctx, r.Check("k", 1), r.Check("j", 1)), "WaitAll": n.WaitAll(ctx, r.Check("k", 1)).Decision(),
	} {
		if d.Allowed || d.OverLimit || d.Reason != node.ReasonNeedsAcquire {
			t.Errorf("%s: %+v", name, d)
		}
	}
	equal(t, "rate left", remaining(t, r, "k"), 5)
}

func TestQueueingForASlot(t *testing.T) {
	const rule = "limits: {in_flight: 1}, on_breach: delay, queue: {wait: 300ms, depth: 3}"
	virtual(t, "each takes its turn as the last ends", func(t *testing.T) {
		_, r := lone(t, rule)
		var requests sync.WaitGroup
		began := time.Now()
		for i := range 4 {
			requests.Go(func() {
				slot := r.Acquire(t.Context(), "k")
				defer slot.Release()
				equal(t, "allowed", slot.Decision.Allowed, true)
				equal(t, "start", time.Since(began), time.Duration(i)*70*time.Millisecond)
				time.Sleep(70 * time.Millisecond)
			})
			time.Sleep(time.Millisecond)
		}
		equal(t, "past the depth", r.Acquire(t.Context(), "k").Decision.Reason, node.ReasonQueueFull)
		requests.Wait()
	})
	virtual(t, "the wait is bounded, and costs nothing", func(t *testing.T) {
		_, r := lone(t, rule)
		held, began := acquired(t, r, 1), time.Now()
		equal(t, "reason", r.Acquire(t.Context(), "k").Decision.Reason, node.ReasonTooManyInFlight)
		equal(t, "wait", time.Since(began), 300*time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		equal(t, "reason when cancelled", r.Acquire(ctx, "k").Decision.Reason, node.ReasonCanceled)
		held.Release()
		equal(t, "slots used", slotsUsed(t, r), 0)
	})
	virtual(t, "a request that is cancelled in a leaky bucket's delay frees its slot", func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1/s, burst: 5, algorithm: leaky-bucket}, {in_flight: 3}]")
		acquired(t, r, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		equal(t, "reason if it cannot wait", r.Acquire(ctx, "k").Decision.Reason, node.ReasonOverLimit)
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		equal(t, "reason", r.Acquire(ctx, "k").Decision.Reason, node.ReasonCanceled)
		equal(t, "slots used", slotsUsed(t, r), 1)
	})
}
