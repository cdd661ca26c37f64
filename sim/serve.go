package sim

import (
	"slices"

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
	w, c := p.world, p.checkOf(check)
	if _, decided = c.Limiter.Try(c.Key, c.Cost, p.clock(), &w.outcome); decided {
		d := w.decision(&w.outcome, w.outcome.Verdict.Allows() || c.Limiter.Terms().Soft)
		p.settle(&c, &w.outcome, check.Correction, d.Allowed)
		if d.Allowed && w.admitted != nil {
			w.admitted(p, new(c), &w.outcome, d) // a copy, so that c stays on the stack
		}
		w.scorer.RecordCall(ticket, []Decision{d})
	}
	return decided
}

// decision tells what became of one check, in a request that was allowed or not.
func (w *world) decision(out *localbucket.Outcome, allowed bool) Decision {
	return Decision{
		Allowed: allowed, Refused: !out.Verdict.Allows() && out.Verdict != localbucket.Undecided,
		Fallback: out.Source == localbucket.FromFallback, At: w.now.Duration(), Started: w.now.Duration(), Delay: out.Delay.Duration(),
	}
}

// settle does what a node and a gateway do after a decision: it corrects the cost of a
// check, and applies charge: always.
func (p *process) settle(c *engine.Check, out *localbucket.Outcome, correction int64, allowed bool) {
	const onArrival micros = 1 << 52 // Redis dates a charge from the future when it hears of it
	if !allowed {
		correction = 0
	}
	switch {
	case allowed && out.Verdict == localbucket.Admitted:
		if correction != 0 {
			c.Limiter.Correct(c.Key, engine.Borrowed(c.Claim.Plan, out), allocation.Tokens(correction), out.At, p.clock())
		}
	case c.Limiter.Terms().ChargeAlways:
		c.Limiter.Settle(c.Key, c.Cost+allocation.Tokens(correction), onArrival, p.clock())
	}
}

func (p *process) pursue(checks []Check, ticket Ticket) {
	q := &waiter{ticket: ticket, began: p.awake(), deadline: allocation.Never, index: len(p.waiting)}
	q.Checks, q.Releases = make([]engine.Check, len(checks)), true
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
		out := &c.Claim.Outcome
		d := w.decision(out, q.Allowed)
		d.Borrowed = engine.Borrowed(c.Claim.Plan, out)
		d.Waited, d.Wait, d.Refused = q.Waited, wait.Duration(), d.Refused && (q.Allowed || !c.Soft)
		// A hold is spent here and now.
		if out.Source == localbucket.FromAsk && c.Claim.Purpose == localbucket.Spend {
			d.At = min(out.At-w.redis.epoch, w.now).Duration()
		}
		p.settle(c, out, q.ticket.offer.charges[i].correction, q.Allowed)
		if q.Allowed {
			p.hold(c.Slot.Claim, d.Delay+q.ticket.offer.lasts)
		}
		if q.Allowed && w.admitted != nil {
			w.admitted(p, c, out, d)
		}
		w.decisions = append(w.decisions, d)
	}
	w.scorer.RecordCall(q.ticket, w.decisions)
}

// abandonRequests counts those that are still waiting as denied.
func (p *process) abandonRequests() {
	for len(p.waiting) > 0 {
		p.conclude(p.waiting[0])
	}
}
