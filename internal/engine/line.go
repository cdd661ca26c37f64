package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/link"
	"github.com/weir/weir/internal/engine/rebalance"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
)

// steadyAfter is how long Redis must be back before outage shares are dropped.
const steadyAfter = 2500 * allocation.Millisecond

// A ledger is the far end of a line. It does not block, and sees to it that each batch
// comes back, once, through Complete or Fail.
type ledger interface{ send(b *Batch, work *Work) }

// redisLedger leaves the batch to whoever runs the engine, since only they can reach Redis.
type redisLedger struct{}

func (redisLedger) send(b *Batch, work *Work) { work.Batches = append(work.Batches, b) }

// An ownLedger is in this process.
type ownLedger struct {
	allocation.Ledger
	driver *Driver
}

func (l *ownLedger) send(b *Batch, work *Work) {
	if slices.ContainsFunc(b.Syncs, func(s allocation.Sync) bool { return s.Reset }) {
		b.Now++ // so that what came in the same microsecond is before it
	}
	reply := l.Apply(&b.Batch, b.Now)
	l.driver.Complete(b, &reply, b.sent)
	work.Next = b.sent
}

// A line is the way to one ledger, and all that waits for it.
type line struct {
	*link.Line
	ledger ledger
	shard  int

	keys     schedule.Queue[localbucket.Bucket]
	slots    inflight.Queue
	urgent   bool   // a follower cannot wait for the next poll
	polledAt micros // when every follower last had its turn
	notices  *journal.Feed

	bounded, approximate lossCheck
}

func newLine(far ledger) *line { return &line{Line: link.NewLine(), ledger: far, polledAt: -PollEvery} }

// SetShards says which primary serves each tag.
func (d *Driver) SetShards(shards allocation.Shards, now allocation.Micros) {
	old, oldRoutes := d.lines, d.routes
	d.lines = nil
	for tag, shard := range shards {
		same := func(l *line) bool { return l.shard == shard }
		i := slices.IndexFunc(d.lines, same)
		if i < 0 {
			i, d.lines = len(d.lines), append(d.lines, d.lineTo(shard, old))
			d.followNotices(d.lines[i], tag)
		}
		d.routes[tag] = d.lines[i]
		d.engine.routes[tag].Store(d.lines[i].Line)
	}
	if d.routes == oldRoutes {
		return
	}
	d.publishBreakers(now)
	for _, l := range old {
		if !slices.Contains(d.lines, l) {
			d.unfollow(l.notices)
		}
		d.clear(l, d.enqueue, now)
	}
	d.recovery.start(d.table)
}

func (d *Driver) lineTo(shard int, known []*line) *line {
	if i := slices.IndexFunc(known, func(l *line) bool { return l.shard == shard }); i >= 0 {
		return known[i]
	}
	l := newLine(redisLedger{})
	if l.shard = shard; d.engine.config.InProcess {
		l.ledger = &ownLedger{allocation.Ledger{MaxRecords: d.engine.config.MaxKeys}, d}
	}
	return l
}

// clear empties a line's queues, and hands each key that was waiting to requeue.
func (d *Driver) clear(l *line, requeue func(*localbucket.Turn), now micros) {
	d.engine.slots.Clear(&l.slots, now)
	for _, waiting := range l.keys.Clear() {
		d.visit(waiting, now, func(turn *localbucket.Turn) {
			if turn.Queued() {
				requeue(turn)
			}
		})
	}
}

func (d *Driver) publishBreakers(now micros) {
	for tag := range d.fleet.Down {
		d.fleet.Down[tag] = d.routes[tag].Down()
	}
	if slices.Contains(d.fleet.Down[:], true) {
		d.fleet.SteadyFrom = never
	} else if d.fleet.SteadyFrom == never {
		d.fleet.SteadyFrom = now + steadyAfter
	}
	d.publish()
}

// enqueue puts a key whose sync is due in line, or stalls it.
func (d *Driver) enqueue(turn *localbucket.Turn) {
	switch l := d.routes[turn.ID().Tag()]; {
	case l.Down():
		d.stall(turn)
	case l.keys.Add(turn.Plan().Rule(), turn.Bucket(), turn.Urgent()):
		turn.Enqueue()
	default:
		turn.Stall(rebalance.TickEvery)
		d.recovery.again = true
	}
}

func (d *Driver) stall(turn *localbucket.Turn) {
	d.rebalancer.Observe(turn.ID(), turn.Bucket(), turn.Stall(rebalance.TickEvery))
}

func (d *Driver) slotQueue(tag int) *inflight.Queue {
	if l := d.routes[tag]; !l.Down() {
		return &l.slots
	}
	return nil
}
