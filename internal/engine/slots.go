package engine

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// InFlightTier is the Tier of an Outcome that describes Plan.InFlight, not a rate.
// Its verdict is Blocked for a request that could never have released its slot.
const InFlightTier = math.MaxUint8

// slotRetry is the RetryAfter of a request that finds no slot. It is only advice:
// nobody knows when another request will end.
const slotRetry = allocation.Second

// A Slot is a check's place among its key's requests in flight.
type Slot struct {
	// Claim is for inflight.Table.Release, once the request has ended. It is nil
	// unless the check was admitted under a cap.
	Claim *inflight.Claim
	inflight.Outcome
}

func (s *Slot) refused() bool { return s.Verdict == inflight.Full }

// claimSlot gives a check under a cap its claim, and reports whether the check goes on.
func (r *Request) claimSlot(c *Check) bool {
	plan, look := c.Claim.Plan, r.Purpose == localbucket.Look
	switch {
	case r.Purpose == localbucket.Reset:
		return true
	case !look && !r.Releases:
		c.Claim.Outcome = localbucket.Outcome{Verdict: localbucket.Blocked, Tier: InFlightTier}
		return false
	case !look:
		c.Claim.Purpose = localbucket.Hold // its tokens go back if it gets no slot
	}
	c.Slot.Claim = &inflight.Claim{Rule: plan.Rule(), Key: c.key, Limit: plan.InFlight.InFlight, Look: look, Wake: r.Wake}
	r.capped = true
	return true
}

// pursueSlots is pursue for slots. They are asked for beside the tokens, so that a
// request waits for one round trip, but not by a check that its rates have denied.
func (e *Engine) pursueSlots(r *Request, now micros) (waiting bool) {
	for i := range r.Checks {
		c := &r.Checks[i]
		if c.Slot.Claim == nil || c.Slot.Verdict != inflight.Waiting || c.refused() {
			continue
		}
		deadline := r.began + e.maxWait(&c.Claim)
		c.Slot.Outcome = e.config.Slots.Try(c.Slot.Claim, deadline, now)
		if v := c.Slot.Verdict; v == inflight.Unanswered || (v == inflight.Waiting && now >= deadline) {
			c.Slot.Outcome = e.config.Slots.FallBack(c.Slot.Claim, e.slotsInOutage(&c.Claim), now)
		}
		if c.Slot.Verdict == inflight.Waiting {
			waiting, c.Waited, r.Deadline = true, true, min(r.Deadline, deadline)
		}
	}
	return waiting
}

// giveUpLateSlot lets the ledger's first refusal of a slot stand, and reports whether there
// was one. It is for a request whose second look has left no time to ask for its tokens,
// and which would otherwise fall back though Redis is healthy.
func (r *Request) giveUpLateSlot() bool {
	for i := range r.Checks {
		if c := &r.Checks[i]; !c.Soft && c.Slot.Verdict == inflight.Taken && c.Slot.Claim.RefusedOnce() {
			c.Slot.Verdict, c.Slot.Source = inflight.Full, inflight.Asked
			return true
		}
	}
	return false
}

// slotsInOutage returns how many of a key's requests this node may run without the ledger.
func (e *Engine) slotsInOutage(c *localbucket.Claim) int64 {
	switch {
	case c.Plan.OnOutage == policy.Closed || c.Purpose == localbucket.Look:
		return 0
	case c.Plan.OnOutage == policy.Open:
		return math.MaxInt64
	}
	nodes := e.nodes.Load()
	return (c.Plan.InFlight.InFlight + nodes - 1) / nodes
}

// concludeSlots keeps the slots of the checks that were admitted, gives back the
// others, and tells in each Outcome what the slot had to do with it.
func (e *Engine) concludeSlots(r *Request, now micros) {
	for i := range r.Checks {
		c := &r.Checks[i]
		if c.Slot.Claim == nil {
			continue
		}
		if c.describeSlot(); !r.Allowed || c.Slot.Verdict != inflight.Taken || !c.Claim.Outcome.Verdict.Allows() {
			e.config.Slots.Release(c.Slot.Claim, now)
			c.Slot.Claim = nil
		}
	}
}

func (c *Check) describeSlot() {
	out, plan := &c.Claim.Outcome, c.Claim.Plan
	source := [...]localbucket.Source{
		inflight.Local: localbucket.FromLease, inflight.Asked: localbucket.FromAsk, inflight.Fallback: localbucket.FromFallback,
	}[c.Slot.Source]
	switch {
	case c.denied():
	case c.Slot.refused() && source == localbucket.FromFallback && (plan.OnOutage == policy.Closed || c.Claim.Purpose == localbucket.Look):
		*out = localbucket.Outcome{Verdict: localbucket.Unavailable, Source: source, Tier: InFlightTier, RetryAfter: allocation.Second}
	case c.Slot.refused():
		*out = localbucket.Outcome{Verdict: localbucket.Denied, Source: source, Tier: InFlightTier, RetryAfter: slotRetry}
	case c.Slot.Verdict != inflight.Taken:
	case out.Verdict == localbucket.Free && !plan.Counts():
		left := tokens(max(plan.InFlight.InFlight-c.Slot.Held, 0))
		*out = localbucket.Outcome{Verdict: localbucket.Admitted, Source: source, Tier: InFlightTier, Remaining: left}
	case source == localbucket.FromFallback:
		out.Source = source
	}
}
