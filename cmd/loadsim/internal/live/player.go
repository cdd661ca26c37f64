package live

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/sim"
)

// maxWaiting bounds the requests in flight. Past it, the load falls behind.
const maxWaiting = 20_000

// A player makes each request at its time, whatever became of the ones before.
//
// Most calls return at once, so one goroutine leads, and makes them in turn. When a
// call is about to wait, that goroutine stays with it and a new one takes the lead.
type player struct {
	fleet      *fleet
	began      time.Time
	duration   time.Duration
	progress   func(done float64)
	holdsSlots bool // some rule caps the requests in flight

	next    func() (sim.Call, bool) // for the leader alone
	running sync.WaitGroup
	room    chan struct{} // has an element for each goroutine

	mu       sync.Mutex
	scorer   *sim.Scorer
	audit    *audit
	lastCall time.Duration
}

func (p *player) play(ctx context.Context, calls iter.Seq[sim.Call]) error {
	next, stop := iter.Pull(calls)
	defer stop()
	p.next, p.room = next, make(chan struct{}, maxWaiting)
	p.passLead(ctx)
	p.running.Wait()
	return sleep(ctx, p.duration-time.Since(p.began))
}

func (p *player) passLead(ctx context.Context) {
	p.running.Go(func() {
		p.room <- struct{}{}
		p.lead(&watchedContext{Context: ctx, onWait: func() { p.passLead(ctx) }})
		<-p.room
	})
}

func (p *player) lead(ctx *watchedContext) {
	for !ctx.waited {
		r, more := p.next()
		if !more || sleep(ctx.Context, r.At-time.Since(p.began)) != nil {
			return
		}
		if p.progress != nil && p.duration > 0 {
			p.progress(float64(r.At) / float64(p.duration))
		}
		p.call(ctx, r)
	}
}

func (p *player) call(ctx *watchedContext, r sim.Call) {
	r.Checks = slices.Clone(r.Checks) // the next leader may draw another call meanwhile
	checks := make([]node.Check, len(r.Checks))
	for i := range checks {
		checks[i] = p.fleet.checkAt(r.Node, &r.Checks[i])
	}
	p.mu.Lock()
	r.At = time.Since(p.began)
	p.lastCall = r.At
	ticket := p.scorer.OfferCall(r)
	p.mu.Unlock()

	decide := p.fleet.nodes[r.Node-1].ReserveAll
	if p.holdsSlots {
		decide = p.fleet.nodes[r.Node-1].AcquireAll
	}
	answers := decide(ctx, checks...)
	returned := time.Since(p.began)
	if p.holdsSlots {
		time.AfterFunc(r.Duration, answers.Release)
	}

	decisions := make([]sim.Decision, len(answers))
	for i, answer := range answers {
		if decisions[i] = decisionOf(&answer.Decision, r.At); ctx.waited {
			decisions[i].Waited, decisions[i].Wait = true, returned-r.At
		}
		decisions[i].Started = returned
		if c := &r.Checks[i]; c.Correction != 0 && answer.Decision.Allowed {
			answer.Settle(c.Cost + c.Correction)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scorer.RecordCall(ticket, decisions)
	for i, d := range decisions {
		if d.Allowed && !d.Refused && !d.Fallback {
			p.audit.admit(&r.Checks[i], d.Borrowed, r.At, returned)
		}
	}
}

func decisionOf(d *node.Decision, at time.Duration) sim.Decision {
	refused := d.OverLimit || !d.Allowed && d.Reason != node.ReasonOtherRule
	return sim.Decision{Allowed: d.Allowed, Refused: refused, Fallback: d.Fallback, Borrowed: d.Borrowed, At: at, Delay: d.Delay}
}

// A watchedContext tells when a call starts to wait: only a call that blocks has to
// ask when its context is done.
type watchedContext struct {
	context.Context
	onWait func()
	waited bool
}

func (c *watchedContext) Done() <-chan struct{} {
	if !c.waited {
		c.waited = true
		c.onWait()
	}
	return c.Context.Done()
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err()
}
