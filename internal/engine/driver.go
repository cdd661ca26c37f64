package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/census"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/wire"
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
	homes     [allocation.Tags + 1]*shard // nil without Redis
	routes    [allocation.Tags + 1]*line
	lines     []*line // those that may have work
	nowhere   *line   // for a fleet without Redis, until the node has met it
	rerouteAt micros
	// metHolders says that the node has met as many holders as its peers spoke of. If one
	// then leaves, their count is stale, and no reason to wait for another.
	metHolders bool
	seq        int64
	roundTrip  micros
	knowsClock bool // the ledger with the fleet's clock has answered

	// deaf says that a batch to a peer has timed out, with no word from any peer since it was sent.
	deaf    bool
	heardAt micros

	self      *peer
	peers     []*peer // by name
	census    *census.Census
	decoder   wire.Decoder
	outgoing  []Message
	requests  []*Batch // that peers have yet to answer, oldest first
	relays    []*Batch // of peers, for the next Step
	relaying  int      // how many more are on their way to Redis
	relayedAt micros   // when the last came

	ledger       allocation.Ledger // the node's own
	ledgerUsedAt micros
	handover     handover
	bequeathed   bool
	farewell     bool // the peers have yet to hear that the node is closing

	followers []*follower
	notices   *journal.Feed // for a fleet without Redis; otherwise each shard has one
	denials   *journal.Feed // nil while no rule bans
	reports   int64         // of denials

	heartbeat heartbeat
	recovery  recovery

	nextSweep, lastWork, nextNotices micros
	counts                           Counts
}

func newDriver(e *Engine, fleet localbucket.Fleet) *Driver {
	d := &Driver{
		engine: e, table: e.table, fleet: fleet, census: census.New(fleet.Nodes),
		self: newPeer(e.config.Name, ToSelf, 0), nowhere: newLine(NoPath, new(backlog)),
		ledger: allocation.Ledger{MaxRecords: e.config.MaxKeys}, ledgerUsedAt: never,
	}
	d.self.Born, d.self.warmAt = e.config.Clock, WarmUp
	d.nowhere.Trip()
	if d.heartbeat.hurry = !e.config.alone(); e.config.alone() {
		d.heartbeat.next = never
	}
	d.Follow(e.Overrides)
	d.Follow(e.Bans)
	if e.config.NoRedis {
		d.notices = d.newNoticeFeed(allocation.ControlTag)
		d.reroute(0)
	} else {
		d.SetShards(allocation.Shards{}, 0)
	}
	d.recovery.notBefore, d.handover.at, d.handover.again = 0, never, never
	return d
}

func (d *Driver) publish() {
	fleet := d.fleet
	d.table.Publish(&fleet)
	d.engine.standingIn.Store(slices.ContainsFunc(fleet.Places[:], func(p localbucket.Place) bool { return p.StandIn }))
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
	// Tags counts those of keys, by the path to their ledger.
	Tags [ToSelf + 1]int
	// Rollbacks counts the times that the ledger was found to have lost data.
	Rollbacks int64
}

// Health returns the state of the shards and the routes.
func (d *Driver) Health() Health {
	health := Health{Shards: len(d.shards), Rollbacks: d.recovery.rollbacks}
	for _, s := range d.shards {
		if s.direct.Down() {
			health.ShardsDown++
		} else if s.direct.Quickest() > micros(d.engine.patience.Load()) {
			health.ShardsSlow++
		}
	}
	for _, l := range d.routes[:allocation.Tags] {
		if l.Down() {
			health.Tags[NoPath]++
		} else {
			health.Tags[l.path]++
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
	// Fraction is its part of each allowance.
	Fraction allocation.Fraction
	// Records is the keys in the node's own ledger.
	Records int
	// Waiters is the requests that are waiting for the ledger, and Queued those that wait for room.
	Waiters, Queued int64
	// ClosedKeys is the keys of approximate rules that are closed.
	ClosedKeys int
}

// Stats returns the counts so far.
func (d *Driver) Stats(now allocation.Micros) Stats {
	stats := Stats{
		Stats: d.table.Stats(), Health: d.Health(), Counts: d.counts, Nodes: d.Nodes(), Records: d.ledger.Len(),
		Waiters: d.engine.waiters.Load(), Queued: d.engine.queues.waiting.Load(), ClosedKeys: d.table.Closures().Closed(now),
	}
	if now < d.fleet.Until {
		stats.Fraction = d.fleet.Fraction
	}
	return stats
}

// Close starts to report all spending, return all leases, hand over the node's part of the
// ledger and leave the fleet. Requests that need the ledger fall back from now on.
func (d *Driver) Close(now allocation.Micros) {
	if d.engine.closed.Swap(true) {
		return
	}
	d.engine.slots.Close(now)
	d.fleet.Closing, d.fleet.Until = true, 0
	d.reroute(now)
	d.recovery.start(d.table)
	d.heartbeat.hurry, d.farewell = !d.engine.config.alone(), true
}

// Drained reports, just after a Step, whether Close has done all it can.
func (d *Driver) Drained() bool { return d.Closed() && !d.syncing() && len(d.handover.keys) == 0 }

// Unreported reports, once Drained, whether Redis may never hear of some of the node's spending.
func (d *Driver) Unreported() bool {
	return slices.ContainsFunc(d.shards, func(s *shard) bool { return len(s.backlog.parcels) > 0 || d.routes[s.tag].Down() })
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
	if !d.redisDown() {
		return d.census.Roster()
	}
	return d.fleet.Nodes
}
