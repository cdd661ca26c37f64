package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/wire"
)

// Each sweep looks at a fixed number of keys, however many there are.
const (
	sweepEvery   = allocation.Second
	sweepSize    = 1024
	longestSleep = 3600 * allocation.Second
)

// Work is what a Step wants done.
type Work struct {
	// Batches are for Redis.
	Batches []*Batch
	// Messages are for peers.
	Messages []Message
	// Notices are messages for ReceiveNotices on every other node, by way of Redis, with NoticeCount
	// notices in all. They may be lost.
	Notices     [][]byte
	NoticeCount int
	// Next is when to Step again, unless Wake is called first.
	Next allocation.Micros
}

// Step does all that is due.
func (d *Driver) Step(now allocation.Micros) Work {
	var work Work
	if d.expireRequests(now); now >= d.rerouteAt {
		d.reroute(now)
	}
	d.recover(now)
	work.Next = min(d.sweep(now), d.awaitSteady(now), d.checkForLoss(now), d.handOver(now), d.engine.expireOverrides(now))
	work.Next = d.table.Attend(now, min(work.Next, d.sendNotices(now, &work), d.nextReport(now)), dispatcher{d})
	work.Next = min(work.Next, d.engine.slots.Attend(now, d.slotQueue))
	d.attendFollowers()
	d.bequeath(now)
	for _, l := range d.lines {
		d.dispatch(l, now, &work)
	}
	if d.farewell { // behind the first records, which their new holders should have before any request
		d.farewell = false
		d.broadcast(&wire.Message{Kind: wire.Status}, func(*peer) bool { return true }, now)
	}
	if work.Next = min(work.Next, d.expireRequests(now), d.rerouteAt); d.recovery.underway() {
		work.Next = min(work.Next, max(now+recoveryPause, d.recovery.notBefore))
	}
	work.Batches, work.Messages = append(work.Batches, d.relays...), d.outgoing
	d.relaying, d.relays, d.outgoing = d.relaying+len(d.relays), nil, nil
	return work
}

// sweep drops idle keys, and returns when to do so again. Sweeps grow rare when
// nothing happens, which lets a node without heartbeats sleep through a test's
// virtual months.
func (d *Driver) sweep(now micros) micros {
	d.table.Closures().Expire(now)
	if now < d.nextSweep { // something else brought on this step
		d.lastWork, d.nextSweep = now, min(d.nextSweep, now+sweepEvery)
		return d.nextSweep
	}
	if d.table.Sweep(now, sweepSize) > 0 {
		d.lastWork = now
	}
	d.nextSweep = now + min(max((now-d.lastWork)/16, sweepEvery), longestSleep)
	return d.nextSweep
}
