package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
)

// A Purpose is what a request is for. Only Admit takes more than one check.
type Purpose uint8

// The purposes.
const (
	// Admit decides the request, and charges it.
	Admit Purpose = iota
	// Peek decides a request whose cost will be reported later, and charges nothing.
	Peek
	// Read has the ledger say what a key has used, and Reset forget it.
	Read
	Reset
)

// A Request is one or more checks that pass or fail together. It may have to wait: for
// the ledger, in a queue, or for a leaky bucket. It belongs to one goroutine at a time,
// and is used once.
type Request struct {
	Checks  []Check
	Purpose Purpose
	// Period, unless it is zero, narrows a Reset to the tiers of that period.
	Period allocation.Micros
	// Releases says that the caller will see the request end, and then call Release.
	// Without that, a limit on requests in flight denies it.
	Releases bool
	Queueing Queueing
	// Cancellable says that Cancel may come, and GiveUp, unless it is zero, when it will.
	Cancellable bool
	GiveUp      allocation.Micros
	// Wake asks for another Advance, from any goroutine. It must not block, nor
	// call the engine.
	Wake func()

	// Deadline is when to Advance again if Wake has not been called.
	Deadline allocation.Micros
	// Allowed is the verdict, once the request is done.
	Allowed bool
	// Queued says that the request waited in a queue or for a leaky bucket.
	Queued bool

	engine  *Engine
	stage   stage
	began   micros
	attempt *attempt
	place   *place
}

// A Check is a cost against one key of one limiter.
type Check struct {
	Limiter *Limiter
	Key     string
	Cost    allocation.Tokens

	// The rest is set once the request is done.
	Result
	// Waited says that the request waited for the ledger on this check's account.
	Waited bool
	// Slot is for Release. It is nil unless the check was admitted under a cap.
	Slot *inflight.Claim
	// Usage and Slots answer a Read: the use of each tier, and the slots that are taken.
	Usage []localbucket.Usage
	Slots int64
}

type stage uint8

const (
	fresh      stage = iota
	looking          // a Peek waits for the ledger
	attempting       // see attempt
	queueing         // behind others
	pausing          // first in its queue, between two attempts
	delaying         // admitted, and held by a leaky bucket
	done
)

// Advance takes a request as far as it can go now, and reports whether it is done.
func (e *Engine) Advance(r *Request, now allocation.Micros) bool {
	for r.engine = e; r.stage != done; {
		if !r.advance(now) {
			return false
		}
	}
	return true
}

// advance takes the request to its next stage, and reports whether it could.
func (r *Request) advance(now micros) bool {
	switch r.stage {
	case fresh:
		r.start(now)
	case looking:
		return r.look(now)
	case attempting:
		if !r.attempt.advance(now) {
			return false
		}
		r.attempted(now)
	default:
		return r.wait(now)
	}
	return true
}

func (r *Request) start(now micros) {
	switch r.began = now; r.Purpose {
	case Peek:
		r.startPeek(now)
	case Read:
		r.try(localbucket.Look, now)
	case Reset:
		r.try(localbucket.Reset, now)
	default:
		if !r.queueBehindOthers(now) {
			r.try(r.claimPurpose(), now)
		}
	}
}

func (r *Request) try(purpose localbucket.Purpose, now micros) {
	r.stage, r.attempt = attempting, newAttempt(r, purpose, now)
}

// attempted follows an attempt, which has set each check's Result.
func (r *Request) attempted(now micros) {
	switch r.judge(now); {
	case r.Queueing == NeverQueue:
		r.finish(now)
	case r.Allowed:
		r.serveDelay(now)
	case !r.waitForRoom(now):
		r.finish(now)
	}
}

// judge sets Allowed. A request that one check denies is charged under none.
func (r *Request) judge(now micros) {
	for i := range r.Checks {
		c := &r.Checks[i]
		c.Limiter.judge(c.Key, c.Cost, &c.Result, now)
	}
	r.Allowed = !slices.ContainsFunc(r.Checks, func(c Check) bool { return !c.Allowed })
	for i := range r.Checks {
		if c := &r.Checks[i]; !r.Allowed && (c.Allowed || c.Verdict == localbucket.Undecided) {
			c.Verdict, c.Allowed, c.OverLimit, c.charged = localbucket.OtherRule, false, false, nil
		}
	}
}

// finish ends the request, with what follows from each check that was not admitted. A
// request whose caller gave up costs nothing.
func (r *Request) finish(now micros) {
	r.leaveQueue()
	r.stage, r.attempt = done, nil
	if r.Purpose > Peek || slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Verdict == localbucket.Cancelled }) {
		return
	}
	for i := range r.Checks {
		c := &r.Checks[i]
		if c.Verdict != localbucket.Admitted && c.Limiter.Terms().Consequences {
			c.Limiter.follow(c.Key, c.Cost, &c.Result, now)
		}
		if r.Allowed && r.Purpose == Admit {
			c.Limiter.countUnlimited(c.Key, c.Cost, &c.Result, now)
		}
	}
}

// Cancel ends a request that Advance left waiting. If the ledger has answered in the
// meantime and charged it, that stands.
func (e *Engine) Cancel(r *Request, now allocation.Micros) {
	switch r.stage {
	case looking:
		r.attempt.abandon()
		r.Checks[0].Outcome = localbucket.Outcome{Verdict: localbucket.Cancelled}
		r.judge(now)
	case attempting:
		r.attempt.cancel(now)
		if r.judge(now); r.Allowed && r.Queueing != NeverQueue && r.delay() > 0 {
			r.cancelDelay(now)
		}
	case delaying:
		r.cancelDelay(now)
	default:
		r.refuse(r.place.check, r.place.denial, localbucket.Cancelled, now)
	}
	r.finish(now)
}

// Release frees a check's slot. Only the first call counts, from any goroutine.
func (e *Engine) Release(slot *inflight.Claim, now allocation.Micros) {
	e.slots.Release(slot, now)
	e.queues.nudge(queueID{slot.Rule, slot.Key})
}
