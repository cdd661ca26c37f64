package node

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A Rule decides requests under one rule of the policy. It is safe for
// concurrent use. A key is any string; only its hash leaves the process, unless
// the rule has ShowKeys.
type Rule struct {
	limiter *engine.Limiter
	state   *ruleState
}

// ruleState is what a rule's plans have in common.
type ruleState struct {
	node     *Node
	name     string
	counts   counts
	activity *activity.Recorder
	waited   atomic.Uint64

	slotDenials, borrowed atomic.Uint64
	warnedInvalid         atomic.Bool
}

// Plan returns the rule with one of its named plans in place of its limits and
// overrides. A name that the rule does not have changes nothing. A key keeps
// its use from one plan to another.
func (r *Rule) Plan(name string) *Rule { return &Rule{r.limiter.Plan(name), r.state} }

// WithLimits returns the rule with the caller's own limits, such as a
// customer's from a database. It is cheap enough to call for each request. A
// key keeps its use from one set of limits to another. Limits that
// policy.ValidateLimits refuses deny everything, with ReasonInvalidLimits, and the
// log says why. So does a leaky bucket under an approximate rule.
func (r *Rule) WithLimits(limits ...policy.Limit) *Rule {
	return &Rule{r.limiter.WithLimits(limits), r.state}
}

// Allow is AllowN with a cost of 1.
func (r *Rule) Allow(ctx context.Context, key string) (d Decision) {
	r.decide(ctx, key, 1, &d)
	return
}

// AllowN decides a request, and charges its cost if it is within the limit. It
// waits for Redis only if the node has no tokens for the key, and then at most
// MaxWait or until ctx ends. It does not queue, even under on_breach: delay.
func (r *Rule) AllowN(ctx context.Context, key string, cost int64) (d Decision) {
	r.decide(ctx, key, cost, &d)
	return
}

// canonical returns the spelling under which the rule counts a key. Each key that a caller
// gives passes through it first.
func (r *Rule) canonical(key string) string {
	if r.limiter.Terms().IgnoreCase {
		return keymap.FoldCase(key)
	}
	return key
}

// decide writes the decision in place, since a copy costs a fifth of making one.
func (r *Rule) decide(ctx context.Context, key string, cost int64, d *Decision) {
	var out localbucket.Outcome
	s := r.state
	if r.limiter.Terms().IgnoreCase { // as canonical does, without the cost of a call
		key = keymap.FoldCase(key)
	}
	// These are the steps of Limiter.Try. Reading the clock drains the processor's
	// pipeline, so it comes after the lookup, which can then overlap with earlier work.
	plan, bucket := r.limiter.Find(key)
	began := time.Since(s.node.epoch)
	tokens, now := allocation.Tokens(cost), allocation.ToMicros(began)
	if !bucket.Repeat(plan, tokens, now, &out) && !r.limiter.Decide(plan, bucket, key, tokens, now, &out) {
		plan = r.ask(ctx, key, cost, &out)
	}
	r.explain(d, plan, &out)
	o := allowed
	if out.Verdict != localbucket.Admitted {
		if r.limiter.Terms().Consequences {
			r.chargeAnyway(d, key, cost)
			r.countOverflow(d, key, cost)
			r.countTowardBan(d, key)
		}
		o = d.outcome()
	}
	if n := s.counts.add(out.Source, o); d.Borrowed || s.notable(o, n) {
		r.announce(ctx, d, out.Source, key, cost, began, n)
	}
}

// A call is a request of one check, in one allocation.
type call struct {
	request engine.Request
	check   [1]engine.Check
}

func (r *Rule) call(ctx context.Context, key string, cost int64, purpose localbucket.Purpose) *engine.Check {
	c := &call{check: [1]engine.Check{{Limiter: r.limiter, Key: key, Cost: allocation.Tokens(cost)}}}
	c.request = engine.Request{Checks: c.check[:], Purpose: purpose}
	r.state.node.await(ctx, &c.request)
	if purpose <= localbucket.Hold {
		r.state.countWait(&c.check[0])
	}
	return &c.check[0]
}

func (s *ruleState) countWait(c *engine.Check) {
	if c.Waited {
		s.waited.Add(1)
	}
}

func (r *Rule) ask(ctx context.Context, key string, cost int64, out *localbucket.Outcome) *localbucket.Plan {
	claim := &r.call(ctx, key, cost, localbucket.Spend).Claim
	*out = claim.Outcome
	return claim.Plan
}

// await takes a request to its end.
func (n *Node) await(ctx context.Context, request *engine.Request) {
	woken := make(chan struct{}, 1)
	request.Wake = func() { signal(woken) }
	if n.engine.Advance(request, n.now()) {
		return
	}
	timer := time.NewTimer((request.Deadline - n.now()).Duration())
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			n.engine.Cancel(request, n.now())
			return
		case <-woken:
		case <-timer.C:
		case <-n.driver.ctx.Done():
		}
		if n.engine.Advance(request, n.now()) {
			return
		}
		timer.Reset((request.Deadline - n.now()).Duration())
	}
}
