package localbucket

import (
	"slices"

	"github.com/weir/weir/allocation"
)

// A node that resets a key tells the fleet, so that no other node restores the old use
// from its view if Redis loses the record, nor refunds a request from before the reset.

func (t *Turn) publishReset(reset allocation.Reset) {
	var longest micros
	for i := range t.b.plan.tiers {
		if tier := &t.b.plan.tiers[i]; reset.Covers(tier) {
			longest = max(longest, 2*tier.Period) // a sliding window looks that far back
		}
	}
	t.table.closures.PublishReset(t.a.id, reset, longest, t.now)
}

// resets returns those of the key that the node has heard of, and forgets its use from before them.
func (t *Turn) resets() []allocation.Reset {
	c := t.table.closures.Get(t.b.prefix)
	if c == nil || c.Key != t.ID() {
		return nil
	}
	b := t.b
	for _, r := range c.Resets {
		if r.At > b.view.Revision {
			t.forgetBefore(r)
		}
	}
	return c.Resets
}

func (t *Turn) forgetBefore(r allocation.Reset) {
	b := t.b
	t.view().Clear(r)
	b.view.Revision = r.At
	b.approximate.forgetRates(t)
	b.flags |= unsure // it now lacks what the node has spent since the reset
	if !slices.ContainsFunc(b.plan.tiers, func(tier allocation.Tier) bool { return tier.IsQuota() && !r.Covers(&tier) }) {
		b.takeQuota()
	}
	if b.extra() != nil {
		b.extra().share, b.extra().pressure = nil, pressure{}
	}
}

// resetSince reports whether the key has been reset since an instant on the ledger's clock.
func (t *Turn) resetSince(at micros) bool {
	c := t.table.closures.Get(t.b.prefix)
	return c != nil && len(c.Resets) > 0 && c.Resets[len(c.Resets)-1].At > at && len(t.resets()) > 0
}

// refundAcrossReset gives a refund only to the tiers that have not been reset since its request.
func (t *Turn) refundAcrossReset(refund tokens, at micros) {
	v, resets := t.view(), t.resets()
	for i := range v.Tiers {
		tier := &v.Tiers[i]
		if !slices.ContainsFunc(resets, func(r allocation.Reset) bool { return r.At > at && r.Covers(tier) }) {
			v.ChargeTier(i, refund, at)
			t.a.outbox.Add(allocation.Charge{Tier: tier.ID(), Tokens: refund, At: at})
		}
	}
}
