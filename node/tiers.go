package node

import (
	"iter"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A Standing is where a key stood in one tier, just after a decision.
type Standing struct {
	// Tier must not be changed. It equals Decision.Tier for the tier that binds.
	Tier *policy.Limit
	// Limit, Remaining and ResetAfter are as in a Decision.
	Limit, Remaining int64
	ResetAfter       time.Duration
	// Known is false if Remaining and ResetAfter are not fit to show to a client. That is so
	// of a quota, a tier of a day or more, while Redis is down and until Redis has told this
	// node of the key.
	Known bool
}

// Tiers yields every tier of the key's limits, in their order, and allocates nothing.
// If an in_flight or a shared limit binds, it yields that alone.
func (d *Decision) Tiers() iter.Seq[Standing] {
	return func(yield func(Standing) bool) {
		for i := range d.tierCount() {
			if !yield(d.standing(i)) {
				return
			}
		}
	}
}

// tiers is what a Decision has of its tiers, beyond the figures of the one that binds.
// It is zero for a lone tier that is known.
type tiers struct {
	plan      *localbucket.Plan // nil unless there are several
	standings localbucket.Standings
}

// doubts says which of a Decision's tiers are not known.
type doubts struct{ binding, otherQuotas, others bool }

func (d *Decision) tierCount() int {
	switch {
	case d.tiers.plan != nil:
		return len(d.tiers.plan.Limits)
	case d.Tier != nil:
		return 1
	default:
		return 0
	}
}

func (d *Decision) standing(i int) Standing {
	plan := d.tiers.plan
	if plan == nil || &plan.Limits[i] == d.Tier {
		return Standing{Tier: d.Tier, Limit: d.Limit, Remaining: d.Remaining, ResetAfter: d.ResetAfter, Known: !d.doubts.binding}
	}
	tier, s := &plan.Limits[i], d.tiers.standings[i]
	return Standing{
		Tier: tier, Limit: int64(plan.Capacity(uint8(i))), Remaining: int64(s.Remaining), ResetAfter: s.ResetAfter.Duration(),
		Known: !d.doubts.others && (!d.doubts.otherQuotas || !isQuota(tier)),
	}
}

func isQuota(tier *policy.Limit) bool { return tier.Rate.Per >= policy.Day && tier.Rate.Count > 0 }

// describeTiers follows explain. bucket is the key's, or nil if that is not at hand.
func (d *Decision) describeTiers(result *engine.Result, key string, bucket *localbucket.Bucket) {
	if d.Tier == nil {
		return
	}
	unknown := d.Guess || !result.KnowsQuotas
	// To be denied by a quota is to know that it is spent, or too small for the request.
	refused := result.Verdict == localbucket.Denied || result.Verdict == localbucket.TooLarge
	d.doubts.binding = unknown && isQuota(d.Tier) && (d.Guess || !refused)
	if result.Limit == engine.OwnLimit && len(result.Plan.Limits) > 1 {
		d.tiers.plan, d.doubts.otherQuotas = result.Plan, unknown
		d.doubts.others = !result.Standings(key, bucket, &d.tiers.standings)
	}
}
