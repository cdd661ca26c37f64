package engine

import "github.com/weir/weir/localbucket"

// A shared limit is one more bucket, which every request of its rule must pass. A request
// that fits its key's own limits, the guarantee, may take that bucket down to empty. Any
// other borrows, and must leave half of it. So a lone borrower gets the whole rate, and
// a guaranteed request finds tokens at once.

// sharedSuffix makes the name of a rule's shared bucket one that no rule can have.
const sharedSuffix = "/shared"

func (t *trial) bidOnShared() *bid {
	t.own.Purpose = localbucket.Hold
	t.shared = &bid{Claim: t.own.Claim, trial: t}
	// In an outage, nodes get their shares by demand. A flood that is turned away must not win one.
	t.shared.Plan = t.own.Plan.Shared
	return t.shared
}

// borrows reports whether a check under a shared limit is beyond its guarantee.
func (t *trial) borrows() bool {
	v := t.own.verdict()
	return t.shared != nil && (v == localbucket.Denied || v == localbucket.TooLarge)
}

// keepReserves denies those borrowers that would leave too little of a shared limit.
func (a *attempt) keepReserves() {
	for i := range a.trials {
		t := &a.trials[i]
		if t.shared == nil {
			continue
		}
		if t.borrows() && t.shared.carrier().locked {
			b := t.shared.carrier()
			capacity := b.Plan.Capacity(0)
			b.turn.KeepReserve(&b.Claim, min(capacity/2, capacity-b.Cost))
		}
	}
}

// sharedResult returns own, or the shared limit's result where that has decided.
func (t *trial) sharedResult(own Result) Result {
	shared := Result{Outcome: t.shared.carrier().Outcome, Limit: SharedLimit, Plan: own.Plan}
	source := worse(own.Source, shared.Source)
	switch {
	case own.Verdict == localbucket.Denied && shared.Verdict == localbucket.Denied:
		// It can come back when it has a token of its own, or one to borrow.
		own.RetryAfter = min(own.RetryAfter, shared.RetryAfter)
	case t.borrows(), own.Verdict == localbucket.Free && !own.Plan.Counts():
		own = shared
	case t.own.denied():
		return own
	case t.shared.denied():
		return shared
	}
	own.Source = source
	return own
}

// worse returns the source to name for a decision that rests on two.
func worse(a, b localbucket.Source) localbucket.Source {
	if a == localbucket.FromFallback || (a == localbucket.FromAsk && b != localbucket.FromFallback) {
		return a
	}
	return b
}
