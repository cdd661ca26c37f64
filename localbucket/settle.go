package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/outbox"
)

// Settle corrects a charge made at a ledger instant. A refund goes to the
// windows of that instant; more is charged now, as debt if need be.
//
// An instant in the far future makes it a charge of its own, under p. Otherwise it
// belongs to a past request, and the key stays under the plan of its latest.
func (t *Turn) Settle(p *Plan, correction allocation.Tokens, at allocation.Micros) {
	own := at >= outbox.OnArrival
	if own {
		t.follow(p)
	}
	if correction > 0 {
		at = outbox.OnArrival
	}
	if t.dropObsoleteShare(); t.b.share != nil {
		t.currentShare().Draw(t.view(), correction)
	}
	v := t.view()
	v.Charge(correction, min(at, v.Now))
	if t.b.plan.method == estimating && t.b.share == nil && v.InWindow(at) {
		t.addToCount(correction)
		return
	}
	t.activate().requested = t.a.requested || own
	t.queueCharge(allocation.Charge{Tokens: correction, At: at})
}

func (t *Turn) queueCharge(c allocation.Charge) {
	a := t.a
	t.reportAllowance() // before the refund that may undo it
	t.reportShare()
	a.outbox.Add(c)
	a.flight.spentSince += c.Tokens
	a.keepUntil = t.now + answerLife
	a.syncBy(t.now + t.interval())
	if pool, _ := t.pool(); pool < a.lease.Left(t.now) {
		a.lease.Surrender()
		a.hurry()
	} else if t.b.plan.queue >= 0 { // a place in the queue is only of use at once
		a.hurry()
	}
}
