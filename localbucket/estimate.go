package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/lump"
	"github.com/weir/weir/localbucket/internal/view"
	"github.com/weir/weir/policy"
)

// In approximate mode a node admits a request unless the key is closed, or its own
// view of the key is used up. Package lump has the arithmetic, and package closure
// the notices.

// lumps returns the terms of the key's plan for the fleet as it is now.
func (t *Turn) lumps() *lump.Terms {
	p := t.b.plan
	terms := p.lumps.Load()
	if terms.Nodes != t.fleet.Nodes {
		terms = p.resizeLumps(t.fleet.Nodes)
	}
	return terms
}

func (p *Plan) resizeLumps(nodes int) *lump.Terms {
	terms := lump.NewTerms(p.tiers, float64(p.Tolerance), nodes)
	p.lumps.Store(terms)
	return terms
}

// weighEstimate leaves a request undecided only if the ledger is out of reach.
func (t *Turn) weighEstimate(cost tokens, out *Outcome) {
	t.closed = t.closure()
	switch c := t.closed; {
	case c != nil && !t.promised(c, cost):
		t.denyClosed(c, cost, out)
	case t.fleet.Down[t.b.prefix.Tag()] || t.fleet.Closing:
	case c != nil || cost <= t.room():
		out.Verdict, out.Source = Admitted, FromEstimate
	default:
		wait, tier := t.untilRoom(cost)
		t.deny(out, FromEstimate, wait+t.noticeMargin(), tier)
		t.activate().syncBy(never) // the view may be out of date, or a notice lost
	}
}

// promised reports whether a request to a closed key may be from a client that has kept
// to its RetryAfter, which late reports have since put off. Each node admits one such
// request, unless it has told a client of the later end.
func (t *Turn) promised(c *closure.Closure, cost tokens) bool {
	if t.now < c.Promised || (t.a != nil && t.a.retry.at > t.now) {
		return false
	}
	return cost <= max(t.lumps().Size, t.b.plan.maxCost/largeCost)
}

// closure returns the notice that keeps the key closed now, or nil. If the key has
// been reset since the node last heard of it, the node forgets its use too.
func (t *Turn) closure() *closure.Closure {
	b := t.b
	c := t.table.closures.Get(b.prefix)
	if c == nil {
		return nil
	}
	closed := t.now < c.Until && c.Plan == b.plan.fingerprint
	reset := len(c.Resets) > 0 && c.Resets[len(c.Resets)-1].At > b.view.Revision
	if (!closed && !reset) || c.Key != t.ID() {
		return nil
	}
	if reset {
		t.resets()
	}
	if !closed {
		return nil
	}
	return c
}

// room returns what the node's own view lets it admit. The view can be a lump ahead
// of the ledger, so it is that much more lenient than a closure.
func (t *Turn) room() tokens {
	v, terms, room := t.view(), t.lumps(), tokens(math.MaxInt64)
	for i := range v.Tiers {
		room = min(room, v.Available(i)+terms.Slack[i])
	}
	return room + terms.Size - 1
}

// untilRoom returns how long until the view has room for a cost, and any closure
// that the spending so far may bring on has ended.
func (t *Turn) untilRoom(cost tokens) (wait micros, tier int) {
	v, terms := t.view(), t.lumps()
	for i := range v.Tiers {
		want := min(max(cost+1-terms.Size, terms.Size)-terms.Slack[i], v.Tiers[i].Capacity)
		if w := v.Until(i, want); w > 0 && w+terms.Pause(v.Tiers, i) > wait {
			wait, tier = w+terms.Pause(v.Tiers, i), i
		}
	}
	return wait, tier
}

// noticeMargin is by how much nodes may disagree on the end of a closure.
func (t *Turn) noticeMargin() micros { return 2*t.fleet.RoundTrip + allocation.Millisecond }

func (t *Turn) denyClosed(c *closure.Closure, cost tokens, out *Outcome) {
	plan := t.b.plan
	wait, tier := c.Until-t.now, min(int(c.Tier), len(plan.tiers)-1)
	if plan.tiers[tier].Kind != allocation.FixedWindow { // a large cost needs more refill
		wait += max(micros(min(float64(cost-t.lumps().Size)/plan.rate, float64(never/2)))-t.lumps().Pause(plan.tiers, tier), 0)
	}
	if cost > t.room() {
		if own, ownTier := t.untilRoom(cost); own > wait {
			wait, tier = own, ownTier
		}
	}
	t.deny(out, FromEstimate, wait+t.noticeMargin(), tier)
	out.Remaining = 0
	if t.now >= c.CheckAt {
		t.a.syncBy(never)
	}
}

// addToCount counts a cost or a refund, and plans the report of any lump that is then due.
func (t *Turn) addToCount(cost tokens) {
	b, terms := t.b, t.lumps()
	if b.count += lump.Count(cost); b.count.Due(terms.Size, b.phase) != 0 {
		t.activate().syncBy(terms.Deadline(max(cost, -cost), t.gap, b.plan.SyncInterval, t.now))
	}
}

// lumpsDue returns what the next sync would report. A node that is closing reports
// a quota to the token, since the noise of every deploy would add up over a month.
func (t *Turn) lumpsDue() tokens {
	switch b := t.b; {
	case b.plan.method != estimating:
		return 0
	case t.fleet.Closing && b.plan.quota:
		return tokens(b.count)
	default:
		return b.count.Due(t.lumps().Size, b.phase)
	}
}

// reportCount has the whole count go with the next sync, for a key that leaves this mode.
func (t *Turn) reportCount() {
	if b := t.b; b.count != 0 {
		t.activate().outbox.Add(allocation.Charge{Tokens: tokens(b.count), At: allocation.OnArrival})
		b.count = 0
	}
}

// shedCount drops a count that is too large for the key's next plan, whose lumps are
// smaller. As debt at that plan's rate it could close the key for hours, though the old
// plan allowed it. Only a quota, which has room for it, is told.
func (t *Turn) shedCount(next *Plan) {
	b := t.b
	if count := tokens(b.count); max(count, -count) > next.maxCost {
		for i := range b.plan.tiers {
			if tier := &b.plan.tiers[i]; !tier.IsBucket() && !tier.Carries {
				t.activate().outbox.Add(allocation.Charge{Tier: tier.ID(), Tokens: count, At: allocation.OnArrival})
			}
		}
		b.count = 0
	}
}

// countByTier returns how far the node's own spending is from its reports, in each of
// some tiers. A tier that has refilled since then lacks less than the count.
func (t *Turn) countByTier(tiers []allocation.Tier) (counts [policy.MaxTiers]tokens) {
	own := t.view()
	for i := range tiers {
		if j := t.b.plan.tierLike(&tiers[i]); j >= 0 {
			counts[i] = min(tokens(t.b.count), own.Used(j))
		}
	}
	return counts
}

func chargeEach(v view.Current, costs *[policy.MaxTiers]tokens) {
	for i := range v.Tiers {
		v.Tiers[i].Charge(v.State(i), costs[i], v.Now, v.Now)
	}
}

// announce publishes a notice if an answer, which the view has just taken, closes the
// key or changes its closure.
func (t *Turn) announce(r *allocation.Result, reset bool) {
	plan, id := t.b.plan, t.a.id
	wait, tier := t.untilDebtIs(0)
	notice := closure.Notice{Key: id, Plan: plan.fingerprint, Tier: uint8(tier), Reset: reset, At: r.Now, Until: t.now}
	if wait > 0 {
		notice.Until += wait + t.lumps().Pause(plan.tiers, tier)
	}
	news := wait > 0
	if c := t.table.closures.Get(t.b.prefix); c != nil && c.Key == id && c.Plan == plan.fingerprint && t.now < c.Until {
		// Reports that were on their way when the key closed are no reason to say so again.
		beyond, _ := t.untilDebtIs(t.lumps().Size - 1)
		news = t.now+beyond > c.Until+t.noticeMargin() || r.Lowered > c.At || t.now >= min(c.CheckAt, c.Promised)
	}
	if news || reset {
		t.table.closures.Publish(notice, t.now)
	}
}

// untilDebtIs returns how long until no tier's debt is as much as its slack and some
// more, and the tier that takes longest.
func (t *Turn) untilDebtIs(more tokens) (wait micros, tier int) {
	v, terms := t.view(), t.lumps()
	for i := range v.Tiers {
		if w := v.Until(i, 1-terms.Slack[i]-more); w > wait {
			wait, tier = w, i
		}
	}
	return wait, tier
}
