package share

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// A level is one tier of a share.
type level struct {
	state allocation.State // scaled to the whole fleet
	debt  tokens           // what a window owes to the next ones, likewise
	spent allocation.State // what a window has admitted and not reported, at its true size
}

// withoutCarry returns the tier by which a level's state moves on. The level keeps its
// debt apart, so a state past its capacity is only what a larger plan allowed.
func withoutCarry(tier *allocation.Tier) *allocation.Tier {
	plain := *tier
	plain.Carries = false
	return &plain
}

func (l *level) advance(tier *allocation.Tier, now micros) {
	withoutCarry(tier).Advance(&l.state, now)
	tier.Advance(&l.spent, now)
	if debt := l.debt; debt > 0 {
		l.debt = 0
		l.draw(tier, debt, now, now)
	}
}

func (l *level) left(tier *allocation.Tier, now micros) tokens {
	return tier.Available(&l.state, now) - l.debt
}

// draw charges the level. A bucket can run into debt by itself; a window would
// forget its debt at its end, so that is kept apart.
func (l *level) draw(tier *allocation.Tier, amount tokens, at, now micros) {
	if !tier.IsBucket() {
		amount += l.debt
		covered := min(amount, max(tier.Available(&l.state, now), 0))
		amount, l.debt = covered, min(amount-covered, policy.MaxCount)
	}
	tier.Charge(&l.state, amount, at, now)
}

func (l *level) reportWindow(tier *allocation.Tier, add func(allocation.Charge)) {
	for _, c := range tier.Charges(&l.spent) {
		add(c)
	}
	l.spent = allocation.State{}
}

func (l *level) lowerTo(tier *allocation.Tier, left tokens, now micros) {
	if !tier.IsBucket() { // the view's debt ends with its window
		left = max(left, 0)
	}
	if excess := l.left(tier, now) - left; excess > 0 {
		l.draw(tier, excess, now, now)
	}
}

// resize keeps the node's own tokens, or its debt, the same under a new fraction.
// A smaller share drops the tokens that went with the part it gave up. A larger
// one refills faster. A window does not refill, so there it takes over the new
// part with as much as the view has left, which is unspent.
func (l *level) resize(tier *allocation.Tier, from, to fraction, unspent float64, now micros) {
	left := l.left(tier, now)
	if left >= 0 && to < from {
		return
	}
	own := float64(float64(left) * float64(from))
	if !tier.IsBucket() && to > from {
		own += float64(unspent * float64(to-from))
	}
	l.draw(tier, left-tokens(math.Round(max(own/float64(to), -policy.MaxCount))), now, now)
}
