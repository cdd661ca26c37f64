package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/localbucket"
)

// Complete takes in the ledger's reply to a batch, which it keeps.
func (d *Driver) Complete(b *Batch, reply *allocation.Reply, now allocation.Micros) {
	if b.client != nil {
		d.relaying--
		d.answer(*b.client, reply, now)
		return
	}
	e, l := d.engine, b.line
	queueing, wasDown := l.Answered(b.id, now)
	l.keys.Landed(b.flooded, queueing > min(micros(e.patience.Load()), e.config.MaxWait)/4)
	if wasDown {
		d.heartbeat.hurry = d.heartbeat.hurry || l == d.homeLine(0)
		d.reroute(now)
	}
	if b.parcel != nil {
		b.backlog.sending = false
		b.backlog.settle(b, e.config.Node)
		return
	}
	l.backlog.settle(b, e.config.Node)
	if l.path != ToSelf {
		d.averageRoundTrip(now - b.sent)
	}
	if l == d.routes[allocation.ControlTag] && l.path != ToSelf {
		d.observeClock(reply.Now, b.sent, now)
	}
	if b.Heartbeat != nil {
		d.takeMembership(&reply.Membership, b.sent, now)
	}
	b.completeFollowers(reply.Pages, now)
	if slices.ContainsFunc(b.Slots, func(r allocation.SlotReport) bool { return !l.sameLedger(d.routes[r.Key.Tag()]) }) {
		e.slots.Fail(b.slots, now) // the grants of a ledger that has moved are void
	} else {
		e.slots.Complete(b.slots, b.Slots, reply.Grants, now)
	}
	d.completeKeys(b, reply.Results, now)
}

// observeClock has new keys go by the fleet's clock from its first answer on.
func (d *Driver) observeClock(instant, sent, now micros) {
	if d.engine.clock.Observe(instant, sent, now); !d.knowsClock {
		d.knowsClock, d.fleet.Clock = true, d.engine.clock.Ahead()
		d.publish()
	}
}

func (b *Batch) completeFollowers(pages []allocation.Page, now micros) {
	for i, f := range b.followers {
		if f.waiting = false; pages[i].Failed {
			b.line.pageSize = max(b.Journals[i].Limit/8, 1)
			f.Fail()
		} else {
			b.line.pageSize = min(b.line.pageSize+1, journal.PageSize)
			f.Complete(&b.Journals[i], &pages[i], now)
		}
	}
}

func (d *Driver) completeKeys(b *Batch, results []allocation.Result, now micros) {
	shard := b.line.shard
	for i, bucket := range b.buckets {
		d.visit(bucket, now, func(turn *localbucket.Turn) {
			if turn.Complete(&results[i]) && shard != nil {
				shard.watch(turn, results[i].Revision)
			}
		})
		if shard != nil {
			d.noticeRollback(b.Syncs[i].Revision, &results[i])
		}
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
	if b.client != nil {
		d.relaying--
		d.answer(*b.client, nil, now)
		return
	}
	l := b.line
	l.keys.Landed(b.flooded, true)
	if b.parcel != nil {
		b.backlog.sending = false
	} else if b.Receipt != 0 {
		l.backlog.resend(&b.Batch)
	}
	if b.Heartbeat != nil {
		d.heartbeat.waiting = false
	}
	if l.Failed(b.id, now) {
		d.lose(l, now)
	}
	for _, f := range b.followers {
		f.waiting = false
		f.Fail()
	}
	d.engine.slots.Fail(b.slots, now)
	for _, bucket := range b.buckets {
		d.visit(bucket, now, giveUp)
	}
}

// lose follows the opening of a line's breaker.
func (d *Driver) lose(l *line, now micros) {
	switch l.path {
	case ToRedis:
		l.shard.relay.Trip() // it may have been idle for long
	case ToPeer:
		l.peer.failingAt = now
	}
	if l.shard == d.homes[0] {
		d.census.RosterLost()
	}
	d.reroute(now)
	d.clear(l, d.enqueue, now)
}

// giveUp has a key whose sync failed try again at once if it has a ledger, and otherwise stalls it.
func giveUp(turn *localbucket.Turn) {
	if turn.Reachable() {
		turn.Retry()
	} else {
		turn.Stall()
	}
}
