package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A LimitKind is one of the things that a check must pass.
type LimitKind uint8

// The kinds.
const (
	// OwnLimit is the key's tiers. Outcome.Tier says which binds.
	OwnLimit LimitKind = iota
	// SharedLimit is Plan.Shared, and SlotLimit is Plan.InFlight.
	SharedLimit
	SlotLimit
)

// A Result is what became of one check of a request.
type Result struct {
	localbucket.Outcome
	// Limit is the kind of limit that the Outcome describes.
	Limit LimitKind
	// Allowed says that the request goes ahead, and OverLimit that this check had no room
	// for it. A rule that degrades or shadows gives both.
	Allowed, OverLimit bool
	// Plan is the limits that applied.
	Plan *localbucket.Plan
	// charged is the limits that have been charged the check's cost, if not Plan.
	charged *localbucket.Plan
}

// Borrowed reports whether the request was admitted beyond its key's guarantee, and so
// charged to the shared limit alone.
func (r *Result) Borrowed() bool {
	return r.Limit == SharedLimit && r.Verdict == localbucket.Admitted && r.Plan.Counts()
}

// Settle corrects by some tokens what the check was charged, if anything. That holds
// whatever limits the key has now. It reaches the ledger with the key's next sync.
func (r *Result) Settle(key string, correction allocation.Tokens, now allocation.Micros) {
	switch {
	case r.charged != nil:
		charge(r.charged, key, correction, r.At, now)
	case r.Borrowed():
		charge(r.Plan.Shared, "", correction, r.At, now)
	case r.Verdict == localbucket.Admitted:
		charge(r.Plan, key, correction, r.At, now)
	}
}

// Charge records a cost that no decision admitted or, if negative, a refund to the
// current windows.
func (l *Limiter) Charge(key string, cost allocation.Tokens, now allocation.Micros) {
	charge(l.accountFor(key), key, max(cost, -policy.MaxCount), allocation.OnArrival, now)
}

// charge charges a key's limits and any that it shares, as of an instant on the ledger's clock.
func charge(plan *localbucket.Plan, key string, cost tokens, at, now micros) {
	var turn localbucket.Turn
	if cost != 0 && plan.Counts() && plan.Lock(shorten(key), now, &turn) {
		turn.Settle(plan, min(cost, policy.MaxCount), at)
		turn.Unlock()
	}
	if counter := plan.Counter(); counter != nil {
		charge(counter, key, cost, at, now)
	}
	if plan.Shared != nil {
		charge(plan.Shared, "", cost, at, now)
	}
}

// excuses reports whether a rule lets a request go ahead in spite of a verdict.
func (t *Terms) excuses(v localbucket.Verdict) bool {
	return t.Soft && (t.Shadow || (v != localbucket.Cancelled && v != localbucket.NegativeCost))
}

// judge says what a verdict means for the request, under the rule's terms.
func (l *Limiter) judge(key string, cost tokens, r *Result, now micros) {
	v := l.rule.version.Load()
	switch r.Allowed, r.OverLimit = r.Verdict.Allows(), false; r.Verdict {
	case localbucket.Free:
		if cost == 0 { // it may yet be settled at more
			r.charged = l.accountFor(key)
		}
	case localbucket.Blocked:
		l.explainBlock(v, key, cost, r, now)
	case localbucket.Denied, localbucket.NoSlot, localbucket.TooLarge, localbucket.QueueFull:
		r.OverLimit = true
	}
	if v.Shadow {
		r.Delay = 0
	}
	if !r.Allowed && v.excuses(r.Verdict) {
		r.Allowed, r.OverLimit = true, r.Verdict != localbucket.Cancelled
	}
}

// follow does what a rule has for a check that was not admitted, besides answering it.
func (l *Limiter) follow(key string, cost tokens, r *Result, now micros) {
	terms := l.Terms()
	if terms.ChargeAlways {
		l.chargeAnyway(key, cost, r, now)
	} else if terms.Shadow && r.OverLimit && cost > 0 {
		if overflow := l.Overflow(key); overflow != nil {
			overflow.chargeAs(r, key, cost, now)
		}
	}
	l.countTowardBan(key, cost, r, now)
}

// chargeAs charges a cost that was not admitted, so that r can settle it.
func (l *Limiter) chargeAs(r *Result, key string, cost tokens, now micros) {
	r.charged, r.At = l.accountFor(key), now+l.rule.engine.clock.Ahead()
	l.Charge(key, cost, now)
}

func (l *Limiter) chargeAnyway(key string, cost tokens, r *Result, now micros) {
	switch r.Verdict {
	case localbucket.Denied, localbucket.TooLarge, localbucket.QueueFull, localbucket.Unavailable, localbucket.OtherRule, localbucket.NoSlot:
	default:
		return
	}
	if cost > 0 {
		l.chargeAs(r, key, cost, now)
		r.Remaining = max(r.Remaining-cost, 0)
	}
	switch plan := r.describes(); {
	case r.Verdict == localbucket.Denied && r.Limit == OwnLimit:
		// A client that obeys RetryAfter would otherwise be denied and charged again for ever.
		plan.Postpone(shorten(key), cost, now, &r.Outcome)
	case r.Verdict == localbucket.Denied:
		plan.Postpone("", cost, now, &r.Outcome)
	case r.Verdict == localbucket.TooLarge:
		r.ResetAfter = plan.UntilWindowEnds(r.Tier, r.At)
	}
}

// describes returns the tiers of which the Outcome names one.
func (r *Result) describes() *localbucket.Plan {
	if r.Limit == SharedLimit {
		return r.Plan.Shared
	}
	return r.Plan
}

// Binding returns the limit that binds, and its capacity. It is nil for a key that has no limit.
func (r *Result) Binding() (_ *policy.Limit, capacity int64) {
	switch plan := r.describes(); {
	case r.Limit == SlotLimit:
		return plan.InFlight, plan.InFlight.InFlight
	case plan == nil || int(r.Tier) >= len(plan.Limits) || (r.Verdict == localbucket.InvalidLimits && !plan.Counts()):
		return nil, 0
	default:
		return &plan.Limits[r.Tier], int64(plan.Capacity(r.Tier))
	}
}

// Standings reads every tier of the key's own limits, and reports whether it could. bucket
// is the key's, or nil if that is not at hand.
func (r *Result) Standings(key string, bucket *localbucket.Bucket, out *localbucket.Standings) bool {
	if r.Source == localbucket.FromPolicy { // the bucket was not brought up to date
		return false
	}
	if bucket == nil {
		bucket = r.Plan.Find(shorten(key))
	}
	return bucket.Standings(r.Plan, out)
}
