package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// slotPoll is how often the first in a queue asks for a slot that another node may have freed.
const slotPoll = 50 * allocation.Millisecond

// Queueing says whether a request would rather be late than denied. One that may queue
// is also held for a leaky bucket's Delay.
type Queueing uint8

// The choices. Rules that degrade or shadow never queue.
const (
	NeverQueue  Queueing = iota
	QueueByRule          // for rules with on_breach: delay
	AlwaysQueue
)

func (q Queueing) under(terms *Terms) bool {
	return q != NeverQueue && (terms.OnBreach == policy.Delay || (q == AlwaysQueue && !terms.Soft))
}

// Holds reports whether a request may be held back, and so cannot be left to Try.
func (l *Limiter) Holds(key string, q Queueing) bool {
	return q != NeverQueue && (q.under(l.Terms()) || l.PlanFor(key).Queues())
}

// claimPurpose has a request that may be cancelled while it queues ask for a hold, which
// costs nothing to give back. A leaky bucket needs the charge to know the request's place.
func (r *Request) claimPurpose() localbucket.Purpose {
	if len(r.Checks) != 1 {
		return localbucket.Hold
	}
	if c := &r.Checks[0]; r.Cancellable && r.Queueing.under(c.Limiter.Terms()) && !c.Limiter.PlanFor(c.Key).Queues() {
		return localbucket.Hold
	}
	return localbucket.Spend
}

// waitsUntil returns how long the request may wait on a check's account.
func (r *Request) waitsUntil(c *Check) micros {
	until := r.began + allocation.ToMicros(c.Limiter.Terms().Queue.Wait)
	if r.GiveUp != 0 {
		return min(until, r.GiveUp)
	}
	return until
}

// queueBehindOthers keeps a request from overtaking those that are already waiting. It
// reports whether there are any.
func (r *Request) queueBehindOthers(now micros) bool {
	for i := range r.Checks {
		if c := &r.Checks[i]; c.Cost > 0 && r.Queueing.under(c.Limiter.Terms()) {
			if denial, waiting := r.engine.queues.denial(queueOf(c), now); waiting {
				r.join(i, denial, now)
				return true
			}
		}
	}
	return false
}

// join puts the request in the queue of a check, or refuses it.
func (r *Request) join(i int, denial Result, now micros) {
	c := &r.Checks[i]
	verdict := denial.Verdict
	if until := r.waitsUntil(c); !hopeless(&denial, until, now) {
		p := &place{id: queueOf(c), check: i, denial: denial, until: until, wake: r.Wake}
		if r.engine.queues.join(p, c.Limiter.Terms().Queue.Depth, now) {
			r.stage, r.place, r.Queued = queueing, p, true
			return
		}
		verdict = localbucket.QueueFull
	}
	r.refuse(i, denial, verdict, now)
	r.finish(now)
}

func (r *Request) leaveQueue() {
	if r.place != nil {
		r.engine.queues.leave(r.place)
		r.place = nil
	}
}

// hopeless reports whether a denial is sure to last past an instant.
func hopeless(denial *Result, until, now micros) bool {
	if denial.Verdict == localbucket.NoSlot {
		return now >= until
	}
	return now+denial.RetryAfter > until
}

// obstacle returns the denied check to wait for, or -1 if waiting is of no use.
func (r *Request) obstacle() int {
	longest := -1
	for i := range r.Checks {
		switch c := &r.Checks[i]; {
		case c.Verdict == localbucket.OtherRule:
		case (c.Verdict != localbucket.Denied && c.Verdict != localbucket.NoSlot) || !r.Queueing.under(c.Limiter.Terms()):
			return -1
		case longest < 0 || c.RetryAfter > r.Checks[longest].RetryAfter:
			longest = i
		}
	}
	return longest
}

// waitForRoom follows a denial, and reports false if that is final.
func (r *Request) waitForRoom(now micros) bool {
	i := r.obstacle()
	if i < 0 {
		return false
	}
	denial := r.Checks[i].Result
	switch {
	case r.place == nil:
		if r.join(i, denial, now); r.stage == done || !r.place.first.Load() {
			return true
		}
	case hopeless(&denial, r.place.until, now):
		return false
	case i == r.place.check:
		r.engine.queues.note(r.place, denial, now)
	}
	r.stage, r.Deadline = pausing, now+denial.RetryAfter
	if r.place.wantsSlot = denial.Verdict == localbucket.NoSlot; r.place.wantsSlot {
		r.Deadline = min(now+slotPoll, r.place.until)
	}
	return true
}

// wait ends a stage in which the request is held back, if it is time, and reports whether it has.
func (r *Request) wait(now micros) bool {
	switch p := r.place; {
	case r.engine.closed.Load():
		r.engine.Cancel(r, now)
	case r.stage == delaying && now >= r.Deadline:
		for i := range r.Checks {
			r.Checks[i].Delay = 0
		}
		r.finish(now)
	case r.stage == queueing && p.first.Load(), r.stage == pausing && (now >= r.Deadline || (p.wantsSlot && p.freed.Swap(false))):
		r.try(r.claimPurpose(), now)
	case r.stage == queueing && now >= p.until:
		denial, _ := r.engine.queues.denial(p.id, now)
		r.refuse(p.check, denial, denial.Verdict, now)
		r.finish(now)
	case r.stage == queueing:
		r.Deadline = p.until
		return false
	default:
		return false
	}
	return true
}

// refuse denies the request on account of one check.
func (r *Request) refuse(i int, denial Result, verdict localbucket.Verdict, now micros) {
	for j := range r.Checks {
		r.Checks[j].Result = Result{Outcome: localbucket.Outcome{Verdict: localbucket.OtherRule}}
	}
	if denial.Verdict, denial.Source = verdict, localbucket.FromMemory; verdict == localbucket.Cancelled {
		denial.RetryAfter = 0
	}
	r.Checks[i].Result = denial
	r.judge(now)
}

func (r *Request) delay() (longest micros) {
	for i := range r.Checks {
		longest = max(longest, r.Checks[i].Delay)
	}
	return longest
}

// serveDelay holds an admitted request until its leaky buckets release it. One that they
// would release too late is denied at once.
func (r *Request) serveDelay(now micros) {
	r.leaveQueue()
	for i := range r.Checks {
		c := &r.Checks[i]
		if late := now + c.Delay - r.waitsUntil(c); c.Delay > 0 && late > 0 && !c.Limiter.Terms().Soft {
			denial := c.Result
			denial.RetryAfter, denial.Delay = late, 0
			r.giveBack(now)
			r.refuse(i, denial, localbucket.Denied, now)
			break
		}
	}
	if delay := r.delay(); delay > 0 {
		r.stage, r.Deadline, r.Queued = delaying, now+delay, true
	} else {
		r.finish(now)
	}
}

// giveBack undoes the admission of a request that is not released.
func (r *Request) giveBack(now micros) {
	for i := range r.Checks {
		c := &r.Checks[i]
		if c.Settle(c.Key, -c.Cost, now); c.Slot != nil {
			r.engine.Release(c.Slot, now)
			c.Slot = nil
		}
	}
}

func (r *Request) cancelDelay(now micros) {
	r.giveBack(now)
	for i := range r.Checks {
		c := &r.Checks[i]
		c.Verdict, c.Delay, c.Allowed, c.charged = localbucket.Cancelled, 0, false, nil
	}
	r.Allowed = false
}
