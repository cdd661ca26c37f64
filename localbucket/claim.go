package localbucket

import (
	"slices"

	"github.com/weir/weir/allocation"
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
	// Period, unless it is zero, narrows a Reset to the tiers of that period.
	Period allocation.Micros
	// Wake is called, within a turn, when the ledger has answered or failed to.
	Wake func()

	Outcome Outcome
	Usage   []Usage // the answer to a Look or a Reset

	stage   stage
	offered bool // counted as demand
	kept    bool // pinned by Keep, and not by the ledger
	yielded bool // it has let one sync go ahead, with the key's reports
}

type stage uint8

const (
	loose      stage = iota // the bucket does not know of it
	queued                  // in activity.claims
	sent                    // in flight.claims
	pinned                  // its cost is set aside in the lease
	concluded               // nothing is left to do
	spentShare              // concluded, and admitted by a fallback
	unanswered              // its sync failed
)

// Waiting reports whether the claim is waiting for the ledger.
func (c *Claim) Waiting() bool { return c.stage == queued || c.stage == sent }

// Unanswered reports whether the claim's sync failed.
func (c *Claim) Unanswered() bool { return c.stage == unanswered }

func (c *Claim) concluded() bool { return c.stage == concluded || c.stage == spentShare }

// Spends reports whether the claim is for tokens, and not a read or a reset.
func (c *Claim) Spends() bool { return c.Purpose == Spend || c.Purpose == Hold }

// Weigh sets the outcome that the claim would have now, and spends nothing.
func (t *Turn) Weigh(c *Claim) {
	if c.Waiting() || c.concluded() || !c.Spends() {
		return
	}
	if c.stage == pinned {
		if t.follow(c.Plan); t.a.leasing.Honours(c.Cost, t.now) {
			c.Outcome = Outcome{Verdict: Admitted, Source: FromLease}
			return
		}
		t.unpin(c)
	}
	t.weigh(c.Plan, c.Cost, &c.Outcome)
}

// Keep sets aside what the lease has for a claim whose request waits for something else.
// It could otherwise be gone by then, with no time left to ask for it.
func (t *Turn) Keep(c *Claim) {
	if c.stage == loose && c.Outcome.Verdict == Admitted && c.Outcome.Source == FromLease {
		t.pin(c)
		c.kept = true
	}
}

// Ask queues an undecided claim for the next sync.
func (t *Turn) Ask(c *Claim) {
	a := t.activate()
	t.offerOnce(c)
	a.claims, c.stage = append(a.claims, c), queued
}

func (t *Turn) offerOnce(c *Claim) {
	if !c.offered && c.Spends() && t.a != nil {
		c.offered = true
		t.offer(1, c.Cost)
	}
}

// Commit carries out the outcome that Weigh or FallBack set in this turn.
func (t *Turn) Commit(c *Claim) {
	if c.concluded() || !c.Spends() {
		return
	}
	held := c.stage == pinned && !c.kept
	if c.stage == pinned {
		t.a.leasing.Pin(-c.Cost)
		if held && t.suffersFromDelay(c.Cost) {
			t.a.hurry()
		}
	}
	if c.Outcome.Verdict == Admitted {
		t.admit(c.Cost, &c.Outcome)
	} else {
		t.refuse(c.Cost, &c.Outcome)
	}
	t.offerOnce(c)
	if held {
		c.Outcome.Source = FromAsk
	}
	if c.stage = concluded; c.Outcome.Verdict == Admitted && c.Outcome.Source == FromFallback {
		c.stage = spentShare
	}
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
	if c.Outcome.Verdict == Denied && c.Outcome.Source == FromFallback && t.hot() {
		t.armGate(c.Cost, &c.Outcome)
	}
}

// Release ends a claim without spending, and gives back whatever it held. The
// outcome of a claim that could have been admitted tells what the key has left.
func (t *Turn) Release(c *Claim) {
	t.withdraw(c)
	if c.stage == pinned {
		t.unpin(c)
	}
	if c.concluded() {
		return
	}
	if c.stage = concluded; c.Outcome.Verdict == Admitted {
		t.describeAdmission(&c.Outcome, 0)
	}
}

func (t *Turn) unpin(c *Claim) {
	c.stage = loose
	if t.a.leasing.Pin(-c.Cost); !c.kept {
		t.a.hurry() // to give it back
	}
	c.kept = false
}

func (t *Turn) pin(c *Claim) {
	c.stage = pinned
	t.startLeasing().Pin(c.Cost)
}

// withdraw takes a claim out of the queue. One that has been sent stays in its
// flight, where its stage shows that nobody waits for it.
func (t *Turn) withdraw(c *Claim) {
	if c.stage == queued {
		t.a.claims = slices.DeleteFunc(t.a.claims, func(other *Claim) bool { return other == c })
	}
}
