package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// KeepReserve denies a claim on a lone token bucket, and gives back whatever it held,
// if to admit it would leave less than reserve. It follows Weigh or FallBack.
//
// It goes by the view, which misses what other nodes have spent since the last sync. So
// a fleet dips below the reserve by up to an interval's refill, and then waits that out.
func (t *Turn) KeepReserve(c *Claim, reserve allocation.Tokens) {
	out := &c.Outcome
	if c.concluded() || (out.Verdict != Undecided && out.Verdict != Admitted && out.Verdict != Denied) {
		return
	}
	left, _ := t.pool()
	if t.a != nil { // or the node with the largest lease would see most, and starve the others
		left -= t.a.lease.Left(t.now)
	}
	source := FromMemory
	switch {
	case out.Source == FromFallback && c.Plan.OnOutage == policy.Open:
		return
	case out.Source == FromFallback:
		left, _, _ = t.b.share.Least(t.view())
		left, source = left-c.Cost, FromFallback
	case c.stage == pinned: // the pool is without its cost already
		source = FromAsk
	case out.Verdict == Undecided && (t.a == nil || t.now >= t.a.trustUntil):
		return // the view is too old to deny by
	default:
		left -= c.Cost
	}
	if left < reserve {
		t.Release(c)
		t.deny(out, source, micros(math.Ceil(float64(reserve-left)/c.Plan.rate)), 0)
	}
}

// CountAsAllowed recounts the claim that the key has just denied, since it has borrowed.
func (t *Turn) CountAsAllowed() {
	if a := t.a; a != nil && a.tally.Denied > 0 {
		a.tally.Denied, a.tally.Allowed = a.tally.Denied-1, a.tally.Allowed+1
	}
}
