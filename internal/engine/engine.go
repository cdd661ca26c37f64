// Package engine takes every decision of a node: which requests pass, what to
// say to the ledger and when, whether Redis is down, and how to divide a limit
// with the peers while it is.
//
// It has no goroutine, clock or socket. Time is an argument, on the node's own
// monotonic clock. Package node runs it in real time and package sim in virtual
// time. Given the same calls, it does the same things.
//
// A node is two values. The [Engine] decides requests, from any goroutine. The
// [Driver] does the background work, one call at a time: batches, gossip and notices
// come out of [Driver.Step], and their answers go back in.
package engine

import (
	"cmp"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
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
	// Slots holds the requests in flight. Its own batches are the caller's to carry.
	Slots *inflight.Table
	// Hooks.Wake asks for a Step, from any goroutine and also from within one.
	Hooks localbucket.Hooks
}

// An Engine decides a node's requests. It is safe for concurrent use.
type Engine struct {
	config  Config
	table   *localbucket.Table
	routes  [allocation.Tags]atomic.Pointer[shardState]
	waiters atomic.Int64
	closed  atomic.Bool
	nodes   atomic.Int64 // in the fleet, as last published
	// timeout is that of a batch, and patience the least that a rule waits, if it waits.
	timeout, patience atomic.Int64

	rulesMu  sync.Mutex
	versions map[*rule]*version // the policy's
	// rules also has those that were removed, for as long as anyone has a limiter of one.
	rules map[string]weak.Pointer[rule]
}

// New returns an engine, and its driver, which wants its first Step at once.
func New(config Config) (*Engine, *Driver, error) {
	config.SyncInterval = cmp.Or(config.SyncInterval, DefaultSyncInterval)
	config.MaxWait = cmp.Or(config.MaxWait, DefaultMaxWait)
	nodes := max(config.ExpectedNodes, 1)
	fleet := localbucket.Fleet{
		Nodes: nodes, Share: 1 / fraction(nodes), Clock: config.Clock, Alone: config.InProcess, Seed: uint64(config.Node),
	}
	if config.InProcess {
		fleet.Fraction, fleet.Until = 1, never
	}
	e := &Engine{
		config: config, rules: make(map[string]weak.Pointer[rule]),
		table: localbucket.NewTable(cmp.Or(config.MaxKeys, DefaultMaxKeys), &fleet, config.Hooks),
	}
	e.nodes.Store(int64(nodes))
	if err := e.SetPolicy(config.Policy); err != nil {
		return nil, nil, err
	}
	return e, newDriver(e, fleet), nil
}
