package engine

import (
	"github.com/weir/weir/allocation"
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

	shards    []*shard
	routes    [allocation.Tags]*shard
	seq       int64
	roundTrip micros

	heartbeat  heartbeat
	rebalancer *rebalance.Rebalancer
	recovery   recovery

	nextSweep, lastWork, nextNotices micros
	counts                           Counts
}

func newDriver(e *Engine, fleet localbucket.Fleet) *Driver {
	d := &Driver{engine: e, table: e.table, fleet: fleet}
	d.rebalancer = rebalance.New(fleet.Nodes, d.unspent)
	if e.config.InProcess {
		d.heartbeat.next = never
	}
	d.SetShards([allocation.Tags]int{}, 0)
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
	health := Health{Shards: len(d.shards), Rollbacks: d.recovery.rollbacks}
	for _, s := range d.shards {
		if s.down.Load() {
			health.ShardsDown++
		} else if s.quickest.Load() > d.engine.patience.Load() {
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
	// Waiters is the requests that are waiting for the ledger.
	Waiters int64
	// ClosedKeys is the keys of approximate rules that are closed.
	ClosedKeys int
}

// Stats returns the counts so far.
func (d *Driver) Stats(now allocation.Micros) Stats {
	stats := Stats{
		Stats: d.table.Stats(), Health: d.Health(), Counts: d.counts, Nodes: d.fleet.Nodes, Share: d.fleet.Share,
		Waiters: d.engine.waiters.Load(), ClosedKeys: d.table.Closures().Closed(now),
	}
	if now < d.fleet.Until {
		stats.Fraction = d.fleet.Fraction
	}
	if stats.ShardsDown == 0 {
		stats.Nodes = d.rebalancer.Roster()
	}
	return stats
}

// Close starts to report all spending, return all leases and leave the fleet.
// Requests that need the ledger fall back from now on.
func (d *Driver) Close() {
	if d.engine.closed.Swap(true) {
		return
	}
	d.fleet.Closing, d.fleet.Until = true, 0
	d.publish()
	d.recovery.start(d.table)
	if !d.engine.config.InProcess {
		d.heartbeat.next = 0
	}
}

// Drained reports, just after a Step, whether Close has done all it can.
func (d *Driver) Drained() bool {
	for _, s := range d.shards {
		if !s.down.Load() && (s.queue.Len()+len(s.flights) > 0 || d.recovery.underway()) {
			return false
		}
	}
	return d.engine.closed.Load()
}

// Awaiting reports whether a batch is on its way.
func (d *Driver) Awaiting() bool {
	for _, s := range d.shards {
		if len(s.flights) > 0 {
			return true
		}
	}
	return false
}
