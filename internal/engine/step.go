package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

// Each sweep looks at a fixed number of keys, however many there are.
const (
	sweepEvery   = allocation.Second
	sweepSize    = 1024
	longestSleep = 3600 * allocation.Second
)

// A Batch is for the ledger. It must come back, once, through Complete or Fail.
type Batch struct {
	allocation.Batch
	// Deadline is when to give up and call Fail.
	Deadline allocation.Micros

	shard   *shard
	sent    micros
	buckets []*localbucket.Bucket // one for each sync, except a probe
}

// Work is what a Step wants done.
type Work struct {
	Batches []*Batch
	// Gossip, if not nil, is for each of Peers.
	Gossip []byte
	Peers  []string
	// Next is when to Step again, unless Wake is called first.
	Next allocation.Micros
}

// Step does all that is due. Driver.
func (e *Engine) Step(now allocation.Micros) Work {
	var work Work
	work.Next = min(e.sweep(now), e.callWitnesses(now), e.workOffBacklog(now))
	work.Next = e.table.Attend(now, work.Next, e.enqueue)
	for _, s := range e.shards {
		work.Next = min(work.Next, e.dispatch(s, now, &work))
	}
	work.Next = min(work.Next, e.rebalance(now, &work))
	return work
}

// sweep drops idle keys, and returns when to do so again. Sweeps grow rare when
// nothing happens, which lets a node without heartbeats sleep through a test's
// virtual months.
func (e *Engine) sweep(now micros) micros {
	if now < e.nextSweep { // something else brought on this step
		e.lastWork, e.nextSweep = now, min(e.nextSweep, now+sweepEvery)
		return e.nextSweep
	}
	if e.table.Sweep(now, sweepSize) > 0 {
		e.lastWork = now
	}
	e.nextSweep = now + min(max((now-e.lastWork)/16, sweepEvery), longestSleep)
	return e.nextSweep
}

// dispatch sends a shard what it can take, and returns when there may be more.
func (e *Engine) dispatch(s *shard, now micros, work *Work) micros {
	hasHeart := e.routes[0].Load() == s
	if s.down.Load() {
		if len(s.flights) > 0 || e.closed.Load() {
			return never
		}
		if now < s.probeAt {
			return s.probeAt
		}
		b := e.newBatch(s, now, work)
		if s.probeAt = now + probeEvery; hasHeart && !e.heart.waiting {
			e.beat(b)
		} else {
			b.Syncs = append(b.Syncs, s.probe())
		}
		return never
	}
	for {
		next, beatAt := s.sendAt(), never
		if hasHeart {
			beatAt = e.heart.due()
		}
		if min(next, beatAt) > now {
			return min(next, beatAt)
		}
		b := e.newBatch(s, now, work)
		if beatAt <= now {
			e.beat(b)
		}
		e.fill(b)
	}
}

func (e *Engine) newBatch(s *shard, now micros, work *Work) *Batch {
	e.seq++
	b := &Batch{
		Batch:    allocation.Batch{Node: e.config.Node, Seq: e.seq},
		Deadline: now + micros(e.timeout.Load()), shard: s, sent: now,
	}
	s.takeOff(b)
	work.Batches = append(work.Batches, b)
	return b
}

func (e *Engine) fill(b *Batch) {
	s := b.shard
	n := min(len(s.queue), maxBatch)
	b.Syncs, b.buckets = make([]allocation.Sync, 0, n), make([]*localbucket.Bucket, 0, n)
	for _, waiting := range s.queue[:n] {
		if e.table.Lock(waiting, b.sent, &e.turn) {
			b.Syncs, b.buckets = b.Syncs[:len(b.Syncs)+1], append(b.buckets, waiting)
			e.turn.Prepare(&b.Syncs[len(b.Syncs)-1], b.Seq)
			e.turn.Unlock()
		}
	}
	clear(s.queue[:n])
	if n == len(s.queue) {
		s.queue = s.queue[:0]
	} else {
		s.queue = s.queue[n:]
	}
}

// Complete takes in the ledger's reply to a batch, which it keeps. Driver.
func (e *Engine) Complete(b *Batch, reply *allocation.Reply, now allocation.Micros) {
	s := b.shard
	s.land(b)
	s.answered = max(s.answered, b.Seq)
	e.timeRoundTrip(now - b.sent)
	if b.Heartbeat != nil {
		e.takeMembership(&reply.Membership, b.sent, now)
	}
	if s.down.Swap(false) {
		e.backlog.start(e.table, false)
	}
	for i, bucket := range b.buckets {
		if e.table.Lock(bucket, now, &e.turn) {
			result := &reply.Results[i]
			if e.turn.Complete(result) && !e.config.InProcess {
				s.witness.note(bucket, result.Revision)
			}
			e.turn.Unlock()
			e.noticeRollback(b.Syncs[i].Revision, result)
		}
	}
}

// timeRoundTrip keeps a moving average that one stall cannot carry far.
func (e *Engine) timeRoundTrip(sample micros) {
	if e.roundTrip == 0 {
		e.roundTrip = min(sample, 10*allocation.Millisecond)
		return
	}
	e.roundTrip += (min(sample, 2*e.roundTrip+allocation.Millisecond) - e.roundTrip) / 8
}

// Fail says that a batch got no reply. It may have run all the same. Driver.
func (e *Engine) Fail(b *Batch, now allocation.Micros) {
	s := b.shard
	s.land(b)
	if b.Heartbeat != nil {
		e.heart.waiting = false
	}
	failed := b.buckets
	// A later batch that was answered shows that the shard is up.
	if b.Seq > s.answered {
		s.trip(now)
		failed, s.queue = append(failed, s.queue...), nil
	}
	for _, bucket := range failed {
		if e.table.Lock(bucket, now, &e.turn) {
			if e.stall(&e.turn); !e.routes[e.turn.ID().Tag()].Load().down.Load() {
				e.turn.Nudge(false)
			}
			e.turn.Unlock()
		}
	}
}
