package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

type micros = allocation.Micros

// Bounds on a Config.
const (
	maxNodes    = 10_000
	maxSlots    = 20_000
	maxDuration = 10 * 366 * policy.Day
	maxSetting  = time.Hour // of a sync interval, a wait or a latency
)

// Config describes a run. Rule and Traffic are required.
type Config struct {
	// Rule needs no name. Without Match, it applies to every request, and one
	// over the limit counts as denied, whatever the rule's OnBreach.
	Rule policy.Rule
	// Plan, if set, names the plan of Rule that applies to every key.
	Plan    string
	Traffic Traffic
	Faults  []Fault

	// Match, if set, does a gateway's part: it appends to checks one for each rule
	// that applies to a request, which it gets with its index in the traffic. Plan
	// is then not used, and a rule that shadows or degrades denies nothing. Several
	// runs may call it at once.
	Match func(checks []Check, index int, r Request) []Check
	// MoreRules stand beside Rule, for Match to name.
	MoreRules []policy.Rule

	// Nodes is the fleet's size. Zero means 1. Nodes are numbered from 1.
	Nodes int
	// SyncInterval and MaxWait are as for a real node; zero means its default.
	// To never wait, set Rule.MaxWait to zero.
	SyncInterval, MaxWait time.Duration
	// RTT is the round trip to Redis and between nodes, give or take a tenth.
	// Zero means 1 ms.
	RTT time.Duration
	// NodeRTTs, if set, replaces RTT with round trips that the nodes take in turn,
	// from node 1. Between two nodes the longer of theirs counts.
	NodeRTTs []time.Duration
	// Shards is how many Redis primaries share the keys. Zero means 1.
	Shards int
	// MaxKeys is as for a real node; zero means its default.
	MaxKeys int
	// Queue has requests wait as in a gateway: in the queue of a rule with on_breach: delay,
	// and for a leaky bucket. The exact limiter has no queue, and denies them.
	Queue bool
	// NoGossip leaves each node to its rule's OnOutage while Redis is down.
	NoGossip bool
	// NoRedis is a fleet that has none, whose nodes hold the ledger among them.
	NoRedis bool
	// Uptime, if set, is how long the last node has run when the load starts, so zero is
	// a fleet that was just deployed. It matters because allowances start empty. Nil
	// means until they are full, but at most 4,000 seconds divided by Nodes.
	Uptime *time.Duration

	Seed uint64
	// Start is Redis's time when the load starts, which places windows and
	// calendar quotas. Zero means the start of 2029, a Monday, in UTC.
	Start time.Time
	// Slot is the timeline's resolution. Zero picks one for up to 300 slots.
	Slot time.Duration
	// Progress, if set, is called often with the part of the run that is done,
	// from 0 to 1.
	Progress func(done float64)
}

// complete returns c with its defaults filled in, or its first fault.
func (c Config) complete() (Config, error) {
	if c.Rule.Name = cmp.Or(c.Rule.Name, "simulated"); c.Match == nil {
		c.Rule.OnBreach = policy.Reject
	}
	c.Nodes, c.RTT = cmp.Or(c.Nodes, 1), cmp.Or(c.RTT, time.Millisecond)
	if len(c.NodeRTTs) > 0 {
		c.RTT = slices.Max(c.NodeRTTs)
	}
	c.SyncInterval = cmp.Or(c.SyncInterval, engine.DefaultSyncInterval.Duration())
	c.MaxWait = cmp.Or(c.MaxWait, engine.DefaultMaxWait.Duration())
	c.Start = c.StartTime()
	if err := cmp.Or(c.checkRule(), c.checkFleet(), c.checkFaults()); err != nil {
		return c, err
	}
	if err := c.Traffic.complete(c.fleetSize()); err != nil {
		return c, err
	}
	c.Slot = cmp.Or(c.Slot, slotFor(c.Traffic.Duration))
	shortest := max(c.Traffic.Duration/maxSlots, time.Microsecond)
	return c, within("timeline slot", c.Slot, shortest, maxDuration)
}

func (c *Config) checkRule() error {
	if _, found := c.Rule.Plans[c.Plan]; c.Plan != "" && c.Match == nil && !found {
		return fmt.Errorf("rule %q has no plan %q", c.Rule.Name, c.Plan)
	}
	if c.Match == nil && len(c.MoreRules) > 0 {
		return errors.New("there are more rules, but no Match to apply them")
	}
	return (&policy.Policy{Rules: c.Rules()}).Validate()
}

func (c *Config) checkFleet() error {
	if c.NoRedis && (c.NoGossip || c.Shards > 0) {
		return errors.New("a fleet without Redis needs gossip, and has no shards")
	}
	return cmp.Or(
		within("number of nodes", c.Nodes, 1, maxNodes),
		within("number of shards", c.Shards, 0, allocation.Tags),
		within("most keys of a node", c.MaxKeys, 0, maxKeys),
		within("sync interval", c.SyncInterval, time.Millisecond, maxSetting),
		within("max wait", c.MaxWait, time.Microsecond, maxSetting),
		within("round trip", c.RTT, 2*time.Microsecond, maxSetting),
		within("round trip", slices.Min(append([]time.Duration{c.RTT}, c.NodeRTTs...)), 2*time.Microsecond, maxSetting),
		within("uptime", *cmp.Or(c.Uptime, new(time.Duration)), 0, maxDuration),
		within("start year", c.Start.Year(), 1971, 2200),
	)
}

func (c *Config) checkFaults() error {
	size := c.fleetSize()
	for _, f := range c.Faults {
		if err := f.check(); err != nil {
			return fmt.Errorf("fault %s: %w", f, err)
		}
		if c.NoRedis && f.is(RedisDown, RedisSilent, RedisSlow, RedisWipe, RedisRollback) {
			return fmt.Errorf("fault %s: the fleet has no Redis", f)
		}
		if i := slices.IndexFunc(f.Nodes, func(n int) bool { return n > size }); i >= 0 {
			return fmt.Errorf("fault %s: no node %d in a fleet of %d", f, f.Nodes[i], size)
		}
	}
	return nil
}

// within names a value that is out of range. NaN always is.
func within[T cmp.Ordered](name string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %v: want %v to %v", name, value, least, most)
}

// fleetSize counts the nodes that join later too.
func (c *Config) fleetSize() int {
	size := c.Nodes
	for _, f := range c.Faults {
		if f.Kind == Join && len(f.Nodes) > 0 {
			size = max(size, slices.Max(f.Nodes))
		}
	}
	return size
}

// rtt returns the round trip between two nodes, or, given one node twice, between it and Redis.
func (c *Config) rtt(a, b int) time.Duration {
	if n := len(c.NodeRTTs); n > 0 {
		return max(c.NodeRTTs[(a-1)%n], c.NodeRTTs[(b-1)%n])
	}
	return c.RTT
}

// shards divides the tags evenly.
func (c *Config) shards() (shards allocation.Shards) {
	for tag := range shards {
		shards[tag] = tag * max(c.Shards, 1) / len(shards)
	}
	return shards
}

func (c *Config) queueing() engine.Queueing {
	if c.Queue {
		return engine.QueueByRule
	}
	return engine.NeverQueue
}

func (c *Config) tolerance() float64 { return float64(c.Rule.EffectiveTolerance()) }

// StartTime returns Start, or its default.
func (c *Config) StartTime() time.Time {
	if c.Start.IsZero() {
		return time.Date(2029, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	return c.Start
}

// Rules returns Rule, and then MoreRules.
func (c *Config) Rules() []policy.Rule { return append([]policy.Rule{c.Rule}, c.MoreRules...) }

// patience is the longest that a request may wait.
func (c *Config) patience() (longest time.Duration) {
	for _, rule := range c.Rules() {
		longest = max(longest, *cmp.Or(rule.MaxWait, &c.MaxWait))
	}
	return longest
}

func burstOf(l policy.Limit) int64 { return cmp.Or(l.Burst, l.Rate.Count) }
