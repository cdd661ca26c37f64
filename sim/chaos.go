package sim

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/weir/weir/policy"
)

// A Trial is one random scenario, and how the fleet did in it.
type Trial struct {
	// Scenario describes the fleet, the policy, the traffic and the faults.
	Scenario string
	// Result is nil if the run broke off, which is a violation.
	Result *Result
	// Violations has a sentence for each way in which the promise was broken.
	Violations []string

	// How many of each figure applied, for tests to see that they do.
	ceilings, floors, recoveries, sustained int
}

// Chaos draws a fleet, a policy, traffic and faults from a seed, and runs them.
// It checks the guarantees throughout and the outage figures wherever the faults
// have held steady for 5 s, then heals everything and checks that accuracy
// returns. Each seed then plays a variant: under a cap on requests in flight, under a
// shared limit, in approximate mode, with reads, resets, settlements and changes of plan,
// or with nodes that come and go in an outage or in a fleet without Redis. Every even seed also draws a fleet with many customers, and checks
// how each of them fares. Chaos fails only if the context ends.
func Chaos(ctx context.Context, seed uint64) (*Trial, error) {
	s := drawScenario(seed)
	trial, err := s.try(ctx, func(*world) {})
	if variant := s.variant(); err == nil {
		var second *Trial
		if second, err = variant.try(ctx, func(*world) {}); err != nil {
			return nil, err
		}
		trial.Scenario += "\nand again " + variant.describeBeside(s)
		trial.sustained = second.sustained
		for _, violation := range second.Violations {
			trial.violate("the second time: %s", violation)
		}
	}
	if seed%2 == 0 && err == nil {
		var third *Trial
		if third, err = drawCustomers(seed).try(ctx, func(*world) {}); err != nil {
			return nil, err
		}
		trial.Scenario += "\nand for customers, " + third.Scenario
		trial.Violations = append(trial.Violations, third.Violations...)
	}
	return trial, err
}

// variant returns the scenario under another kind of limit, of use or of fleet.
func (s *scenario) variant() *scenario {
	switch d := (dice{newRand(s.Seed, variantStream)}); d.IntN(8) {
	case 0, 1:
		return s.withSlots(d)
	case 2:
		return s.withSharedLimit(d)
	case 3, 4:
		return s.withErrands(d)
	case 5, 6:
		return s.approximated(d)
	default:
		return pick(d, s.withoutRedis, s.withoutRedis, s.withChurn)(d)
	}
}

// try runs the scenario in a world that tamper has seen first.
func (s *scenario) try(ctx context.Context, tamper func(*world)) (trial *Trial, err error) {
	trial = &Trial{Scenario: s.String()}
	defer trial.catchPanic()
	if s.Config, err = s.complete(); err != nil {
		return nil, fmt.Errorf("seed %d drew an invalid scenario: %w", s.Seed, err)
	}
	w := newWorld(s.matched())
	w.maxDrift, w.maxSkew = s.drift, s.skew
	tamper(w)
	var j journal
	if s.errands != nil || s.Rule.Mode == policy.Approximate {
		j = s.keepJournal(w)
		s.scriptQueries(w)
	}
	trial.Result, err = w.run(ctx)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		trial.violate("%v", err)
	case s.Rule.SharedLimit != nil:
		s.checkGuarantees(trial, w)
		s.checkShared(trial)
	case s.Rule.CapsInFlight():
		s.checkGuarantees(trial, w)
		s.checkSlots(ctx, trial, w)
	case s.Rule.Mode == policy.Approximate:
		s.checkGuarantees(trial, w)
		s.checkApproximate(trial, j)
	case s.errands.changeLimits():
		s.checkGuarantees(trial, w)
		s.checkBound(trial, j)
		s.checkRecovery(trial)
	default:
		s.checkGuarantees(trial, w)
		s.checkOutages(trial)
		s.checkRecovery(trial)
	}
	s.checkQueries(trial)
	return trial, nil
}

// secondKey is the one key of a scenario's second rule.
const secondKey = "all"

// matched has every request come under the plan of its time, and pass any second rule too.
func (s *scenario) matched() Config {
	c := s.Config
	if s.second == nil && s.errands == nil {
		return c
	}
	if s.second != nil {
		c.MoreRules = []policy.Rule{*s.second}
	}
	c.Match = func(checks []Check, index int, r Request) []Check {
		checks = append(checks, Check{Key: r.Key, Cost: r.Cost, Plan: s.errands.planOf(index, r)})
		if s.second != nil {
			checks = append(checks, Check{Rule: 1, Key: secondKey, Cost: r.Cost})
		}
		return checks
	}
	return c
}

func (t *Trial) violate(format string, values ...any) {
	t.Violations = append(t.Violations, fmt.Sprintf(format, values...))
}

// catchPanic, when deferred, makes a panic a violation, so that a seed is a full report of it.
func (t *Trial) catchPanic() {
	if cause := recover(); cause != nil {
		t.violate("panic: %v\n%s", cause, debug.Stack())
	}
}

func (s *scenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d nodes, gossip %t, sync %v, max wait %v, round trip %v, drift %d ppm, wall clocks ±%v\n",
		s.Nodes, !s.NoGossip, s.SyncInterval, s.patience(), s.RTT, s.drift, s.skew.Duration())
	fmt.Fprintln(&text, s.describeRule())
	fmt.Fprintf(&text, "%g requests a second for %v from %s, %d keys, costs 1 to %d, skew %g, move %v\n",
		s.load, s.Traffic.Duration, s.Start.Format("15:04:05.000"), s.keys, s.maxCost, s.Traffic.Skew, s.Traffic.Move)
	fmt.Fprintf(&text, "faults %v", s.Faults)
	return text.String()
}

// describeBeside leaves out the fleet and the faults if they are another scenario's.
func (s *scenario) describeBeside(first *scenario) string {
	switch {
	case s.NoRedis:
		return "without Redis, " + s.String()
	case s.healed != first.healed:
		return "with " + s.String()
	default:
		return "under " + s.describeRule()
	}
}

func (s *scenario) describeRule() string {
	text := fmt.Sprintf("limits %s, %s, tolerance %v, on outage %s",
		describeLimits(s.Rule.Limits), cmp.Or(s.Rule.Mode, policy.Bounded), *s.Rule.Tolerance, s.Rule.OnOutage)
	if shared := s.Rule.SharedLimit; shared != nil {
		text += "\nwith a shared limit of " + describeLimits([]policy.Limit{*shared})
	}
	if s.second != nil {
		text += fmt.Sprintf("\nand for all keys together %s, %s", describeLimits(s.second.Limits), cmp.Or(s.second.Mode, policy.Bounded))
	}
	if s.errands != nil {
		text += fmt.Sprint("\nwith ", s.errands)
		for _, plan := range []string{smallPlan, largePlan, otherPlan} {
			text += fmt.Sprintf("\nplan %s: %s", plan, describeLimits(s.Rule.Plans[plan]))
		}
	}
	return text
}

func describeLimits(limits []policy.Limit) string {
	tiers := make([]string, len(limits))
	for i, l := range limits {
		if tiers[i] = fmt.Sprint(l.Rate, " ", cmp.Or(l.Algorithm, policy.TokenBucket)); l.Burst > 0 {
			tiers[i] += fmt.Sprint(" burst ", l.Burst)
		} else if l.InFlight > 0 {
			tiers[i] = fmt.Sprint(l.InFlight, " in flight")
		}
	}
	return strings.Join(tiers, " + ")
}
