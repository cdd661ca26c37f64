// Package lump is the arithmetic of approximate mode: how much a node spends
// before it reports, and how far into debt a key may seem before it is closed.
//
// A node reports a whole lump of tokens whenever its count of a key passes a
// multiple of the lump. The count starts at a random offset, so the ledger's total
// is right on average at every moment, even for a key that each node sees once.
// Its error is noise, and the slack is there so that noise alone closes no key.
package lump

import (
	"math"
	"math/bits"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

const (
	// A tier that refills within quickRefill may have tolerance × capacity as slack.
	// One that takes four times as long has half of that, and so on down to leastSlack
	// of it: a month's quota must not be overspent by a month.
	quickRefill = 2 * allocation.Second
	leastSlack  = 0.01
	// noiseMargin is the slack that a tier needs, in standard deviations of the noise.
	noiseMargin = 2.5
	// A lump of ampleSize already spares Redis nine operations in ten. Of the room for
	// a larger one, half goes to accuracy.
	ampleSize = 10
	// longestPause is how much longer than its debt a key may stay closed.
	longestPause = allocation.Second
	// affordablePause is the part of a sliding tier's period that is worth losing to a pause.
	affordablePause = 0.04
)

// Terms are the lump and the slack of one plan in a fleet of some size.
type Terms struct {
	Nodes int
	// Size is the lump, in tokens. At 1 every request is reported, and there is no slack.
	Size tokens
	// Slack is the debt, in each tier, at which a key is closed.
	Slack      [policy.MaxTiers]tokens
	leastSlack tokens
}

// NewTerms picks a lump whose noise is at most half of the slack that the tolerance
// allows each tier.
func NewTerms(tiers []allocation.Tier, tolerance float64, nodes int) *Terms {
	spread, size := math.Sqrt(float64(nodes)/6), math.Inf(1)
	for i := range tiers {
		noise := allowedSlack(&tiers[i], tolerance) / 2 / caution(&tiers[i])
		size = min(size, noise, max(noise/spread, noise*noise/float64(tiers[i].Capacity)))
	}
	size = min(size, (size+ampleSize)/2)
	t := &Terms{Nodes: nodes, Size: max(tokens(size), 1)}
	if t.Size == 1 {
		return t
	}
	t.leastSlack = math.MaxInt64
	for i := range tiers {
		// In a large fleet, no more nodes have a count than there were requests.
		noise := min(size*max(spread, 1), math.Sqrt(size*float64(tiers[i].Capacity)))
		t.Slack[i] = tokens(min(allowedSlack(&tiers[i], tolerance), noiseMargin*noise*caution(&tiers[i])))
		t.leastSlack = min(t.leastSlack, t.Slack[i])
	}
	return t
}

// caution returns how much less noise a tier can bear. A steady client within its limit
// leaves a bucket nearly full, so its burst absorbs noise too. It keeps a short window
// nearly used up, and only the slack is left.
func caution(t *allocation.Tier) float64 {
	if t.Carries {
		return 1.5
	}
	return 1
}

func allowedSlack(t *allocation.Tier, tolerance float64) float64 {
	return tolerance * float64(t.Capacity) * max(min(math.Sqrt(float64(quickRefill)/refillTime(t)), 1), leastSlack)
}

func refillTime(t *allocation.Tier) float64 {
	return float64(t.Capacity) * float64(t.Period) / float64(t.Count)
}

// Pause returns how long a key stays closed after the debt of tier i is back to the
// slack. It keeps notices few. A bucket loses nothing by it, because it refills meanwhile.
// A sliding tier loses whatever it frees and nobody spends, unless that pays off debt.
func (t *Terms) Pause(tiers []allocation.Tier, i int) allocation.Micros {
	part := 0.5 // of the time in which the tier refills
	switch tiers[i].Kind {
	case allocation.TokenBucket: // it opens with a token, and must not fill up before the next request comes
		part = min(part, float64(max(tiers[i].Capacity-3, 0))/float64(tiers[i].Capacity))
	case allocation.FixedWindow:
		return 0
	case allocation.SlidingWindow, allocation.SlidingLog:
		part = max(part*float64(t.Slack[i])/float64(tiers[i].Capacity), affordablePause)
	}
	return micros(min(part*refillTime(&tiers[i]), float64(longestPause)))
}

// Deadline returns when a lump that is due now must be sent: within an interval, and
// before the fleet can spend half the slack. It takes every node to be as busy as this
// one, whose last request had a cost and came a gap after the one before. Deadlines
// fall on a grid, so that they share batches. It is the interval's own grid if its next
// instant is soon enough, and otherwise a finer one.
func (t *Terms) Deadline(cost tokens, gap, interval, now micros) allocation.Micros {
	grid := interval
	if delay := float64(t.leastSlack) / 2 * float64(gap) / (float64(t.Nodes) * float64(cost)); delay < float64(interval-now%interval) {
		if delay < float64(allocation.Millisecond) {
			return now
		}
		grid = 1 << (bits.Len64(uint64(delay)) - 1)
	}
	return now - now%grid + grid
}

// A Phase is a count's random offset, as a part of a lump.
type Phase uint16

// A Count is what a node has spent of a key, less what it has reported. It is
// negative when a lump has been reported ahead of the spending.
type Count tokens

func (c Count) position(size tokens, phase Phase) tokens {
	offset, _ := bits.Mul64(uint64(size), uint64(phase)<<48)
	return tokens(c) + tokens(offset)
}

// Due returns the whole lumps to report. They are negative after refunds.
func (c Count) Due(size tokens, phase Phase) allocation.Tokens {
	switch at := c.position(size, phase); {
	case at < 0:
		return -((size - 1 - at) / size * size)
	case at < size:
		return 0
	default:
		return at - at%size
	}
}

// UntilDue returns how much more must be spent for a lump to be due.
func (c Count) UntilDue(size tokens, phase Phase) allocation.Tokens {
	return size - c.position(size, phase)
}

// Reported takes tokens out of the count.
func (c *Count) Reported(amount tokens) { *c -= Count(amount) }
