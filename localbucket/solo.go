package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/allowance"
)

// solo is bounded for a node that has its ledger to itself. No other node spends, so a view
// is exact once the ledger has answered for it, and the allowance only notes what is owed.
// That ledger is in the node's own memory, and outlasts evictions and changes of plan.
type solo struct{ *bounded }

func (s solo) advance(t *Turn) {
	touched := t.b.view.Touched()
	windowEnded := t.view().Advance(t.now)
	if s.allowance.Owed() > 0 {
		s.allowance.Forgive(allowance.Terms{}, t.view().MostUsed(false))
		s.afterRefill(t, touched, windowEnded)
	}
}

func (s solo) weigh(t *Turn, cost tokens, out *Outcome) {
	if !s.exact || t.fleet.Closing {
		return
	}
	if left, _ := t.pool(); left >= cost {
		out.Verdict, out.Source = Admitted, FromAllowance
		return
	}
	wait, tier := t.waitFor(cost)
	t.deny(out, FromMemory, wait, tier)
}

func (s solo) spend(cost tokens) { s.allowance.Owe(cost) }

func (s solo) takeAnswer(t *Turn, f *flight, r *allocation.Result) {
	if s.exact {
		t.b.view.Revision = r.Revision
		return
	}
	t.takeView(r)
	left, _ := t.view().Least()
	s.exact = left >= 0 // only the ledger knows at what rate a larger plan's use is paid back
	t.view().Charge(f.spentSince, r.Now)
}
