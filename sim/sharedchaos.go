package sim

import (
	"time"

	"github.com/weir/weir/policy"
)

// withSharedLimit returns the scenario with its limits as the guarantees, under a shared
// limit that the traffic overloads or not.
func (s scenario) withSharedLimit(d dice) *scenario {
	count := int64(pick(d, 0.3, 0.6, 2)*s.load)*s.meanCost() + 1
	s.second, s.Rule.Mode = nil, policy.Bounded
	s.Rule.SharedLimit = &policy.Limit{Rate: policy.Rate{Count: count, Per: time.Second}, Burst: max(count/pick[int64](d, 1, 4), 4*s.maxCost)}
	return &s
}

// checkShared demands that a healed fleet lends what an exact limiter does.
func (s *scenario) checkShared(t *Trial) {
	shared := *s
	shared.keys, shared.Rule.Limits = 1, []policy.Limit{*s.Rule.SharedLimit}
	shared.checkRecovery(t)
}
