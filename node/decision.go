package node

import (
	"strconv"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A Decision says whether a request may go ahead, and where its key stands. The
// figures are those of the tier that binds: the one with the least left or, in
// a denial, the one that takes longest to have enough. An in_flight tier binds only
// if it denies the request, or the key has no other.
type Decision struct {
	Allowed bool
	// OverLimit is true for a request that the limit has no room for, also when
	// degrade or shadow lets it through. Such a request is not charged, unless
	// the rule says charge: always.
	OverLimit bool
	// Shadow says that the rule only observes: callers should act on nothing else.
	Shadow bool
	// Fallback says that the decision was taken without Redis, and so is outside
	// the guarantee.
	Fallback bool
	// Approximate says that the rule is in that mode, and so that Remaining and
	// ResetAfter are estimates.
	Approximate bool
	// Borrowed says that the request was beyond its key's guarantee, and was admitted
	// from what other keys had left of the rule's shared limit.
	Borrowed bool
	Reason   Reason

	// Limit is the tier's capacity: a bucket's burst, a window's count, or its slots.
	Limit int64
	// Remaining is what the key has left, as far as this node knows.
	Remaining int64
	// RetryAfter is when the same request would fit, if nothing else is spent. It
	// is zero for a request that was within the limit, or that can never be.
	RetryAfter time.Duration
	// ResetAfter is when the tier will have its whole capacity again.
	ResetAfter time.Duration
	// Delay is how long an admitted request must be held, so that a leaky bucket
	// releases evenly. Wait serves it for the caller.
	Delay time.Duration

	Rule string
	// Tier is the limit that binds, and must not be changed. It is nil for a key
	// that has no limit.
	Tier *policy.Limit
}

// A Reason is why a decision went as it did. More may be added.
type Reason uint8

// The reasons.
const (
	// ReasonWithinLimit admitted the request and charged it.
	ReasonWithinLimit Reason = iota
	// ReasonExempt admitted it free: it cost nothing, or its key is unlimited.
	ReasonExempt
	// ReasonOverLimit found no room for it now.
	ReasonOverLimit
	// ReasonBlocked met a limit of zero, or an override that blocks.
	ReasonBlocked
	// ReasonCostTooLarge met a tier whose whole capacity is less than the cost.
	ReasonCostTooLarge
	// ReasonNegativeCost refused a cost below zero.
	ReasonNegativeCost
	// ReasonUnavailable had no answer from Redis, under on_outage: closed.
	ReasonUnavailable
	// ReasonOverloaded had no room for a new key: Config.MaxKeys are all in use.
	ReasonOverloaded
	// ReasonCanceled saw the caller's context end while it waited.
	ReasonCanceled
	// ReasonInvalidLimits was given limits that policy.ValidateLimits refuses, or
	// two checks of one rule and key under different limits.
	ReasonInvalidLimits
	// ReasonQueueFull found the key's queue at its depth.
	ReasonQueueFull
	// ReasonOtherRule was not admitted because another check of the request failed.
	ReasonOtherRule
	// ReasonTooManyInFlight found every slot of an in_flight limit taken. Its
	// RetryAfter is only advice, since nobody knows when a request will end.
	ReasonTooManyInFlight
	// ReasonNeedsAcquire met an in_flight limit in a call that cannot see the
	// request end, such as Allow.
	ReasonNeedsAcquire
	// ReasonBanned met a ban, or earned one. RetryAfter is when the ban ends.
	ReasonBanned
)

// String returns the reason in lower case with underscores, such as "over_limit".
func (r Reason) String() string {
	names := [...]string{
		"within_limit", "exempt", "over_limit", "blocked", "cost_too_large", "negative_cost",
		"unavailable", "overloaded", "canceled", "invalid_limits", "queue_full", "other_rule",
		"too_many_in_flight", "needs_acquire", "banned",
	}
	if int(r) < len(names) {
		return names[r]
	}
	return "reason_" + strconv.Itoa(int(r))
}

// MarshalText makes a Reason its String in JSON.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// explain fills in the decision that an outcome stands for.
func (r *Rule) explain(d *Decision, plan *localbucket.Plan, out *localbucket.Outcome) {
	terms, tier := r.limiter.Terms(), out.Tier
	d.Allowed, d.Fallback, d.Approximate = true, out.Source == localbucket.FromFallback, terms.Approximate
	d.Limit, d.Remaining, d.Rule = int64(plan.Capacity(tier)), int64(out.Remaining), r.state.name
	d.RetryAfter, d.ResetAfter, d.Delay = out.RetryAfter.Duration(), out.ResetAfter.Duration(), out.Delay.Duration()
	if int(tier) < len(plan.Limits) {
		if d.Tier = &plan.Limits[tier]; out.Verdict == localbucket.Admitted && !terms.Soft {
			return // the usual case
		}
	}
	switch out.Verdict {
	case localbucket.Admitted:
	case localbucket.Denied:
		d.Allowed, d.OverLimit, d.Reason = false, true, ReasonOverLimit
	default:
		r.explainUnusual(d, plan, out.Verdict)
	}
	switch out.Tier {
	case engine.InFlightTier:
		d.explainSlot(plan.InFlight)
	case engine.SharedTier:
		d.Tier, d.Limit, d.Borrowed = &plan.Shared.Limits[0], int64(plan.Shared.Capacity(0)), engine.Borrowed(plan, out)
	}
	if terms.Soft {
		d.soften(terms.OnBreach)
	}
}

func (r *Rule) explainUnusual(d *Decision, plan *localbucket.Plan, verdict localbucket.Verdict) {
	d.Allowed = verdict.Allows()
	switch verdict {
	case localbucket.Free:
		d.Reason = ReasonExempt
	case localbucket.Blocked:
		if d.OverLimit, d.Reason = true, ReasonBlocked; r.limiter.Bans(plan) {
			d.Reason, d.RetryAfter = ReasonBanned, max(d.RetryAfter, time.Millisecond)
		} else if r.limiter.Err() != nil && plan.Limits[0] == (policy.Limit{}) { // and not an override's block
			d.OverLimit, d.Reason, d.Tier = false, ReasonInvalidLimits, nil
			if s := r.state; !s.warnedInvalid.Swap(true) {
				s.node.log.Warn("weir: denying requests whose own limits are invalid; this is logged once", "rule", s.name, "error", r.limiter.Err())
			}
		}
	case localbucket.TooLarge:
		d.OverLimit, d.Reason = true, ReasonCostTooLarge
	case localbucket.NegativeCost:
		d.Reason = ReasonNegativeCost
	case localbucket.Conflicting:
		d.Reason = ReasonInvalidLimits
	case localbucket.Unavailable:
		d.Reason = ReasonUnavailable
	case localbucket.Overloaded:
		d.Reason = ReasonOverloaded
	case localbucket.Cancelled:
		d.Reason = ReasonCanceled
	default:
		d.Reason = ReasonOtherRule
	}
}

// explainSlot corrects a decision that rests on a limit on requests in flight.
func (d *Decision) explainSlot(limit *policy.Limit) {
	switch d.Tier, d.Limit = limit, limit.InFlight; d.Reason {
	case ReasonOverLimit:
		d.Reason = ReasonTooManyInFlight
	case ReasonBlocked:
		d.Reason, d.OverLimit = ReasonNeedsAcquire, false
	}
}

// soften lets through what the rule would have denied.
func (d *Decision) soften(action policy.BreachAction) {
	if action == policy.Shadow {
		d.Shadow, d.Delay = true, 0
	}
	if !d.Allowed && (d.Shadow || (d.Reason != ReasonCanceled && d.Reason != ReasonNegativeCost)) {
		d.Allowed, d.OverLimit = true, d.Reason != ReasonCanceled
	}
}
