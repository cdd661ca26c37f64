package live

import (
	"context"
	"iter"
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
	rules    []*node.Rule // by node
	began    time.Time
	duration time.Duration
	progress func(done float64)

	next    func() (sim.Request, bool) // for the leader alone
	running sync.WaitGroup
	room    chan struct{} // has an element for each goroutine

	mu       sync.Mutex
	scorer   *sim.Scorer
	audit    *audit
	lastCall time.Duration
}

func (p *player) play(ctx context.Context, arrivals iter.Seq[sim.Request]) error {
	next, stop := iter.Pull(arrivals)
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

func (p *player) call(ctx *watchedContext, r sim.Request) {
	p.mu.Lock()
	r.At = time.Since(p.began)
	p.lastCall = r.At
	ticket := p.scorer.Offer(r)
	p.mu.Unlock()

	d := p.rules[r.Node-1].AllowN(ctx, r.Key, r.Cost)
	returned := time.Since(p.began)

	decision := sim.Decision{Allowed: d.Allowed, Fallback: d.Fallback, Waited: ctx.waited, At: r.At, Delay: d.Delay}
	if ctx.waited {
		decision.Wait = returned - r.At
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scorer.Record(ticket, decision)
	if d.Allowed && !d.Fallback {
		p.audit.admit(r.Key, admission{called: r.At, returned: returned, cost: r.Cost})
	}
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
