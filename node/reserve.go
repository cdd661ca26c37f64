package node

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
)

// A Reservation is a decision on an estimated cost. The estimate stays charged
// unless it is settled or cancelled. Only one from Acquire needs cleaning up, with
// Release. One made of just a Decision, as in a test, settles nothing.
type Reservation struct {
	Decision Decision

	check    Check
	source   localbucket.Source
	at       allocation.Micros
	borrowed bool
	pending  atomic.Bool
	slot     *inflight.Claim // nil if it took none
	overflow *engine.Limiter // has the estimate, if shadow let it through uncharged
}

// Reserve is AllowN for a cost that is only known afterwards.
func (r *Rule) Reserve(ctx context.Context, key string, estimate int64) *Reservation {
	return r.state.node.ReserveAll(ctx, r.Check(key, estimate))[0]
}

// Settle replaces the estimate with the true cost. What is over becomes debt,
// which later requests wait out; what is under goes back to the window that was
// charged. Only the first call counts, from any goroutine, and none does for a
// request that was not charged. It does not wait for Redis.
func (r *Reservation) Settle(actual int64) {
	if r.pending.Swap(false) {
		rule := &r.check.rule
		cmp.Or(r.overflow, rule.limiter).Correct(r.check.key, r.borrowed, allocation.Tokens(max(actual, 0)-r.check.cost), r.at, rule.state.node.now())
	}
}

// Estimate returns the cost that was asked for.
func (r *Reservation) Estimate() int64 { return r.check.cost }

// Cancel settles at a cost of zero. It frees no slot: Release does.
func (r *Reservation) Cancel() { r.Settle(0) }

// A Check is one rule's part in a request that several rules decide.
type Check struct {
	rule Rule
	key  string
	cost int64
}

// Check returns a check of a cost against a key, for the rule's own node.
func (r *Rule) Check(key string, cost int64) Check { return Check{*r, r.canonical(key), cost} }

// Reservations are those of one request, one for each check and in their order.
type Reservations []*Reservation

// AllowAll admits a request only if every check does, and otherwise charges
// only the rules with charge: always. It returns the decision that binds: see
// Reservations.Decision.
func (n *Node) AllowAll(ctx context.Context, checks ...Check) Decision {
	return n.ReserveAll(ctx, checks...).Decision()
}

// ReserveAll is AllowAll with each check's own decision, and a way to settle it.
func (n *Node) ReserveAll(ctx context.Context, checks ...Check) Reservations {
	began := time.Since(n.epoch)
	all := n.attempt(ctx, checks, localbucket.Spend, false)
	all.chargeAnyway()
	all.record(ctx, began)
	return all
}

// attempt decides the checks together, and tells nobody. They may take slots if the
// caller releases them.
func (n *Node) attempt(ctx context.Context, checks []Check, purpose localbucket.Purpose, releases bool) Reservations {
	all, backing := make(Reservations, len(checks)), make([]Reservation, len(checks))
	for i := range all {
		all[i], backing[i].check = &backing[i], checks[i]
	}
	if len(checks) == 1 {
		var out localbucket.Outcome
		c := &checks[0]
		if plan, decided := c.rule.limiter.Try(c.key, allocation.Tokens(c.cost), n.now(), &out); decided {
			all[0].take(plan, &out)
			return all
		}
	}
	request := engine.Request{Checks: make([]engine.Check, len(checks)), Purpose: purpose, Releases: releases}
	for i, c := range checks {
		request.Checks[i] = engine.Check{Limiter: c.rule.limiter, Key: c.key, Cost: allocation.Tokens(c.cost)}
	}
	n.await(ctx, &request)
	for i, r := range all {
		c := &request.Checks[i]
		r.take(c.Claim.Plan, &c.Claim.Outcome)
		r.slot = c.Slot.Claim
		r.check.rule.state.countWait(c)
	}
	denied := slices.ContainsFunc(all, func(r *Reservation) bool { return !r.Decision.Allowed })
	for _, r := range all {
		if denied && r.Decision.Allowed {
			r.pending.Store(false)
			r.Decision.Allowed, r.Decision.OverLimit, r.Decision.Borrowed, r.Decision.Reason = false, false, false, ReasonOtherRule
		}
	}
	return all
}

func (r *Reservation) take(plan *localbucket.Plan, out *localbucket.Outcome) {
	r.check.rule.explain(&r.Decision, plan, out)
	r.source, r.at, r.borrowed = out.Source, out.At, r.Decision.Borrowed
	r.pending.Store(out.Verdict == localbucket.Admitted || (out.Verdict == localbucket.Free && r.check.cost == 0))
}

func (all Reservations) record(ctx context.Context, began time.Duration) {
	for _, r := range all {
		if r.Decision.Reason != ReasonOtherRule {
			r.check.rule.record(ctx, &r.Decision, r.source, r.check.key, r.check.cost, began)
		}
		if r.overflow = r.check.rule.countOverflow(&r.Decision, r.check.key, r.check.cost); r.overflow != nil {
			r.at = allocation.Micros(time.Now().UnixMicro())
			r.pending.Store(true)
		}
		if r.Decision.Reason == ReasonTooManyInFlight {
			r.check.rule.state.slotDenials.Add(1)
		}
	}
}

// Decision returns the decision that binds the request: the denial that lasts
// longest, or else a rule that is over its limit, or else the one with the least
// left. It has the longest Delay of all, and Fallback or Borrowed if any has.
func (all Reservations) Decision() Decision {
	if len(all) == 0 {
		return Decision{Allowed: true, Reason: ReasonExempt}
	}
	d := all.binding().Decision
	for _, r := range all {
		d.Fallback = d.Fallback || r.Decision.Fallback
		if d.Allowed {
			d.Delay, d.Borrowed = max(d.Delay, r.Decision.Delay), d.Borrowed || r.Decision.Borrowed
		}
	}
	return d
}

func (all Reservations) binding() *Reservation {
	best := all[0]
	for _, r := range all[1:] {
		if r.Decision.bindsBefore(&best.Decision) {
			best = r
		}
	}
	return best
}

func (d *Decision) bindsBefore(other *Decision) bool {
	if d.severity() != other.severity() {
		return d.severity() > other.severity()
	}
	if d.Allowed {
		return d.Remaining < other.Remaining
	}
	return d.RetryAfter > other.RetryAfter
}

func (d *Decision) severity() int {
	switch {
	case d.Reason == ReasonOtherRule:
		return 0
	case !d.Allowed && d.RetryAfter == 0: // for good
		return 7
	case !d.Allowed:
		return 6
	case d.OverLimit && !d.Shadow:
		return 5
	case d.OverLimit:
		return 4
	case d.Tier == nil:
		return 1
	case d.Shadow:
		return 2
	default:
		return 3
	}
}

// Cancel cancels every reservation.
func (all Reservations) Cancel() {
	for _, r := range all {
		r.Cancel()
	}
}
