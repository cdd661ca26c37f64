package localbucket

import (
	"slices"

	"github.com/weir/weir/allocation"
)

// maxAsks bounds one sync, and so the time that the ledger spends on one key.
const maxAsks = 256

// A flight is what a sync on its way took along. A key has one at a time.
type flight struct {
	plan       *Plan
	seq        int64
	sent       micros
	claims     []*Claim
	leasing    bool
	spent      tokens  // the lease's total
	owed       tokens  // the allowance's report
	missing    float64 // from the allowance, when it was made
	reported   tokens
	spentSince tokens // by the node, since the sync was sent
}

// hasNews reports whether the key has anything to tell the ledger.
func (a *activity) hasNews() bool {
	return a.restless || a.lease.open() || len(a.charges) > 0 || (a.share != nil && a.share.unreported > 0)
}

func (a *activity) wantsSync() bool { return a.urgent || len(a.claims) > 0 || a.hasNews() }

// due returns when the agenda should next look at the key.
func (t *Turn) due() micros {
	switch a := t.a; {
	case a.enqueued:
		return never
	case len(a.claims) > 0 || (!a.stalled && (a.urgent || (t.fleet.Closing && a.hasNews() && a.lease.pinned == 0))):
		return t.now
	case a.stalled && !a.demand.Pending():
		return never // until the next request, or the ledger's return
	case a.stalled || a.hasNews():
		return a.nextSync
	default:
		return max(a.lastUsed+max(answerLife, t.interval()), a.trustUntil) // to rest
	}
}

// Enqueue notes that the key is waiting for its place in a batch.
func (t *Turn) Enqueue() { t.a.enqueued = true }

// Nudge has the key sync now if it has anything to report or, with restore,
// if it remembers use that the ledger may have lost. It reports whether it does.
func (t *Turn) Nudge(restore bool) bool {
	if t.a != nil {
		t.a.stalled = false
	}
	due := (t.b.owed > 0 && t.fleet.Closing) || (t.a != nil && t.a.hasNews()) || (restore && t.remembersWindow())
	if due {
		t.activate().urgent = true
	}
	return due
}

// Prepare fills in the key's sync, for the batch with the given Seq.
func (t *Turn) Prepare(s *allocation.Sync, seq int64) {
	a, b := t.a, t.b
	*s = allocation.Sync{Key: a.id, Revision: b.revision}
	claims := t.board(s)
	s.Tiers = b.plan.tiers
	a.demand.Update(t.now, t.interval())
	s.Lease = t.leaseRequest(s.Asks)

	missing := t.allowanceSize() - b.allowance
	a.flight = flight{
		plan: b.plan, seq: seq, sent: t.now, claims: claims,
		leasing: s.Lease.Life > 0, spent: a.lease.spent, owed: t.reportAllowance(), missing: missing,
	}
	t.reportShare()
	for i := range a.charges {
		if c := &a.charges[i]; c.Number == 0 {
			c.Number = seq
			a.flight.reported += max(c.Tokens, 0)
		}
	}
	s.Charges = slices.Clone(a.charges)
	if b.flags&replanned == 0 && (b.plan.windowed || a.flight.leasing || len(s.Charges) > 0) {
		s.Seen = make([]allocation.State, len(s.Tiers))
		for i := range s.Seen {
			s.Seen[i] = *b.view(i)
			s.Seen[i].Log = nil
		}
	}
	a.urgent, a.restless, a.stalled, a.nextSync = false, false, false, t.now+t.interval()
}

// board moves the first claims into the sync: as many as have the same limits.
func (t *Turn) board(s *allocation.Sync) []*Claim {
	a, n := t.a, 0
	if len(a.claims) == 0 {
		return nil
	}
	t.follow(a.claims[0].Plan)
	for ; n < min(len(a.claims), maxAsks) && a.claims[n].Plan.sameLimits(t.b.plan); n++ {
		c := a.claims[n]
		c.stage, s.Reset = sent, s.Reset || c.Purpose == Reset
		if c.spends() {
			s.Asks = append(s.Asks, allocation.Ask{Cost: c.Cost, Hold: c.Purpose == Hold})
		}
	}
	claims := a.claims[:n:n]
	if a.claims = a.claims[n:]; len(a.claims) == 0 {
		a.claims = nil
	}
	return claims
}

// Complete takes in the result of the key's sync, and wakes the claims that it
// decides. It reports whether the key has a quota with use in it.
func (t *Turn) Complete(r *allocation.Result) (quota bool) {
	a, b := t.a, t.b
	if r.Stale { // a copy of the sync got there first, and its answer is lost
		t.requeue()
		return false
	}
	a.enqueued = false
	t.follow(a.flight.plan)
	f := a.flight
	a.flight.claims = nil
	a.charges = slices.DeleteFunc(a.charges, func(c allocation.Charge) bool { return c.Number != 0 })

	if r.Lowered > b.revision { // a refund or a reset: the share starts again from the view
		t.reportShare()
		a.share = nil
	}
	b.clock, b.revision, b.flags = r.Now-t.now, r.Revision, b.flags&^replanned
	b.setView(r.States)
	t.chargeView(f.spentSince, r.Now)
	a.others, a.trustUntil = r.Others, f.sent+answerLife
	if r.Others > 0 { // they may give it back at their next sync
		a.trustUntil = min(a.trustUntil, t.now+t.interval())
	}
	if a.share != nil {
		a.share.outdated = true
	}
	t.restoreAllowance(&f, r.Spare)
	t.pinHolds(&f, r.Granted)
	if f.leasing {
		t.takeLease(&f, r)
	}
	t.answer(&f, r.Granted)
	t.serveQueue()
	t.flushTally()
	b.plan.space.overdraft.Add(int64(min(max(-r.Spare-r.Others, 0), f.reported)))
	return b.plan.quota && t.remembersWindow()
}

// asks yields the claims that the sync asked for, with the ledger's decision.
func (f *flight) asks(granted []bool, visit func(c *Claim, granted bool)) {
	i := 0
	for _, c := range f.claims {
		if c.spends() {
			visit(c, granted[i])
			i++
		}
	}
}

func (t *Turn) pinHolds(f *flight, granted []bool) {
	f.asks(granted, func(c *Claim, granted bool) {
		switch {
		case !granted || c.Purpose != Hold:
		case c.stage == sent:
			c.stage, t.a.lease.pinned = pinned, t.a.lease.pinned+c.Cost
			c.Wake()
		default:
			t.a.urgent = true // to give it back
		}
	})
}

func (t *Turn) answer(f *flight, granted []bool) {
	later := f.spentSince // what the view has been charged after the ask in hand
	f.asks(granted, func(c *Claim, granted bool) {
		if granted && c.Purpose == Spend {
			later += c.Cost
		}
	})
	f.asks(granted, func(c *Claim, granted bool) {
		if granted && c.Purpose == Spend {
			later -= c.Cost
			t.admitAsk(c, later)
		} else if !granted && c.stage == sent {
			wait, tier := t.waitFor(c.Cost)
			t.denyFromView(&c.Outcome, FromAsk, wait, tier)
			t.a.promise = promise{t.now + c.Outcome.RetryAfter, c.Cost}
			t.finish(c)
			c.Wake()
		}
	})
	for _, c := range f.claims {
		if !c.spends() && c.stage == sent {
			c.Usage, c.Outcome, c.stage = t.usage(), Outcome{Verdict: Free, Source: FromAsk}, concluded
			c.Wake()
		}
	}
}

func (t *Turn) admitAsk(c *Claim, later tokens) {
	if c.stage != sent {
		t.refundWindows(c.Cost)
		return
	}
	c.Outcome = Outcome{Verdict: Admitted, Source: FromAsk}
	t.describeAdmission(&c.Outcome, later)
	if queue := t.b.plan.queue; queue >= 0 {
		c.Outcome.Delay = t.queueDelay(*t.b.view(queue), t.heldElsewhere()-later-c.Cost)
	}
	t.a.promise = promise{}
	t.finish(c)
	c.Wake()
}

// refundWindows gives back an ask that was granted after its caller had gone. A
// bucket gets nothing: it may be full again by then, and a refund would overfill it.
func (t *Turn) refundWindows(cost tokens) {
	now, tiers := t.ledgerNow(), t.b.plan.tiers
	for i := range tiers {
		if !tiers[i].IsBucket() {
			t.a.note(allocation.Charge{Tier: tiers[i].ID(), Tokens: -cost, At: now})
			tiers[i].Charge(t.b.view(i), -cost, now, now)
		}
	}
}

// serveQueue decides, in order, the claims that came while the sync was away
// and that its answer is enough for.
func (t *Turn) serveQueue() {
	t.a.claims = slices.DeleteFunc(t.a.claims, func(c *Claim) bool {
		if !c.spends() || !c.Plan.sameLimits(t.b.plan) {
			return false
		}
		switch t.weigh(c.Cost, &c.Outcome); {
		case c.Outcome.Verdict == Undecided:
			return false
		case c.Purpose == Spend || c.Outcome.Verdict == Denied:
			t.Commit(c)
		case c.Outcome.Source == FromLease:
			c.stage, t.a.lease.pinned = pinned, t.a.lease.pinned+c.Cost
		default:
			c.stage = loose
		}
		c.Wake()
		return true
	})
}

// requeue gives up on the sync in flight, and puts its claims first in line again.
func (t *Turn) requeue() {
	a := t.a
	waiting := slices.DeleteFunc(a.flight.claims, func(c *Claim) bool { return c.stage != sent })
	for _, c := range waiting {
		c.stage = queued
	}
	a.claims, a.flight.claims = append(waiting, a.claims...), nil
	a.lease.unsure = a.lease.unsure || a.flight.leasing
	a.flight.leasing, a.enqueued = false, false
}

// A Load is what a key was offered while the ledger was out of reach.
type Load struct {
	Offered allocation.Tokens // since the last Load
	Busy    bool
}

// Stall tells the key that its sync, sent or not, will get no answer. Its
// claims fall back, and what it has to report waits for a Nudge. While requests
// come, it is due again at least as often as every says.
func (t *Turn) Stall(every allocation.Micros) Load {
	a := t.a
	t.requeue()
	for _, c := range a.claims {
		c.stage = unanswered
		c.Wake()
	}
	a.demand.Update(t.now, t.interval())
	load := Load{Offered: a.tally.offered, Busy: a.demand.Busy()}
	t.flushTally()
	a.restless = a.restless || a.urgent
	a.claims, a.urgent, a.stalled, a.nextSync = nil, false, true, t.now+min(t.interval(), every)
	return load
}
