package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// A share limits a key without the ledger. It runs the rule's own tiers at full
// size, as if every node were as busy as this one: with an eighth of the limit,
// each token admitted is charged as eight. It admits while every tier has
// anything left, so a share smaller than one request still serves.
type share struct {
	tiers      []shareTier
	fraction   allocation.Fraction
	carry      float64 // the part of a token that is yet to be charged
	unreported tokens
	outdated   bool // the view is newer than the levels
}

type shareTier struct {
	level allocation.State
	debt  tokens           // what a window owes to the next ones
	spent allocation.State // what a window has admitted and not reported, at its true size
}

// currentShare returns the key's share, up to date.
func (t *Turn) currentShare() *share {
	a, now, tiers := t.a, t.ledgerNow(), t.b.plan.tiers
	agreed, found := t.fleet.Shares[a.id]
	if !found {
		agreed = Share{Fraction: t.fleet.Share}
	}
	if a.share == nil {
		a.share = &share{tiers: make([]shareTier, len(tiers)), fraction: min(agreed.Fraction, t.fleet.Share), outdated: true}
	}
	s := a.share
	s.advance(t)
	for i := range tiers {
		seen := tiers[i].Available(t.b.view(i), now)
		if s.outdated {
			// A share starts from what the node last saw remaining. It never rises to
			// that, so a Redis that comes and goes grants no fresh bursts.
			s.tiers[i].lowerTo(&tiers[i], seen-a.others, now)
		}
		if agreed.Fraction != s.fraction {
			s.tiers[i].resize(&tiers[i], s.fraction, agreed, seen, now)
		}
	}
	s.fraction, s.outdated = agreed.Fraction, false
	return s
}

func (s *share) advance(t *Turn) {
	now, tiers := t.ledgerNow(), t.b.plan.tiers
	for i := range tiers {
		own := &s.tiers[i]
		tiers[i].Advance(&own.level, now)
		tiers[i].Advance(&own.spent, now)
		if debt := own.debt; debt > 0 {
			own.debt = 0
			own.draw(&tiers[i], debt, now)
		}
	}
}

func (s *shareTier) left(tier *allocation.Tier, now micros) tokens {
	return tier.Available(&s.level, now) - s.debt
}

// draw charges the level. A bucket can run into debt by itself; a window would
// forget its debt at its end, so that is kept apart.
func (s *shareTier) draw(tier *allocation.Tier, amount tokens, now micros) {
	if !tier.IsBucket() {
		amount += s.debt
		covered := min(amount, max(tier.Available(&s.level, now), 0))
		amount, s.debt = covered, min(amount-covered, policy.MaxCount)
	}
	tier.Charge(&s.level, amount, now, now)
}

func (s *shareTier) lowerTo(tier *allocation.Tier, level tokens, now micros) {
	if !tier.IsBucket() { // a window's debt ends with it
		level = max(level, 0)
	}
	if excess := s.left(tier, now) - level; excess > 0 {
		s.draw(tier, excess, now)
	}
}

// resize keeps the node's own tokens, or its debt, the same under a new share.
// A smaller share drops the tokens that went with the part it gave up. A larger
// one refills faster, and in a window, which does not refill, takes over what
// the peers can have left of that part.
func (s *shareTier) resize(tier *allocation.Tier, old allocation.Fraction, to Share, seen tokens, now micros) {
	left := s.left(tier, now)
	if left >= 0 && to.Fraction < old {
		return
	}
	own := float64(float64(left) * float64(old))
	if !tier.IsBucket() && to.Fraction > old {
		unspent := min(float64(to.Unspent)*float64(tier.Capacity), float64(max(seen, 0)))
		own += float64(unspent * float64(to.Fraction-old))
	}
	s.draw(tier, left-tokens(math.Floor(max(own/float64(to.Fraction), -policy.MaxCount))), now)
}

// wait returns how long until every tier has something left, and the slowest.
func (s *share) wait(t *Turn) (wait micros, tier int) {
	now, tiers := t.ledgerNow(), t.b.plan.tiers
	for i := range tiers {
		own := &s.tiers[i]
		if w := tiers[i].ReadyAt(&own.level, min(own.debt+1, tiers[i].Capacity), now) - now; w > wait {
			wait, tier = w, i
		}
	}
	return wait, tier
}

func (s *share) spend(t *Turn, cost tokens) {
	now, tiers := t.ledgerNow(), t.b.plan.tiers
	for i := range tiers {
		if !tiers[i].IsBucket() {
			tiers[i].Charge(&s.tiers[i].spent, cost, now, now)
		}
	}
	s.unreported = min(s.unreported+cost, policy.MaxCount)
	if wait, _ := s.wait(t); wait == 0 { // a rule that fails open runs up no debt
		s.draw(t, cost)
	}
}

// draw charges the levels for tokens at their true size.
func (s *share) draw(t *Turn, cost tokens) {
	scaled := max(min(float64(cost)/float64(s.fraction)+s.carry, policy.MaxCount), -policy.MaxCount)
	whole := math.Floor(scaled)
	s.carry = scaled - whole
	tiers := t.b.plan.tiers
	for i := range tiers {
		s.tiers[i].draw(&tiers[i], tokens(whole), t.ledgerNow())
	}
}

// describe replaces the view's figures with the share's, scaled to the fleet.
func (s *share) describe(t *Turn, out *Outcome) {
	now, tiers := t.ledgerNow(), t.b.plan.tiers
	least := tokens(math.MaxInt64)
	for i := range tiers {
		if left := s.tiers[i].left(&tiers[i], now); left < least {
			least, out.Tier = left, uint8(i)
		}
	}
	tier := &tiers[out.Tier]
	out.Remaining = max(least, 0)
	out.ResetAfter = tier.ReadyAt(&s.tiers[out.Tier].level, tier.Capacity, now) - now
}

// reportShare turns the share's spending into charges: in full to the windows
// that still remember it, and to a bucket as far as the share has not refilled it.
func (t *Turn) reportShare() {
	s := t.a.share
	if s == nil || s.unreported == 0 {
		return
	}
	s.advance(t)
	tiers := t.b.plan.tiers
	for i := range tiers {
		tier, own := &tiers[i], &s.tiers[i]
		if tier.IsBucket() {
			if missing := tokens(math.Ceil(float64(own.level.Used) * float64(s.fraction))); missing > 0 {
				t.a.note(allocation.Charge{Tier: tier.ID(), Tokens: min(s.unreported, missing), At: whenReported})
			}
			continue
		}
		for _, c := range tier.Charges(&own.spent) {
			t.a.note(c)
		}
		own.spent = allocation.State{}
	}
	s.unreported = 0
}

// follow carries the levels over to another plan. s may be nil.
func (s *share) follow(old, p *Plan) {
	if s == nil {
		return
	}
	tiers := make([]shareTier, len(p.tiers))
	for i := range p.tiers {
		if j := old.tierLike(&p.tiers[i]); j >= 0 {
			tiers[i] = s.tiers[j]
		}
	}
	s.tiers, s.outdated = tiers, true
}

// shareUsed returns how much the share has used of its fullest tier, or of its
// fullest window.
func (t *Turn) shareUsed(windowsOnly bool) allocation.Fraction {
	if t.a == nil || t.a.share == nil {
		return 0
	}
	s, tiers := t.a.share, t.b.plan.tiers
	s.advance(t)
	var most allocation.Fraction
	for i := range tiers {
		if !windowsOnly || !tiers[i].IsBucket() {
			most = max(most, usedPart(&tiers[i], &s.tiers[i].level, t.ledgerNow()))
		}
	}
	return most
}

// Unspent returns the least that the share has left of any window, from 0 to 1.
func (t *Turn) Unspent() allocation.Fraction { return max(1-t.shareUsed(true), 0) }
