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
// if it denies the request, or the key has no other. Tiers gives the figures of them all.
type Decision struct {
	Allowed bool
	// OverLimit is true for a request that the limit has no room for, also when
	// degrade or shadow lets it through. Such a request is not charged, unless
	// the rule says charge: always.
	OverLimit bool
	// Shadow says that the rule only observes: callers should act on nothing else.
	Shadow bool
	// Fallback says that the decision is outside the guarantee, because Redis had no part
	// in it: a peer stood in, or else the node decided by itself.
	Fallback bool
	// Guess says that it was the latter. Such a denial does not show that the key is over its
	// limit, and its RetryAfter is a few seconds at most.
	Guess bool
	// Approximate says that the rule is in that mode, and so that Remaining and
	// ResetAfter are estimates.
	Approximate bool
	// Borrowed says that the request was beyond its key's guarantee, and was admitted
	// from what other keys had left of the rule's shared limit.
	Borrowed bool
	Reason   Reason
	doubts   doubts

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

	tiers tiers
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
	// ReasonBanned met a ban, or earned one. RetryAfter is when the ban ends, or
	// when the key's limits have room again if that is later.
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

// explain fills in the decision that a result stands for.
func (r *Rule) explain(d *Decision, result *engine.Result) {
	terms := r.limiter.Terms()
	d.Allowed, d.OverLimit, d.Shadow = result.Allowed, result.OverLimit, terms.Shadow
	d.Guess = result.Guess()
	d.Fallback, d.Approximate, d.Rule = d.Guess || result.StandIn, terms.Approximate, r.state.name
	d.Remaining, d.RetryAfter = int64(result.Remaining), result.RetryAfter.Duration()
	d.ResetAfter, d.Delay = result.ResetAfter.Duration(), result.Delay.Duration()
	if result.Verdict == localbucket.Admitted && result.Limit == engine.OwnLimit { // the usual case
		d.Tier, d.Limit = &result.Plan.Limits[result.Tier], int64(result.Plan.Capacity(result.Tier))
		return
	}
	if d.Tier, d.Limit = result.Binding(); d.Guess {
		d.RetryAfter = min(d.RetryAfter, localbucket.LongestGuess.Duration())
	}
	d.Reason, d.Borrowed = reasonFor(result.Verdict), result.Borrowed()
	if s := r.state; d.Reason == ReasonInvalidLimits && r.limiter.Err() != nil && !s.warnedInvalid.Swap(true) {
		s.node.log.Warn("weir: denying requests whose own limits are invalid; this is logged once", "rule", s.name, "error", r.limiter.Err())
	}
}

func reasonFor(v localbucket.Verdict) Reason {
	return [...]Reason{
		localbucket.Undecided: ReasonOtherRule, localbucket.Admitted: ReasonWithinLimit, localbucket.Free: ReasonExempt,
		localbucket.Denied: ReasonOverLimit, localbucket.Blocked: ReasonBlocked, localbucket.TooLarge: ReasonCostTooLarge,
		localbucket.NegativeCost: ReasonNegativeCost, localbucket.InvalidLimits: ReasonInvalidLimits,
		localbucket.Unavailable: ReasonUnavailable, localbucket.Overloaded: ReasonOverloaded, localbucket.Cancelled: ReasonCanceled,
		localbucket.Banned: ReasonBanned, localbucket.NoSlot: ReasonTooManyInFlight, localbucket.NeedsRelease: ReasonNeedsAcquire,
		localbucket.QueueFull: ReasonQueueFull, localbucket.OtherRule: ReasonOtherRule,
	}[v]
}
