package policy

import (
	"errors"
	"maps"
	"slices"
)

// A Mode is the promise that a rule makes.
type Mode string

// The modes. The empty string means Bounded.
const (
	// Bounded never admits more than the limit and its tolerance. A request waits
	// for Redis when its node has no tokens for the key.
	Bounded Mode = "bounded"
	// Approximate never waits. A client's sustained rate is its limit, but it can
	// get ahead of that once, by a few bursts.
	Approximate Mode = "approximate"
)

func modes() []Mode { return []Mode{Bounded, Approximate} }

// approximateTolerance applies to an approximate rule that sets none.
const approximateTolerance Tolerance = 1

func (m Mode) defaultTolerance() Tolerance {
	if m == Approximate {
		return approximateTolerance
	}
	return DefaultTolerance
}

// EffectiveTolerance returns the rule's Tolerance or, if it sets none, its
// mode's: DefaultTolerance for Bounded, and 100% for Approximate.
func (r *Rule) EffectiveTolerance() Tolerance {
	if r.Tolerance != nil {
		return *r.Tolerance
	}
	return r.Mode.defaultTolerance()
}

// Check returns why a rule of this mode cannot have the limits, as an [*Error], or nil.
func (m Mode) Check(limits []Limit) error { return within("limits", m.check(limits)) }

func (m Mode) check(limits []Limit) error {
	if m == Approximate && slices.ContainsFunc(limits, capsInFlight) {
		return errors.New("only Redis knows whether an in_flight slot is free, and an approximate rule never asks Redis; use mode: bounded")
	}
	i := slices.IndexFunc(limits, func(l Limit) bool { return l.Algorithm == LeakyBucket })
	if m != Approximate || i < 0 {
		return nil
	}
	return within(indexField(i), errors.New("a leaky-bucket gives each request its place in one queue, "+
		"which only Redis knows, and an approximate rule never asks Redis; use a token-bucket, or mode: bounded"))
}

func (r *Rule) validateMode() error {
	if err := checkChoice(r.Mode, "mode", modes()); err != nil {
		return within("mode", err)
	}
	if r.Mode == Approximate && r.MaxWait != nil && *r.MaxWait > 0 {
		return faultf("max_wait", "an approximate rule never waits for Redis; remove this, or use mode: bounded")
	}
	for _, name := range slices.Sorted(maps.Keys(r.Plans)) {
		if err := r.Mode.check(r.Plans[name]); err != nil {
			return within("plans."+name, err)
		}
	}
	return r.Mode.Check(r.Limits)
}
