package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/view"
)

// answerLife is how long the ledger's answer may deny requests. A refund or a
// reset on another node can overturn it at any moment.
const answerLife = allocation.Second

// heldElsewhere returns the available tokens that are set aside for other
// nodes, or for other requests on this one.
func (t *Turn) heldElsewhere() tokens {
	l := t.leasing()
	if l != nil && t.now < t.a.trustUntil {
		return l.others + l.Pinned()
	}
	return l.pinned()
}

// pool returns what the view leaves for this node, and the tier that has least.
func (t *Turn) pool() (left tokens, tier int) {
	left, tier = t.view().Least()
	return left - t.heldElsewhere(), tier
}

// waitFor returns how long until the view has cost, if all that is held
// elsewhere gets spent, and the tier that takes longest.
func (t *Turn) waitFor(cost tokens) (wait micros, tier int) {
	return t.view().Wait(cost, t.heldElsewhere())
}

// describeAdmission completes the outcome of a request that the view has been
// charged with, along with later tokens of requests that came after it.
func (t *Turn) describeAdmission(out *Outcome, later tokens) {
	v := t.view()
	left, tier := v.Least()
	out.Tier, out.Remaining = uint8(tier), max(left-t.heldElsewhere()+later, 0)
	out.ResetAfter, out.At, out.StandIn = v.UntilFull(tier), v.Now, t.b.away() != nil
	if t.b.plan.hasQuota {
		t.describeQuotas(out)
	}
}

// deny makes out a denial that names a tier and a time to retry.
func (t *Turn) deny(out *Outcome, source Source, wait micros, tier int) {
	left, _ := t.pool()
	if l := t.leasing(); l != nil && l.Paced(t.now) { // the pool is not this node's to spend
		left = min(left, l.Released(t.now))
	}
	wait = max(wait, 1)
	*out = Outcome{
		Verdict: Denied, Source: source, Tier: uint8(tier), Remaining: max(left, 0), StandIn: t.b.away() != nil,
		RetryAfter: wait, ResetAfter: max(t.view().UntilFull(tier), wait),
	}
	if t.b.plan.hasQuota {
		t.describeQuotas(out)
	}
}

// denyFromView denies with the view's time to retry. Tokens held elsewhere are
// charged when they are reported, up to an interval after the view assumes.
func (t *Turn) denyFromView(out *Outcome, source Source, wait micros, tier int) {
	if t.heldElsewhere() > 0 && t.b.plan.tiers[tier].Kind != allocation.FixedWindow {
		wait += t.interval()
	}
	t.deny(out, source, wait, tier)
}

// queueDelay returns how long a leaky bucket in the given state, with ahead more
// tokens in it, takes to release them all.
func (t *Turn) queueDelay(state allocation.State, ahead tokens) micros {
	queue, now := &t.b.plan.tiers[t.b.plan.queue], t.view().Now
	queue.Charge(&state, ahead, now, now)
	return queue.ReadyAt(&state, queue.Capacity, now) - now
}

func usageOf(v view.Current) []Usage {
	usage := make([]Usage, len(v.Tiers))
	for i := range usage {
		usage[i] = Usage{Used: v.Used(i), Remaining: max(v.Available(i), 0), ResetAfter: v.UntilFull(i)}
	}
	return usage
}
