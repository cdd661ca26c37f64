package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/rebalance"
	"github.com/weir/weir/localbucket"
)

// A Driver does an engine's background work. Its methods must be called one at a
// time, and Step must follow each that changes anything.
type Driver struct {
	engine *Engine
	table  *localbucket.Table
	turn   localbucket.Turn
	fleet  localbucket.Fleet // as last published

	lines     []*line
	routes    [allocation.Tags + 1]*line
	seq       int64
	roundTrip micros

	followers []*follower
	denials   *journal.Feed // nil while no rule bans
	polls     int64

	heartbeat  heartbeat
	rebalancer *rebalance.Rebalancer
	recovery   recovery

	nextSweep, lastWork, nextNotices micros
	counts                           Counts
}

func newDriver(e *Engine, fleet localbucket.Fleet) *Driver {
	d := &Driver{engine: e, table: e.table, fleet: fleet}
	d.rebalancer = rebalance.New(fleet.Nodes, d.unspent)
	if d.heartbeat.hurry = !e.config.InProcess; e.config.InProcess {
		d.heartbeat.next = never
	}
	d.Follow(e.Overrides)
	d.Follow(e.Bans)
	d.SetShards(allocation.Shards{}, 0)
	return d
}

func (d *Driver) publish() {
	fleet := d.fleet
	d.table.Publish(&fleet)
	d.engine.nodes.Store(int64(fleet.Nodes))
}

// visit runs a function in a turn on a bucket, unless that has been evicted.
func (d *Driver) visit(b *localbucket.Bucket, now micros, do func(*localbucket.Turn)) {
	if d.table.Lock(b, now, &d.turn) {
		do(&d.turn)
		d.turn.Unlock()
	}
}

// Health is how the ledger has been behaving.
type Health struct {
	// Shards is how many Redis primaries there are, and ShardsDown how many of their
	// breakers are open. ShardsSlow answer later than some rule will wait.
	Shards, ShardsDown, ShardsSlow int
	// Rollbacks counts the times that the ledger was found to have lost data.
	Rollbacks int64
}

// Health returns the state of the shards.
func (d *Driver) Health() Health {
	health := Health{Shards: len(d.lines), Rollbacks: d.recovery.rollbacks}
	for _, l := range d.lines {
		if l.Down() {
			health.ShardsDown++
		} else if l.Quickest() > micros(d.engine.patience.Load()) {
			health.ShardsSlow++
		}
	}
	return health
}

// Counts is what approximate rules have had the driver do.
type Counts struct{ Reports, NoticesSent, NoticesReceived int64 }

// Stats is what an engine has done and seen.
type Stats struct {
	localbucket.Stats
	Health
	Counts
	// Nodes is the fleet's size, as far as this node knows.
	Nodes int
	// Fraction is its part of each allowance; Share, of a limit in an outage.
	Fraction, Share allocation.Fraction
	// Waiters is the requests that are waiting for the ledger, and Queued those that wait for room.
	Waiters, Queued int64
	// ClosedKeys is the keys of approximate rules that are closed.
	ClosedKeys int
}

// Stats returns the counts so far.
func (d *Driver) Stats(now allocation.Micros) Stats {
	stats := Stats{
		Stats: d.table.Stats(), Health: d.Health(), Counts: d.counts, Nodes: d.Nodes(), Share: d.fleet.Share,
		Waiters: d.engine.waiters.Load(), Queued: d.engine.queues.waiting.Load(), ClosedKeys: d.table.Closures().Closed(now),
	}
	if now < d.fleet.Until {
		stats.Fraction = d.fleet.Fraction
	}
	return stats
}

// Close starts to report all spending, return all leases and leave the fleet.
// Requests that need the ledger fall back from now on.
func (d *Driver) Close(now allocation.Micros) {
	if d.engine.closed.Swap(true) {
		return
	}
	d.engine.slots.Close(now)
	d.fleet.Closing, d.fleet.Until = true, 0
	d.publish()
	d.recovery.start(d.table)
	d.heartbeat.hurry = !d.engine.config.InProcess
}

// Drained reports, just after a Step, whether Close has done all it can.
func (d *Driver) Drained() bool {
	return d.engine.closed.Load() && !slices.ContainsFunc(d.lines, func(l *line) bool {
		return !l.Down() && (l.keys.Len()+len(l.slots) > 0 || l.urgent || l.Busy() || d.recovery.underway())
	})
}

// Awaiting reports whether a batch is on its way.
func (d *Driver) Awaiting() bool {
	return slices.ContainsFunc(d.lines, func(l *line) bool { return l.Busy() })
}

// Reachable reports whether the ledger with the overrides and bans is answering.
func (d *Driver) Reachable() bool { return !d.routes[allocation.ControlTag].Down() }

// Closed reports whether Close has been called.
func (d *Driver) Closed() bool { return d.engine.closed.Load() }

// Nodes returns the fleet's size, as far as this node knows.
func (d *Driver) Nodes() int {
	if d.Health().ShardsDown == 0 {
		return d.rebalancer.Roster()
	}
	return d.fleet.Nodes
}
