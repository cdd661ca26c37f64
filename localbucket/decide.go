package localbucket

import (
	"github.com/weir/weir/allocation"
)

// Decide decides one request from what the node has, and reports whether it
// could. b is what Find returned. The cost has passed Screen.
func (p *Plan) Decide(b *Bucket, key string, cost allocation.Tokens, now allocation.Micros, out *Outcome) bool {
	var t Turn
	if b != nil {
		b.mu.Lock()
		// Whoever had the lock may have armed the gate again. Using it keeps a
		// queue at the lock from shutting the gate once for each in the queue.
		if b.activity.Load() != nil && b.Repeat(p, cost, now, out) {
			b.mu.Unlock()
			return true
		}
	}
	if (b == nil || !p.space.table.begin(b, now, &t)) && !p.Lock(key, now, &t) {
		return false
	}
	hot := t.hot() // before this request has a say in the cadence
	t.weigh(p, cost, out)
	switch out.Verdict {
	case Undecided:
		t.Unlock()
		return false
	case Admitted:
		t.admit(cost, out)
	default:
		t.refuse(cost, out)
	}
	t.offer(1, cost)
	switch {
	case out.Verdict == Denied && t.closed != nil && t.gap < closedGateLife/2:
		t.armClosedGate(cost, out)
	case hot:
		t.armGate(cost, out)
	}
	t.Unlock()
	return true
}

// admit spends a cost from the source that was found for it, and completes the outcome.
func (t *Turn) admit(cost tokens, out *Outcome) {
	if queue := t.b.plan.queue; queue >= 0 && out.Source != FromFallback {
		out.Delay = t.queueDelay(t.view().State(queue), t.heldElsewhere())
		if out.Source == FromLease {
			t.a.hurry() // the ledger's queue only drains what is reported
		}
	}
	t.spend(out.Source, cost)
	t.describeAdmission(out, 0)
	if out.Source == FromFallback {
		t.describeShare(out)
	} else if out.Source == FromEstimate && t.closed != nil { // the promise is kept
		t.activate().retry = retry{at: t.closed.Until}
	}
}

func (t *Turn) spend(source Source, cost tokens) {
	switch source {
	case FromLease:
		t.a.leasing.spend(t, cost)
	case FromFallback:
		t.spendShare(cost)
	default:
		t.spendOwn(cost)
	}
	v := t.view()
	v.Charge(cost, v.Now)
	switch a := t.a; {
	case a == nil:
	case source == FromEstimate: // the counts have it for the next answer
		if t.gap > allocation.Second {
			a.rush = 0
		}
		a.admitted, a.rush = a.admitted+cost, a.rush+cost
	default:
		a.flight.spentSince += cost
		a.retry = retry{}
	}
	if t.b.extra() != nil {
		t.b.extra().admit(t, source, cost)
	}
}

func (e *extra) admit(t *Turn, source Source, cost tokens) {
	if source != FromFallback {
		e.pressure.admit(cost, t.now)
	}
	if e.away != nil {
		e.away.record(t, cost, allocation.OnArrival)
	}
}

// refuse remembers a denial, and when its request was told to come back.
func (t *Turn) refuse(cost tokens, out *Outcome) {
	a := t.activate()
	if a.retry, a.denied = (retry{t.now + out.RetryAfter, cost}), true; out.Verdict == Denied && !t.fleet.Alone {
		t.b.withExtra().pressure.denied(out, t.now)
	}
}
