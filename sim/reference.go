package sim

import (
	"cmp"
	"math"
	"sort"
	"time"

	"github.com/weir/weir/policy"
)

// A scale multiplies a limit by num/den.
type scale struct{ num, den int64 }

func widenedBy(tolerance float64) scale {
	const million = 1_000_000
	return scale{million + int64(math.Ceil(tolerance*million-1e-6)), million}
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

// newGauges scales valid limits. A part of a limit holds at least one token.
func newGauges(limits []policy.Limit, by scale) []gauge {
	var gauges []gauge
	for _, l := range limits {
		if l.Unlimited {
			continue
		}
		g := gauge{limit: l, period: max(l.Rate.Per.Microseconds(), 1), den: by.den, rate: product(l.Rate.Count, by.num)}
		g.token = product(g.den, g.period)
		if l.Rate.Count > 0 {
			g.capacity = product(burstOf(l), by.num).times(g.period)
			g.capacity = g.capacity.plus(g.token.over(g.capacity))
		}
		if per := l.Rate.Per; l.Algorithm == policy.FixedWindow && (per == policy.Day || per == policy.Week || per == policy.Month) {
			g.zone, _ = time.LoadLocation(l.Zone) // validation has loaded it
		}
		gauges = append(gauges, g)
	}
	return gauges
}

func burstOf(l policy.Limit) int64 { return cmp.Or(l.Burst, l.Rate.Count) }

// A meter is one algorithm's memory of one key. Time never goes back.
type meter interface {
	// used returns the grains that count against the limit at now.
	used(g *gauge, now int64) wide
	// add counts tokens at the instant of the last call to used.
	add(g *gauge, tokens, now int64)
}

func newMeter(a policy.Algorithm) meter {
	switch a {
	case policy.FixedWindow:
		return new(fixedWindow)
	case policy.SlidingWindow:
		return new(slidingWindow)
	case policy.SlidingLog:
		return new(slidingLog)
	case policy.LeakyBucket:
		return new(leakyBucket)
	default:
		return new(tokenBucket)
	}
}

// A reference is an exact limiter for one key: a request must fit every tier.
type reference struct {
	gauges []gauge
	meters []meter
}

func newReference(gauges []gauge) reference {
	r := reference{gauges: gauges, meters: make([]meter, len(gauges))}
	for i := range gauges {
		r.meters[i] = newMeter(gauges[i].limit.Algorithm)
	}
	return r
}

// overdraft returns the tokens by which a cost would overdraw the tightest tier.
func (r reference) overdraft(cost, now int64) (tokens float64) {
	for i, m := range r.meters {
		g := &r.gauges[i]
		if over := m.used(g, now).plus(g.token.times(cost)).over(g.capacity); over != (wide{}) {
			tokens = max(tokens, over.float()/g.token.float())
		}
	}
	return tokens
}

func (r reference) add(cost, now int64) {
	for i, m := range r.meters {
		m.add(&r.gauges[i], cost, now)
	}
}

// allow charges a cost if it fits, and reports whether it did.
func (r reference) allow(cost, now int64) bool {
	fits := r.overdraft(cost, now) == 0
	if fits {
		r.add(cost, now)
	}
	return fits
}

// force charges a cost whether or not it fits, and returns the overdraft.
func (r reference) force(cost, now int64) float64 {
	overdraft := r.overdraft(cost, now)
	r.add(cost, now)
	return overdraft
}

// A tokenBucket starts full and refills continuously.
type tokenBucket struct {
	missing wide
	at      int64
}

func (b *tokenBucket) used(g *gauge, now int64) wide {
	b.missing, b.at = b.missing.over(g.rate.times(now-b.at)), now
	return b.missing
}

func (b *tokenBucket) add(g *gauge, tokens, _ int64) {
	b.missing = b.missing.plus(g.token.times(tokens))
}

// A leakyBucket is a queue in front of an outlet that has run at the limit's
// rate since the epoch. tail is the outlet's count when the queue will be empty.
type leakyBucket struct{ tail wide }

func (b *leakyBucket) used(g *gauge, now int64) wide { return b.tail.over(g.rate.times(now)) }

func (b *leakyBucket) add(g *gauge, tokens, now int64) {
	b.tail = g.rate.times(now).plus(b.used(g, now)).plus(g.token.times(tokens))
}

// A fixedWindow counts from zero in each period.
type fixedWindow struct{ tokens, end int64 }

func (w *fixedWindow) used(g *gauge, now int64) wide {
	if now >= w.end {
		w.tokens, w.end = 0, g.windowEnd(now)
	}
	return g.token.times(w.tokens)
}

func (w *fixedWindow) add(_ *gauge, tokens, _ int64) { w.tokens += tokens }

// windowEnd finds a calendar window's end by searching for the first second
// that has another name, which takes no knowledge of months or daylight saving.
func (g *gauge) windowEnd(now int64) int64 {
	if g.zone == nil {
		return (now/g.period + 1) * g.period
	}
	const longest = 32 * 24 * 3600
	second := time.UnixMicro(now).Unix()
	name := g.windowName(second)
	ahead := sort.Search(longest, func(i int) bool { return g.windowName(second+int64(i)) > name })
	return time.Unix(second+int64(ahead), 0).UnixMicro()
}

func (g *gauge) windowName(second int64) int {
	switch local := time.Unix(second, 0).In(g.zone); g.limit.Rate.Per {
	case policy.Day:
		return 1000*local.Year() + local.YearDay()
	case policy.Week:
		year, week := local.ISOWeek()
		return 1000*year + week
	default:
		name := 12*local.Year() + int(local.Month())
		tomorrow := time.Date(local.Year(), local.Month(), local.Day()+1, 0, 0, 0, 0, time.UTC)
		if local.Day() < g.limit.StartsOn && tomorrow.Day() != 1 {
			name-- // still in the window that began last month
		}
		return name
	}
}

// A slidingWindow counts this period, and as much of the last as still overlaps.
type slidingWindow struct{ number, current, previous int64 }

func (w *slidingWindow) used(g *gauge, now int64) wide {
	switch number := now / g.period; {
	case number == w.number+1:
		*w = slidingWindow{number: number, previous: w.current}
	case number > w.number:
		*w = slidingWindow{number: number}
	}
	overlap := g.period - now%g.period
	return g.token.times(w.current).plus(product(w.previous, g.den).times(overlap))
}

func (w *slidingWindow) add(_ *gauge, tokens, _ int64) { w.current += tokens }

// A slidingLog remembers every request for exactly one period.
type slidingLog struct {
	entries []logEntry
	tokens  int64
}

type logEntry struct{ at, tokens int64 }

func (l *slidingLog) used(g *gauge, now int64) wide {
	for len(l.entries) > 0 && l.entries[0].at+g.period <= now {
		l.tokens, l.entries = l.tokens-l.entries[0].tokens, l.entries[1:]
	}
	return g.token.times(l.tokens)
}

func (l *slidingLog) add(_ *gauge, tokens, now int64) {
	l.tokens, l.entries = l.tokens+tokens, append(l.entries, logEntry{now, tokens})
}
