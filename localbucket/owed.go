package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/allowance"
	"github.com/weir/weir/localbucket/internal/syncstate"
)

// What a node spends from its allowance, it owes the ledger. A node without Redis owes
// all that it spends to the ledger in its own memory, which outlasts evictions and plans.

// reviewAfter is how long spending may be owed, unless refill pays it back.
const reviewAfter = 10 * allocation.Second

func (t *Turn) allowanceTerms() allowance.Terms {
	return t.b.plan.allowance.Part(t.fleet.Fraction, t.fleet.Since, t.fleet.Until)
}

func (t *Turn) refillAllowance(windowEnded bool) {
	b, terms := t.b, t.allowanceTerms()
	b.allowance.Refill(terms, b.touched, t.now)
	if b.allowance.Owed() == 0 {
		return
	}
	// An allowance of less than a token has shrunk since it was spent, and forgives nothing.
	if shared := b.plan.method != alone; !shared || terms.Size >= 1 {
		b.allowance.Forgive(terms, t.view().MostUsed(shared))
	}
	if b.allowance.Owed() == 0 {
		b.flags |= paidBack
	} else if windowEnded { // so that the next window is not charged with it
		t.chargeOwed(b.touched + b.view.Clock)
	}
}

// allowanceLeft returns what may be spent from the allowance now. That is nothing
// once the key is contended, which is when a tier has less than half left.
func (t *Turn) allowanceLeft() tokens {
	left := t.b.allowance.Left(t.allowanceTerms(), t.now)
	if left < 1 || (t.a != nil && t.a.state == syncstate.Stalled) {
		return 0
	}
	return min(left, t.view().AboveHalf()-t.heldElsewhere())
}

func (t *Turn) spendAllowance(cost tokens) {
	own := &t.b.allowance
	if t.b.plan.method == alone {
		own.Owe(cost)
	} else if own.Spend(cost); own.UntilReport(t.allowanceTerms()) <= 0 {
		t.activate().hurry()
	}
}

// reportAllowance has what is owed go with the next sync.
func (t *Turn) reportAllowance() allowance.Report { return t.chargeOwed(allocation.OnArrival) }

func (t *Turn) chargeOwed(at micros) allowance.Report {
	report := t.b.allowance.Report(t.allowanceTerms(), t.now)
	if report.Tokens > 0 {
		a := t.activate()
		a.outbox.Add(allocation.Charge{Tokens: report.Tokens, At: at})
		a.requested = true
	}
	return report
}

// review reports what has been owed since the last review.
func (t *Turn) review() {
	if t.b.allowance.Owed() > 0 && t.b.flags&paidBack == 0 {
		t.activate().hurry()
	}
	t.b.flags &^= underReview
}
