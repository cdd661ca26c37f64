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
	if l := t.leasing(); l != nil { // or the node with the largest lease would see most, and starve the others
		left -= l.Left(t.now)
	}
	source := FromMemory
	switch {
	case out.Source == FromFallback && c.Plan.OnOutage == policy.Open:
		return
	case out.Source == FromFallback:
		left, _, _ = t.b.share().Least(t.view())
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

// Borrow notes that a claim which the key has just denied goes ahead on a shared limit.
func (t *Turn) Borrow(c *Claim) {
	if l := t.leasing(); l != nil {
		worth := micros(min(float64(c.Cost)/c.Plan.rate, float64(answerLife)))
		l.servedUntil = min(max(l.servedUntil, t.now)+worth, t.now+2*t.interval())
	}
}

// PreferBorrowing denies a claim that Weigh left undecided, if its key floods a limit that is too small
// to lease, and this node alone is lending it more than that limit. Otherwise every node
// would ask for each of its tokens, and only one get it.
func (t *Turn) PreferBorrowing(c *Claim) {
	l := t.leasing()
	if l == nil || t.now >= l.servedUntil || c.stage != loose || c.Outcome.Verdict != Undecided {
		return
	}
	if l.demand.Busy() && l.demand.Floor(c.Plan.rate*float64(t.interval()), t.fleet.Nodes) > 0 {
		t.deny(&c.Outcome, FromMemory, l.servedUntil-t.now, 0)
	}
}
