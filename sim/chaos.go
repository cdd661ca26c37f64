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
	ceilings, floors, recoveries int
}

// Chaos draws a fleet, a policy, traffic and faults from a seed, and runs them.
// It checks the guarantees throughout and the outage figures wherever the faults
// have held steady for 5 s, then heals everything and checks that accuracy
// returns. Some seeds play their faults again under a cap on requests in flight,
// or a shared limit. It fails only if the context ends.
func Chaos(ctx context.Context, seed uint64) (*Trial, error) {
	s := drawScenario(seed)
	trial, err := s.try(ctx, func(*world) {})
	if variant := s.variant(); variant != nil && err == nil {
		var second *Trial
		if second, err = variant.try(ctx, func(*world) {}); err != nil {
			return nil, err
		}
		limits := describeLimits(variant.Rule.Limits)
		if shared := variant.Rule.SharedLimit; shared != nil {
			limits = "a shared limit of " + describeLimits([]policy.Limit{*shared})
		}
		for _, violation := range second.Violations {
			trial.violate("under %s: %s", limits, violation)
		}
	}
	return trial, err
}

// variant returns the scenario under another kind of limit, or for most seeds nil.
func (s *scenario) variant() *scenario {
	switch d := (dice{newRand(s.Seed, variantStream)}); d.IntN(8) {
	case 0, 1:
		return s.withSlots(d)
	case 2:
		return s.withSharedLimit(d)
	}
	return nil
}

// try runs the scenario in a world that tamper has seen first.
func (s *scenario) try(ctx context.Context, tamper func(*world)) (trial *Trial, err error) {
	trial = &Trial{Scenario: s.String()}
	defer func() {
		if cause := recover(); cause != nil { // a seed is then a full report of it
			trial.violate("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if s.Config, err = s.complete(); err != nil {
		return nil, fmt.Errorf("seed %d drew an invalid scenario: %w", s.Seed, err)
	}
	w := newWorld(s.withSecondRule())
	w.maxDrift, w.maxSkew = s.drift, s.skew
	tamper(w)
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
	default:
		s.checkGuarantees(trial, w)
		s.checkOutages(trial)
		s.checkRecovery(trial)
	}
	return trial, nil
}

// withSecondRule has every request pass the second rule too, if there is one.
func (s *scenario) withSecondRule() Config {
	c := s.Config
	if s.second == nil {
		return c
	}
	c.MoreRules = []policy.Rule{*s.second}
	c.Match = func(checks []Check, _ int, r Request) []Check {
		return append(checks, s.checkOf(r), Check{Rule: 1, Key: "all", Cost: r.Cost})
	}
	return c
}

func (t *Trial) violate(format string, values ...any) {
	t.Violations = append(t.Violations, fmt.Sprintf(format, values...))
}

func (s *scenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d nodes, gossip %t, sync %v, max wait %v, round trip %v, drift %d ppm, wall clocks ±%v\n",
		s.Nodes, !s.NoGossip, s.SyncInterval, s.patience(), s.RTT, s.drift, s.skew.Duration())
	fmt.Fprintf(&text, "limits %s, tolerance %v, on outage %s\n", describeLimits(s.Rule.Limits), *s.Rule.Tolerance, s.Rule.OnOutage)
	if s.second != nil {
		fmt.Fprintf(&text, "and for all keys together %s\n", describeLimits(s.second.Limits))
	}
	fmt.Fprintf(&text, "%g requests a second for %v from %s, %d keys, costs 1 to %d, skew %g, move %v\n",
		s.load, s.Traffic.Duration, s.Start.Format("15:04:05.000"), s.keys, s.maxCost, s.Traffic.Skew, s.Traffic.Move)
	fmt.Fprintf(&text, "faults %v", s.Faults)
	return text.String()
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
