package engine

import (
	"cmp"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// maxWaiters bounds the requests of one rule that wait for the ledger. Others fall back.
const maxWaiters = 1 << 14

// An attempt weighs all of a request's checks together, asks the ledger about those that
// the node cannot decide, and then spends for all of them or for none.
type attempt struct {
	request *Request
	began   micros
	trials  []trial // one for each check
	bids    []*bid  // those that need their buckets, in the order of their locks
	waiter  *rule   // the one that counts the request as waiting for the ledger

	oneTrial [1]trial
	oneBid   [1]*bid
}

// A trial is one check's part in an attempt: a bid on its key's own limits, maybe one on
// a shared limit, and maybe one for a slot.
type trial struct {
	check  *Check
	terms  *Terms
	own    bid
	shared *bid
	slot   slotBid
}

// A bid is a claim on one bucket.
type bid struct {
	localbucket.Claim
	trial  *trial
	key    string // bounded
	twin   *bid   // an earlier bid on the same bucket, which carries this one's cost
	turn   localbucket.Turn
	locked bool
}

// newAttempt settles the bids that need no bucket, and orders the rest.
func newAttempt(r *Request, purpose localbucket.Purpose, now micros) *attempt {
	a := &attempt{request: r, began: now}
	if a.trials, a.bids = a.oneTrial[:], a.oneBid[:0]; len(r.Checks) != 1 {
		a.trials = make([]trial, len(r.Checks))
	}
	for i := range a.trials {
		a.open(&a.trials[i], &r.Checks[i], purpose)
	}
	a.bids = slices.DeleteFunc(a.bids, (*bid).screen) // twins have added to their costs
	slices.SortFunc(a.bids, compareBids)
	return a
}

func (a *attempt) open(t *trial, c *Check, purpose localbucket.Purpose) {
	r := a.request
	claim := localbucket.Claim{Plan: c.Limiter.PlanFor(c.Key), Cost: c.Cost, Purpose: purpose, Period: r.Period, Wake: r.Wake}
	if r.Purpose != Admit {
		claim.Cost = 1 // so that only a plan without tiers is screened
	}
	if r.Purpose > Peek {
		claim.Plan = c.Limiter.accountFor(c.Key)
	}
	*t = trial{check: c, terms: c.Limiter.Terms(), own: bid{Claim: claim, trial: t, key: shorten(c.Key)}}
	if claim.Plan.InFlight != nil && !t.bidForSlot(r) {
		return
	}
	if claim.Plan.Shared != nil && r.Purpose <= Peek {
		a.enter(t.bidOnShared())
	}
	a.enter(&t.own)
}

// enter adds a bid to those that need their buckets, unless another has the same.
func (a *attempt) enter(b *bid) {
	if b.screen() {
		return
	}
	switch i := slices.IndexFunc(a.bids, func(other *bid) bool { return compareBids(other, b) == 0 }); {
	case i < 0:
		a.bids = append(a.bids, b)
	case slices.Equal(a.bids[i].Plan.Limits, b.Plan.Limits):
		b.twin = a.bids[i]
		b.twin.Cost += b.Cost
	default:
		b.Outcome.Verdict = localbucket.InvalidLimits
	}
}

func compareBids(a, b *bid) int {
	return cmp.Or(cmp.Compare(a.Plan.Rule(), b.Plan.Rule()), cmp.Compare(a.key, b.key))
}

func (b *bid) screen() bool { return b.Plan.Screen(b.Cost, &b.Outcome) }

// carrier returns the bid that spends for this one.
func (b *bid) carrier() *bid { return cmp.Or(b.twin, b) }

func (b *bid) verdict() localbucket.Verdict { return b.carrier().Outcome.Verdict }

func (b *bid) undecided() bool { return b.verdict() == localbucket.Undecided }

func (b *bid) denied() bool { return !b.undecided() && !b.verdict().Allows() }

// refused reports whether a check cannot be admitted, by its own limits, its slot or a shared limit.
func (t *trial) refused() bool {
	return t.slot.refused() || (t.own.denied() && !t.borrows()) || (t.shared != nil && t.shared.denied())
}

func (a *attempt) refused() bool {
	for i := range a.trials {
		if t := &a.trials[i]; t.refused() && !t.terms.excuses(t.own.verdict()) {
			return true
		}
	}
	return false
}

// advance reports whether the attempt is over. If not, it sets the request's Deadline.
func (a *attempt) advance(now micros) bool {
	a.lock(now)
	defer a.unlock()
	for _, b := range a.bids {
		if b.locked {
			if b.turn.Weigh(&b.Claim); b.trial.shared != nil && b == &b.trial.own {
				b.turn.PreferBorrowing(&b.Claim)
			}
		}
	}
	a.keepReserves()
	a.request.Deadline = never
	waiting := !a.refused() && a.pursue(now)
	if a.keepReserves(); !a.refused() {
		waiting = a.pursueSlots(now) || waiting
	}
	if waiting && !a.refused() {
		a.ask()
		return false
	}
	a.conclude(!a.refused(), now)
	return true
}

func (a *attempt) lock(now micros) {
	for _, b := range a.bids {
		if b.locked = b.Plan.Lock(b.key, now, &b.turn); !b.locked {
			b.Outcome = localbucket.Outcome{Verdict: localbucket.Overloaded, RetryAfter: allocation.Second}
			if b.Plan.OnOutage == policy.Open && b.Spends() {
				b.Outcome = localbucket.Outcome{Verdict: localbucket.Free, Source: localbucket.FromFallback}
			}
		}
	}
}

func (a *attempt) unlock() {
	for _, b := range a.bids {
		if b.locked {
			b.turn.Unlock()
		}
	}
}

// pursue has the undecided bids fall back if they cannot wait, and reports whether any is left.
func (a *attempt) pursue(now micros) (waiting bool) {
	r, e := a.request, a.request.engine
	for _, b := range a.bids {
		if !b.undecided() {
			continue
		}
		line, patience := e.routes[b.turn.ID().Tag()].Load(), e.maxWait(&b.Claim)
		down := !b.turn.Serves(&b.Claim) || e.closed.Load()
		hopeless := !b.Waiting() && (line.SlowerThan(patience, now) || b.trial.check.Limiter.rule.waiters.Load() >= maxWaiters)
		switch late := now-a.began >= patience; {
		case late && a.giveUpLateSlot():
			return false
		case late || down || hopeless || b.Unanswered():
			b.turn.FallBack(&b.Claim)
		default:
			waiting, r.Deadline = true, min(r.Deadline, a.began+patience)
		}
	}
	return waiting
}

// maxWait returns how long a claim may wait for the ledger.
func (e *Engine) maxWait(c *localbucket.Claim) micros {
	if !c.Spends() {
		return 2 * micros(e.timeout.Load())
	}
	return c.Plan.MaxWait
}

// ask sends the undecided bids to the ledger, and counts the request as waiting.
func (a *attempt) ask() {
	for _, b := range a.bids {
		if b.undecided() && !b.Waiting() {
			b.turn.Ask(&b.Claim)
			b.trial.check.Waited = true
		} else if b.locked {
			b.turn.Keep(&b.Claim)
		}
	}
	for i := 0; i < len(a.trials) && a.waiter == nil; i++ {
		if c := a.trials[i].check; c.Waited {
			a.waiter = c.Limiter.rule
			a.waiter.waiters.Add(1)
			a.request.engine.waiters.Add(1)
		}
	}
}

// abandon stops waiting, and leaves the bids with their buckets.
func (a *attempt) abandon() {
	if a.waiter != nil {
		a.waiter.waiters.Add(-1)
		a.request.engine.waiters.Add(-1)
	}
}

// cancel ends an attempt that is waiting.
func (a *attempt) cancel(now micros) {
	a.lock(now)
	defer a.unlock()
	if slices.ContainsFunc(a.bids, func(b *bid) bool { return b.Purpose == localbucket.Spend && b.verdict().Allows() }) {
		a.conclude(true, now) // the ledger has charged it
		return
	}
	cancelled := localbucket.Outcome{Verdict: localbucket.Cancelled}
	for _, b := range a.bids {
		if b.verdict() != localbucket.Denied || b.trial.terms.Soft {
			b.Outcome = cancelled
		}
	}
	for i := range a.trials {
		if t := &a.trials[i]; t.slot.claim != nil && t.own.verdict().Allows() {
			t.own.Outcome = cancelled
		}
	}
	a.conclude(false, now)
}

// conclude spends for every check or for none, and gives each its Result.
func (a *attempt) conclude(allowed bool, now micros) {
	spends := allowed && a.request.Purpose == Admit
	for _, b := range a.bids {
		switch v := b.verdict(); {
		case !b.locked:
		case v == localbucket.Admitted && spends && !b.trial.refused(), v == localbucket.Denied, v == localbucket.Unavailable:
			if b.turn.Commit(&b.Claim); !needsMore(b.trial.own.Plan) {
				b.turn.Repeat(&b.Claim)
			}
		default:
			b.turn.Release(&b.Claim)
		}
	}
	for i := range a.trials {
		t := &a.trials[i]
		c := t.check
		c.Result, c.Usage = t.result(), t.own.Usage
		if spends && t.own.locked && c.Borrowed() {
			t.own.turn.Borrow(&t.own.Claim)
		}
		if a.request.Purpose == Peek && c.Verdict == localbucket.Admitted {
			c.Verdict = localbucket.Free
		}
		t.concludeSlot(a.request.engine, spends, now)
	}
	a.abandon()
}

// result describes the limit that has decided the check.
func (t *trial) result() Result {
	own := t.own.carrier()
	r := Result{Outcome: own.Outcome, Plan: own.Plan}
	if t.shared != nil {
		r = t.sharedResult(r)
	}
	if t.slot.claim != nil || r.Verdict == localbucket.NeedsRelease {
		r = t.slotResult(r)
	}
	return r
}
