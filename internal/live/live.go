// Package live plays the simulator's traffic through real nodes in this process, with
// a real Redis and real gossip on loopback, and scores it as the simulator does.
//
// The exact limiter gets each request when it is really made, so a machine that falls
// behind the schedule changes the traffic, not the error. The audit never reports an
// excess that did not happen. It can miss one that is smaller than what the limit
// refills while the calls that made it were in flight.
//
// A run uses a new random key prefix, and leaves its records to expire.
package live

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// maxCalls bounds the requests in flight. Past it, the load falls behind.
const maxCalls = 20_000

// Run plays a Config against the Redis at a URL. It has no faults to play, ignores
// the Config's RTT and Start, and does not count heartbeats. The nodes tell the
// logger of trouble with Redis.
func Run(ctx context.Context, redisURL string, config sim.Config, logger *slog.Logger) (*sim.Result, error) {
	if len(config.Faults) > 0 {
		return nil, errors.New("a live run cannot play faults")
	}
	arrivals, err := sim.Arrivals(config)
	if err != nil {
		return nil, err
	}
	config.Rule.Name, config.Rule.OnBreach = cmp.Or(config.Rule.Name, "simulated"), policy.Reject
	f, err := startFleet(ctx, redisURL, &config, logger)
	if err != nil {
		return nil, err
	}
	defer f.close()
	return f.score(ctx, config, arrivals)
}

func (f *fleet) score(ctx context.Context, config sim.Config, arrivals iter.Seq[sim.Request]) (*sim.Result, error) {
	before, err := f.storeLoad()
	if err != nil {
		return nil, err
	}
	first, err := readClock(ctx, f.clients[0])
	if err != nil {
		return nil, err
	}
	p := &player{fleet: f, began: time.Now(), audit: newAudit(&config)}
	config.Start = first.at(p.began)
	if p.scorer, err = sim.NewScorer(config); err != nil {
		return nil, err
	}
	if err := p.play(ctx, arrivals, config.Traffic.Duration, config.Progress); err != nil {
		return nil, err
	}
	took := time.Since(p.began)
	after, err := f.storeLoad()
	if err != nil {
		return nil, err
	}
	doubt := first.doubt + drift(took)
	if last, err := readClock(ctx, f.clients[0]); err == nil { // a Redis that is gone costs no result
		doubt = max(first.doubt, last.at(p.began).Sub(config.Start).Abs()+last.doubt)
	}

	result := p.scorer.Result()
	result.Duration = max(result.Duration, p.lastCall)
	result.Excess = p.audit.excess(config.Start, doubt)
	result.StoreOps, result.Batches = after.ops-before.ops, after.batches-before.batches
	return result, nil
}

// A player makes each request at its time, whatever became of the ones before.
type player struct {
	fleet    *fleet
	began    time.Time
	lastCall time.Duration

	mu     sync.Mutex
	scorer *sim.Scorer
	audit  *audit
}

func (p *player) play(ctx context.Context, arrivals iter.Seq[sim.Request], duration time.Duration, progress func(float64)) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	room := make(chan struct{}, maxCalls)
	for r := range arrivals {
		if err := sleep(ctx, r.At-time.Since(p.began)); err != nil {
			return err
		}
		if progress != nil && duration > 0 {
			progress(float64(r.At) / float64(duration))
		}
		room <- struct{}{}
		calls.Go(func() {
			p.call(ctx, r)
			<-room
		})
	}
	return sleep(ctx, duration-time.Since(p.began))
}

func (p *player) call(ctx context.Context, r sim.Request) {
	p.mu.Lock()
	r.At = time.Since(p.began)
	p.lastCall = r.At
	ticket := p.scorer.Offer(r)
	p.mu.Unlock()

	watched := &watchedContext{Context: ctx}
	d := p.fleet.rules[r.Node-1].AllowN(watched, r.Key, r.Cost)
	returned := time.Since(p.began)

	decision := sim.Decision{Allowed: d.Allowed, Fallback: d.Fallback, Waited: watched.waited, At: r.At, Delay: d.Delay}
	if watched.waited {
		decision.Wait = returned - r.At
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scorer.Record(ticket, decision)
	if d.Allowed && !d.Fallback {
		p.audit.admit(r.Key, admission{called: r.At, returned: returned, cost: r.Cost})
	}
}

// A watchedContext tells whether a call waited: only a call that blocks has to ask
// when its context is done.
type watchedContext struct {
	context.Context
	waited bool
}

func (c *watchedContext) Done() <-chan struct{} {
	c.waited = true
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
