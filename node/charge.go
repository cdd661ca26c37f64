package node

import (
	"context"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// onArrival dates a charge at the moment that Redis hears of it, as any instant in
// the future does.
const onArrival allocation.Micros = 1 << 52

// Charge records a cost that no decision admitted, as debt if it does not fit. A
// negative cost is a refund to the current windows, and takes the key's use no
// lower than zero. Charge does not wait for Redis: other nodes see the change
// after the key's next sync.
func (r *Rule) Charge(key string, cost int64) {
	r.limiter.Settle(r.canonical(key), allocation.Tokens(max(cost, -policy.MaxCount)), onArrival, r.state.node.now())
}

// Peek decides a request whose cost will be reported later, and spends nothing.
// It denies a key that has nothing left or, under charge: always, one that is in
// debt. It asks Redis each time, since what other nodes have charged would
// otherwise never reach this one. If the answer takes longer than MaxWait, it
// decides as the node would for a cost of 1, and sets Fallback. An approximate rule
// always decides that way, and is no fallback.
func (r *Rule) Peek(ctx context.Context, key string) (d Decision) {
	key = r.canonical(key)
	began := time.Since(r.state.node.epoch)
	plan := r.limiter.PlanFor(key)
	var out localbucket.Outcome
	switch {
	case plan.InFlight != nil:
		plan = r.ask(ctx, key, 0, &out) // which refuses it
	case plan.Shared != nil: // only a request can tell whether the key may borrow
		plan, out = r.tryAndRefund(ctx, key)
	case plan.Screen(1, &out):
	case r.limiter.Terms().Approximate:
		plan, out = r.peekLocally(ctx, key)
	default:
		plan, out = r.peek(ctx, key, plan.MaxWait.Duration())
	}
	r.limiter.TimeBlock(key, allocation.ToMicros(began), &out)
	r.explain(&d, plan, &out)
	r.record(ctx, &d, out.Source, key, 0, began)
	return d
}

func (r *Rule) peek(ctx context.Context, key string, maxWait time.Duration) (*localbucket.Plan, localbucket.Outcome) {
	// The question outlives the wait, so that a late answer still corrects the node's view.
	answer := make(chan *localbucket.Claim, 1)
	go func() { answer <- &r.call(context.WithoutCancel(ctx), key, 0, localbucket.Look).Claim }()
	patience, stop := context.WithTimeout(ctx, maxWait)
	defer stop()
	select {
	case claim := <-answer:
		if len(claim.Usage) > 0 {
			return claim.Plan, r.standing(claim.Plan, claim.Usage)
		}
	case <-patience.Done():
	}
	if ctx.Err() != nil {
		return r.limiter.PlanFor(key), localbucket.Outcome{Verdict: localbucket.Cancelled}
	}
	stop()
	plan, out := r.peekLocally(patience, key)
	out.Source = localbucket.FromFallback
	return plan, out
}

// standing returns the outcome of a Peek at a key with the given use of each tier.
func (r *Rule) standing(plan *localbucket.Plan, usage []localbucket.Usage) localbucket.Outcome {
	need := allocation.Tokens(1)
	if r.limiter.Terms().ChargeAlways {
		need = 0
	}
	out := localbucket.Outcome{Verdict: localbucket.Free, Source: localbucket.FromAsk}
	for i, u := range usage {
		var wait allocation.Micros
		if room := plan.Capacity(uint8(i)) - need; u.Used > room {
			out.Verdict, wait = localbucket.Denied, untilUseFallsTo(room, u, plan.Limits[i])
		}
		if i == 0 || wait > out.RetryAfter || (out.RetryAfter == 0 && u.Remaining < out.Remaining) {
			out.Tier, out.Remaining, out.RetryAfter, out.ResetAfter = uint8(i), u.Remaining, wait, u.ResetAfter
		}
	}
	return out
}

// untilUseFallsTo is exact for buckets and fixed windows, and errs late for the others.
func untilUseFallsTo(target allocation.Tokens, u localbucket.Usage, limit policy.Limit) allocation.Micros {
	switch limit.Algorithm {
	case policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog:
		return max(u.ResetAfter, 1)
	default:
		return max(u.ResetAfter-refillTime(target, limit), 1)
	}
}

func refillTime(tokens allocation.Tokens, limit policy.Limit) allocation.Micros {
	return allocation.Micros(float64(tokens) * float64(limit.Rate.Per.Microseconds()) / float64(limit.Rate.Count))
}

// peekLocally takes one token from what the node has, and gives it back. Nothing
// waits, since either the context has ended or the rule is approximate.
func (r *Rule) peekLocally(ctx context.Context, key string) (*localbucket.Plan, localbucket.Outcome) {
	plan, out := r.tryAndRefund(ctx, key)
	if out.Verdict == localbucket.Cancelled { // only Redis could have said
		if out.Verdict = localbucket.Free; plan.OnOutage == policy.Closed {
			out.Verdict, out.RetryAfter = localbucket.Unavailable, allocation.Second
		}
	}
	return plan, out
}

// tryAndRefund decides a request for one token, and gives the token back.
func (r *Rule) tryAndRefund(ctx context.Context, key string) (*localbucket.Plan, localbucket.Outcome) {
	claim := &r.call(ctx, key, 1, localbucket.Hold).Claim
	out := claim.Outcome
	if out.Verdict == localbucket.Admitted {
		r.limiter.Correct(key, engine.Borrowed(claim.Plan, &out), -1, out.At, r.state.node.now())
		out.Verdict, out.Remaining, out.Delay = localbucket.Free, out.Remaining+1, 0
	}
	return claim.Plan, out
}

// chargeAnyway records the cost of a request that was not admitted, if the rule says
// charge: always, and reports whether it did.
func (r *Rule) chargeAnyway(d *Decision, key string, cost int64) bool {
	if !r.limiter.Terms().ChargeAlways {
		return false
	}
	switch d.Reason {
	case ReasonOverLimit, ReasonCostTooLarge, ReasonQueueFull, ReasonUnavailable, ReasonOtherRule, ReasonTooManyInFlight:
	default:
		return false
	}
	r.Charge(key, max(cost, 0))
	d.Remaining = max(d.Remaining-cost, 0)
	switch d.Reason {
	case ReasonOverLimit:
		r.postponeRetry(d, key, allocation.Tokens(cost))
	case ReasonCostTooLarge:
		d.ResetAfter = untilWindowEnds(*d.Tier)
	}
	return cost > 0
}

// untilWindowEnds returns when a fixed window forgets its debt. For other limits that
// depends on the key's use, and it returns zero.
func untilWindowEnds(limit policy.Limit) time.Duration {
	tier, err := allocation.NewTier(limit)
	if err != nil || limit.Algorithm != policy.FixedWindow {
		return 0
	}
	now := allocation.Micros(time.Now().UnixMicro())
	_, end := tier.Window(now)
	return (end - now).Duration()
}

// postponeRetry makes a denial's times count its own charge. Without that, a client
// that obeys RetryAfter would be denied and charged again for ever.
func (r *Rule) postponeRetry(d *Decision, key string, cost allocation.Tokens) {
	if d.Tier == nil || (d.Tier.Algorithm == policy.FixedWindow && len(r.limiter.PlanFor(key).Limits) == 1) {
		return // the window ends when it would have
	}
	var out localbucket.Outcome
	now := r.state.node.now()
	_, decided := r.limiter.Try(key, cost, now, &out)
	if decided && out.Verdict == localbucket.Denied {
		d.RetryAfter, d.ResetAfter = out.RetryAfter.Duration(), out.ResetAfter.Duration()
		return
	}
	if decided && out.Verdict == localbucket.Admitted { // a refund or a reset came in between
		r.limiter.Settle(key, -cost, out.At, now)
	}
	more := refillTime(cost, *d.Tier).Duration()
	d.RetryAfter, d.ResetAfter = d.RetryAfter+more, d.ResetAfter+more
}

// chargeAnyway applies charge: always to a request's final decisions. A request
// whose caller gave up costs nothing.
func (all Reservations) chargeAnyway() {
	for _, r := range all {
		if r.Decision.Reason == ReasonCanceled {
			return
		}
	}
	for _, r := range all {
		if c := &r.check; c.rule.chargeAnyway(&r.Decision, c.key, c.cost) {
			r.at = allocation.Micros(time.Now().UnixMicro())
			r.pending.Store(true)
		}
	}
}
