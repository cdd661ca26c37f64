package engine

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// slotRetry is the RetryAfter of a request that finds no slot. It is only advice:
// nobody knows when another request will end.
const slotRetry = allocation.Second

// A slotBid is a check's claim to a place among its key's requests in flight.
type slotBid struct {
	claim *inflight.Claim // nil if the check needs none
	inflight.Outcome
	standIn bool
}

func (s *slotBid) refused() bool { return s.Verdict == inflight.Full }

// bidForSlot gives a check under a cap its claim, and reports whether the check goes on.
func (t *trial) bidForSlot(r *Request) bool {
	switch {
	case r.Purpose == Reset:
		return true
	case r.Purpose == Read:
	case !r.Releases:
		t.own.Outcome.Verdict = localbucket.NeedsRelease
		return false
	default:
		t.own.Purpose = localbucket.Hold // its tokens go back if it gets no slot
	}
	plan := t.own.Plan
	t.slot.claim = &inflight.Claim{Rule: plan.Rule(), Key: t.own.key, Limit: plan.InFlight.InFlight, Look: r.Purpose == Read, Wake: r.Wake}
	return true
}

// pursueSlots is pursue for slots. They are asked for beside the tokens, so that a
// request waits for one round trip, but not by a check that its rates have denied.
func (a *attempt) pursueSlots(now micros) (waiting bool) {
	r, e := a.request, a.request.engine
	for i := range a.trials {
		t := &a.trials[i]
		s := &t.slot
		if s.claim == nil || s.Verdict != inflight.Waiting || t.refused() {
			continue
		}
		deadline := a.began + e.maxWait(&t.own.Claim)
		s.standIn = s.standIn || (e.standingIn.Load() && e.table.Place(s.claim.Tag()).StandIn)
		if s.standIn && (!t.own.Plan.TakesStandIn() || !t.own.Spends()) {
			s.Verdict = inflight.Unanswered
		} else {
			s.Outcome = e.slots.Try(s.claim, deadline, now)
		}
		if s.Verdict == inflight.Unanswered || (s.Verdict == inflight.Waiting && now >= deadline) {
			s.Outcome = e.slots.FallBack(s.claim, e.slotsInOutage(&t.own.Claim, s.claim), now)
		}
		if s.Verdict == inflight.Waiting {
			waiting, t.check.Waited, r.Deadline = true, true, min(r.Deadline, deadline)
		}
	}
	return waiting
}

// giveUpLateSlot lets the ledger's first refusal of a slot stand, and reports whether there
// was one. It is for a request whose second look has left no time to ask for its tokens,
// and which would otherwise fall back though Redis is healthy.
func (a *attempt) giveUpLateSlot() bool {
	for i := range a.trials {
		if t := &a.trials[i]; !t.terms.Soft && t.slot.Verdict == inflight.Taken && t.slot.claim.RefusedOnce() {
			t.slot.Verdict, t.slot.Source = inflight.Full, inflight.Asked
			return true
		}
	}
	return false
}

// slotsInOutage returns how many of a key's requests this node may run without the ledger.
func (e *Engine) slotsInOutage(c *localbucket.Claim, slot *inflight.Claim) int64 {
	switch {
	case c.Plan.OnOutage == policy.Closed || !c.Spends():
		return 0
	case c.Plan.OnOutage == policy.Open:
		return math.MaxInt64
	}
	nodes := e.nodes.Load()
	even := (slot.Limit + nodes - 1) / nodes
	if c.Plan.OnOutage == policy.Share {
		return even
	}
	return max(slot.Limit-e.slots.HeldElsewhere(slot), even)
}

// slotResult returns rates, or the slot's result where that has decided.
func (t *trial) slotResult(rates Result) Result {
	s, plan := &t.slot, rates.Plan
	slot := Result{Limit: SlotLimit, Plan: plan}
	slot.StandIn, rates.StandIn = s.standIn, rates.StandIn || s.standIn
	slot.Source = [...]localbucket.Source{
		inflight.Local: localbucket.FromLease, inflight.Asked: localbucket.FromAsk, inflight.Fallback: localbucket.FromFallback,
	}[s.Source]
	switch fallback := s.Source == inflight.Fallback; {
	case rates.Verdict == localbucket.NeedsRelease:
		slot.Outcome = rates.Outcome
	case rates.Verdict != localbucket.Undecided && !rates.Verdict.Allows():
		return rates
	case s.refused() && fallback && (plan.OnOutage == policy.Closed || s.claim.Look):
		slot.Verdict, slot.RetryAfter = localbucket.Unavailable, allocation.Second
	case s.refused():
		slot.Verdict, slot.RetryAfter = localbucket.NoSlot, slotRetry
	case s.Verdict != inflight.Taken:
		return rates
	case rates.Verdict == localbucket.Free && !plan.Counts():
		slot.Verdict, slot.Remaining = localbucket.Admitted, tokens(max(plan.InFlight.InFlight-s.Held, 0))
	default:
		if fallback {
			rates.Source = localbucket.FromFallback
		}
		return rates
	}
	return slot
}

// concludeSlot hands the slot to a check that was admitted, and otherwise gives it back.
func (t *trial) concludeSlot(e *Engine, allowed bool, now micros) {
	switch c, s := t.check, &t.slot; {
	case s.claim == nil:
	case allowed && s.Verdict == inflight.Taken && c.Verdict.Allows():
		c.Slot = s.claim
	default:
		c.Slots = s.Held
		e.slots.Release(s.claim, now)
	}
}
