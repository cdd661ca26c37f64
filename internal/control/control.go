// Package control is the operator's side of a node: overrides and shadow set at run
// time, bans, and questions about the whole fleet.
//
// All of it passes through journals in Redis, which a goroutine polls twice a second with
// one command. Decisions read only the node's copy. Nodes of the first release never
// look at these keys, so they apply none of it and answer no question.
package control

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/control/denials"
	"github.com/weir/weir/internal/control/journal"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

const (
	// PollEvery is how often a node asks Redis whether any journal has changed.
	PollEvery = 500 * time.Millisecond
	// pollTimeout ends a poll that is slow. The next one goes on from where it was.
	pollTimeout = 2 * time.Second
	// fleetBudget is how many bans, restored overrides or denied keys the whole fleet sends
	// to Redis in one round of polls, of each kind.
	fleetBudget = 2048

	maxOverrides, maxBans = 250_000, 100_000
)

// The journals. Bans have their own, so no number of them can displace an override.
var (
	overridesJournal = journal.Journal{Name: "overrides", Capacity: maxOverrides, Keep: 24 * time.Hour}
	bansJournal      = journal.Journal{Name: "bans", Capacity: maxBans, Evict: true, Keep: time.Minute}
	denialsJournal   = journal.Journal{Name: "denials", Capacity: 512, Evict: true}
	questionsJournal = journal.Journal{Name: "questions", Capacity: 16, Evict: true}
)

// Config is what a Control needs of its node.
type Config struct {
	Engine *engine.Engine
	// Epoch is the zero of the engine's clock.
	Epoch time.Time
	// Redis is nil for a node that limits alone.
	Redis  redis.UniversalClient
	Prefix string
	Log    *slog.Logger
	// Fleet returns the number of nodes, and whether any of Redis is within reach.
	Fleet func() (nodes int, reachable bool)
}

// A Control is safe for concurrent use.
type Control struct {
	config Config
	name   [8]byte // tells this node's messages from the others'
	clock  *journal.Clock
	store  *journal.Store // nil without Redis
	rules  atomic.Pointer[ruleSet]

	overrides, bans *journal.Replica
	denials         *denials.Counter
	// loaded says that the overrides have been read once. Changes are logged from then on.
	loaded    atomic.Bool
	failure   atomic.Pointer[error] // of the last poll
	banned    atomic.Int64
	banLogged atomic.Int64 // when a ban was last logged, on the node's clock

	enginesMu sync.Mutex
	engines   map[string]engine.Overrides // by rule

	// The rest belongs to Run.
	denialsRead, questionsRead journal.Cursor
	polls                      int
}

// A ruleSet is the rules of the policy in force.
type ruleSet struct {
	byName map[string]*rule
	since  allocation.Micros
}

type rule struct {
	*policy.Rule
	activity *activity.Recorder
}

// New does no I/O. Call SetPolicy before anything else, and Run if there is a Redis.
func New(config Config) *Control {
	c := &Control{config: config, clock: journal.NewClock(config.Epoch), denials: denials.NewCounter(), engines: map[string]engine.Overrides{}}
	for i := range c.name {
		c.name[i] = byte(rand.Uint32())
	}
	if config.Redis != nil {
		c.store = journal.NewStore(config.Redis, config.Prefix, c.clock)
	}
	c.loaded.Store(c.store == nil)
	c.banLogged.Store(-int64(allocation.Second))
	c.overrides = journal.NewReplica(overridesJournal, c.store, c.clock, c.onOverride)
	c.bans = journal.NewReplica(bansJournal, c.store, c.clock, c.onBan)
	return c
}

// SetPolicy follows the engine to a policy, which must not change afterwards. recorder
// returns the activity of one of its rules.
func (c *Control) SetPolicy(p *policy.Policy, recorder func(rule string) *activity.Recorder) {
	set := &ruleSet{byName: make(map[string]*rule, len(p.Rules)), since: c.clock.Local()}
	for i := range p.Rules {
		set.byName[p.Rules[i].Name] = &rule{&p.Rules[i], recorder(p.Rules[i].Name)}
	}
	c.rules.Store(set)
}

// rule returns nil if the policy has no such rule.
func (c *Control) rule(name string) *rule { return c.rules.Load().byName[name] }

func (c *Control) engineFor(rule string) engine.Overrides {
	c.enginesMu.Lock()
	defer c.enginesMu.Unlock()
	o, exists := c.engines[rule]
	if !exists {
		o = c.config.Engine.Overrides(rule)
		c.engines[rule] = o
	}
	return o
}

// Close stops the timers. What is in force stays so.
func (c *Control) Close() {
	c.overrides.Close()
	c.bans.Close()
}

// Run follows Redis until ctx ends.
func (c *Control) Run(ctx context.Context) {
	ticker := time.NewTicker(PollEvery)
	defer ticker.Stop()
	for {
		// While Redis is out of reach, the engine's probes are enough.
		if nodes, reachable := c.config.Fleet(); reachable {
			if err := c.poll(ctx, max(nodes, 1)); ctx.Err() == nil {
				c.noteResult(err)
			}
		} else {
			c.failure.Store(new(ErrUnavailable))
			c.denials.Report(0)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (c *Control) poll(ctx context.Context, nodes int) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	c.polls++
	heads, err := c.store.Heads(ctx, overridesJournal, questionsJournal, denialsJournal, bansJournal)
	if err != nil {
		return err
	}
	budget := max(fleetBudget/nodes, 1)
	overridesErr := c.overrides.Sync(ctx, heads[0], budget)
	if overridesErr == nil && !c.loaded.Swap(true) && c.overrides.Len() > 0 {
		c.config.Log.Info("weir: overrides loaded", "count", c.overrides.Len())
	}
	return errors.Join(overridesErr, c.answerQuestions(ctx, heads[1]), c.shareDenials(ctx, heads[2], nodes), c.bans.Sync(ctx, heads[3], budget))
}

// noteResult logs only what Redis refused. The node logs outages itself.
func (c *Control) noteResult(err error) {
	if err == nil {
		c.failure.Store(nil)
		return
	}
	before := c.failure.Swap(&err)
	if _, refused := errors.AsType[redis.Error](err); refused && before == nil {
		c.config.Log.Warn("weir: cannot follow overrides and bans; those in force stay", "error", err)
	}
}

// Stats is what a node has in force, and how current that is.
type Stats struct {
	Overrides, Bans int
	// Shadows names the rules that were switched to shadow at run time.
	Shadows []string
	// Err says why changes from other nodes may be missing.
	Err error
}

// Stats does no I/O.
func (c *Control) Stats() Stats {
	stats := Stats{Overrides: c.overrides.Len(), Bans: c.bans.Len()}
	for name := range c.rules.Load().byName {
		if _, on := c.overrides.Get(shadowID(name)); on {
			stats.Shadows = append(stats.Shadows, name)
		}
	}
	slices.Sort(stats.Shadows)
	stats.Overrides = max(stats.Overrides-len(stats.Shadows), 0)
	if err := c.failure.Load(); err != nil {
		stats.Err = *err
	}
	return stats
}
