package node

import (
	"context"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/inflight"
)

// A Reservation is a decision on an estimated cost. The estimate stays charged
// unless it is settled or cancelled. Only one from Acquire needs cleaning up, with
// Release. One made of just a Decision, as in a test, settles nothing.
type Reservation struct {
	Decision Decision

	check   Check
	result  engine.Result
	pending atomic.Bool
	slot    *inflight.Claim // nil if it took none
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
		r.result.Settle(r.check.key, allocation.Tokens(max(actual, 0)-r.check.cost), r.check.rule.state.node.now())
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
	return n.reserve(ctx, checks, engine.NeverQueue, false)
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
