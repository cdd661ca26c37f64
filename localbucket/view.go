package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
)

// answerLife is how long the ledger's answer may deny requests. A refund or a
// reset on another node can overturn it at any moment.
const answerLife = allocation.Second

func (b *Bucket) view(tier int) *allocation.State {
	if tier == 0 {
		return &b.first
	}
	return &(*b.rest)[tier-1]
}

// setView takes over states, one for each tier.
func (b *Bucket) setView(states []allocation.State) {
	b.first, b.rest = states[0], nil
	if len(states) > 1 {
		rest := states[1:]
		b.rest = &rest
	}
}

func (t *Turn) ledgerNow() micros { return t.now + t.b.clock }

// chargeView records this node's own spending, or a refund, at a ledger instant.
func (t *Turn) chargeView(cost tokens, at micros) {
	tiers := t.b.plan.tiers
	for i := range tiers {
		tiers[i].Charge(t.b.view(i), cost, at, t.ledgerNow())
	}
}

// heldElsewhere returns the available tokens that are set aside for other
// nodes, or for other requests on this one.
func (t *Turn) heldElsewhere() tokens {
	if t.a == nil {
		return 0
	}
	if t.now < t.a.trustUntil {
		return t.a.others + t.a.lease.pinned
	}
	return t.a.lease.pinned
}

// pool returns what the view leaves for this node, and the tier that has least.
func (t *Turn) pool() (left tokens, tier int) {
	left = math.MaxInt64
	tiers := t.b.plan.tiers
	for i := range tiers {
		if available := tiers[i].Available(t.b.view(i), t.ledgerNow()); available < left {
			left, tier = available, i
		}
	}
	return left - t.heldElsewhere(), tier
}

// headroom returns how much can be spent before the key counts as contended,
// which is when any tier has less than half left.
func (t *Turn) headroom() tokens {
	room := tokens(math.MaxInt64)
	tiers := t.b.plan.tiers
	for i := range tiers {
		room = min(room, tiers[i].Available(t.b.view(i), t.ledgerNow())-tiers[i].Capacity/2)
	}
	return room - t.heldElsewhere()
}

// waitFor returns how long until the view has cost, if all that is held
// elsewhere gets spent, and the tier that takes longest.
func (t *Turn) waitFor(cost tokens) (wait micros, tier int) {
	now, held, tiers := t.ledgerNow(), t.heldElsewhere(), t.b.plan.tiers
	_, tier = t.pool()
	for i := range tiers {
		state, want := *t.b.view(i), cost
		if tiers[i].Kind == allocation.SlidingLog { // whose copy shares its entries
			want = min(cost+held, tiers[i].Capacity)
		} else {
			tiers[i].Charge(&state, held, now, now)
		}
		if w := tiers[i].ReadyAt(&state, want, now) - now; w > wait {
			wait, tier = w, i
		}
	}
	return wait, tier
}

// resetAfter returns how long until a tier has its whole capacity again.
func (t *Turn) resetAfter(tier int) micros {
	limit := &t.b.plan.tiers[tier]
	return limit.ReadyAt(t.b.view(tier), limit.Capacity, t.ledgerNow()) - t.ledgerNow()
}

// describeAdmission completes the outcome of a request that the view has been
// charged with, along with later tokens of requests that came after it.
func (t *Turn) describeAdmission(out *Outcome, later tokens) {
	left, tier := t.pool()
	out.Tier, out.Remaining = uint8(tier), max(left+later, 0)
	out.ResetAfter, out.At = t.resetAfter(tier), t.ledgerNow()
}

// deny makes out a denial that names a tier and a time to retry.
func (t *Turn) deny(out *Outcome, source Source, wait micros, tier int) {
	left, _ := t.pool()
	if l := &t.a.lease; l.paced(t.now) { // the pool is not this node's to spend
		left = min(left, l.released(t.now))
	}
	wait = max(wait, 1)
	*out = Outcome{
		Verdict: Denied, Source: source, Tier: uint8(tier), Remaining: max(left, 0),
		RetryAfter: wait, ResetAfter: max(t.resetAfter(tier), wait),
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

// queueDelay returns how long a leaky bucket in the given state takes to
// release the tokens that are ahead of a request.
func (t *Turn) queueDelay(state allocation.State, adjust tokens) micros {
	queue, now := &t.b.plan.tiers[t.b.plan.queue], t.ledgerNow()
	queue.Charge(&state, adjust, now, now)
	return queue.ReadyAt(&state, queue.Capacity, now) - now
}

func (t *Turn) usage() []Usage {
	tiers := t.b.plan.tiers
	usage := make([]Usage, len(tiers))
	for i := range tiers {
		available := tiers[i].Available(t.b.view(i), t.ledgerNow())
		usage[i] = Usage{Used: tiers[i].Capacity - available, Remaining: max(available, 0), ResetAfter: t.resetAfter(i)}
	}
	return usage
}

// used returns how much of its fullest tier the view has used.
func (t *Turn) used() allocation.Fraction {
	var most allocation.Fraction
	tiers := t.b.plan.tiers
	for i := range tiers {
		most = max(most, usedPart(&tiers[i], t.b.view(i), t.ledgerNow()))
	}
	return most
}

func usedPart(tier *allocation.Tier, s *allocation.State, now micros) allocation.Fraction {
	return allocation.Fraction(tier.Capacity-tier.Available(s, now)) / allocation.Fraction(tier.Capacity)
}

// remembersWindow reports whether the view holds use that only a node could
// restore, were Redis to lose it.
func (t *Turn) remembersWindow() bool {
	tiers := t.b.plan.tiers
	for i := range tiers {
		if !tiers[i].IsBucket() && usedPart(&tiers[i], t.b.view(i), t.ledgerNow()) > 0 {
			return t.b.revision != 0
		}
	}
	return false
}
