package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/allowance"
	"github.com/weir/weir/localbucket/internal/syncstate"
)

// largeCost is the ledger's measure of one: at least an eighth of the capacity.
const largeCost = 8

// bounded is the state of a key in bounded mode. It admits only what a lease or the
// allowance covers, and owes the ledger what it spends from the allowance. Its lease is
// kept apart, in a [leasing], since a quiet key has none.
type bounded struct {
	allowance allowance.Allowance
	paidBack  bool // nothing was owed at some moment since the last review
	bursty    bool // the key's last overload was a short one
	exact     bool // for solo: the view is the whole truth
}

func (t *Turn) allowanceTerms() allowance.Terms {
	return t.b.plan.allowance.Part(t.fleet.Fraction, t.fleet.Since, t.fleet.Until)
}

func (b *bounded) advance(t *Turn) {
	touched := t.b.view.Touched()
	windowEnded, terms := t.view().Advance(t.now), t.allowanceTerms()
	if b.allowance.Refill(terms, touched, t.now); b.allowance.Owed() == 0 {
		return
	}
	if terms.Size >= 1 { // or it has shrunk since it was spent, and forgives nothing
		b.allowance.Forgive(terms, t.view().MostUsed(true))
	}
	b.afterRefill(t, touched, windowEnded)
}

// afterRefill follows an advance from the instant at which the key was last touched.
func (b *bounded) afterRefill(t *Turn, touched micros, windowEnded bool) {
	if b.allowance.Owed() == 0 {
		b.paidBack = true
	} else if windowEnded { // so that the next window is not charged with it
		b.flush(t, touched+t.b.view.Clock)
	}
}

// weigh can also deny by the view, and so spare the ledger an ask that it would refuse.
func (b *bounded) weigh(t *Turn, cost tokens, out *Outcome) {
	switch l := t.leasing(); {
	case t.b.away() != nil && t.denyIfSpent(out):
	case l != nil && l.Released(t.now) >= cost:
		out.Verdict, out.Source = Admitted, FromLease
	case b.left(t) >= cost:
		out.Verdict, out.Source = Admitted, FromAllowance
	case l == nil:
	case l.Paced(t.now) && !t.a.retry.kept(cost, t.now):
		l.denyFromPace(t, cost, out)
	case l.Left(t.now) >= cost:
		out.Verdict, out.Source = Admitted, FromLease
	case t.now < t.a.trustUntil:
		denyFromMemory(t, cost, out)
	}
}

// denyFromMemory denies a request that the ledger's last answer rules out, even by
// the time an ask would arrive. A large cost that only others' leases keep out asks
// all the same, so that the ledger makes room for the next.
func denyFromMemory(t *Turn, cost tokens, out *Outcome) {
	if left, _ := t.view().Least(); cost <= left && cost > 1 && cost >= t.b.plan.maxCost/largeCost {
		return
	}
	if wait, tier := t.waitFor(cost); wait > t.fleet.RoundTrip {
		t.denyFromView(out, FromMemory, wait, tier)
	}
}

// left returns what may be spent from the allowance now. That is nothing once the key is
// contended, which is when a tier has less than half left.
func (b *bounded) left(t *Turn) tokens {
	left := b.allowance.Left(t.allowanceTerms(), t.now)
	if left < 1 || (t.a != nil && t.a.state == syncstate.Stalled) {
		return 0
	}
	return min(left, t.view().AboveHalf()-t.heldElsewhere())
}

func (b *bounded) budget(t *Turn) tokens {
	if untilReport := b.allowance.UntilReport(t.allowanceTerms()); untilReport > 0 {
		return min(b.left(t), untilReport-1)
	}
	return b.left(t)
}

func (b *bounded) spend(t *Turn, cost tokens) {
	if b.allowance.Spend(cost); b.allowance.UntilReport(t.allowanceTerms()) <= 0 || t.mustLearnQuotas() {
		t.activate().hurry()
	}
}

func (b *bounded) review() (due bool) {
	due, b.paidBack = b.allowance.Owed() > 0 && !b.paidBack, false
	return due
}

// flush has what is owed go with the next sync, dated at an instant.
func (b *bounded) flush(t *Turn, at micros) allowance.Report {
	report := b.allowance.Report(t.allowanceTerms(), t.now)
	if report.Tokens > 0 {
		a := t.activate()
		a.outbox.Add(allocation.Charge{Tokens: report.Tokens, At: at})
		a.requested = true
	}
	return report
}

// leavePlan drops the allowance, which was sized for other limits.
func (b *bounded) leavePlan(t *Turn) {
	b.flush(t, allocation.OnArrival)
	b.allowance.Drop()
	b.exact = false
}

func (b *bounded) prepare(t *Turn, s *allocation.Sync) {
	b.exact = b.exact && !s.Reset && len(s.Asks) == 0
	t.a.flight.owed = b.flush(t, allocation.OnArrival)
	if t.b.plan.windowed || s.Lease.Life > 0 || !t.a.outbox.Empty() {
		s.Seen = t.view().Seen(0)
	}
}

func (b *bounded) takeAnswer(t *Turn, f *flight, r *allocation.Result) {
	t.takeView(r)
	l := t.startLeasing()
	if l.others, t.a.trustUntil = r.Others, f.sent+answerLife; r.Others > 0 { // they may give it back at their next sync
		t.a.trustUntil = min(t.a.trustUntil, t.now+t.interval())
	}
	t.announceSpent(r)
	t.view().Charge(f.spentSince, r.Now)
	b.allowance.Restore(t.allowanceTerms(), f.owed, r.Spare, t.now)
}

// asNew reports whether a new bucket's allowance would be as good.
func (b *bounded) asNew(t *Turn) bool {
	plan, terms := t.b.plan, t.allowanceTerms()
	if terms.Size < 1 {
		return true
	}
	// While the record lasts, its revision lets the ledger believe when this node
	// spent from its allowance.
	recordLife := 2*float64(plan.maxCost)/plan.rate + float64(idleAfter)
	return b.allowance.AsNew(terms, plan.space.lastEviction, t.now) && float64(t.view().Now-t.b.view.Revision) >= recordLife
}
