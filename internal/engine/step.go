package engine

import "github.com/weir/weir/allocation"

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
	work.Next = min(d.sweep(now), d.awaitSteady(now), d.checkForLoss(now), d.sendNotices(now, &work), d.engine.expireOverrides(now))
	work.Next = d.table.Attend(now, work.Next, d.enqueue)
	work.Next = min(work.Next, d.engine.slots.Attend(now, d.slotQueue))
	d.attendFollowers()
	for _, l := range d.lines {
		d.dispatch(l, now, &work)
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
