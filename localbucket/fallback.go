package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/share"
	"github.com/weir/weir/localbucket/internal/syncstate"
	"github.com/weir/weir/policy"
)

// cushionRequests is how many requests a node can admit in a row from its share of an
// approximate rule, however small. With it, a client at half its limit loses under 1%.
const cushionRequests = 4

// FallBack sets an undecided claim's outcome without the ledger, and spends
// nothing. The key syncs as soon as it may, to report and to earn a lease. If
// the ledger is known to be down it is due at once, and so stalls.
func (t *Turn) FallBack(c *Claim, action policy.OutageAction, down bool) {
	t.resets()
	a, first := t.activate(), t.b.share == nil
	if t.withdraw(c); c.Spends() { // a read under another plan must not refill the share at its rate
		t.follow(c.Plan)
	}
	if a.tentative = c.Tentative; !c.Tentative {
		t.offerOnce(c)
	}
	c.stage = unanswered
	if a.on(syncstate.Schedule); down || (!a.demand.Busy() && a.demand.Rising()) {
		a.hurry()
	}
	if action == policy.Closed || !c.Spends() {
		c.Outcome = Outcome{Verdict: Unavailable, Source: FromFallback, RetryAfter: allocation.Second}
		return
	}
	if first && down { // most keys of a flood never come again
		a.keepUntil = t.now
	}
	s := t.currentShare()
	s.Outage = s.Outage || down
	c.Outcome = Outcome{Verdict: Admitted, Source: FromFallback}
	if action == policy.Open {
		return
	}
	if wait, tier := t.shareWait(c.Cost); wait > 0 {
		t.deny(&c.Outcome, FromFallback, wait, tier)
		c.Outcome.Remaining = 0
	} else if queue := t.b.plan.queue; queue >= 0 {
		c.Outcome.Delay = t.queueDelay(s.State(queue), 0)
	}
}

// currentShare returns the key's share, which it starts if need be, at its present size.
func (t *Turn) currentShare() *share.Share {
	a, b, v := t.activate(), t.b, t.view()
	agreed, found := t.fleet.Shares[a.id]
	if !found {
		agreed = Share{Fraction: t.fleet.Share}
	}
	if t.dropObsoleteShare(); b.share == nil {
		b.share = share.New(len(v.Tiers), min(agreed.Fraction, t.fleet.Share))
	}
	b.share.Advance(v)
	b.share.Resize(v, agreed.Fraction, agreed.Unspent, a.others)
	return b.share
}

// dropObsoleteShare lets the next fallback start from the ledger's last answer. After
// an outage that waits until Redis has been steady for a while, so that one which
// comes and goes grants no fresh bursts.
func (t *Turn) dropObsoleteShare() {
	s := t.b.share
	if s == nil || !s.Outdated() || (s.Outage && t.now < t.fleet.SteadyFrom) {
		return
	}
	if s.Advance(t.view()); s.Outage || !s.OwesWindow(t.view(), quotaPeriod) {
		t.reportShare()
		t.b.share = nil
	}
}

func (t *Turn) shareWait(cost tokens) (wait micros, tier int) {
	var cushion tokens
	if t.b.plan.method == estimating {
		cushion = cushionRequests * cost
	}
	return t.b.share.Wait(t.view(), cushion)
}

func (t *Turn) spendShare(cost tokens) {
	s, v := t.b.share, t.view()
	s.Record(v, cost, v.Now)
	if wait, _ := t.shareWait(cost); wait == 0 { // a rule that fails open runs up no debt
		s.Draw(v, cost, v.Now)
	}
}

// describeShare replaces the view's figures with the share's.
func (t *Turn) describeShare(out *Outcome) {
	left, tier, untilFull := t.b.share.Least(t.view())
	out.Tier, out.Remaining, out.ResetAfter = uint8(tier), max(left, 0), untilFull
}

// reportShare has what the share has admitted go with the next sync.
func (t *Turn) reportShare() {
	if s := t.b.share; s != nil && s.Unreported() {
		s.Advance(t.view())
		s.Report(t.view(), allocation.OnArrival, t.activate().outbox.Add)
	}
}

// Unspent returns the least that the share has left of any window, from 0 to 1.
func (t *Turn) Unspent() allocation.Fraction {
	s := t.b.share
	if s == nil {
		return 1
	}
	s.Advance(t.view())
	return max(1-s.Fullness(t.view(), true), 0)
}
