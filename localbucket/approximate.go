package localbucket

import (
	"math"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/lump"
	"github.com/weir/weir/localbucket/internal/view"
	"github.com/weir/weir/policy"
)

// approximate is the state of a key in approximate mode. It admits a request unless the
// key is closed, or its own view of the key is used up.
//
// It tells the ledger afterwards. Rates are sampled: they are reported in lumps, whose
// arithmetic is in package lump. Quotas are counted to the token, since noise would stay
// in them, and people read them.
type approximate struct {
	rates lump.Count // the count of the quotas is in the bucket's annex
}

// lumps returns the terms of the key's plan.
func (t *Turn) lumps() *lump.Terms { return t.b.plan.lumpsFor(t.fleet.Nodes, 1) }

// lumpsFor returns the plan's terms for a fleet, and for the largest cost so far.
func (p *Plan) lumpsFor(nodes int, cost tokens) *lump.Terms {
	if terms := p.lumps.Load(); terms.Nodes == nodes && cost <= terms.Cost {
		return terms
	}
	return p.resizeLumps(nodes, cost)
}

func (p *Plan) resizeLumps(nodes int, cost tokens) *lump.Terms {
	if old := p.lumps.Load(); old != nil {
		cost = max(cost, min(old.Cost, p.maxCost))
	}
	terms := lump.NewTerms(p.tiers, float64(p.Tolerance), nodes).For(cost)
	p.lumps.Store(terms)
	return terms
}

func (e *approximate) advance(t *Turn) {
	v := t.view()
	if t.b.quota() != 0 && v.QuotaEndsBy(t.now) { // so that the next window is not charged with it
		e.flush(t, v.Now)
	}
	v.Advance(t.now)
}

// weigh leaves a request undecided only if the ledger is out of reach.
func (e *approximate) weigh(t *Turn, cost tokens, out *Outcome) {
	t.b.plan.lumpsFor(t.fleet.Nodes, cost)
	t.closed = t.closure()
	switch c := t.closed; {
	case c != nil && !t.promised(c, cost):
		e.denyClosed(t, c, cost, out)
	case t.cutOff():
	case c != nil || cost <= e.room(t):
		out.Verdict, out.Source = Admitted, FromEstimate
	default:
		wait, tier := e.untilRoom(t, cost)
		t.deny(out, FromEstimate, wait+t.noticeMargin(), tier)
		t.activate().syncBy(never) // the view may be out of date, or a notice lost
	}
}

// room returns what the node's own view lets it admit. In a rate, the view can be a lump
// ahead of the ledger, so it is that much more lenient than a closure.
func (e *approximate) room(t *Turn) tokens {
	v, terms, room := t.view(), t.lumps(), tokens(math.MaxInt64)
	for i := range v.Tiers {
		if v.Tiers[i].IsQuota() {
			room = min(room, e.quotaRoom(t, i))
		} else {
			room = min(room, v.Available(i)+terms.Slack[i]+terms.Size-1)
		}
	}
	if t.b.extra() != nil {
		return t.b.extra().pressure.guard(t, room)
	}
	return room
}

// quotaRoom goes by the view only just after an answer. Other nodes may have had refunds
// since an older one, and a quota that is really spent has a closure. An answer is no older
// than the record's last change, so a key that has just reported needs no activity for this.
func (e *approximate) quotaRoom(t *Turn, tier int) tokens {
	age := t.b.view.Now - t.b.view.Revision
	if max(age, -age) < answerLife || (t.a != nil && t.now < t.a.trustUntil) {
		return t.view().Available(tier)
	}
	unanswered := t.b.quota()
	if t.a != nil {
		unanswered += t.a.flight.counted
	}
	return t.b.plan.tiers[tier].Capacity - unanswered
}

// untilRoom returns how long until the view has room for a cost, and any closure
// that the spending so far may bring on has ended.
func (e *approximate) untilRoom(t *Turn, cost tokens) (wait micros, tier int) {
	v, terms := t.view(), t.lumps()
	for i := range v.Tiers {
		want := min(max(cost+1-terms.Size, terms.Size)-terms.Slack[i], v.Tiers[i].Capacity)
		if v.Tiers[i].IsQuota() {
			if want = cost; cost <= e.quotaRoom(t, i) {
				continue
			}
		}
		if w := v.Until(i, want); w > 0 && w+terms.Pause(v.Tiers, i) > wait {
			wait, tier = w+terms.Pause(v.Tiers, i), i
		}
	}
	return wait, tier
}

func (e *approximate) denyClosed(t *Turn, c *closure.Closure, cost tokens, out *Outcome) {
	plan := t.b.plan
	wait, tier := c.Until-t.now, t.closedTier(c)
	if plan.tiers[tier].Kind != allocation.FixedWindow { // a large cost needs more refill
		wait += max(micros(min(float64(cost-t.lumps().Size)/plan.rate, float64(never/2)))-t.lumps().Pause(plan.tiers, tier), 0)
	}
	if cost > e.room(t) {
		if own, ownTier := e.untilRoom(t, cost); own > wait {
			wait, tier = own, ownTier
		}
	}
	t.deny(out, FromEstimate, wait+t.noticeMargin(), tier)
	if out.Remaining = 0; t.now >= c.CheckAt {
		t.a.syncBy(never)
	}
	closed := &plan.tiers[tier]
	if closed.Forgives() && (c.Until-t.now > closed.Period || t.guarded()) {
		t.startGuard(closed, c.Until)
	}
}

func (e *approximate) budget(t *Turn) tokens {
	if t.closed != nil {
		return 0
	}
	budget, terms := e.room(t), t.lumps()
	if untilDue := e.rates.UntilDue(terms.Size); t.b.plan.samples && untilDue > 0 {
		budget = min(budget, untilDue-1)
	}
	if untilDue := terms.QuotaStep - t.b.quota(); t.b.plan.counts && untilDue > 0 {
		budget = min(budget, untilDue-1)
	}
	return budget
}

// spend counts a cost or a refund, and plans any report that is then due.
func (e *approximate) spend(t *Turn, cost tokens) {
	b, terms, size := t.b, t.lumps(), max(cost, -cost)
	if b.plan.samples {
		if e.rates.Add(cost); e.rates.Due(terms.Size) != 0 {
			t.reportWithin(b.plan.longestWait, t.timeToSpend(terms.Unreported(size), size))
			t.a.cost = size
		}
	}
	if !b.plan.counts {
		return
	}
	// A node that has had no answer lately reports at once, to learn where the key stands.
	quota := &b.annex.Load().quota
	if *quota += cost; max(*quota, -*quota) >= terms.QuotaStep || t.mustLearnQuotas() {
		t.reportWithin(b.plan.SyncInterval, t.timeToSpend(float64(max(terms.QuotaSlack, t.view().LeastQuota()/4))/3, size))
	}
}

// timeToSpend returns the microseconds in which the fleet would spend an amount, if every node
// had requests of some cost as often as this one.
func (t *Turn) timeToSpend(amount float64, cost tokens) float64 {
	return amount * t.b.cadence.gap() / (float64(t.fleet.Nodes) * float64(cost))
}

// reportWithin plans a report for the sooner of two spans from now. One that cannot wait at all
// goes ahead of others.
func (t *Turn) reportWithin(span micros, timeToSpend float64) {
	a, wait := t.activate(), micros(min(timeToSpend, float64(span)))
	if wait < allocation.Millisecond/2 {
		a.pressing, wait = true, 0
	}
	a.syncBy(t.now + wait)
}

func (e *approximate) lumpsDue(t *Turn) tokens {
	if !t.b.plan.samples {
		return 0
	}
	return e.rates.Due(t.lumps().Size)
}

// flush moves the count of the key's quotas into its outbox, dated at an instant.
func (e *approximate) flush(t *Turn, at micros) {
	spent := t.b.takeQuota()
	for i := range t.b.plan.tiers {
		if tier := &t.b.plan.tiers[i]; tier.IsQuota() && spent != 0 {
			t.activate().outbox.Add(allocation.Charge{Tier: tier.ID(), Tokens: spent, At: at})
		}
	}
}

// leavePlan keeps the counts that the next plan can report. It drops one of the rates that is too
// large for that plan: as debt at its rate, that could close the key for hours, though the old
// plan allowed it. Only a window that forgets its debt is told.
func (e *approximate) leavePlan(t *Turn, next *Plan) {
	if !next.counts {
		e.flush(t, t.view().Now)
	}
	if !next.estimates() && t.a != nil {
		t.a.leftover = leftover{}
	} else if !next.hasTiersOf(t.b.plan) {
		e.setAside(t)
	}
	if next.samples && next.brief() && next.lumpsFor(t.fleet.Nodes, 1).Size < t.lumps().Size {
		// The part of a lump that is left may be from long ago. It averages zero, given a new phase.
		e.rates.Set(e.lumpsDue(t))
		e.rates.Shift()
	}
	count := e.rates.Tokens()
	tooLarge := max(count, -count) > next.maxCost
	if next.samples && !tooLarge {
		return
	}
	for i := range t.b.plan.tiers {
		if tier := &t.b.plan.tiers[i]; count != 0 && !tier.IsQuota() && (!tooLarge || tier.Forgives()) {
			t.activate().outbox.Add(allocation.Charge{Tier: tier.ID(), Tokens: count, At: allocation.OnArrival})
		}
	}
	e.rates.Set(0)
}

// A leftover is lumps that came due under a plan which the key has left for one with other tiers.
// They are reported under their own plan, since only an answer under that can close the key in it.
// A key that goes to and fro between two plans could otherwise be held to just one.
type leftover struct {
	plan  *Plan // nil if there is none
	lumps tokens
}

func (e *approximate) setAside(t *Turn) {
	if due := e.lumpsDue(t); due != 0 && t.a != nil && (t.a.leftover.plan == nil || t.a.leftover.plan == t.b.plan) {
		t.a.leftover = leftover{t.b.plan, t.a.leftover.lumps + due}
		e.rates.Add(-due)
	}
}

// resumeLeftover puts the key back under the plan of its leftover, for one sync.
func (t *Turn) resumeLeftover() {
	t.follow(t.a.leftover.plan)
	t.b.approximate.rates.Add(t.a.leftover.lumps)
	t.a.leftover = leftover{}
}

func (e *approximate) prepare(t *Turn, s *allocation.Sync) {
	s.Report, s.Count, s.CountAt = e.lumpsDue(t), t.b.takeQuota(), t.view().Now
	e.rates.Add(-s.Report)
	t.a.flight.reported = s.Report
	if t.a.flight.counted = s.Count; t.b.plan.quota {
		s.Seen = t.view().Seen(t.lumps().Size)
	}
}

func (e *approximate) takeAnswer(t *Turn, f *flight, r *allocation.Result) {
	if f.reset {
		e.forgetRates(t)
	}
	unreported := e.byTier(t, t.b.plan.tiers)
	t.takeView(r)
	t.announce(r, f)
	t.renewGuard()
	chargeEach(t.view(), &unreported)
	t.view().Charge(f.spentSince, r.Now)
	if t.b.plan.counts && t.view().LeastQuota() < t.b.plan.maxQuota/2 {
		t.a.trustUntil = f.sent + answerLife
	}
	if !t.a.denied && t.gap >= hotGap {
		t.a.keepUntil = t.now // the activity was only there for the report
	}
}

func (e *approximate) forgetRates(t *Turn) {
	if e.rates.Set(0); t.a != nil {
		t.a.leftover = leftover{}
	}
}

// byTier returns how far the node's own spending is from its reports, in each of some tiers.
// Part of a rate's may have been refilled already, so that is at most what it still shows as used.
func (e *approximate) byTier(t *Turn, tiers []allocation.Tier) (counts [policy.MaxTiers]tokens) {
	own := t.view()
	for i := range tiers {
		if j := t.b.plan.tierLike(&tiers[i]); tiers[i].IsQuota() {
			counts[i] = t.b.quota()
		} else if j >= 0 {
			counts[i] = min(e.rates.Tokens(), own.Used(j))
		}
	}
	return counts
}

func chargeEach(v view.Current, costs *[policy.MaxTiers]tokens) {
	for i := range v.Tiers {
		v.ChargeTier(i, costs[i], v.Now)
	}
}

// brief reports whether the plan has a tier that soon forgets.
func (p *Plan) brief() bool {
	return slices.ContainsFunc(p.tiers, func(t allocation.Tier) bool { return !t.Lasts() })
}
