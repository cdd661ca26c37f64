package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/policy"
)

// This file has every exception to the promise that the checks of customers grant.

// A question is one of the things that are asked about a customer.
type question int

const (
	wasBanned    question = iota // though an exact limiter would not have banned it
	wasThrottled                 // though it kept within its limit
	waitedLong                   // by RetryAfter, beside what an exact limiter would say
	keptToLimit                  // a flood settles at its limit or is banned, and a block holds
	wasCounted                   // its quota shows what was served
)

// excusedInOutage reports whether a question goes unasked while any of a customer's nodes is
// without Redis, and for recoveryTime after.
func (s *customerScenario) excusedInOutage(q question, c *customer) bool {
	switch q {
	case wasThrottled, waitedLong:
		// A prepaid customer's rule fails closed. One that has just been at its limit is held to
		// a part of it on each node, unless a peer stands in.
		return c.habit == prepaid || c.habit == flooding || (c.habit == punctual && s.NoGossip)
	case wasCounted:
		// A node that ends leaves its count with
		// a peer, but this deploy is so fast that it may have met none.
		return c.habit == prepaid || slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.is(Restart) })
	default:
		return q == keptToLimit // it takes half a second to find that Redis is silent
	}
}

// excused reports whether an outage excuses a question in any part of a span.
func (s *customerScenario) excused(q question, c *customer, from, to time.Duration) bool {
	return s.excusedInOutage(q, c) && slices.ContainsFunc(s.Faults, func(f Fault) bool {
		// A slow answer still says what was charged, and a rule that fails closed admits nothing without it.
		settled := q == wasCounted && c.habit == prepaid && f.Kind == RedisSlow
		return f.cutsOffRedis() && !settled && c.reaches(&f) && f.From <= to && from < f.To+recoveryTime
	})
}

// lostAsks returns how many of a customer's requests a bounded rule may count twice: one for each
// outage, which Redis granted just as it fell silent, and which its node then admitted by itself.
func (s *customerScenario) lostAsks() (n int64) {
	for _, f := range s.Faults {
		if f.cutsOffRedis() && s.Rule.Mode == policy.Bounded {
			n++
		}
	}
	return n
}

// hasLargerLumps reports whether some nodes may still report under a policy that others have replaced with a smaller one.
func (s *customerScenario) hasLargerLumps(at time.Duration) bool {
	reload := latest(s.reloads, at)
	return s.Rule.Mode == policy.Approximate && reload.plan == smallPlan && at < reload.at+reloadTime+time.Second
}

// lostToLargerLumps returns how many requests a customer may lose to a lump that was reported
// just before an override gave it a smaller plan.
func (s *customerScenario) lostToLargerLumps(c *customer) float64 {
	if s.Rule.Mode == policy.Approximate && slices.ContainsFunc(c.changes, func(ch change) bool { return ch.plan == smallPlan }) {
		return 2
	}
	return 0
}
