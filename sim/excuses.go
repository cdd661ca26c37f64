package sim

import (
	"math"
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
func (s *customerScenario) excusedInOutage(q question) bool { return q != wasBanned }

// excused reports whether an outage excuses a question in any part of a span.
func (s *customerScenario) excused(q question, c *customer, from, to time.Duration) bool {
	return s.excusedInOutage(q) && slices.ContainsFunc(s.Faults, func(f Fault) bool {
		// A slow answer still says what was charged, and a rule that fails closed admits nothing without it.
		settled := q == wasCounted && c.habit == prepaid && f.Kind == RedisSlow
		return f.cutsOffRedis() && !settled && c.reaches(&f) && f.From <= to && from < f.To+recoveryTime
	})
}

// countingError returns how far a customer's recorded use may be from what was served.
//
// An approximate rule reports in lumps, which leaves an error with each process that has
// seen the key. A full table forgets what it has not reported.
func (s *customerScenario) countingError(c *customer) float64 {
	rule := s.Rules()[c.rule()]
	switch {
	case rule.Mode != policy.Approximate:
		return 0
	case s.MaxKeys > 0:
		return math.Inf(1)
	}
	slack := float64(rule.EffectiveTolerance()) * float64(burstOf(s.limitsOf(largePlan)[0]))
	return noiseSlacks * slack * math.Sqrt(1+float64(s.restarts())/float64(s.Nodes))
}

func (s *customerScenario) restarts() (count int) {
	for _, f := range s.Faults {
		if f.Kind == Restart {
			count++
		}
	}
	return count
}
