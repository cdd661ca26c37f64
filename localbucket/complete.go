package localbucket

import (
	"iter"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/syncstate"
	"github.com/weir/weir/localbucket/internal/view"
)

// Complete takes in the result of the key's sync, and wakes the claims that it
// decides. It reports whether the key has a quota with use in it.
func (t *Turn) Complete(r *allocation.Result) (quota bool) {
	a, b := t.a, t.b
	if r.Stale { // a copy of the sync got there first, and its answer is lost
		t.giveUp()
		a.on(syncstate.Answer)
		return false
	}
	a.on(syncstate.Answer)
	f := a.flight
	a.flight.claims, a.flight.counted, a.flight.admitted = nil, 0, 0
	if f.readOnly {
		t.answerRead(&f, r)
		return false
	}
	defer t.follow(b.plan)
	t.follow(f.plan)
	a.outbox.Acknowledged()
	if f.reset {
		t.publishReset(allocation.Reset{At: r.Now, Period: f.period})
		if b.extra() != nil {
			b.extra().pressure = pressure{}
		}
	}
	if r.Full {
		t.answerFull(&f)
		return false
	}
	t.returnLateGrants(&f, r)
	t.takeAnswer(&f, r)
	b.flags &^= moved
	t.dropObsoleteShare()
	t.pinHolds(&f, r)
	if f.leasing {
		a.leasing.take(t, r, f.sent)
	}
	t.answerAsks(&f, r)
	answerQueries(&f, t.view())
	t.serveQueue()
	a.denied = false
	b.plan.space.overdraft.Add(int64(min(max(-r.Spare-r.Others, 0), f.charged)))
	return b.plan.quota && t.remembersWindow()
}

// asks yields the claims that the sync asked for, each with the ledger's decision.
func (f *flight) asks(r *allocation.Result) iter.Seq2[*Claim, bool] {
	return func(yield func(*Claim, bool) bool) {
		i := 0
		for _, c := range f.claims {
			if !c.Spends() {
				continue
			}
			if !yield(c, r.Granted[i]) {
				return
			}
			i++
		}
	}
}

// returnLateGrants sees to it that a request which did not wait for its answer is
// charged once if it was admitted, and otherwise not at all.
func (t *Turn) returnLateGrants(f *flight, r *allocation.Result) {
	for c, granted := range f.asks(r) {
		if !granted || c.Purpose != Spend || c.stage == sent {
			continue
		}
		f.spentSince -= c.Cost
		if s := t.b.share(); c.stage == spentShare && s != nil {
			if s.Advance(t.view()); s.Record(t.view(), -c.Cost, t.view().Now) {
				continue // the grant stands in for the share's report
			}
		}
		t.a.outbox.Add(allocation.Charge{Tokens: -c.Cost, At: r.Now, Undo: true})
		t.a.hurry()
	}
}

// takeView replaces the view with an answer.
func (t *Turn) takeView(r *allocation.Result) {
	b := t.b
	if r.Lowered > b.view.Revision { // a refund or a reset: the share starts again from the view
		t.dropShare()
	}
	t.view().Take(r, t.now)
	if b.flags &^= unsure | behind; b.share() != nil {
		b.share().Outdate()
	}
}

func (t *Turn) pinHolds(f *flight, r *allocation.Result) {
	for c, granted := range f.asks(r) {
		switch {
		case !granted || c.Purpose != Hold:
		case c.stage == sent:
			t.pin(c)
			c.Wake()
		default:
			t.a.hurry() // to give it back
		}
	}
}

func (t *Turn) answerAsks(f *flight, r *allocation.Result) {
	later := f.spentSince // what the view has been charged after the ask in hand
	for c, granted := range f.asks(r) {
		if granted && c.Purpose == Spend {
			later += c.Cost
		}
	}
	for c, granted := range f.asks(r) {
		if granted && c.Purpose == Spend {
			later -= c.Cost
		}
		if c.stage != sent {
			continue
		}
		if granted {
			t.admitAsk(c, later)
		} else {
			wait, tier := t.waitFor(c.Cost)
			t.denyFromView(&c.Outcome, FromAsk, wait, tier)
			t.refuse(c.Cost, &c.Outcome)
		}
		c.stage = concluded
		c.Wake()
	}
}

func (t *Turn) admitAsk(c *Claim, later tokens) {
	c.Outcome = Outcome{Verdict: Admitted, Source: FromAsk, Charged: true}
	t.describeAdmission(&c.Outcome, later)
	if queue := t.b.plan.queue; queue >= 0 {
		c.Outcome.Delay = t.queueDelay(t.view().State(queue), t.heldElsewhere()-later-c.Cost)
	}
	if t.a.retry = (retry{}); t.b.extra() != nil {
		t.b.extra().admit(t, FromAsk, c.Cost)
	}
}

// answerQueries concludes the sync's reads and resets.
func answerQueries(f *flight, v view.Current) {
	for _, c := range f.claims {
		if !c.Spends() && c.stage == sent {
			c.Usage, c.Outcome, c.stage = usageOf(v), Outcome{Verdict: Free, Source: FromAsk}, concluded
			c.Wake()
		}
	}
}

// answerRead concludes a sync that only read. One under other limits leaves the view alone.
func (t *Turn) answerRead(f *flight, r *allocation.Result) {
	if f.plan.sameLimits(t.b.plan) {
		t.takeAnswer(f, r)
		answerQueries(f, t.view())
		return
	}
	v, counts := view.Current{View: new(view.New(f.plan.tiers, 0, 0, nil)), Tiers: f.plan.tiers}, t.b.approximate.byTier(t, f.plan.tiers)
	v.Take(r, t.now)
	chargeEach(v, &counts)
	answerQueries(f, v)
}

// answerFull concludes a sync for which a ledger in memory had no room.
func (t *Turn) answerFull(f *flight) {
	if f.reset {
		t.view().Clear(allocation.Reset{Period: f.period})
	}
	answerQueries(f, t.view())
	for _, c := range f.claims {
		if c.stage == sent {
			c.Outcome, c.stage = Outcome{Verdict: Overloaded, RetryAfter: allocation.Second}, concluded
			c.Wake()
		}
	}
}

// serveQueue decides, in order, the claims that came while the sync was away
// and that its answer is enough for.
func (t *Turn) serveQueue() {
	t.a.claims = slices.DeleteFunc(t.a.claims, func(c *Claim) bool {
		if !c.Spends() || !c.Plan.sameLimits(t.b.plan) {
			return false
		}
		switch t.weigh(c.Plan, c.Cost, &c.Outcome); {
		case c.Outcome.Verdict == Undecided:
			return false
		case c.Purpose == Spend || c.Outcome.Verdict == Denied:
			t.Commit(c)
		case c.Outcome.Source == FromLease:
			t.pin(c)
		default:
			c.stage = loose
		}
		c.Wake()
		return true
	})
}
