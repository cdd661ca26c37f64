package sim

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

const (
	// assembly is how long a new fleet takes to start, agree on fractions and meet.
	assembly = 4*allocation.Second + 100*allocation.Millisecond
	// warmUpBeats bounds the heartbeats that are spent on filling allowances.
	warmUpBeats = 4000
	// windDown is how long an idle fleet takes to report all and return its leases.
	windDown = 15 * allocation.Second
	// Gossip only matters in a fault, and its cost grows with the cube of the
	// fleet, so without faults a fleet larger than this goes without.
	idleMeshNodes = 64
	// checkEvery is how many events pass between looks at the context.
	checkEvery = 1 << 13
)

// Run simulates a fleet under a load. It fails if the Config is invalid or the
// context ends. An excess is no error: it is in the Result.
func Run(ctx context.Context, config Config) (*Result, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	return newWorld(config).run(ctx)
}

// A world is one run. Its time is true time, counted from the start of the load.
type world struct {
	config Config
	policy *policy.Policy
	scorer *Scorer
	random *rand.Rand
	// maxDrift bounds the error of a node's monotonic clock, in parts per
	// million; maxSkew, that of its wall clock.
	maxDrift, maxSkew micros

	now         micros
	events      queue[func()]
	ticks       int
	asleepUntil micros
	slotsUntil  micros // when the last request that holds a slot ends
	err         error

	redis   redis
	gauge   gauge
	mesh    *mesh
	nodes   []*process // by node, from 1; nil while it is down
	running []*process // with those that are still leaving
	boots   int
	spare   int  // the node that last stood in for another
	faulty  bool // any fault is scripted
	active  []*Fault

	// decided, if set, is told of each check of each request.
	decided func(*process, *engine.Check, Decision)

	// These are scratch space for the request that is being decided.
	check     engine.Check
	decisions []Decision
}

// newWorld takes a completed Config.
func newWorld(c Config) *world {
	w := &world{
		config: c, policy: &policy.Policy{Rules: c.Rules()}, scorer: newScorer(c),
		random: newRand(c.Seed, worldStream), nodes: make([]*process, c.fleetSize()),
		redis: redis{ledger: &allocation.Ledger{Shards: new(c.shards())}, epoch: micros(c.Start.UnixMicro())},
	}
	if !c.NoGossip && (len(c.Faults) > 0 || c.NoRedis || c.Nodes <= idleMeshNodes) {
		w.mesh = &mesh{world: w, byName: make(map[string]*process)}
	}
	w.redis.observe = func(b *allocation.Batch, r *allocation.Reply) {
		w.gauge.count(b, r, w.redis.ledger.Len(), w.redis.ledger.SlotsLen(), w.now)
	}
	w.now = -w.lead()
	w.asleepUntil = w.now
	for i := range c.Faults {
		w.script(&c.Faults[i])
	}
	for i := range w.nodes {
		w.at(w.now+w.stagger(i+1), func() { w.tend(i + 1) })
	}
	return w
}

// lead returns how long before the load the first node starts. The last starts within a second of it.
func (w *world) lead() micros {
	if uptime := w.config.Uptime; uptime != nil {
		return allocation.Second + allocation.ToMicros(*uptime)
	}
	return w.warmUp()
}

// warmUp returns for how long a fleet must run to fill its allowances, as far as that is affordable.
func (w *world) warmUp() micros {
	c := &w.config
	var fill float64
	for _, rule := range c.Rules() {
		for _, l := range slices.Concat(append(slices.Collect(maps.Values(rule.Plans)), rule.Limits)...) {
			burst := float64(burstOf(l))
			if l.Rate.Count > 0 && burst*float64(rule.EffectiveTolerance()) >= float64(c.Nodes) { // or there is no allowance
				fill = max(fill, 1.01*burst/float64(l.Rate.Count)*float64(l.Rate.Per.Microseconds()))
			}
		}
	}
	if c.NoRedis { // the last node has yet to take its part of the ledger
		fill += float64(engine.WarmUp)
	}
	affordable := max(micros(warmUpBeats/c.Nodes), 2) * allocation.Second
	return assembly + 3*allocation.ToMicros(c.RTT) + micros(min(fill, float64(affordable)))
}

// stagger spreads the nodes' heartbeats over a second.
func (w *world) stagger(node int) micros {
	step := allocation.Second / micros(len(w.nodes))
	return micros(node-1)*step + w.between(0, step)
}

func (w *world) between(least, most micros) micros {
	return least + micros(w.random.Int64N(int64(most-least)+1))
}

func (w *world) at(at micros, action func()) { w.events.push(max(at, w.now), action) }

func (w *world) fail(err error) { w.err = cmp.Or(w.err, err) }

func (w *world) run(ctx context.Context) (*Result, error) {
	warmUp := max(w.warmUp(), w.lead()) // after a gap, since a fleet that sleeps loses its allowances
	w.runUntil(ctx, 0)
	for call := range w.config.calls {
		if err := w.config.checkCall(&call); err != nil {
			return nil, err
		}
		at := allocation.ToMicros(call.At)
		if at-w.now > windDown+warmUp {
			w.sleepUntil(ctx, at-warmUp)
		}
		if w.runUntil(ctx, at); w.err != nil {
			return nil, w.err
		}
		w.serve(call)
	}
	w.finish(ctx)
	if w.fail(ctx.Err()); w.err != nil {
		return nil, w.err
	}
	if w.config.Progress != nil {
		w.config.Progress(1)
	}
	result := w.scorer.Result()
	result.StoreOps, result.Heartbeats, result.Batches = w.redis.ops, w.redis.heartbeats, w.redis.batches
	if w.mesh != nil {
		result.PeerMessages = w.mesh.messages
	}
	result.Peak, result.Polls = w.gauge.peak, w.gauge.polls
	result.Notices, result.Broadcasts, result.Deliveries = w.redis.notices, w.gauge.broadcasts, w.gauge.deliveries
	return result, nil
}

func (w *world) runUntil(ctx context.Context, end micros) {
	for w.tick(ctx); w.err == nil && w.events.due(end); w.tick(ctx) {
		var action func()
		w.now, action = w.events.pop()
		action()
	}
	w.now = max(w.now, end)
}

func (w *world) tick(ctx context.Context) {
	if w.ticks++; w.ticks%checkEvery != 0 {
		return
	}
	if w.fail(ctx.Err()); w.config.Progress != nil {
		w.config.Progress(min(max(float64(w.now.Duration())/float64(w.config.Traffic.Duration), 0), 1))
	}
}

// sleepUntil spares an idle fleet its heartbeats, once its requests have ended, unless
// a fault is under way or about to be.
func (w *world) sleepUntil(ctx context.Context, end micros) {
	upcoming := func(f Fault) bool {
		return allocation.ToMicros(f.From) < end && allocation.ToMicros(max(f.From, f.To)) >= w.now
	}
	if w.slotsUntil+windDown <= end && !slices.ContainsFunc(w.config.Faults, upcoming) {
		w.runUntil(ctx, w.slotsUntil)
		w.windDownUntil(ctx, end)
	}
}

// finish runs to the end of the load, and on while any request waits, for long
// enough to show one that waits too long.
func (w *world) finish(ctx context.Context) {
	end := allocation.ToMicros(w.config.Traffic.Duration)
	if end-w.now > windDown {
		w.sleepUntil(ctx, end)
	}
	w.runUntil(ctx, end)
	end += allocation.ToMicros(w.config.patience()) + allocation.Second
	waiting := func(p *process) bool { return len(p.waiting) > 0 }
	for w.err == nil && w.now < end && slices.ContainsFunc(w.running, waiting) {
		w.runUntil(ctx, w.now+allocation.Millisecond)
	}
	for _, p := range w.running {
		p.abandonRequests()
	}
}
