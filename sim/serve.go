package sim

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
)

// sharedKey is every request's key under a second rule.
const sharedKey = "all"

// A waiter is a request that the node could not decide at a glance.
type waiter struct {
	engine.Request
	tickets  []Ticket // one for each check
	began    micros   // by process.awake
	deadline micros   // the last one for which there is an event
	index    int      // in process.waiting, or -1 once it is done
}

// serve has a node decide a request that arrives now.
func (w *world) serve(r Request) {
	p := w.route(r.Node)
	if p == nil {
		w.scorers[0].Record(w.scorers[0].Offer(r), Decision{})
		return
	}
	r.Node = p.node
	ticket := w.scorers[0].Offer(r)
	if len(w.scorers) == 1 {
		if _, decided := p.limiters[0].Try(r.Key, allocation.Tokens(r.Cost), p.clock(), &w.outcome); decided {
			w.scorers[0].Record(ticket, w.decision(&w.outcome))
			return
		}
	}
	p.pursue(r, ticket)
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

func (w *world) decision(out *localbucket.Outcome) Decision {
	return Decision{
		Allowed: out.Verdict.Allows(), Fallback: out.Source == localbucket.FromFallback,
		At: w.now.Duration(), Delay: out.Delay.Duration(),
	}
}

func (p *process) pursue(r Request, ticket Ticket) {
	q := &waiter{tickets: []Ticket{ticket}, began: p.awake(), deadline: allocation.Never, index: len(p.waiting)}
	q.Checks = []engine.Check{{Limiter: p.limiters[0], Key: r.Key, Cost: allocation.Tokens(r.Cost)}}
	for i, s := range p.world.scorers[1:] {
		r.Key = sharedKey
		q.tickets = append(q.tickets, s.Offer(r))
		q.Checks = append(q.Checks, engine.Check{Limiter: p.limiters[i+1], Key: r.Key, Cost: allocation.Tokens(r.Cost)})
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
	for i, ticket := range q.tickets {
		out := &q.Checks[i].Claim.Outcome
		d := w.decision(out)
		d.Allowed, d.Waited, d.Wait = q.Allowed, q.Waited, wait.Duration()
		// Several checks hold their tokens, and spend them here and now.
		if out.Source == localbucket.FromAsk && len(q.tickets) == 1 {
			d.At = min(out.At-w.redis.epoch, w.now).Duration()
		}
		w.scorers[i].Record(ticket, d)
	}
}

// abandonRequests counts those that are still waiting as denied.
func (p *process) abandonRequests() {
	for len(p.waiting) > 0 {
		p.conclude(p.waiting[0])
	}
}
