package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
)

// A batch may take minTimeout, or timeoutSlack more than any rule waits.
const (
	minTimeout   = 500 * allocation.Millisecond
	timeoutSlack = 100 * allocation.Millisecond
)

// A Batch carries all that a node has to say to one ledger. It must come back, once,
// through Complete or Fail.
type Batch struct {
	allocation.Batch
	// Deadline is when to give up and call Fail.
	Deadline allocation.Micros

	line      *line
	sent      micros
	buckets   []*localbucket.Bucket // one for each of Syncs
	flooded   int                   // how many of them are of flooded rules
	slots     inflight.Queue        // one for each of Slots
	followers []*follower           // one for each of Journals
}

// dispatch sends a line what it can take. On one that is down, that is a probe: a batch
// like any other, but without keys.
func (d *Driver) dispatch(l *line, now micros, work *Work) {
	for {
		ready := l.keys.Ready() + len(l.slots)
		at := max(l.SendAt(ready >= schedule.MaxBatch), d.wantedAt(l, ready))
		if at > now {
			work.Next = min(work.Next, at)
			return
		}
		if b := d.newBatch(l, now); !b.Empty() {
			l.Sent(b.Seq, now)
			l.ledger.send(b, work)
		}
	}
}

// wantedAt returns when a line, with so many keys ready, has a reason for a batch.
func (d *Driver) wantedAt(l *line, ready int) micros {
	closed := d.engine.closed.Load()
	switch {
	case l.Down() && closed:
		return never
	case l.Down() || ready > 0 || l.urgent || (d.routes[0] == l && d.heartbeat.urgent()):
		return 0
	case closed || d.engine.config.InProcess:
		return never
	default:
		return l.polledAt + PollEvery
	}
}

func (d *Driver) newBatch(l *line, now micros) *Batch {
	d.seq++
	b := &Batch{
		Batch:    allocation.Batch{Node: d.engine.config.Node, Seq: d.seq, Now: now + d.engine.clock.Ahead()},
		Deadline: now + micros(d.engine.timeout.Load()), line: l, sent: now,
	}
	if d.routes[0] == l && d.heartbeat.due(now, l.Down()) {
		d.beat(b)
	}
	d.poll(b)
	b.slots, b.Slots = d.engine.slots.Fill(&l.slots, schedule.MaxBatch, now)
	d.fill(b)
	return b
}

func (d *Driver) fill(b *Batch) {
	queue, turn := &b.line.keys, &d.turn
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
	e, l := d.engine, b.line
	queueing, wasDown := l.Answered(b.Seq, now)
	l.keys.Landed(b.flooded, queueing > min(micros(e.patience.Load()), e.config.MaxWait)/4)
	d.averageRoundTrip(now - b.sent)
	if l == d.routes[allocation.ControlTag] {
		e.clock.Observe(reply.Now, b.sent, now)
	}
	if b.Heartbeat != nil {
		d.takeMembership(&reply.Membership, b.sent, now)
	}
	if wasDown {
		d.publishBreakers(now)
		d.recovery.start(d.table)
	}
	for i, f := range b.followers {
		if f.waiting = false; reply.Pages[i].Failed {
			f.Fail()
		} else {
			f.Complete(&b.Journals[i], &reply.Pages[i], now)
		}
	}
	e.slots.Complete(b.slots, b.Slots, reply.Grants, now)
	for i, bucket := range b.buckets {
		result := &reply.Results[i]
		d.visit(bucket, now, func(turn *localbucket.Turn) {
			if turn.Complete(result) && !e.config.InProcess {
				l.watch(turn, result.Revision)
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
	l := b.line
	l.keys.Landed(b.flooded, true)
	if l.Failed(b.Seq, now) {
		d.publishBreakers(now)
	}
	if b.Heartbeat != nil {
		d.heartbeat.waiting = false
		d.rebalancer.HeartbeatFailed()
	}
	for _, f := range b.followers {
		f.waiting = false
		f.Fail()
	}
	d.engine.slots.Fail(b.slots, now)
	for _, bucket := range b.buckets {
		d.visit(bucket, now, d.giveUp)
	}
	if l.Down() {
		d.clear(l, d.giveUp, now)
	}
}

// giveUp stalls a key, and has it try again at once if its line is not down.
func (d *Driver) giveUp(turn *localbucket.Turn) {
	if d.stall(turn); !d.routes[turn.ID().Tag()].Down() {
		turn.Nudge(false)
	}
}
