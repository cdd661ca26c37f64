package node

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/keymap"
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
	if r.limiter.Terms().IgnoreCase { // as canonical does, without the cost of a call
		key = keymap.FoldCase(key)
	}
	var result engine.Result
	s := r.state
	// These are the steps of Limiter.Try. Reading the clock drains the processor's
	// pipeline, so it comes after the lookup, which can then overlap with earlier work.
	plan, bucket := r.limiter.Find(key)
	began := time.Since(s.node.epoch)
	if !r.limiter.Decide(plan, bucket, key, allocation.Tokens(cost), allocation.ToMicros(began), &result) {
		result = r.call(ctx, key, cost, engine.Request{}).Result
	}
	if r.explain(d, &result); !result.Plan.IsLoneRate() {
		d.describeTiers(&result, key, bucket)
	}
	o := d.outcome()
	if n := s.counts.add(sourceOf(&result), o); d.Borrowed || s.notable(o, n) { // as record does
		r.announce(ctx, d, sourceOf(&result), key, cost, began, n)
	}
}

func (s *ruleState) countWait(c *engine.Check) {
	if c.Waited {
		s.waited.Add(1)
	}
}
