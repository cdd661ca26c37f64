// Package engine takes every decision of a node: which requests pass, what to
// say to the ledger and when, whether Redis is down, and how to divide a limit
// with the peers while it is.
//
// It has no goroutine, clock or socket. Time is an argument, on the node's own
// monotonic clock; batches and gossip come out of [Engine.Step], and their
// answers go back in. Package node runs it in real time and package sim in
// virtual time. Given the same calls, it does the same things.
//
// Its methods are of two kinds. Those that decide requests are safe for
// concurrent use. Those marked "driver" must be called one at a time, and Step
// must follow them.
package engine

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

type (
	micros   = allocation.Micros
	tokens   = allocation.Tokens
	fraction = allocation.Fraction
)

const never = allocation.Never

// Defaults for a Config's zero fields.
const (
	DefaultSyncInterval = 200 * allocation.Millisecond
	DefaultMaxWait      = 20 * allocation.Millisecond
	DefaultMaxKeys      = 1_000_000
)

// Config sets up an Engine. No number may be negative.
type Config struct {
	Policy *policy.Policy
	// Node must differ between nodes, and between starts of one.
	Node                  allocation.NodeID
	SyncInterval, MaxWait allocation.Micros
	MaxKeys               int
	// ExpectedNodes is the fleet's size until Redis or gossip knows better.
	ExpectedNodes int
	// Clock is a guess of the ledger's clock less the node's. It only places
	// windows for requests that come before Redis has ever answered.
	Clock allocation.Micros
	// InProcess says that the ledger is this node's alone, and cannot fail or be
	// slow. There are then no heartbeats, and no rule's max_wait applies.
	InProcess bool
	// Hooks.Wake asks for a Step, from any goroutine and also from within one.
	Hooks localbucket.Hooks
}

// An Engine is one node.
type Engine struct {
	config  Config
	table   *localbucket.Table
	routes  [allocation.Tags]atomic.Pointer[shard]
	waiters atomic.Int64
	closed  atomic.Bool
	timeout atomic.Int64 // of a batch

	rulesMu sync.Mutex
	rules   map[string]*rule

	// The rest belongs to the driver.
	fleet     localbucket.Fleet // as last published
	shards    []*shard
	seq       int64
	roundTrip micros
	heart     heart
	peers     peers
	balance   balancer
	backlog   backlog
	nextSweep micros
	lastWork  micros
	rollbacks int64
	turn      localbucket.Turn
}

// Health is how the ledger has been behaving.
type Health struct {
	// Shards is how many Redis primaries there are; ShardsDown, how many of
	// their breakers are open.
	Shards, ShardsDown int
	// Rollbacks counts the times that the ledger was found to have lost data.
	Rollbacks int64
}

// Stats is what an engine has done and seen.
type Stats struct {
	localbucket.Stats
	Health
	// Nodes is the fleet's size, as far as this node knows.
	Nodes int
	// Fraction is its part of each allowance; Share, of a limit in an outage.
	Fraction, Share allocation.Fraction
	// Waiters is the requests that are waiting for the ledger.
	Waiters int64
}

// New returns an engine that wants its first Step at once.
func New(config Config) (*Engine, error) {
	config.SyncInterval = cmp.Or(config.SyncInterval, DefaultSyncInterval)
	config.MaxWait = cmp.Or(config.MaxWait, DefaultMaxWait)
	nodes := max(config.ExpectedNodes, 1)
	e := &Engine{
		config: config,
		rules:  make(map[string]*rule),
		fleet:  localbucket.Fleet{Nodes: nodes, Share: 1 / fraction(nodes), Clock: config.Clock},
		peers:  peers{registered: nodes, lapsesAt: never},
	}
	if config.InProcess {
		e.fleet.Fraction, e.fleet.Until, e.heart.next = 1, never, never
	}
	fleet := e.fleet
	e.table = localbucket.NewTable(cmp.Or(config.MaxKeys, DefaultMaxKeys), &fleet, config.Hooks)
	e.SetShards([allocation.Tags]int{}, 0)
	if err := e.SetPolicy(config.Policy); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Engine) publish() {
	fleet := e.fleet
	e.table.Publish(&fleet)
}

// Health returns the state of the breakers. Driver.
func (e *Engine) Health() Health {
	health := Health{Shards: len(e.shards), Rollbacks: e.rollbacks}
	for _, s := range e.shards {
		if s.down.Load() {
			health.ShardsDown++
		}
	}
	return health
}

// Stats returns the counts so far. Driver.
func (e *Engine) Stats(now allocation.Micros) Stats {
	stats := Stats{Stats: e.table.Stats(), Health: e.Health(), Nodes: e.fleet.Nodes, Share: e.fleet.Share, Waiters: e.waiters.Load()}
	if now < e.fleet.Until {
		stats.Fraction = e.fleet.Fraction
	}
	return stats
}

// Close starts to report all spending, return all leases and leave the fleet.
// Requests that need the ledger fall back from now on. Driver.
func (e *Engine) Close() {
	if e.closed.Swap(true) {
		return
	}
	e.fleet.Closing, e.fleet.Until = true, 0
	e.publish()
	e.backlog.start(e.table, false)
	if !e.config.InProcess {
		e.heart.next = 0
	}
}

// Drained reports, just after a Step, whether Close has done all it can. Driver.
func (e *Engine) Drained() bool {
	for _, s := range e.shards {
		if !s.down.Load() && len(s.queue)+len(s.flights)+len(e.backlog.buckets) > 0 {
			return false
		}
	}
	return e.closed.Load()
}

// Awaiting reports whether a batch is on its way. Driver.
func (e *Engine) Awaiting() bool {
	for _, s := range e.shards {
		if len(s.flights) > 0 {
			return true
		}
	}
	return false
}
