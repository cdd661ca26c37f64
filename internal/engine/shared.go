package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

// A shared limit is one more bucket, which every request of its rule must pass. A request
// that fits its key's own limits, the guarantee, may take that bucket down to empty. Any
// other borrows, and must leave half of it. So a lone borrower gets the whole rate, and
// a guaranteed request finds tokens at once.

// sharedSuffix makes the name of a rule's shared bucket one that no rule can have.
const sharedSuffix = "/shared"

// SharedTier is the Tier of an Outcome that describes Plan.Shared, not the key's own limits.
const SharedTier = InFlightTier - 1

// Borrowed reports whether a request was admitted beyond its key's guarantee.
func Borrowed(plan *localbucket.Plan, out *localbucket.Outcome) bool {
	return out.Tier == SharedTier && out.Verdict == localbucket.Admitted && plan.Counts()
}

// claimShared gives a check its part in the shared limit, and returns that.
func (r *Request) claimShared(c *Check) *Check {
	c.Claim.Purpose, r.sharing = localbucket.Hold, true
	c.shared = &Check{Limiter: c.Limiter, Cost: c.Cost, owner: c, Claim: c.Claim}
	// In an outage, nodes get their shares by demand. A flood that is turned away must not win one.
	c.shared.Claim.Plan, c.shared.Claim.Tentative = c.Claim.Plan.Shared, true
	return c.shared
}

// borrows reports whether a check under a shared limit is beyond its guarantee.
func (c *Check) borrows() bool {
	verdict := c.Claim.Outcome.Verdict
	return c.shared != nil && (verdict == localbucket.Denied || verdict == localbucket.TooLarge)
}

// carrier returns the check that spends for this one.
func (c *Check) carrier() *Check {
	if c.twin != nil {
		return c.twin
	}
	return c
}

// keepReserves tells the guaranteed from the borrowers, and denies those borrowers that
// would leave too little of a shared limit.
func (r *Request) keepReserves() {
	for i := 0; r.sharing && i < len(r.Checks); i++ {
		c := &r.Checks[i]
		if c.shared == nil {
			continue
		}
		if c.shared.Claim.Guaranteed = !c.borrows(); c.borrows() && c.shared.carrier().locked {
			shared := c.shared.carrier()
			capacity := shared.Claim.Plan.Capacity(0)
			shared.turn.KeepReserve(&shared.Claim, min(capacity/2, capacity-shared.Claim.Cost))
		}
	}
}

// describeShared has a check's Outcome tell of the shared limit, where that decided.
func (c *Check) describeShared() {
	out, shared := &c.Claim.Outcome, c.shared.carrier().Claim.Outcome
	switch shared.Tier = SharedTier; {
	case out.Verdict == localbucket.Denied && shared.Verdict == localbucket.Denied:
		// It can come back when it has a token of its own, or one to borrow.
		out.RetryAfter, out.Source = min(out.RetryAfter, shared.RetryAfter), worse(out.Source, shared.Source)
	case c.borrows(), out.Verdict == localbucket.Free && !c.Claim.Plan.Counts():
		shared.Source = worse(out.Source, shared.Source)
		*out = shared
	case c.denied():
	case shared.Verdict != localbucket.Undecided && !shared.Verdict.Allows():
		*out = shared
	default:
		out.Source = worse(out.Source, shared.Source)
	}
}

// worse returns the source to name for a decision that rests on two.
func worse(a, b localbucket.Source) localbucket.Source {
	if a == localbucket.FromFallback || (a == localbucket.FromAsk && b != localbucket.FromFallback) {
		return a
	}
	return b
}

// Correct is Settle for a request that may have borrowed, and so have been charged to
// the shared limit alone.
func (l *Limiter) Correct(key string, borrowed bool, correction allocation.Tokens, at, now allocation.Micros) {
	plan := l.PlanFor(key)
	if !borrowed {
		settle(plan, shorten(key), correction, at, now)
	}
	if plan.Shared != nil {
		settle(plan.Shared, "", correction, at, now)
	}
}
