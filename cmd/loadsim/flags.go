package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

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
	Limit     rate           `default:"1000/s" placeholder:"RATE" help:"The limit of each key, such as 10/min (default: ${default})."`
	Burst     *int64         `placeholder:"N" help:"A bucket's capacity (default: the limit's count)."`
	Algorithm algorithm      `placeholder:"NAME" help:"token-bucket (the default), fixed-window, sliding-window, sliding-log or leaky-bucket."`
	Policy    string         `placeholder:"FILE" help:"Take the rule from a policy file, in place of the three flags above."`
	Rule      string         `placeholder:"NAME" help:"The rule of that file, if it has several."`
	Plan      string         `placeholder:"NAME" help:"The plan of that rule that every key is on."`
	MaxWait   *time.Duration `placeholder:"TIME" help:"The longest wait for Redis; 0 never waits (default: the rule's, or 20ms)."`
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
	limit := policy.Limit{Rate: policy.Rate(f.Limit), Algorithm: policy.Algorithm(f.Algorithm)}
	if f.Burst != nil {
		if err := within("burst", *f.Burst, 1, policy.MaxCount); err != nil {
			return err
		}
		limit.Burst = *f.Burst
	}
	c.Rule = policy.Rule{Name: "api", Limits: []policy.Limit{limit}}
	if bad, found := errors.AsType[*policy.Error](policy.ValidateLimits(c.Rule.Limits)); found {
		if f.Burst != nil {
			return fmt.Errorf("--limit %v with --burst %d: %s", limit.Rate, limit.Burst, bad.Message)
		}
		return fmt.Errorf("--limit %v: %s", limit.Rate, bad.Message)
	}
	return nil
}

func (f *limitFlags) fromPolicy(sh *shell, c *sim.Config) error {
	if err := sh.refuse("contradicts --policy, which gives the limits: use one of them", "limit", "burst", "algorithm"); err != nil {
		return err
	}
	p, err := policy.Load(f.Policy)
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
	SyncInterval time.Duration `default:"200ms" placeholder:"TIME" help:"How often a busy key renews its lease (default: ${default})."`
	Tolerance    *tolerance    `placeholder:"PERCENT" help:"How far over the limit the fleet may go (default: the rule's, or 5%)."`
}

func (f *settingFlags) apply(_ *shell, c *sim.Config) error {
	c.Nodes, c.SyncInterval = f.Nodes, f.SyncInterval
	c.Rule.Tolerance = cmp.Or((*policy.Tolerance)(f.Tolerance), c.Rule.Tolerance)
	return cmp.Or(checkNodes(f.Nodes), checkSyncInterval(f.SyncInterval))
}

func checkNodes(n int) error { return within("nodes", n, 1, maxNodes) }

func checkSyncInterval(d time.Duration) error {
	return within("sync-interval", d, time.Millisecond, maxSyncInterval)
}

type networkFlags struct {
	Skew     part          `placeholder:"PART" help:"The part of the requests that goes to one node, such as 0.9 (default: spread evenly)."`
	Move     time.Duration `placeholder:"TIME" help:"How often the next node becomes that one (default: never)."`
	RTT      time.Duration `default:"1ms" placeholder:"TIME" help:"The round trip to Redis and between nodes (default: ${default})."`
	Fault    []fault       `sep:"none" placeholder:"FAULT" help:"An incident, as KIND[=AMOUNT][:NODES]@FROM[-TO]: redis-down@10s-20s, crash:2,3@15s, redis-slow=50ms@5s-9s. May be repeated."`
	NoGossip bool          `help:"Run without gossip, so that nodes have even shares in an outage."`
	Seed     uint64        `default:"1" placeholder:"N" help:"One seed gives one run (default: ${default})."`
}

func (f *networkFlags) apply(_ *shell, c *sim.Config) error {
	c.Traffic.Skew, c.Traffic.Move = float64(f.Skew), f.Move
	c.RTT, c.NoGossip, c.Seed = f.RTT, f.NoGossip, f.Seed
	for _, incident := range f.Fault {
		c.Faults = append(c.Faults, sim.Fault(incident))
	}
	if f.Move > 0 && f.Skew == 0 {
		return fmt.Errorf("--move %v has no busy node to move: add --skew, such as --skew 0.9", f.Move)
	}
	return cmp.Or(within("move", f.Move, 0, maxDuration), within("rtt", f.RTT, 2*time.Microsecond, time.Minute))
}

type loadFlags struct {
	Load     perSecond     `default:"3000" placeholder:"RATE" help:"Requests to the whole fleet, a second or as a rate (default: ${default})."`
	Duration time.Duration `default:"30s" placeholder:"TIME" help:"How long the load lasts (default: ${default})."`
	Keys     int           `default:"1" placeholder:"N" help:"How many keys share the load (default: ${default})."`
	Zipf     float64       `placeholder:"EXPONENT" help:"How unequal the keys are, such as 1.1 (default: equal)."`
}

func (f *loadFlags) apply(_ *shell, c *sim.Config) error {
	t := &c.Traffic
	t.Load, t.Duration, t.Keys, t.Zipf, t.Cost = float64(f.Load), f.Duration, f.Keys, f.Zipf, c.Rule.Cost
	if f.Zipf > 0 && f.Keys == 1 {
		return fmt.Errorf("--zipf %v has one key to choose from: add --keys, such as --keys 10000", f.Zipf)
	}
	return cmp.Or(
		within("duration", f.Duration, time.Millisecond, maxDuration),
		within("keys", f.Keys, 1, maxKeys),
		within("zipf", f.Zipf, 0, 10),
	)
}
