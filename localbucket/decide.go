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
	t.weigh(p, cost, out)
	switch out.Verdict {
	case Undecided:
		t.Unlock()
		return false
	case Admitted:
		t.admit(cost, out)
		t.record(1, 0, cost)
	default:
		t.refuse(cost, out)
		t.record(0, 1, cost)
	}
	if t.hot() {
		t.armGate(cost, out)
	}
	t.Unlock()
	return true
}

// weigh finds what would decide a request, and spends nothing.
func (t *Turn) weigh(p *Plan, cost tokens, out *Outcome) {
	*out = Outcome{}
	if p != t.b.plan {
		if p.method == alone && !p.sameLimits(t.b.plan) {
			return // the ledger must first hear of the use under the old limits
		}
		t.follow(p)
	}
	switch p.method {
	case estimating:
		t.weighEstimate(cost, out)
	case leasing:
		t.weighBounded(cost, out)
	case alone:
		t.weighAlone(cost, out)
	}
}

// weighAlone decides for a node without Redis. No other node spends, so its view is exact.
func (t *Turn) weighAlone(cost tokens, out *Outcome) {
	if t.b.flags&authoritative == 0 || t.fleet.Closing {
		return
	}
	if left, _ := t.pool(); left >= cost {
		out.Verdict, out.Source = Admitted, FromAllowance
		return
	}
	wait, tier := t.waitFor(cost)
	t.deny(out, FromMemory, wait, tier)
}

// admit spends a cost from the source that was found for it, and completes the outcome.
func (t *Turn) admit(cost tokens, out *Outcome) {
	if queue := t.b.plan.queue; queue >= 0 && out.Source != FromFallback {
		out.Delay = t.queueDelay(*t.b.view.State(queue), t.heldElsewhere())
		if out.Source == FromLease {
			t.a.hurry() // the ledger's queue only drains what is reported
		}
	}
	t.spend(out.Source, cost)
	t.describeAdmission(out, 0)
	if plan := t.b.plan; out.Source == FromFallback {
		t.describeShare(out)
	} else if out.Source == FromEstimate && t.closed != nil { // the promise is kept
		t.activate().retry = retry{at: t.closed.Until}
	} else if plan.method == alone && 2*out.Remaining <= plan.tiers[out.Tier].Capacity {
		t.activate() // the key may soon be denied, and is worth a tally
	}
}

func (t *Turn) spend(source Source, cost tokens) {
	switch source {
	case FromEstimate:
		t.addToCount(cost)
	case FromLease:
		t.spendLease(cost)
	case FromAllowance:
		t.spendAllowance(cost)
	case FromFallback:
		t.spendShare(cost)
	}
	v := t.view()
	v.Charge(cost, v.Now)
	if a := t.a; a != nil && source != FromEstimate { // the count has that
		a.flight.spentSince += cost
		a.retry = retry{}
	}
}

// refuse remembers when a denied request was told to come back.
func (t *Turn) refuse(cost tokens, out *Outcome) {
	t.activate().retry = retry{t.now + out.RetryAfter, cost}
}
