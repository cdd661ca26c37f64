package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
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
	flooded int                   // how many of them are of flooded rules
}

// Work is what a Step wants done.
type Work struct {
	Batches []*Batch
	// Gossip, if not nil, is for each of Peers.
	Gossip []byte
	Peers  []string
	// Notices are messages for ReceiveNotices on every other node, with NoticeCount
	// notices in all. They may be lost.
	Notices     [][]byte
	NoticeCount int
	// Next is when to Step again, unless Wake is called first.
	Next allocation.Micros
}

// Step does all that is due.
func (d *Driver) Step(now allocation.Micros) Work {
	var work Work
	d.recover(now)
	work.Next = min(d.sweep(now), d.awaitSteady(now), d.checkForLoss(now), d.sendNotices(now, &work))
	work.Next = d.table.Attend(now, work.Next, d.enqueue)
	for _, s := range d.shards {
		work.Next = min(work.Next, d.dispatch(s, now, &work))
	}
	work.Next = min(work.Next, d.rebalance(now, &work))
	if d.recovery.underway() {
		work.Next = min(work.Next, now+recoveryPause)
	}
	return work
}

// sweep drops idle keys, and returns when to do so again. Sweeps grow rare when
// nothing happens, which lets a node without heartbeats sleep through a test's
// virtual months.
func (d *Driver) sweep(now micros) micros {
	if now < d.nextSweep { // something else brought on this step
		d.lastWork, d.nextSweep = now, min(d.nextSweep, now+sweepEvery)
		return d.nextSweep
	}
	d.table.Closures().Sweep(now)
	if d.table.Sweep(now, sweepSize) > 0 {
		d.lastWork = now
	}
	d.nextSweep = now + min(max((now-d.lastWork)/16, sweepEvery), longestSleep)
	return d.nextSweep
}

// dispatch sends a shard what it can take, and returns when there may be more.
func (d *Driver) dispatch(s *shard, now micros, work *Work) micros {
	if s.down.Load() {
		return d.probe(s, now, work)
	}
	for {
		next, beatAt := s.sendAt(), never
		if d.routes[0] == s {
			beatAt = d.heartbeat.due()
		}
		if min(next, beatAt) > now {
			return min(next, beatAt)
		}
		b := d.newBatch(s, now)
		if beatAt <= now {
			d.beat(b)
		}
		if d.fill(b); b.Heartbeat != nil || len(b.Syncs) > 0 {
			work.send(b)
		}
	}
}

func (d *Driver) probe(s *shard, now micros, work *Work) micros {
	if len(s.flights) > 0 || d.engine.closed.Load() {
		return never
	}
	if now < s.probeAt {
		return s.probeAt
	}
	b := d.newBatch(s, now)
	if s.probeAt = now + probeEvery; d.routes[0] == s && !d.heartbeat.waiting {
		d.beat(b)
	} else {
		b.Syncs = append(b.Syncs, s.probe())
	}
	work.send(b)
	return never
}

func (d *Driver) newBatch(s *shard, now micros) *Batch {
	d.seq++
	return &Batch{
		Batch:    allocation.Batch{Node: d.engine.config.Node, Seq: d.seq},
		Deadline: now + micros(d.engine.timeout.Load()), shard: s, sent: now,
	}
}

func (w *Work) send(b *Batch) {
	b.shard.takeOff(b)
	w.Batches = append(w.Batches, b)
}

func (d *Driver) fill(b *Batch) {
	queue, turn := &b.shard.queue, &d.turn
	n := min(queue.Ready(), schedule.MaxBatch)
	b.Syncs, b.buckets = make([]allocation.Sync, 0, n), make([]*localbucket.Bucket, 0, n)
	b.flooded = queue.Fill(func(bucket *localbucket.Bucket, urgent bool) bool {
		if !d.table.Lock(bucket, b.sent, turn) {
			return false
		}
		defer turn.Unlock()
		switch {
		case !turn.Queued(): // it became urgent, and went ahead of this place
			return false
		case urgent && !turn.Urgent(): // its requests have stopped waiting
			d.enqueue(turn)
			return false
		}
		b.Syncs, b.buckets = append(b.Syncs, allocation.Sync{}), append(b.buckets, bucket)
		sync := &b.Syncs[len(b.Syncs)-1]
		if turn.Prepare(sync, b.Seq); sync.Report != 0 {
			d.counts.Reports++
		}
		return true
	})
}

// Complete takes in the ledger's reply to a batch, which it keeps.
func (d *Driver) Complete(b *Batch, reply *allocation.Reply, now allocation.Micros) {
	s := b.shard
	s.land(b, s.time(now-b.sent, now) > min(micros(d.engine.patience.Load()), d.engine.config.MaxWait)/4)
	s.answered = max(s.answered, b.Seq)
	d.averageRoundTrip(now - b.sent)
	if b.Heartbeat != nil {
		d.takeMembership(&reply.Membership, b.sent, now)
	}
	if s.down.Swap(false) {
		d.publishBreakers(now)
		d.recovery.start(d.table)
	}
	for i, bucket := range b.buckets {
		result := &reply.Results[i]
		d.visit(bucket, now, func(turn *localbucket.Turn) {
			if turn.Complete(result) && !d.engine.config.InProcess {
				s.watch(turn, result.Revision)
			}
		})
		d.noticeRollback(b.Syncs[i].Revision, result)
	}
}

// averageRoundTrip keeps a moving average that one stall cannot carry far.
func (d *Driver) averageRoundTrip(sample micros) {
	if d.roundTrip == 0 {
		d.roundTrip = min(sample, 10*allocation.Millisecond)
		return
	}
	d.roundTrip += (min(sample, 2*d.roundTrip+allocation.Millisecond) - d.roundTrip) / 8
}

// Fail says that a batch got no reply. It may have run all the same.
func (d *Driver) Fail(b *Batch, now allocation.Micros) {
	s := b.shard
	s.land(b, true)
	if b.Heartbeat != nil {
		d.heartbeat.waiting = false
		d.rebalancer.HeartbeatFailed()
	}
	// A later batch that was answered shows that the shard is up.
	if b.Seq > s.answered && s.trip(now) {
		d.publishBreakers(now)
	}
	for _, bucket := range b.buckets {
		d.visit(bucket, now, d.giveUp)
	}
	if !s.down.Load() {
		return
	}
	for _, bucket := range s.queue.Clear() {
		d.visit(bucket, now, func(turn *localbucket.Turn) {
			if turn.Queued() {
				d.giveUp(turn)
			}
		})
	}
}

// giveUp stalls a key, and has it try again at once if its shard is not down.
func (d *Driver) giveUp(turn *localbucket.Turn) {
	if d.stall(turn); !d.routes[turn.ID().Tag()].down.Load() {
		turn.Nudge(false)
	}
}
