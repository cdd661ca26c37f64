package localbucket

import "github.com/weir/weir/allocation"

// Decide decides one request from what the node has, and reports whether it
// could. b is what Pass returned. The cost has passed Screen.
func (p *Plan) Decide(b *Bucket, key string, cost allocation.Tokens, now allocation.Micros, out *Outcome) bool {
	var t Turn
	if b != nil {
		b.mu.Lock()
		// Whoever had the lock may have armed the gate again. Using it keeps a
		// queue at the lock from shutting the gate once for each in the queue.
		if b.Repeat(p, cost, now, out) {
			b.mu.Unlock()
			return true
		}
	}
	if (b == nil || !p.space.table.begin(b, now, &t)) && !p.Lock(key, now, &t) {
		return false
	}
	t.follow(p)
	t.weigh(cost, out)
	decided := out.Verdict != Undecided
	if decided {
		t.conclude(cost, out)
		t.arm(cost, out)
	}
	t.Unlock()
	return decided
}

// weigh finds what would decide a request, and spends nothing.
func (t *Turn) weigh(cost tokens, out *Outcome) {
	a := t.a
	switch {
	case a != nil && a.lease.released(t.now) >= cost:
		*out = Outcome{Verdict: Admitted, Source: FromLease}
	case t.allowanceLeft() >= cost:
		*out = Outcome{Verdict: Admitted, Source: FromAllowance}
	case a == nil:
		*out = Outcome{}
	case a.lease.paced(t.now) && !a.promise.dueFor(cost, t.now):
		t.denyFromPace(cost, out)
	case a.lease.left(t.now) >= cost:
		*out = Outcome{Verdict: Admitted, Source: FromLease}
	default:
		t.recall(cost, out)
	}
}

// dueFor reports whether a request may be the client that was last denied, back
// at the time it was told. Pacing does not turn that one away again.
func (p promise) dueFor(cost tokens, now micros) bool { return cost <= p.cost && now >= p.at }

func (t *Turn) denyFromPace(cost tokens, out *Outcome) {
	l := &t.a.lease
	if l.left(t.now) >= cost {
		_, tier := t.pool()
		t.deny(out, FromLease, l.releaseTime(cost)-t.now, tier)
		return
	}
	wait, tier := t.waitFor(cost)
	t.deny(out, FromLease, max(wait, l.pace.until-t.now), tier)
}

// recall denies a request that the ledger's last answer rules out, even by the
// time an ask would arrive.
func (t *Turn) recall(cost tokens, out *Outcome) {
	*out = Outcome{}
	if t.now >= t.a.trustUntil {
		return
	}
	if wait, tier := t.waitFor(cost); wait > t.fleet.RoundTrip {
		t.denyFromView(out, FromMemory, wait, tier)
	}
}

// conclude acts on an outcome that weigh found, and counts the request.
func (t *Turn) conclude(cost tokens, out *Outcome) {
	t.carryOut(cost, out)
	if out.Verdict == Admitted {
		t.count(1, 0, cost)
	} else {
		t.count(0, 1, cost)
	}
}

func (t *Turn) carryOut(cost tokens, out *Outcome) {
	if out.Verdict != Admitted {
		t.a.promise = promise{t.now + out.RetryAfter, cost}
		return
	}
	if queue := t.b.plan.queue; queue >= 0 && out.Source == FromLease {
		out.Delay = t.queueDelay(*t.b.view(queue), t.heldElsewhere())
		t.a.urgent = true // the queue only drains what is reported
	}
	t.spend(out.Source, cost)
	t.describeAdmission(out, 0)
	if out.Source == FromFallback {
		t.a.share.describe(t, out)
	}
}

func (t *Turn) spend(source Source, cost tokens) {
	switch source {
	case FromLease:
		t.spendLease(cost)
	case FromAllowance:
		t.spendAllowance(cost)
	case FromFallback:
		t.a.share.spend(t, cost)
	}
	t.chargeView(cost, t.ledgerNow())
	if t.a != nil {
		t.a.flight.spentSince += cost
		t.a.promise = promise{}
	}
}
