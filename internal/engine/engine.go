// Package engine takes every decision of a node: which requests pass, what to
// say to the ledger and when, whether Redis is down, and which peer stands in
// for it while it is.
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
	"github.com/weir/weir/internal/engine/denials"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/link"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/internal/override"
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

// Config sets up an Engine. No number may be negative, and no function may block or
// call the engine.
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
	// Name is the node's among its peers, or empty if it has no gossip.
	Name string
	// NoRedis says that the fleet has none, so that the nodes hold the ledger. A node that has
	// no gossip either is alone: it sends no heartbeats, and no rule's max_wait applies.
	NoRedis bool
	// Wake asks for a Step, from any goroutine and also from within one.
	Wake func()
	// OnOverride hears of each change to the overrides and bans in force, and OnBan of each
	// ban that this node makes. Either may be nil.
	OnOverride func(journal.Change, override.Entry)
	OnBan      func(override.Entry)
}

// An Engine decides a node's requests. It is safe for concurrent use.
type Engine struct {
	// Overrides and Bans are the node's copies of those journals. Changing them is part of
	// the Driver's work, and must not overlap with its calls.
	Overrides, Bans *journal.Replica

	config     Config
	table      *localbucket.Table
	slots      *inflight.Table
	queues     queues
	denials    *denials.Counter
	clock      link.Clock
	routes     [allocation.Tags + 1]atomic.Pointer[link.Line]
	banning    atomic.Bool // some rule has a ban
	standingIn atomic.Bool // some tag has a stand-in
	waiters    atomic.Int64
	closed     atomic.Bool
	nodes      atomic.Int64 // in the fleet, as last published
	// timeout is that of a batch, and patience the least that a rule waits, if it waits.
	timeout, patience atomic.Int64

	rulesMu  sync.Mutex
	versions map[*rule]*version // the policy's
	// rules also has those that were removed, for as long as anyone has a limiter of one.
	rules  map[string]weak.Pointer[rule]
	pinned []*rule // those that have had an override, and so must stay
}

// New returns an engine, and its driver, which wants its first Step at once.
func New(config Config) (*Engine, *Driver, error) {
	config.SyncInterval = cmp.Or(config.SyncInterval, DefaultSyncInterval)
	config.MaxWait = cmp.Or(config.MaxWait, DefaultMaxWait)
	config.MaxKeys = cmp.Or(config.MaxKeys, DefaultMaxKeys)
	if config.OnOverride == nil {
		config.OnOverride = func(journal.Change, override.Entry) {}
	}
	if config.OnBan == nil {
		config.OnBan = func(override.Entry) {}
	}
	nodes := max(config.ExpectedNodes, 1)
	fleet := localbucket.Fleet{Nodes: nodes, Clock: config.Clock, Alone: config.alone(), Seed: uint64(config.Node)}
	if fleet.Alone {
		fleet.Fraction, fleet.Until = 1, never
	}
	e := &Engine{
		config: config, rules: make(map[string]weak.Pointer[rule]),
		table: localbucket.NewTable(config.MaxKeys, &fleet, config.Wake), denials: denials.NewCounter(),
		queues: queues{byKey: make(map[queueID]*queue)},
	}
	e.slots = inflight.NewTable(inflight.Config{
		Alone: fleet.Alone, Wake: config.Wake, Down: func(tag int) bool { return e.routes[tag].Load().Down() },
	})
	e.clock.Guess(config.Clock)
	e.openJournals()
	e.nodes.Store(int64(nodes))
	if err := e.SetPolicy(config.Policy); err != nil {
		return nil, nil, err
	}
	return e, newDriver(e, fleet), nil
}

func (c *Config) alone() bool { return c.NoRedis && c.Name == "" }

// LedgerTime returns what the ledger's clock shows at an instant of the node's.
func (e *Engine) LedgerTime(now allocation.Micros) allocation.Micros { return now + e.clock.Ahead() }

// InFlight returns how many slots this node's requests hold, by rule.
func (e *Engine) InFlight() map[string]int64 { return e.slots.Running() }
