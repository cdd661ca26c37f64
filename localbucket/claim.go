package localbucket

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// A Purpose is what a claim wants of the ledger.
type Purpose uint8

// The purposes.
const (
	// Spend has the ledger charge the cost.
	Spend Purpose = iota
	// Hold has it set the cost aside, for the node to spend or give back.
	Hold
	// Look reads the key's use.
	Look
	// Reset forgets the key's use.
	Reset
)

// A Claim is a request that may have to wait for the ledger, or be weighed with
// others before it spends. It is read and written only in turns on its bucket.
//
// Its life is Weigh, then Ask or FallBack if that leaves it undecided, and so
// again after each Wake, until Commit or Release.
type Claim struct {
	Plan    *Plan
	Cost    allocation.Tokens
	Purpose Purpose
	// Wake is called, within a turn, when the ledger has answered or failed to.
	Wake func()

	Outcome Outcome
	Usage   []Usage // the answer to a Look or a Reset

	stage   stage
	offered bool // counted as demand
}

type stage uint8

const (
	loose      stage = iota // the bucket does not know of it
	queued                  // in activity.claims
	sent                    // in flight.claims
	pinned                  // its cost is set aside in the lease
	concluded               // nothing is left to do
	unanswered              // its sync failed
)

// Waiting reports whether the claim is waiting for the ledger.
func (c *Claim) Waiting() bool { return c.stage == queued || c.stage == sent }

// Unanswered reports whether the claim's sync failed.
func (c *Claim) Unanswered() bool { return c.stage == unanswered }

func (c *Claim) spends() bool { return c.Purpose == Spend || c.Purpose == Hold }

// Weigh sets the outcome that the claim would have now, and spends nothing.
func (t *Turn) Weigh(c *Claim) {
	if c.Waiting() || c.stage == concluded || !c.spends() {
		return
	}
	t.follow(c.Plan)
	if c.stage == pinned {
		if l := &t.a.lease; t.now < l.until && l.ceiling-l.spent >= c.Cost {
			c.Outcome = Outcome{Verdict: Admitted, Source: FromLease}
			return
		}
		t.unpin(c)
	}
	t.weigh(c.Cost, &c.Outcome)
}

// Ask queues an undecided claim for the next sync.
func (t *Turn) Ask(c *Claim) {
	a := t.activate()
	t.offer(c)
	a.claims, c.stage = append(a.claims, c), queued
}

func (t *Turn) offer(c *Claim) {
	if !c.offered && c.spends() && t.a != nil {
		t.a.offer(1, c.Cost, t.now)
		c.offered = true
	}
}

// FallBack sets an undecided claim's outcome without the ledger, and spends
// nothing. The key syncs as soon as it may, to report and to earn a lease. If
// the ledger is known to be down it is due at once, and so stalls.
func (t *Turn) FallBack(c *Claim, action policy.OutageAction, down bool) {
	a := t.activate()
	t.withdraw(c)
	t.follow(c.Plan)
	t.offer(c)
	c.stage, a.restless = unanswered, true
	a.urgent = a.urgent || (!a.stalled && (down || (!a.demand.Busy() && a.demand.Rising())))
	if action == policy.Closed || !c.spends() {
		c.Outcome = Outcome{Verdict: Unavailable, Source: FromFallback, RetryAfter: allocation.Second}
		return
	}
	s := t.currentShare()
	c.Outcome = Outcome{Verdict: Admitted, Source: FromFallback}
	if wait, tier := s.wait(t); wait > 0 && action != policy.Open {
		t.deny(&c.Outcome, FromFallback, wait, tier)
		c.Outcome.Remaining = 0
	} else if queue := t.b.plan.queue; queue >= 0 && action != policy.Open {
		c.Outcome.Delay = t.queueDelay(s.tiers[queue].level, 0)
	}
}

// Commit carries out the outcome that Weigh or FallBack set in this turn.
func (t *Turn) Commit(c *Claim) {
	if c.stage == concluded || !c.spends() {
		return
	}
	held := c.stage == pinned
	if held {
		t.a.lease.pinned -= c.Cost
		t.a.urgent = t.a.urgent || t.suffersFromDelay(c.Cost)
	}
	t.offer(c)
	t.carryOut(c.Cost, &c.Outcome)
	if held {
		c.Outcome.Source = FromAsk
	}
	t.finish(c)
}

// suffersFromDelay reports whether a limit is so small and quick that it would
// lose a noticeable part of its refill while a spent hold waits to be reported.
func (t *Turn) suffersFromDelay(cost tokens) bool {
	plan := t.b.plan
	return cost >= plan.maxCost/16 && plan.rate*float64(t.interval()) >= float64(plan.maxCost)/100
}

// Repeat lets the next requests for the same cost share a committed claim's
// denial. Nothing else may follow it in the turn.
func (t *Turn) Repeat(c *Claim) {
	if c.Outcome.Verdict == Denied && c.Outcome.Source == FromFallback {
		t.arm(c.Cost, &c.Outcome)
	}
}

func (t *Turn) finish(c *Claim) {
	c.stage = concluded
	switch {
	case t.a == nil:
	case c.Outcome.Verdict == Admitted:
		t.a.tally.Allowed++
	default:
		t.a.tally.Denied++
	}
}

// Release ends a claim without spending, and gives back whatever it held. The
// outcome of a claim that could have been admitted tells what the key has left.
func (t *Turn) Release(c *Claim) {
	t.withdraw(c)
	if c.stage == pinned {
		t.unpin(c)
	}
	if c.stage != concluded && c.Outcome.Verdict == Admitted {
		t.describeAdmission(&c.Outcome, 0)
	}
	c.stage = concluded
}

func (t *Turn) unpin(c *Claim) {
	t.a.lease.pinned -= c.Cost
	c.stage, t.a.urgent = loose, true
}

// withdraw takes a claim out of the queue. One that has been sent stays in its
// flight, where its stage shows that nobody waits for it.
func (t *Turn) withdraw(c *Claim) {
	if c.stage == queued {
		t.a.claims = slices.DeleteFunc(t.a.claims, func(other *Claim) bool { return other == c })
	}
}

// Settle corrects a charge made at a ledger instant. A refund goes to the
// windows of that instant; more is charged now, as debt if need be.
func (t *Turn) Settle(p *Plan, correction allocation.Tokens, at allocation.Micros) {
	a := t.activate()
	t.follow(p)
	if correction > 0 {
		at = whenReported
	}
	t.reportAllowance() // before the refund that may undo it
	t.reportShare()
	a.note(allocation.Charge{Tokens: correction, At: at})
	t.chargeView(correction, min(at, t.ledgerNow()))
	a.flight.spentSince += correction
	a.lastUsed = t.now
	if a.share != nil && a.stalled {
		t.currentShare().draw(t, correction)
	}
	if pool, _ := t.pool(); pool < a.lease.left(t.now) {
		a.lease.surrender()
		a.urgent = true
	}
}

// maxCharges bounds what a key keeps for a ledger that does not answer.
const maxCharges = 256

// note adds a charge to the next sync. Past the bound it joins one that is not
// yet sent, at the instant that is safe for both: early for a refund, late for a cost.
func (a *activity) note(c allocation.Charge) {
	for i := len(a.charges) - 1; i >= 0 && a.charges[i].Number == 0; i-- {
		old := &a.charges[i]
		if old.Tier != c.Tier || (old.Tokens < 0) != (c.Tokens < 0) || (old.At != c.At && len(a.charges) < maxCharges) {
			continue
		}
		if old.Tokens += c.Tokens; c.Tokens < 0 {
			old.Tokens, old.At = max(old.Tokens, -policy.MaxCount), min(old.At, c.At)
		} else {
			old.Tokens, old.At = min(old.Tokens, 2*policy.MaxCount), max(old.At, c.At)
		}
		return
	}
	if len(a.charges) >= 2*maxCharges {
		a.charges = slices.Delete(a.charges, 0, 1)
	}
	a.charges = append(a.charges, c)
}
