// Package control is the operator's side of a node: it sets overrides and shadow at run
// time, lists them with the bans, and puts questions to the whole fleet.
//
// All of it passes through the ledger's journals, on the engine's link. Package engine
// puts the overrides in force; this one waits for answers, and logs.
package control

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// ErrUnavailable is the cause of a change or a question that the ledger did not take.
var ErrUnavailable = journal.ErrUnanswered

// Config is what a Control needs of its node.
type Config struct {
	// Drive calls the engine's driver, and has a Step follow.
	Drive func(func(*engine.Driver))
	// Now reads the engine's clock.
	Now func() allocation.Micros
	// Alone says that the node has no fleet to ask.
	Alone bool
	Log   *slog.Logger
}

// A Control is safe for concurrent use.
type Control struct {
	config Config
	engine *engine.Engine
	rules  atomic.Pointer[ruleSet]

	banned    atomic.Int64
	banLogged atomic.Int64 // when a ban was last logged, on the node's clock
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

// New returns a Control whose OnOverride and OnBan are for an engine's Config. Call
// SetPolicy and Start before anything else.
func New(config Config) *Control {
	c := &Control{config: config}
	c.banLogged.Store(-int64(allocation.Second))
	return c
}

// Start has the node answer the fleet's questions.
func (c *Control) Start(e *engine.Engine) {
	c.engine = e
	c.config.Drive(func(d *engine.Driver) {
		d.Follow(journal.NewFeed(questionsJournal(), c.onQuestion))
		e.Overrides.Update(func(err error) {
			if count := e.Overrides.Len(); err == nil && count > 0 {
				c.config.Log.Info("weir: overrides loaded", "count", count)
			}
		})
	})
}

// SetPolicy follows the engine to a policy, which must not change afterwards. recorder
// returns the activity of one of its rules.
func (c *Control) SetPolicy(p *policy.Policy, recorder func(rule string) *activity.Recorder) {
	set := &ruleSet{byName: make(map[string]*rule, len(p.Rules)), since: c.config.Now()}
	for i := range p.Rules {
		set.byName[p.Rules[i].Name] = &rule{&p.Rules[i], recorder(p.Rules[i].Name)}
	}
	c.rules.Store(set)
}

// rule returns nil if the policy has no such rule.
func (c *Control) rule(name string) *rule { return c.rules.Load().byName[name] }

// OnOverride logs a change, unless it is from the node's first reading of the overrides.
func (c *Control) OnOverride(change journal.Change, e override.Entry) {
	switch {
	case e.Kind == override.Ban && change == journal.Removed:
		c.config.Log.Info("weir: ban lifted", e.Attrs()...)
	case e.Kind != override.Ban && c.engine.Overrides.Loaded():
		verb := map[journal.Change]string{journal.Started: "set", journal.Removed: "removed", journal.Expired: "expired"}[change]
		c.config.Log.Info("weir: override "+verb, e.Attrs()...)
	}
}

// OnBan logs a ban, but at most one a second: a flood of bans must not become a flood of the log.
func (c *Control) OnBan(e override.Entry) {
	total, last, now := c.banned.Add(1), c.banLogged.Load(), int64(c.config.Now())
	if now-last >= int64(allocation.Second) && c.banLogged.CompareAndSwap(last, now) {
		c.config.Log.Info("weir: key banned", append(e.Attrs(), "bans_since_start", total)...)
	}
}

// await starts something on the driver, and waits until that calls done or ctx ends.
func (c *Control) await(ctx context.Context, start func(d *engine.Driver, done func(error))) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	c.config.Drive(func(d *engine.Driver) {
		if d.Closed() {
			result <- ErrUnavailable
		} else {
			start(d, func(err error) { result <- err })
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stats is what a node has in force.
type Stats struct {
	Overrides, Bans int
	// Shadows names the rules that were switched to shadow at run time.
	Shadows []string
}

// Stats does no I/O.
func (c *Control) Stats() Stats {
	stats := Stats{Overrides: c.engine.Overrides.Len(), Bans: c.engine.Bans.Len()}
	for name := range c.rules.Load().byName {
		if _, on := c.engine.Overrides.Get(override.ShadowID(name)); on {
			stats.Shadows = append(stats.Shadows, name)
		}
	}
	slices.Sort(stats.Shadows)
	stats.Overrides = max(stats.Overrides-len(stats.Shadows), 0)
	return stats
}
