package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/share"
	"github.com/weir/weir/localbucket/internal/syncstate"
	"github.com/weir/weir/policy"
)

const (
	// cushionRequests is how many requests a node can admit in a row from an even share of an
	// approximate rule, however small. With it, a client at half its limit loses under 1%.
	cushionRequests = 4
	// LongestGuess bounds the RetryAfter of a denial in an outage, which may end at any moment.
	LongestGuess = 5 * allocation.Second
)

// FallBack sets an undecided claim's outcome without the ledger, and spends
// nothing. The key syncs as soon as it may, to report and to earn a lease. If
// the ledger is known to be down it is due at once, and so stalls.
func (t *Turn) FallBack(c *Claim) {
	t.resets()
	a, first := t.activate(), t.b.share() == nil
	if t.withdraw(c); c.Spends() { // a read under another plan must not refill the share at its rate
		t.follow(c.Plan)
	}
	t.offerOnce(c)
	c.stage = unanswered
	down, action := !t.Reachable(), c.Plan.OnOutage
	if a.on(syncstate.Schedule); down || (a.leasing != nil && !a.leasing.demand.Busy() && a.leasing.demand.Rising()) {
		a.hurry()
	}
	if c.Plan.MaxWait == 0 && !t.cutOff() {
		action = policy.Share // not waiting is no outage
	}
	if action == policy.Closed || !c.Spends() {
		c.Outcome = Outcome{Verdict: Unavailable, Source: FromFallback, RetryAfter: allocation.Second}
		return
	}
	if first && down { // most keys of a flood never come again
		a.keepUntil = t.now
	}
	if down && action != policy.Open && t.denyIfSpent(&c.Outcome) {
		return
	}
	s := t.currentShare()
	s.Outage = s.Outage || down
	if c.Outcome = (Outcome{Verdict: Admitted, Source: FromFallback}); action != policy.Open {
		t.weighShare(s, c.Cost, &c.Outcome)
	}
}

func (t *Turn) weighShare(s *share.Share, cost tokens, out *Outcome) {
	wait, tier := t.shareWait(cost)
	if wait == 0 {
		if queue := t.b.plan.queue; queue >= 0 {
			out.Delay = t.queueDelay(s.State(queue), 0)
		}
		return
	}
	t.deny(out, FromFallback, wait, tier)
	if out.Remaining = 0; t.b.plan.MaxWait > 0 || t.cutOff() {
		out.RetryAfter = min(out.RetryAfter, LongestGuess)
	}
}

// part returns how much of its limit the key may have on this node without the ledger.
//
// Under on_outage: local that is all of it, since a good customer who keeps to one node
// looks just like one part of a flood. But a key that was at its limit keeps the part that
// it had here, or at least an even one.
func (t *Turn) part() allocation.Fraction {
	plan, even := t.b.plan, 1/allocation.Fraction(t.fleet.Nodes)
	if plan.OnOutage != policy.Local || (plan.MaxWait == 0 && !t.cutOff()) {
		return even
	}
	p := &t.b.withExtra().pressure
	if s := t.b.share(); s != nil && !s.Outdated() && t.now < p.until { // nothing has been learnt since
		return s.Fraction()
	}
	return max(p.part(plan.rate, t.now, t.now), even)
}

// currentShare returns the key's share, which it starts if need be, at its present size.
func (t *Turn) currentShare() *share.Share {
	t.dropObsoleteShare()
	extra, v, part := t.b.withExtra(), t.view(), t.part()
	if extra.share == nil {
		extra.share = share.New(len(v.Tiers), part)
	}
	var others tokens
	if l := t.leasing(); l != nil {
		others = l.others
	}
	extra.share.Advance(v)
	extra.share.Resize(v, part, others)
	return extra.share
}

// dropObsoleteShare lets the next fallback start from the ledger's last answer. After
// an outage that waits until the ledger has been steady for a while, so that one which
// comes and goes grants no fresh bursts.
func (t *Turn) dropObsoleteShare() {
	s := t.b.share()
	if s == nil || !s.Outdated() || (s.Outage && t.now < t.fleet.SteadyFrom) {
		return
	}
	if s.Advance(t.view()); s.Outage || !s.OwesWindow(t.view()) {
		t.dropShare()
	}
}

func (t *Turn) dropShare() {
	if t.b.share() != nil {
		t.reportShare()
		t.b.extra().share = nil
	}
}

func (t *Turn) shareWait(cost tokens) (wait micros, tier int) {
	var cushion tokens
	if plan := t.b.plan; plan.estimates() && plan.OnOutage == policy.Share {
		cushion = cushionRequests * cost
	}
	return t.b.share().Wait(t.view(), cost, cushion)
}

func (t *Turn) spendShare(cost tokens) {
	s, v := t.b.share(), t.view()
	s.Record(v, cost, v.Now)
	if wait, _ := t.shareWait(1); wait == 0 || t.b.plan.OnOutage != policy.Open { // a rule that fails open runs up no debt
		s.Draw(v, cost, v.Now)
	}
}

// describeShare replaces the view's figures with the share's.
func (t *Turn) describeShare(out *Outcome) {
	left, tier, untilFull := t.b.share().Least(t.view())
	out.Tier, out.Remaining, out.ResetAfter = uint8(tier), max(left, 0), untilFull
}

// reportShare has what the share has admitted go with the next sync.
func (t *Turn) reportShare() {
	if s := t.b.share(); s != nil && s.Unreported() {
		s.Advance(t.view())
		s.Report(t.view(), t.activate().outbox.Add)
	}
}
