package localbucket

import "github.com/weir/weir/allocation"

// A mode is how a plan's keys are decided. Each has a type that owns its state: see
// [approximate], [bounded] and [solo]. This file is the only one that asks which a key is
// in. It is a switch, and no interface, so that a Turn can stay on its caller's stack.
type mode uint8

const (
	boundedMode mode = iota
	approximateMode
	soloMode // without Redis or peers, which is exact under either mode of the policy
)

// enterMode gives a key the state of its plan's mode.
func (b *Bucket) enterMode() {
	if !b.plan.needsAnnex() && b.annex.Load() == nil {
		return
	}
	switch a := b.withAnnex(); {
	case b.plan.mode == approximateMode:
		a.bounded = nil
	case a.bounded == nil:
		a.bounded = new(bounded)
	}
}

func (p *Plan) needsAnnex() bool { return p.mode != approximateMode || p.counts }

// leavePlan has the next sync carry what the key cannot keep under another plan.
func (t *Turn) leavePlan(next *Plan) {
	if t.b.plan.mode == approximateMode {
		t.b.approximate.leavePlan(t, next)
	} else {
		t.b.bounded().leavePlan(t)
	}
}

// flush moves all that the key has yet to report exactly into its outbox.
func (t *Turn) flush() {
	if t.b.plan.mode == approximateMode {
		t.b.approximate.flush(t, t.view().Now)
	} else {
		t.b.bounded().flush(t, allocation.OnArrival)
	}
	t.reportShare()
}

// advance brings the key to an instant.
func (t *Turn) advance(now micros) {
	switch t.now = now; t.b.plan.mode {
	case approximateMode:
		t.b.approximate.advance(t)
	case boundedMode:
		t.b.bounded().advance(t)
	case soloMode:
		solo{t.b.bounded()}.advance(t)
	}
}

// weigh finds what would decide a request, and spends nothing.
func (t *Turn) weigh(p *Plan, cost tokens, out *Outcome) {
	*out, t.b.cadence = Outcome{}, t.b.cadence.after(t.gap)
	if p != t.b.plan {
		if t.needsSyncBefore(p) {
			return
		}
		t.follow(p)
	}
	switch p.mode {
	case approximateMode:
		t.b.approximate.weigh(t, cost, out)
	case boundedMode:
		t.b.bounded().weigh(t, cost, out)
	case soloMode:
		solo{t.b.bounded()}.weigh(t, cost, out)
	}
}

// needsSyncBefore reports whether the ledger must hear of the key's use under its old
// limits before it comes under a plan.
func (t *Turn) needsSyncBefore(p *Plan) bool { return p.mode == soloMode && !p.sameLimits(t.b.plan) }

// spendOwn spends from what the key's mode holds: its count, or its allowance.
func (t *Turn) spendOwn(cost tokens) {
	switch t.b.plan.mode {
	case approximateMode:
		t.b.approximate.spend(t, cost)
	case boundedMode:
		t.b.bounded().spend(t, cost)
	case soloMode:
		solo{t.b.bounded()}.spend(cost)
	}
}

// ownBudget returns how much spendOwn can take, and until when, before something needs a turn.
func (t *Turn) ownBudget() (budget tokens, until micros) {
	switch t.b.plan.mode {
	case approximateMode:
		return t.b.approximate.budget(t), never
	case boundedMode:
		return t.b.bounded().budget(t), t.fleet.Until
	default:
		budget, _ = t.pool()
		return budget, never
	}
}

// owes reports whether the key has spent something that the ledger must hear within reviewAfter.
func (b *Bucket) owes() bool {
	if b.plan.mode == approximateMode {
		return b.quota() != 0
	}
	return b.bounded().allowance.Owed() > 0
}

// review reports whether what the key owes is now due, and starts the next review afresh.
func (b *Bucket) review() (due bool) {
	if b.plan.mode == approximateMode {
		return b.owes()
	}
	return b.bounded().review()
}

// reportDue reports whether the mode has something to say at the key's next tick.
func (t *Turn) reportDue() bool {
	return t.b.plan.mode == approximateMode && t.b.approximate.lumpsDue(t) != 0
}

// prepareOwn adds the mode's part to a sync, and says when the next is due.
func (t *Turn) prepareOwn(s *allocation.Sync) (next micros) {
	if t.b.plan.mode == approximateMode {
		t.b.approximate.prepare(t, s)
		return t.now + answerLife
	}
	t.b.bounded().prepare(t, s)
	return t.now + t.interval()
}

// takeAnswer replaces the view with an answer, plus what that does not have yet.
func (t *Turn) takeAnswer(f *flight, r *allocation.Result) {
	switch t.b.plan.mode {
	case approximateMode:
		t.b.approximate.takeAnswer(t, f, r)
	case boundedMode:
		t.b.bounded().takeAnswer(t, f, r)
	case soloMode:
		solo{t.b.bounded()}.takeAnswer(t, f, r)
	}
}

// ownLoss is the mode's part in Turn.loss, for a key that has used some of its limit.
func (t *Turn) ownLoss(used allocation.Fraction) loss {
	switch b := t.b; {
	case b.plan.mode == soloMode && used >= 0.5:
		return irreplaceable
	case b.owes(), b.plan.mode == boundedMode && !b.bounded().asNew(t):
		return trifling
	default:
		return nothing
	}
}

// reportsWhenEvicted reports whether a key outlives its place in the table until the ledger has heard
// of its spending. For a bounded rate there is no need, since the tolerance covers what is lost.
func (p *Plan) reportsWhenEvicted() bool {
	return p.estimates() || (p.mode == boundedMode && p.hasQuota)
}

// estimates reports whether the key is in approximate mode, in which it may take
// corrections into its count, and overdraw a share.
func (p *Plan) estimates() bool { return p.mode == approximateMode }
