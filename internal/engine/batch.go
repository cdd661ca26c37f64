package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/internal/engine/wire"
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

	client *client // if it is a peer's; no field below is then set

	id        int64 // Seq, but for a parcel that another node made
	line      *line
	sent      micros
	buckets   []*localbucket.Bucket // one for each of Syncs
	flooded   int                   // how many of them are of flooded rules
	slots     inflight.Queue        // one for each of Slots
	followers []*follower           // one for each of Journals

	parcel  *allocation.Batch // if it is one
	backlog *backlog          // the parcel's
}

// dispatch sends a line what it can take.
func (d *Driver) dispatch(l *line, now micros, work *Work) {
	for {
		ready, backlog := len(l.slots), d.backlogFor(l)
		if l.backlog.resent == 0 {
			ready += l.keys.Ready()
		}
		at := l.SendAt(ready >= schedule.MaxBatch || backlog != nil)
		if backlog == nil {
			at = max(at, d.wantedAt(l, ready))
		}
		if at > now {
			work.Next = min(work.Next, at)
			return
		}
		d.gather(l, now)
		switch b := d.newBatch(l, now); {
		case l.Down():
			d.probe(b, work)
		case backlog != nil:
			d.sendParcel(b, backlog, work)
		case d.load(b):
			d.send(b, work)
		}
	}
}

// wantedAt returns when a line, with so many keys ready, has a reason for a batch.
func (d *Driver) wantedAt(l *line, ready int) micros {
	switch {
	case l.Down() && (d.Closed() || (l.path == ViaPeer && (!l.shard.direct.Down() || len(d.peers) == 0))):
		return never
	case l.Down() || ready > 0 || l.urgent || (l == d.homeLine(0) && d.heartbeat.urgent()):
		return 0
	case d.Closed() || !d.polls(l):
		return l.reports.deadline
	default:
		return min(l.reports.deadline, l.polledAt+PollEvery)
	}
}

func (d *Driver) newBatch(l *line, now micros) *Batch {
	d.seq++
	return &Batch{
		Batch:    allocation.Batch{Node: d.engine.config.Node, Seq: d.seq, Now: d.engine.LedgerTime(now)},
		Deadline: now + micros(d.engine.timeout.Load()), id: d.seq, line: l, sent: now,
	}
}

// probe tries a line that is down. It writes to Redis, since one that is full or a replica can still be read.
func (d *Driver) probe(b *Batch, work *Work) {
	l := b.line
	if l.shard != nil {
		probes := allocation.Journal{Name: "probes", Tag: l.shard.tag, Capacity: 1, Evict: true}
		b.Journals = []allocation.JournalSync{{Journal: probes, Writes: []allocation.Entry{{Until: allocation.Second}}, Limit: 1}}
	}
	if l.path == ViaPeer {
		if l.peer = d.nextRelay(); l.peer == nil {
			l.Sent(b.id, b.sent)
			l.Failed(b.id, b.sent)
			return
		}
	}
	d.send(b, work)
}

func (d *Driver) sendParcel(b *Batch, from *backlog, work *Work) {
	b.parcel, b.backlog, from.sending = from.parcels[0], from, true
	b.Syncs, b.Receipt, b.Settled = b.parcel.Syncs, b.parcel.Receipt, b.parcel.Settled
	if b.parcel.Node != b.Node {
		b.Node, b.Seq = b.parcel.Node, b.parcel.Seq
	}
	d.send(b, work)
}

func (d *Driver) send(b *Batch, work *Work) {
	l := b.line
	switch l.Sent(b.id, b.sent); {
	case l.path == ToRedis:
		work.Batches = append(work.Batches, b)
	case l.path == ViaPeer:
		d.request(wire.Relay, b)
	case l.path == ToSelf:
		reply := d.apply(&b.Batch, b.sent)
		d.Complete(b, &reply, b.sent)
		work.Next = b.sent
	case b.parcel != nil && b.backlog != l.backlog:
		d.request(wire.Bequeath, b)
	default:
		d.request(wire.Apply, b)
	}
}

// load gives a batch all that is waiting for its line, and reports whether there was anything.
func (d *Driver) load(b *Batch) bool {
	l := b.line
	if l == d.homeLine(0) && d.heartbeat.due(b.sent) {
		d.beat(b)
	}
	d.poll(b)
	b.slots, b.Slots = d.engine.slots.Fill(&l.slots, schedule.MaxBatch, b.sent)
	if l.backlog.resent == 0 {
		d.fill(b)
		l.backlog.addReceipt(&b.Batch)
	}
	return !b.Empty()
}

func (d *Driver) fill(b *Batch) {
	queue, turn := &b.line.keys, &d.turn
	n := min(queue.Ready(), schedule.MaxBatch)
	b.Syncs, b.buckets = make([]allocation.Sync, 0, n), make([]*localbucket.Bucket, 0, n)
	var repeats []*localbucket.Bucket // a rule that was removed can still be reporting when it comes again
	b.flooded = queue.Fill(func(bucket *localbucket.Bucket, urgent bool) bool {
		if !d.table.Lock(bucket, b.sent, turn) {
			return false
		}
		defer turn.Unlock()
		switch {
		case !turn.Queued(): // it became urgent, and went ahead of this place
		case (urgent && !turn.Urgent()) || !turn.Reachable(): // its requests have stopped waiting, or its rule has changed
			d.enqueue(turn)
		case b.has(turn.ID()):
			repeats = append(repeats, bucket)
		default:
			d.board(b, turn)
			return true
		}
		return false
	})
	for _, bucket := range repeats {
		d.visit(bucket, b.sent, d.enqueue)
	}
}

func (b *Batch) has(key allocation.KeyID) bool {
	for i := range b.Syncs {
		if b.Syncs[i].Key == key {
			return true
		}
	}
	return false
}

func (d *Driver) board(b *Batch, turn *localbucket.Turn) {
	b.Syncs, b.buckets = append(b.Syncs, allocation.Sync{}), append(b.buckets, turn.Bucket())
	sync := &b.Syncs[len(b.Syncs)-1]
	if turn.Prepare(sync, b.Seq); sync.Report != 0 || sync.Count != 0 {
		d.counts.Reports++
	}
	sync.Meter = meterOf(turn, sync)
}

// busy reports whether a line has something to send, or on its way.
func (l *line) busy() bool {
	return !l.Down() && (l.keys.Len()+len(l.slots) > 0 || l.urgent || l.Busy())
}

// syncing reports whether any key has yet to have its turn with a ledger that answers.
func (d *Driver) syncing() bool {
	reachable := slices.ContainsFunc(d.routes[:], func(l *line) bool { return !l.Down() })
	return slices.ContainsFunc(d.lines, (*line).busy) || (reachable && d.recovery.underway())
}
