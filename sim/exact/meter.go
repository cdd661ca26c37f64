package exact

import (
	"sort"
	"time"

	"github.com/weir/weir/policy"
)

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
	default:
		return new(tokenBucket)
	}
}

// A tokenBucket starts full and refills continuously. It is a leaky bucket too:
// what it is missing is the length of the queue.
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
