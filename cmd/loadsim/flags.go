package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// Bounds on the flags. Those on settings are a real node's.
const (
	maxNodes        = 10_000
	maxKeys         = 10_000_000
	maxSyncInterval = 10 * time.Second
	maxWait         = time.Minute
	maxDuration     = 366 * policy.Day
)

// A section is a group of flags, which checks itself and fills its part of a Config.
type section interface {
	apply(sh *shell, c *sim.Config) error
}

func configure(sh *shell, sections ...section) (c sim.Config, err error) {
	for _, s := range sections {
		if err := s.apply(sh, &c); err != nil {
			return c, err
		}
	}
	return c, nil
}

type limitFlags struct {
	Limit     []rate    `default:"1000/s" sep:"none" placeholder:"RATE" help:"The limit of each key, such as 10/min. Repeat it for several tiers (default: ${default})."`
	Burst     *int64    `placeholder:"N" help:"A bucket's capacity (default: the limit's count)."`
	Algorithm algorithm `placeholder:"NAME" help:"token-bucket (the default), fixed-window, sliding-window, sliding-log or leaky-bucket."`
	sharingFlags
	Policy  string         `placeholder:"FILE" help:"A policy file, in place of the flags above."`
	Rule    string         `placeholder:"NAME" help:"The one rule of that file to use. Without it, replay uses all."`
	Plan    string         `placeholder:"NAME" help:"The plan of that rule that every key is on."`
	MaxWait *time.Duration `placeholder:"TIME" help:"The longest wait for Redis; 0 never waits (default: the rule's, or 20ms)."`

	loaded *policy.Policy
}

func (f *limitFlags) apply(sh *shell, c *sim.Config) error {
	read := f.fromFlags
	if sh.given["policy"] {
		read = f.fromPolicy
	}
	if err := read(sh, c); err != nil || f.MaxWait == nil {
		return err
	}
	c.Rule.MaxWait = f.MaxWait
	return within("max-wait", *f.MaxWait, 0, maxWait)
}

func (f *limitFlags) fromFlags(sh *shell, c *sim.Config) error {
	if err := sh.refuse("needs --policy FILE", "rule", "plan"); err != nil {
		return err
	}
	c.Rule = policy.Rule{Name: "api"}
	var typed []string
	for _, r := range f.Limit {
		c.Rule.Limits = append(c.Rule.Limits, policy.Limit{Rate: policy.Rate(r), Algorithm: policy.Algorithm(f.Algorithm)})
		typed = append(typed, fmt.Sprint("--limit ", policy.Rate(r)))
	}
	if f.Burst != nil {
		if len(f.Limit) > 1 {
			return errors.New("--burst could belong to any --limit: put the tiers in a file, and use --policy")
		}
		if err := within("burst", *f.Burst, 1, policy.MaxCount); err != nil {
			return err
		}
		c.Rule.Limits[0].Burst = *f.Burst
		typed = append(typed, fmt.Sprint("--burst ", *f.Burst))
	}
	if bad, found := errors.AsType[*policy.Error](policy.ValidateLimits(c.Rule.Limits)); found {
		return fmt.Errorf("%s: %s", strings.Join(typed, " with "), bad.Message)
	}
	return f.addTo(sh, &c.Rule)
}

func (f *limitFlags) fromPolicy(sh *shell, c *sim.Config) error {
	if err := sh.refuse("contradicts --policy, which gives the limits: use one of them", "limit", "burst", "algorithm", "in-flight", "shared-limit"); err != nil {
		return err
	}
	p, err := f.loadPolicy()
	if err != nil {
		return err
	}
	if c.Rule, err = f.chooseRule(p); err != nil {
		return err
	}
	c.Plan = cmp.Or(f.Plan, c.Rule.Plan)
	if _, found := c.Rule.Plans[c.Plan]; c.Plan != "" && !found {
		plans := strings.Join(slices.Sorted(maps.Keys(c.Rule.Plans)), ", ")
		return fmt.Errorf("--plan %q: the plans of rule %s are: %s", c.Plan, c.Rule.Name, cmp.Or(plans, "none"))
	}
	return nil
}

// loadPolicy reads the file only once, since it may be a pipe.
func (f *limitFlags) loadPolicy() (p *policy.Policy, err error) {
	if f.loaded == nil {
		f.loaded, err = policy.Load(f.Policy)
	}
	return f.loaded, err
}

func (f *limitFlags) chooseRule(p *policy.Policy) (policy.Rule, error) {
	var names []string
	for _, rule := range p.Rules {
		if rule.Name == f.Rule || f.Rule == "" && len(p.Rules) == 1 {
			return rule, nil
		}
		names = append(names, rule.Name)
	}
	choices := fmt.Sprintf("the rules of %s are: %s", f.Policy, cmp.Or(strings.Join(names, ", "), "none"))
	if f.Rule == "" {
		return policy.Rule{}, errors.New("--policy needs --rule NAME: " + choices)
	}
	return policy.Rule{}, fmt.Errorf("--rule %q: %s", f.Rule, choices)
}

// settingFlags are what sweep takes lists of.
type settingFlags struct {
	Nodes        int           `default:"8" placeholder:"N" help:"The fleet's size (default: ${default})."`
	SyncInterval time.Duration `default:"200ms" placeholder:"TIME" help:"How often a busy key renews its lease, or reports to Redis (default: ${default})."`
	Mode         mode          `placeholder:"MODE" help:"bounded, which keeps to a hard bound, or approximate, which never waits (default: the rule's, or bounded)."`
	Tolerance    *tolerance    `placeholder:"PERCENT" help:"How far over the limit the fleet may go (default: the rule's, or 5%; 100% in approximate mode)."`
}

func (f *settingFlags) apply(sh *shell, c *sim.Config) error {
	c.Nodes, c.SyncInterval = f.Nodes, f.SyncInterval
	c.Rule.Tolerance = cmp.Or((*policy.Tolerance)(f.Tolerance), c.Rule.Tolerance)
	err := cmp.Or(checkNodes(f.Nodes), checkSyncInterval(f.SyncInterval), checkMode(sh, c.Rule, policy.Mode(f.Mode)))
	c.Rule = tuning.InMode(c.Rule, policy.Mode(f.Mode))
	return err
}

// checkMode returns why a rule cannot be in a mode. The empty mode is the rule's own.
func checkMode(sh *shell, rule policy.Rule, m policy.Mode) error {
	if m = cmp.Or(m, rule.Mode); m == policy.Approximate && sh.given["max-wait"] && *rule.MaxWait > 0 {
		return errors.New("--max-wait contradicts approximate mode, which never waits: remove it, or give --mode bounded")
	}
	return checkLimits(rule, m)
}

func checkLimits(rule policy.Rule, m policy.Mode) error {
	if m == policy.Approximate && rule.SharedLimit != nil {
		return errors.New("--mode approximate: a shared limit needs bounded mode")
	}
	for _, limits := range append(slices.Collect(maps.Values(rule.Plans)), rule.Limits) {
		if bad, found := errors.AsType[*policy.Error](m.Check(limits)); found {
			return fmt.Errorf("--mode %s: %s", m, bad.Message)
		}
	}
	return nil
}

func checkNodes(n int) error { return within("nodes", n, 1, maxNodes) }

func checkSyncInterval(d time.Duration) error {
	return within("sync-interval", d, time.Millisecond, maxSyncInterval)
}

type networkFlags struct {
	Skew     part            `placeholder:"PART" help:"The part of the requests that goes to one node, such as 0.9 (default: spread evenly)."`
	Move     time.Duration   `placeholder:"TIME" help:"How often the next node becomes that one (default: never)."`
	Sticky   int             `placeholder:"K" help:"Each key reaches only K nodes, as behind a balancer that hashes it (default: all)."`
	RTT      []time.Duration `default:"1ms" placeholder:"TIME" help:"The round trip to Redis and between nodes. The nodes take a list in turn: 1ms,1ms,80ms puts every third far away (default: ${default})."`
	Fault    []fault         `sep:"none" placeholder:"FAULT" help:"An incident, as KIND[=AMOUNT][:NODES]@FROM[-TO]: redis-down@10s-20s, crash:2,3@15s, redis-slow=50ms@5s-9s. May be repeated."`
	NoGossip bool            `help:"Run without gossip, so that no peer stands in, and each node follows on_outage in an outage."`
	NoRedis  bool            `help:"Run a fleet without Redis, whose nodes keep the counts among them."`
	Uptime   *time.Duration  `placeholder:"TIME" help:"How long the nodes have run when the load starts; 0 is a fleet just deployed (default: until it is warm, or some minutes)."`
	Seed     uint64          `default:"1" placeholder:"N" help:"One seed gives one run (default: ${default})."`
}

func (f *networkFlags) apply(sh *shell, c *sim.Config) error {
	c.Traffic.Skew, c.Traffic.Move, c.Traffic.Sticky = float64(f.Skew), f.Move, f.Sticky
	c.NoGossip, c.NoRedis, c.Seed, c.Uptime = f.NoGossip, f.NoRedis, f.Seed, f.Uptime
	for _, incident := range f.Fault {
		c.Faults = append(c.Faults, sim.Fault(incident))
	}
	if f.NoRedis && f.NoGossip {
		return errors.New("--no-redis and --no-gossip leave the nodes no way to share a limit: use one of them")
	}
	if f.Move > 0 && f.Skew == 0 {
		return fmt.Errorf("--move %v has no busy node to move: add --skew, such as --skew 0.9", f.Move)
	}
	if sh.given["sticky"] {
		if err := cmp.Or(within("sticky", f.Sticky, 1, maxNodes), sh.refuse("contradicts --sticky: use one of them", "skew")); err != nil {
			return err
		}
	}
	return cmp.Or(within("move", f.Move, 0, maxDuration), within("uptime", uptimeOf(c), 0, maxDuration), f.applyRTT(c))
}

func (f *networkFlags) applyRTT(c *sim.Config) error {
	if len(f.RTT) == 0 {
		return errors.New("--rtt is empty: want a time, such as 1ms")
	}
	if c.RTT = slices.Max(f.RTT); len(f.RTT) > 1 {
		c.NodeRTTs = f.RTT
	}
	return cmp.Or(within("rtt", slices.Min(f.RTT), 2*time.Microsecond, time.Minute), within("rtt", c.RTT, 2*time.Microsecond, time.Minute))
}
