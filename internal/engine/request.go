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

// A Request is one or more checks that pass or fail together, and may have to
// wait for the ledger. It belongs to one goroutine at a time, and is used once.
type Request struct {
	Checks []Check
	// Purpose applies to a lone check. Several checks always hold.
	Purpose localbucket.Purpose
	// Period, unless it is zero, narrows a Reset to the tiers of that period.
	Period allocation.Micros
	// Releases says that the caller will see the request end, and then release its
	// checks' slots. Without that, a limit on requests in flight denies it.
	Releases bool
	// Wake asks for another Advance, from any goroutine. It must not block, nor
	// call the engine.
	Wake func()

	// Deadline is when to Advance again if Wake has not been called.
	Deadline allocation.Micros
	// Allowed is the verdict, once the request is done. If it is false, nothing was spent.
	Allowed bool
	// Waited says whether the request waited for the ledger.
	Waited bool

	began      micros
	capped     bool     // a check has claimed a slot
	sharing    bool     // a check is under a shared limit
	waitsUnder *rule    // the one that counts it as a waiter
	open       []*Check // those with a bucket, in the order of their locks
	single     [1]*Check
}

// A Check is a cost against one key of one limiter.
type Check struct {
	Limiter *Limiter
	Key     string
	Cost    allocation.Tokens

	// Claim has the Plan that applied and the Outcome, once the request is done.
	// If another check failed the request, this one's verdict may be Undecided,
	// or Admitted though nothing was spent.
	Claim localbucket.Claim
	// Soft says that the check cannot fail the request.
	Soft bool
	// Waited says that the request waited for the ledger on this check's account.
	Waited bool
	Slot   Slot

	key  string // bounded
	twin *Check // an earlier check of the same bucket, which carries this one's cost
	// shared is the check's part in its rule's shared limit, and has this one as its owner.
	shared, owner *Check
	turn          localbucket.Turn
	locked        bool
}

// Advance takes a request as far as it can go now, and reports whether it is done.
func (e *Engine) Advance(r *Request, now allocation.Micros) bool {
	if r.open == nil {
		r.begin(now)
	}
	r.lock(now)
	defer r.unlock()
	for _, c := range r.open {
		if c.locked {
			if c.turn.Weigh(&c.Claim); c.shared != nil {
				c.turn.Forgo(&c.Claim)
			}
		}
	}
	r.keepReserves()
	waiting := !r.refused() && e.pursue(r, now)
	if r.keepReserves(); r.capped && !r.refused() {
		waiting = e.pursueSlots(r, now) || waiting
	}
	if waiting && !r.refused() {
		r.ask(e)
		return false
	}
	e.conclude(r, !r.refused(), now)
	return true
}

// Cancel ends a request that Advance left waiting. If the answer has come in
// the meantime and the ledger has charged it, that stands.
func (e *Engine) Cancel(r *Request, now allocation.Micros) {
	r.lock(now)
	defer r.unlock()
	for _, c := range r.open {
		if out := &c.Claim.Outcome; c.Claim.Purpose == localbucket.Spend && out.Verdict.Allows() {
			e.conclude(r, true, now)
			return
		} else if out.Verdict != localbucket.Denied || c.Soft {
			*out = localbucket.Outcome{Verdict: localbucket.Cancelled}
		}
	}
	for i := range r.Checks {
		if c := &r.Checks[i]; c.Slot.Claim != nil && c.Claim.Outcome.Verdict.Allows() {
			c.Claim.Outcome = localbucket.Outcome{Verdict: localbucket.Cancelled}
		}
	}
	e.conclude(r, false, now)
}

// begin settles the checks that need no bucket, and orders the rest.
func (r *Request) begin(now micros) {
	r.began, r.open = now, r.single[:0]
	purpose := r.Purpose
	if len(r.Checks) > 1 {
		purpose = localbucket.Hold
	}
	for i := range r.Checks {
		c := &r.Checks[i]
		c.key, c.Soft = shorten(c.Key), c.Limiter.Terms().Soft
		c.Claim = localbucket.Claim{Plan: c.Limiter.PlanFor(c.Key), Cost: c.Cost, Purpose: purpose, Period: r.Period, Wake: r.Wake}
		if purpose == localbucket.Look || purpose == localbucket.Reset {
			c.Claim.Cost = 1 // so that only a plan without tiers is screened
			c.Claim.Plan = c.Limiter.accountFor(c.Key)
		}
		if c.Claim.Plan.InFlight != nil && !r.claimSlot(c) {
			continue
		}
		if c.Claim.Plan.Shared != nil && purpose <= localbucket.Hold {
			r.enter(r.claimShared(c))
		}
		r.enter(c)
		c.Limiter.TimeBlock(c.Key, now, &c.Claim.Outcome)
	}
	r.open = slices.DeleteFunc(r.open, func(c *Check) bool { return c.Claim.Plan.Screen(c.Claim.Cost, &c.Claim.Outcome) })
	slices.SortFunc(r.open, compareChecks)
}

// enter adds a check to those with a bucket, if it needs one of its own.
func (r *Request) enter(c *Check) {
	if c.Claim.Plan.Screen(c.Claim.Cost, &c.Claim.Outcome) {
		return
	}
	switch j := slices.IndexFunc(r.open, func(o *Check) bool { return compareChecks(o, c) == 0 }); {
	case j < 0:
		r.open = append(r.open, c)
	case slices.Equal(r.open[j].Claim.Plan.Limits, c.Claim.Plan.Limits):
		c.twin = r.open[j]
		c.twin.Claim.Cost += c.Cost
	default:
		c.Claim.Outcome.Verdict = localbucket.Conflicting
	}
}

func compareChecks(a, b *Check) int {
	return cmp.Or(cmp.Compare(a.Claim.Plan.Rule(), b.Claim.Plan.Rule()), cmp.Compare(a.key, b.key))
}

func (r *Request) lock(now micros) {
	for _, c := range r.open {
		plan := c.Claim.Plan
		if c.locked = plan.Lock(c.key, now, &c.turn); !c.locked {
			c.Claim.Outcome = localbucket.Outcome{Verdict: localbucket.Overloaded, RetryAfter: allocation.Second}
			if plan.OnOutage == policy.Open && c.Claim.Purpose <= localbucket.Hold {
				c.Claim.Outcome = localbucket.Outcome{Verdict: localbucket.Free, Source: localbucket.FromFallback}
			}
		}
	}
}

func (r *Request) unlock() {
	for _, c := range r.open {
		if c.locked {
			c.turn.Unlock()
		}
	}
}

func (c *Check) undecided() bool { return c.Claim.Outcome.Verdict == localbucket.Undecided }

func (c *Check) denied() bool { return !c.undecided() && !c.Claim.Outcome.Verdict.Allows() }

// refused reports whether a check cannot be admitted, by its rates, its slot or a shared limit.
func (c *Check) refused() bool {
	if c.owner != nil {
		return c.owner.refused()
	}
	return c.Slot.refused() || (c.denied() && !c.borrows()) || (c.shared != nil && c.shared.carrier().denied())
}

func (r *Request) refused() bool {
	for i := range r.Checks {
		if c := &r.Checks[i]; !c.Soft && c.refused() {
			return true
		}
	}
	return false
}

// pursue has the undecided checks fall back if they cannot wait, and reports
// whether any is left.
func (e *Engine) pursue(r *Request, now micros) (waiting bool) {
	r.Deadline = never
	for _, c := range r.open {
		if !c.undecided() {
			continue
		}
		plan, shard := c.Claim.Plan, e.routes[c.turn.ID().Tag()].Load()
		patience, action := e.maxWait(&c.Claim), plan.OnOutage
		down := shard.down.Load() || e.closed.Load()
		if patience == 0 && !down {
			action = policy.Share // not waiting is no outage
		}
		hopeless := !c.Claim.Waiting() && (shard.slowerThan(patience, now) || c.Limiter.rule.waiters.Load() >= maxWaiters)
		switch late := now-r.began >= patience; {
		case late && r.giveUpLateSlot():
			return false
		case late || down || hopeless || c.Claim.Unanswered():
			c.turn.FallBack(&c.Claim, action, shard.down.Load())
		default:
			waiting, r.Deadline = true, min(r.Deadline, r.began+patience)
		}
	}
	return waiting
}

// maxWait returns how long a claim may wait for the ledger.
func (e *Engine) maxWait(c *localbucket.Claim) micros {
	if c.Purpose > localbucket.Hold {
		return 2 * micros(e.timeout.Load())
	}
	return c.Plan.MaxWait
}

func (r *Request) ask(e *Engine) {
	for _, c := range r.open {
		if c.undecided() && !c.Claim.Waiting() {
			c.turn.Ask(&c.Claim)
			cmp.Or(c.owner, c).Waited = true
		}
	}
	for i := range r.Checks {
		if c := &r.Checks[i]; c.Waited && !r.Waited {
			r.Waited, r.waitsUnder = true, c.Limiter.rule
			r.waitsUnder.waiters.Add(1)
			e.waiters.Add(1)
		}
	}
}

// conclude spends for every check, or for none.
func (e *Engine) conclude(r *Request, allowed bool, now micros) {
	r.Allowed = allowed
	for _, c := range r.open {
		switch verdict := c.Claim.Outcome.Verdict; {
		case !c.locked:
		case verdict == localbucket.Admitted && allowed && !c.refused(), verdict == localbucket.Denied, verdict == localbucket.Unavailable:
			if c.turn.Commit(&c.Claim); !r.capped && !r.sharing {
				c.turn.Repeat(&c.Claim)
			}
		default:
			c.turn.Release(&c.Claim)
		}
	}
	for i := range r.Checks {
		if c := &r.Checks[i]; c.twin != nil {
			c.Claim.Plan, c.Claim.Outcome = c.twin.Claim.Plan, c.twin.Claim.Outcome
		}
	}
	for i := 0; r.sharing && i < len(r.Checks); i++ {
		if c := &r.Checks[i]; c.shared != nil {
			c.describeShared()
			if allowed && c.locked && Borrowed(c.Claim.Plan, &c.Claim.Outcome) {
				c.turn.Borrow(&c.Claim)
			}
		}
	}
	if r.capped {
		e.concludeSlots(r, now)
	}
	if r.Waited {
		r.waitsUnder.waiters.Add(-1)
		e.waiters.Add(-1)
	}
}

// Settle corrects by some tokens what a request was charged at the instant of
// its Outcome.At. It reaches the ledger with the key's next sync.
func (l *Limiter) Settle(key string, correction allocation.Tokens, at, now allocation.Micros) {
	l.Correct(key, false, correction, at, now)
}

func settle(plan *localbucket.Plan, key string, correction tokens, at, now micros) {
	var turn localbucket.Turn
	if correction != 0 && plan.Counts() && plan.Lock(key, now, &turn) {
		turn.Settle(plan, min(correction, policy.MaxCount), at)
		turn.Unlock()
	}
}
