package sim

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

// A late message is up to 2^latenessDoublings ms late, as likely in one doubling as in another.
const latenessDoublings = 12

// carry delivers a message to or from some nodes after half a round trip and
// an extra latency. On a lossy network it may do so late, twice or never.
func (w *world) carry(a, b int, extra micros, deliver func()) {
	half := allocation.ToMicros(w.config.rtt(a, b)) / 2
	arrival := w.now + extra + w.between(half-half/10, half+half/10)
	for _, f := range w.active {
		if f.Kind != Lossy || (!f.affects(a) && !f.affects(b)) || w.random.Float64() >= f.Loss {
			continue
		}
		late := arrival + w.between(0, allocation.Millisecond<<w.random.IntN(latenessDoublings+1))
		switch w.random.IntN(3) {
		case 0:
			return
		case 1:
			arrival = late
		default:
			w.at(late, deliver)
		}
	}
	w.at(arrival, deliver)
}

// carryRedis is carry between a node and Redis.
func (w *world) carryRedis(node int, deliver func()) {
	var extra micros
	for _, f := range w.active {
		if f.Kind == RedisSlow && f.affects(node) {
			extra += allocation.ToMicros(f.Latency) / 2
		}
	}
	w.carry(node, node, extra, func() {
		if !w.suffers(node, RedisSilent, Isolate) {
			deliver()
		}
	})
}

// exchange takes a batch to Redis, and brings back the first answer or the
// failure to get one.
func (p *process) exchange(b *engine.Batch) {
	w := p.world
	land := func(reply *allocation.Reply) {
		p.do(func() {
			switch {
			case b == nil:
				return
			case reply == nil:
				p.driver.Fail(b, p.clock())
			default:
				p.driver.Complete(b, reply, p.clock())
			}
			b = nil
			p.stepSoon()
		})
	}
	batch := &b.Batch
	p.batches++
	// Without faults the answer is sure to come, and a timer for each batch is
	// much of the cost of a run in which every request asks.
	if deadline := p.when(b.Deadline); w.faulty || deadline < w.now+2*allocation.ToMicros(w.config.RTT) {
		w.at(deadline, func() { land(nil) })
	}
	w.carryRedis(p.node, func() {
		var reply *allocation.Reply
		if !w.suffers(p.node, RedisDown) {
			reply = w.redis.apply(batch, w.now)
		}
		w.carryRedis(p.node, func() { land(reply) })
	})
}

// broadcast takes a message of notices through Redis to every other process.
func (p *process) broadcast(message []byte) {
	w := p.world
	w.carryRedis(p.node, func() {
		if w.suffers(p.node, RedisDown) {
			return
		}
		w.gauge.countBroadcast(len(w.running), w.now)
		for _, other := range w.running {
			if other != p && !w.suffers(other.node, RedisDown) {
				w.carryRedis(other.node, func() { other.do(func() { other.hear(message) }) })
			}
		}
	})
}

func (p *process) hear(message []byte) {
	if err := p.driver.ReceiveNotices(message, p.clock()); err != nil {
		p.world.fail(err)
	}
}

// redis is the ledger, its clock, and a count of its work since the load began.
type redis struct {
	ledger    *allocation.Ledger
	epoch     micros // its clock at the start of the load
	snapshots []snapshot
	// Tests may replace a batch before it is applied, and watch its reply.
	intercept func(*allocation.Batch) *allocation.Batch
	observe   func(*allocation.Batch, *allocation.Reply)

	ops, heartbeats, batches, notices int64
}

// A snapshot is a second ledger that gets every batch until an instant.
type snapshot struct {
	ledger *allocation.Ledger
	until  micros
}

// snapshotAt returns a function that restores the data of an instant to come.
func (r *redis) snapshotAt(at micros) (restore func()) {
	s := snapshot{&allocation.Ledger{Shards: r.ledger.Shards}, at}
	r.snapshots = append(r.snapshots, s)
	return func() { r.ledger = s.ledger }
}

func (r *redis) apply(b *allocation.Batch, now micros) *allocation.Reply {
	if r.intercept != nil {
		b = r.intercept(b)
	}
	for _, s := range r.snapshots {
		if now < s.until {
			s.ledger.Apply(b, r.epoch+now)
		}
	}
	if now >= 0 {
		r.batches++
		r.ops += int64(len(b.Syncs) + len(b.Slots))
		if b.Heartbeat != nil {
			r.heartbeats++
		}
	}
	reply := r.ledger.Apply(b, r.epoch+now)
	if r.observe != nil {
		r.observe(b, &reply)
	}
	return &reply
}
