package exact

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/policy"
)

// A Scale multiplies limits by a fraction.
type Scale struct{ num, den int64 }

// Whole leaves limits as they are.
func Whole() Scale { return Scale{1, 1} }

// Part divides limits evenly among some nodes. A part holds at least one token.
func Part(nodes int) Scale { return Scale{1, int64(nodes)} }

// WidenedBy adds a tolerance to limits, rounded up to a millionth.
func WidenedBy(tolerance policy.Tolerance) Scale {
	const million = 1_000_000
	return Scale{million + int64(math.Ceil(float64(tolerance)*million-1e-6)), million}
}

// Limits are the tiers that a request must fit, at some scale.
type Limits struct {
	// Tiers are those of the policy, unscaled.
	Tiers []policy.Limit
	// InFlight caps the requests in flight, unless it is zero. A tolerance does not widen it.
	InFlight int64
	gauges   []gauge
}

// A gauge is a scaled limit in grains, of which a token has den × period. Every
// amount that an algorithm deals in is then a whole number. Instants and
// periods are in microseconds, from the Unix epoch.
type gauge struct {
	limit    policy.Limit
	period   int64
	den      int64
	token    wide
	capacity wide
	rate     wide           // in each microsecond
	zone     *time.Location // of a calendar window
}

func newLimits(limits []policy.Limit, by Scale) *Limits {
	var (
		gauges   []gauge
		inFlight int64
	)
	for _, l := range limits {
		if l.InFlight > 0 {
			inFlight = min((l.InFlight*by.num+by.den-1)/by.den, l.InFlight)
		}
		if l.Unlimited || l.InFlight > 0 {
			continue
		}
		l.Algorithm = cmp.Or(l.Algorithm, policy.TokenBucket)
		g := gauge{limit: l, period: max(l.Rate.Per.Microseconds(), 1), den: by.den, rate: product(l.Rate.Count, by.num)}
		g.token = product(g.den, g.period)
		if l.Rate.Count > 0 {
			g.capacity = product(cmp.Or(l.Burst, l.Rate.Count), by.num).times(g.period)
			g.capacity = g.capacity.plus(g.token.over(g.capacity))
		}
		if per := l.Rate.Per; l.Algorithm == policy.FixedWindow && (per == policy.Day || per == policy.Week || per == policy.Month) {
			g.zone, _ = time.LoadLocation(l.Zone) // validation has loaded it
		}
		gauges = append(gauges, g)
	}
	return &Limits{limits, inFlight, gauges}
}

// blocks reports whether any tier has a rate of zero.
func (l *Limits) blocks() bool {
	return slices.ContainsFunc(l.gauges, func(g gauge) bool { return g.limit.Rate.Count == 0 })
}

// countsLike reports whether two tiers can share a meter.
func (g *gauge) countsLike(other *gauge) bool {
	return g.period == other.period && g.limit.Algorithm == other.limit.Algorithm
}

func (g *gauge) tokens(grains wide) float64 { return grains.float() / g.token.float() }
