package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A waiter is a request that the node could not decide at a glance.
type waiter struct {
	engine.Request
	ticket   Ticket
	began    micros // by process.awake
	deadline micros // the last one for which there is an event
	index    int    // in process.waiting, or -1 once it is done
}

// serve has a node decide a request that arrives now.
func (w *world) serve(call Call) {
	p := w.route(call.Node)
	if p == nil {
		w.scorer.RecordCall(w.scorer.OfferCall(call), slices.Repeat([]Decision{{Refused: true}}, len(call.Checks)))
		return
	}
	call.Node = p.node
	ticket := w.scorer.OfferCall(call)
	switch {
	case len(call.Checks) == 0:
		w.scorer.RecordCall(ticket, nil)
	case len(call.Checks) > 1 || !p.try(&call.Checks[0], ticket):
		p.pursue(call.Checks, ticket)
	}
}

// route stands for a load balancer that knows which nodes are healthy.
func (w *world) route(node int) *process {
	p := w.nodes[node-1]
	for tries := len(w.nodes); p == nil || p.paused; tries-- {
		if tries == 0 {
			return nil
		}
		w.spare = (w.spare + 1) % len(w.nodes)
		p = w.nodes[w.spare]
	}
	return p
}

func (p *process) checkOf(c *Check) engine.Check {
	limiter := p.limiters[c.Rule]
	if c.Rate != (policy.Rate{}) {
		limiter = limiter.WithLimits([]policy.Limit{{Rate: c.Rate}})
	} else if c.Plan != "" {
		limiter = limiter.Plan(c.Plan)
	}
	return engine.Check{Limiter: limiter, Key: c.Key, Cost: allocation.Tokens(c.Cost)}
}

// try decides a lone check from what the node has, if it can.
func (p *process) try(check *Check, ticket Ticket) (decided bool) {
	w := p.world
	w.check = p.checkOf(check)
	c := &w.check
	if decided = !c.Limiter.Holds(c.Key, w.config.queueing()) && c.Limiter.Try(c.Key, c.Cost, p.clock(), &c.Result); decided {
		w.scorer.RecordCall(ticket, []Decision{p.follow(c, w.decision(c, c.Allowed), check.Correction, 0)})
	}
	return decided
}

// decision tells what became of one check, in a request that was allowed or not.
func (w *world) decision(c *engine.Check, allowed bool) Decision {
	return Decision{
		Allowed: allowed, Refused: !c.Verdict.Allows() && c.Verdict != localbucket.OtherRule && c.Verdict != localbucket.Undecided,
		Fallback: c.Guess() || c.StandIn, Guess: c.Guess(), Borrowed: c.Borrowed(), Banned: c.Verdict == localbucket.Banned,
		At: w.now.Duration(), Started: w.now.Duration(), Delay: c.Delay.Duration(), RetryAfter: c.RetryAfter.Duration(),
	}
}

// follow does what a gateway does with a request that goes ahead: it corrects the cost,
// and releases any slot once the request has lasted its time.
func (p *process) follow(c *engine.Check, d Decision, correction int64, lasts time.Duration) Decision {
	w := p.world
	if d.Allowed {
		c.Settle(c.Key, allocation.Tokens(correction), p.clock())
	}
	if slot, span := c.Slot, allocation.ToMicros(d.Delay+lasts); slot != nil {
		w.slotsUntil = max(w.slotsUntil, w.now+span)
		p.after(span, func() { p.engine.Release(slot, p.clock()) })
	}
	if w.decided != nil {
		w.decided(p, c, d)
	}
	return d
}

func (p *process) pursue(checks []Check, ticket Ticket) {
	q := &waiter{ticket: ticket, began: p.awake(), deadline: allocation.Never, index: len(p.waiting)}
	q.Checks, q.Releases, q.Queueing = make([]engine.Check, len(checks)), true, p.world.config.queueing()
	for i := range checks {
		q.Checks[i] = p.checkOf(&checks[i])
	}
	q.Wake = func() { p.after(0, func() { p.advance(q) }) }
	p.waiting = append(p.waiting, q)
	p.advance(q)
}

func (p *process) advance(q *waiter) {
	switch {
	case q.index < 0:
	case p.engine.Advance(&q.Request, p.clock()):
		p.conclude(q)
		if p.leaving {
			p.stepSoon()
		}
	case q.Deadline != q.deadline:
		q.deadline = q.Deadline
		p.world.at(p.when(q.Deadline), func() { p.do(func() { p.advance(q) }) })
	}
}

func (p *process) conclude(q *waiter) {
	w, last := p.world, len(p.waiting)-1
	p.waiting[q.index], p.waiting[last].index = p.waiting[last], q.index
	p.waiting, q.index = p.waiting[:last], -1
	wait := p.awake() - q.began
	if !p.paused && p.clock()-1 == q.deadline && p.when(q.deadline) == w.now {
		wait-- // a fast clock skipped the very microsecond of the deadline
	}
	w.decisions = w.decisions[:0]
	for i := range q.Checks {
		c := &q.Checks[i]
		d := w.decision(c, q.Allowed)
		d.Waited, d.Wait, d.Queued = slices.ContainsFunc(q.Checks, func(c engine.Check) bool { return c.Waited }), wait.Duration(), q.Queued
		if c.Charged { // and not set aside, to be spent here and now
			d.At = min(c.At-w.redis.epoch, w.now).Duration()
		}
		w.decisions = append(w.decisions, p.follow(c, d, q.ticket.offer.charges[i].correction, q.ticket.offer.lasts))
	}
	w.scorer.RecordCall(q.ticket, w.decisions)
}

// abandonRequests counts those that are still waiting as denied.
func (p *process) abandonRequests() {
	for len(p.waiting) > 0 {
		p.conclude(p.waiting[0])
	}
}
