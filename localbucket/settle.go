package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// Settle corrects a charge made at a ledger instant. A refund goes to the
// windows of that instant; more is charged now, as debt if need be.
//
// An instant in the far future makes it a charge of its own, under p. Otherwise it
// belongs to a past request, and the key stays under the plan of its latest.
func (t *Turn) Settle(p *Plan, correction allocation.Tokens, at allocation.Micros) {
	own := at >= allocation.OnArrival
	if own {
		t.b.cadence = t.b.cadence.after(t.gap)
		t.follow(p)
	}
	if correction > 0 {
		at = allocation.OnArrival
	} else if t.resetSince(at) {
		t.refundAcrossReset(correction, at)
		return
	}
	t.dropObsoleteShare()
	if a := t.b.away(); a != nil {
		a.record(t, correction, at)
	}
	recorded := t.b.share() != nil && t.settleShare(correction, at)
	v := t.view()
	if v.Charge(correction, min(at, v.Now)); recorded {
		return
	}
	if t.b.plan.estimates() && t.b.share() == nil && v.InWindow(at) {
		t.spendOwn(correction)
		return
	}
	t.activate().requested = t.a.requested || own
	t.queueCharge(allocation.Charge{Tokens: correction, At: at})
}

// settleShare corrects the share, and reports whether that will tell the ledger too.
// In an outage it does, because it knows how much has been refilled since. Charges of
// their own would pile up, and lock the key out when Redis returns.
func (t *Turn) settleShare(correction tokens, at micros) (recorded bool) {
	s, v := t.currentShare(), t.view()
	recorded = s.Outage && !t.Reachable() && s.Record(v, correction, min(at, v.Now))
	if wait, _ := t.shareWait(1); wait == 0 || correction < 0 || t.b.plan.OnOutage != policy.Open {
		s.Draw(v, correction, min(at, v.Now))
	}
	return recorded
}

func (t *Turn) queueCharge(c allocation.Charge) {
	a := t.a
	t.flush() // before the refund that may undo it
	a.outbox.Add(c)
	a.flight.spentSince += c.Tokens
	a.keepUntil = t.now + answerLife
	a.syncBy(t.now + t.interval())
	if pool, _ := t.pool(); a.leasing != nil && pool < a.leasing.Left(t.now) {
		a.leasing.Surrender()
		a.hurry()
	} else if t.b.plan.queue >= 0 { // a place in the queue is only of use at once
		a.hurry()
	}
}
