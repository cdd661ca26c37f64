package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
)

// closure returns the notice that keeps the key closed now, or nil. If the key has
// been reset since the node last heard of it, the node forgets its use too.
func (t *Turn) closure() *closure.Closure {
	b := t.b
	c := t.table.closures.Get(b.prefix)
	if c == nil {
		return nil
	}
	own := c.Under(b.plan.fingerprint)
	closed := own != nil && t.now < own.Until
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
	return own
}

// closedTier returns the tier that binds in a closure. A notice comes from another node, so it
// may name one that the plan lacks.
func (t *Turn) closedTier(c *closure.Closure) int { return min(int(c.Tier), len(t.b.plan.tiers)-1) }

// promised reports whether a request to a closed key may be from a client that has kept
// to its RetryAfter, which late reports have since put off. Each node admits one such
// request, unless it has told a client of the later end.
func (t *Turn) promised(c *closure.Closure, cost tokens) bool {
	if t.now < c.Promised || t.a.retry.at > t.now || c.Until-c.Promised > t.longestPutOff(c, cost) {
		return false
	}
	return cost <= max(t.lumps().Size, t.b.plan.maxCost/largeCost)
}

// longestPutOff returns by how much a closure can be put off with its promise still kept. A
// bucket's may grow by the refill of reports that waited. One that grows by more is a flood's.
func (t *Turn) longestPutOff(c *closure.Closure, cost tokens) micros {
	tier := &t.b.plan.tiers[t.closedTier(c)]
	if !tier.IsBucket() || tier.Lasts() {
		return closure.Lasting
	}
	return closure.Lasting + micros(float64(t.lumps().Leeway(cost))*float64(tier.Period)/float64(tier.Count))
}

// noticeMargin is by how much nodes may disagree on the end of a closure.
func (t *Turn) noticeMargin() micros { return 2*t.fleet.RoundTrip + allocation.Millisecond }

// announce publishes a notice if an answer, which the view has just taken, closes an
// approximate key or changes its closure.
func (t *Turn) announce(r *allocation.Result, f *flight) {
	wait, tier := t.untilDebtIs(0)
	notice := t.notice(r, tier, wait)
	if notice.Reset = f.reset; wait > 0 {
		notice.Until += t.pause(tier) + t.penalty(tier, wait)
	}
	news := wait > 0
	if c := t.closure(); c != nil {
		// Reports that were on their way when the key closed are no reason to say so again.
		beyond, _ := t.untilDebtIs(t.lumps().Size - 1)
		lowered, window := r.Lowered > c.At, &t.b.plan.tiers[t.closedTier(c)]
		news = t.now+beyond > c.Until+t.noticeMargin() || notice.Until > c.Until+closure.Lasting || lowered || t.now >= min(c.CheckAt, c.Promised)
		if window.Forgives() && !lowered && c.Until > notice.Until+closure.Lasting { // a penalty, which the ledger knows nothing of
			notice.Tier, notice.Until = c.Tier, c.Until
		}
	}
	if news || f.reset {
		t.table.closures.Publish(notice, wait > 0 && t.closureCanWait(tier), t.now)
	}
}

// pause returns how much longer than its debt a key is closed. Unless it has been
// closed lately that is not at all, since the debt may be noise.
func (t *Turn) pause(tier int) micros {
	if c := t.table.closures.Get(t.b.prefix); c != nil && c.Key == t.a.id {
		return t.lumps().Pause(t.b.plan.tiers, tier)
	}
	return 0
}

// closureCanWait reports whether the other nodes may hear of a closure with their next batches.
// That spares Redis a write to each node's socket. It can wait until the key has spent its leeway,
// unless that would take it under half an interval, or the tier might not have all of it paid back.
// A fixed window of a minute closes a key too seldom for the writes to matter.
func (t *Turn) closureCanWait(tier int) bool {
	cost, closed := max(t.a.cost, 1), &t.b.plan.tiers[tier]
	leeway := t.lumps().Leeway(cost)
	beyond, _ := t.untilDebtIs(leeway)
	flooded := t.timeToSpend(float64(leeway), cost) <= float64(t.b.plan.SyncInterval)/2
	seldom := closed.Kind == allocation.FixedWindow && closed.Period > closure.Lasting
	return beyond == 0 && !flooded && !seldom && !t.place().Peer && !closed.Lasts() && closed.Kind != allocation.SlidingLog
}

func (t *Turn) notice(r *allocation.Result, tier int, wait micros) closure.Notice {
	return closure.Notice{Key: t.a.id, Plan: t.b.plan.fingerprint, Tier: uint8(tier), At: r.Now, Until: t.now + wait}
}

// untilDebtIs returns how long until no tier's debt is as much as its slack and, in a
// rate, some more. It also returns the tier that takes longest.
func (t *Turn) untilDebtIs(more tokens) (wait micros, tier int) {
	v, terms := t.view(), t.lumps()
	for i := range v.Tiers {
		available := 1 - terms.Slack[i] - more
		if v.Tiers[i].IsQuota() {
			available = 1
		}
		if w := v.Until(i, available); w > wait {
			wait, tier = w, i
		}
	}
	return wait, tier
}

// penalty returns how much longer than its wait a long window keeps a key closed.
//
// Requests that reach every node at once are each admitted from a full window, and such a
// window forgets its debt when it ends. So a client would get the limit on each node, in
// every window. Instead it waits out the whole windows that it has overspent. Debt that this
// node's own admissions cannot explain, as after a move to a smaller plan, does not count.
func (t *Turn) penalty(tier int, wait micros) micros {
	const guardFrom = 10 // a tenth over the limit
	v, window := t.view(), &t.b.plan.tiers[tier]
	over := min(float64(-v.Available(tier)), float64(t.fleet.Nodes)*float64(t.a.rush))
	if !window.Forgives() || over*guardFrom < float64(window.Capacity) {
		return 0
	}
	longer := micros(min(over/float64(window.Capacity)+0.5, float64(t.fleet.Nodes))) * window.Period
	if window.Kind == allocation.FixedWindow {
		start, _ := window.Window(v.Now + wait + longer + window.Period/2)
		longer = start - v.Now - wait
	}
	t.startGuard(window, t.now+wait+longer)
	return longer
}

// announceSpent tells the fleet when an answer shows that a bounded key has nothing left
// for long, or has again. Only nodes without Redis go by that.
func (t *Turn) announceSpent(r *allocation.Result) {
	if !t.b.plan.lasting {
		return
	}
	wait, tier := t.view().Wait(1, 0)
	switch c := t.closure(); {
	case c == nil && wait > closure.Lasting:
		t.table.closures.Keep(t.notice(r, tier, wait), t.now)
	case c != nil && t.now+wait < c.Until-closure.Lasting:
		t.table.closures.Keep(t.notice(r, tier, 0), t.now)
	}
}

// denyIfSpent denies a request of a key that the fleet knows to be closed, and reports whether it did.
func (t *Turn) denyIfSpent(out *Outcome) bool {
	c := t.closure()
	if c != nil {
		t.deny(out, FromMemory, c.Until-t.now, t.closedTier(c))
		out.Remaining = 0
	}
	return c != nil
}
