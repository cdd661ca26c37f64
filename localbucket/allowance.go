package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
)

// The allowance is a private token bucket, this node's fraction of the rule's
// tolerance. The fractions never sum past 1, so whatever the nodes admit from
// their allowances, unknown to the ledger, stays within the tolerance.

const (
	// reviewAfter is how long spending may go unreported, unless the allowance's
	// own refill pays it back.
	reviewAfter = 10 * allocation.Second
	// maxOwed keeps what is unreported within Bucket.owed.
	maxOwed = 1 << 31
	// whenReported dates a charge at the moment the ledger receives it.
	whenReported micros = 1 << 52
)

func (t *Turn) allowanceSize() float64 {
	return t.b.plan.allowanceSize * float64(t.fleet.Fraction)
}

func (t *Turn) allowanceRate() float64 {
	return t.b.plan.allowanceRate * float64(t.fleet.Fraction)
}

func (t *Turn) refillAllowance() {
	b, from := t.b, t.b.touched
	if from < t.fleet.Since {
		b.allowance, from = 0, t.fleet.Since
	}
	b.allowance = min(b.allowance+float64(float64(max(t.now-from, 0))*t.allowanceRate()), t.allowanceSize())
}

// forgive drops from what is owed the tokens that both the allowance and the
// rule's own buckets have refilled. So Redis never hears of a light client.
func (t *Turn) forgive() {
	b, size := t.b, t.allowanceSize()
	if size < 1 { // the fraction has shrunk, and what is owed stays owed
		return
	}
	missing := tokens(math.Ceil(size - b.allowance))
	for i := range b.plan.tiers {
		if b.plan.tiers[i].IsBucket() {
			missing = max(missing, b.view(i).Used)
		}
	}
	if b.owed = uint32(min(tokens(b.owed), missing)); b.owed == 0 {
		b.flags |= paidBack
	}
}

// passLight is the short cut for most keys of most gateways: a quiet key under
// one token bucket, all of whose spending has been refilled since its last
// request. It spends from the allowance, and reports false if anything more
// needs doing. The bucket is locked.
func (b *Bucket) passLight(p *Plan, cost tokens, now micros, out *Outcome) bool {
	fleet := p.space.table.fleet.Load()
	if b.plan != p || p.refillTime == 0 || b.flags&(underReview|posted) == 0 || b.flags&evicted != 0 || b.activity.Load() != nil ||
		b.touched < fleet.Since || now >= fleet.Until {
		return false
	}
	idle, size := float64(now-b.touched), p.allowanceSize*float64(fleet.Fraction)
	refill := float64(idle * (p.allowanceRate * float64(fleet.Fraction)))
	level := min(b.allowance+refill, size)
	if refill < float64(b.owed) || idle <= float64(b.first.Used)*p.refillTime || float64(2*cost) >= level || cost >= maxOwed/2 {
		return false
	}
	switch {
	case now-b.touched >= hotGap:
		b.streak = 0
	case b.streak < hotStreak:
		b.streak++
	default:
		return false
	}
	b.touched, b.allowance, b.owed, b.flags = now, level-float64(cost), uint32(cost), b.flags|paidBack
	b.first.Used, b.first.Aux, b.first.At = cost, 0, now+b.clock
	out.Verdict, out.Source, out.Tier = Admitted, FromAllowance, 0
	out.Remaining, out.ResetAfter = p.maxCost-cost, micros(math.Ceil(float64(cost)*p.refillTime))
	out.RetryAfter, out.Delay, out.At = 0, 0, now+b.clock
	return true
}

// allowanceLeft returns what may be spent from the allowance now.
func (t *Turn) allowanceLeft() tokens {
	b := t.b
	if b.allowance < 1 || t.now >= t.fleet.Until || (t.a != nil && t.a.stalled) {
		return 0
	}
	return min(tokens(b.allowance), maxOwed-tokens(b.owed), t.headroom())
}

// untilHalfGone returns how much more can be spent before a report is due.
func (t *Turn) untilHalfGone() tokens {
	return tokens(math.Ceil(min(t.allowanceSize(), maxOwed)/2)) - tokens(t.b.owed)
}

func (t *Turn) spendAllowance(cost tokens) {
	t.b.allowance -= float64(cost)
	t.b.owed += uint32(cost)
	if t.untilHalfGone() <= 0 {
		t.activate().urgent = true
	}
}

// reportAllowance turns what is owed into a charge, and returns the amount.
func (t *Turn) reportAllowance() tokens {
	owed := tokens(t.b.owed)
	if owed > 0 {
		t.activate().note(allocation.Charge{Tokens: owed, At: whenReported})
		t.b.owed = 0
	}
	return owed
}

// dateAllowance sets what is owed aside under its own window, which has just
// ended, so that the next window is not charged with it.
func (t *Turn) dateAllowance() {
	t.activate().note(allocation.Charge{Tokens: tokens(t.b.owed), At: t.b.touched + t.b.clock})
	t.b.owed = 0
}

// restoreAllowance gives back what the ledger could cover of a report, since
// those tokens now count against the limit proper. What has been refilled since
// the report was sent is not given twice.
func (t *Turn) restoreAllowance(f *flight, spare tokens) {
	if f.owed == 0 || f.sent < t.fleet.Since {
		return
	}
	covered := min(float64(f.owed+min(spare, 0)), f.missing)
	refilled := float64(float64(t.now-f.sent) * t.allowanceRate())
	if covered > refilled {
		t.b.allowance = min(t.b.allowance+covered-refilled, t.allowanceSize())
	}
}

// review reports what has been owed since the last review.
func (t *Turn) review() {
	if t.b.owed > 0 && t.b.flags&paidBack == 0 {
		t.activate().urgent = true
	}
	t.b.flags &^= underReview
}
