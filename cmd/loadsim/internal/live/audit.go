package live

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
	"github.com/weir/weir/sim/exact"
)

// An audit finds the excess of admissions whose instants are not known: each lies
// somewhere between its call and its return.
//
// At any instant, the calls that have returned are surely spent. Every algorithm
// counts a request less, or the same, the earlier it was. So those requests, each
// timed at its call, give a use that the true use cannot be under. The audit takes
// that use at every return, and what it has over the widened limit is a real excess.
type audit struct {
	rules  []policy.Rule
	limits []*exact.Rule // which tell the tiers of a check
	keys   map[account][]admission
}

// An account is a key under one set of limits. A key that changes its plan has
// several, and so an excess across them goes unseen.
type account struct {
	rule   int
	key    string
	limits *exact.Limits
}

// An admission's times count from the start of the load.
type admission struct {
	called, returned time.Duration
	cost             int64
}

func newAudit(c *sim.Config) *audit {
	a := &audit{rules: c.Rules(), keys: make(map[account][]admission)}
	for i := range a.rules {
		a.limits = append(a.limits, exact.NewRule(&a.rules[i], exact.Whole()))
	}
	return a
}

// admit leaves out what has no bound: an approximate rule, and a cost that is given back.
func (a *audit) admit(c *sim.Check, borrowed bool, called, returned time.Duration) {
	if a.rules[c.Rule].Mode == policy.Approximate || c.Vouched() <= 0 {
		return
	}
	charge := func(id account) { a.keys[id] = append(a.keys[id], admission{called, returned, c.Vouched()}) }
	if !borrowed {
		charge(account{c.Rule, c.Key, a.limits[c.Rule].Limits(c)})
	}
	if shared := a.limits[c.Rule].Shared; shared != nil {
		charge(account{rule: c.Rule, limits: shared})
	}
}

// excess returns each rule's deepest overdraft that is certain, in tokens rounded
// up. The load began at start on Redis's clock, give or take doubt.
func (a *audit) excess(start time.Time, doubt time.Duration) []int64 {
	deepest, tiers := make([]int64, len(a.rules)), map[*exact.Limits][]tier{}
	for id, admissions := range a.keys {
		if tiers[id.limits] == nil {
			tiers[id.limits] = newTiers(id.limits.Tiers, 1+float64(a.rules[id.rule].EffectiveTolerance()))
		}
		slices.SortFunc(admissions, func(a, b admission) int { return cmp.Compare(a.returned, b.returned) })
		for _, t := range tiers[id.limits] {
			h := history{tier: t}
			for _, one := range admissions {
				h.add(start.Add(one.called-doubt).UnixNano(), one.cost)
				overdraft := h.used(start.Add(one.returned+doubt).UnixNano()) - t.capacity
				deepest[id.rule] = max(deepest[id.rule], int64(math.Ceil(overdraft)))
			}
		}
	}
	return deepest
}

// A tier is a widened limit. Its instants are Unix nanoseconds.
type tier struct {
	policy.Limit
	capacity float64
	refill   float64        // in a nanosecond
	zone     *time.Location // of a calendar window
}

func newTiers(limits []policy.Limit, widening float64) []tier {
	const rounding = 1 + 1e-12 // so that a limit that is just met is not over
	var tiers []tier
	for _, l := range limits {
		if l.Unlimited || l.InFlight > 0 { // the scorer audits slots
			continue
		}
		t := tier{Limit: l, capacity: float64(cmp.Or(l.Burst, l.Rate.Count)) * widening * rounding}
		t.refill = float64(l.Rate.Count) * widening / float64(max(l.Rate.Per, 1))
		t.zone, _ = time.LoadLocation(l.Zone) // validation has loaded it
		tiers = append(tiers, t)
	}
	return tiers
}

// windowStart returns the first instant of the fixed window that holds now.
func (t *tier) windowStart(now int64) int64 {
	local := time.Unix(0, now).In(t.zone)
	year, month, day := local.Date()
	switch t.Rate.Per {
	case policy.Day:
	case policy.Week:
		day -= (int(local.Weekday()) + 6) % 7
	case policy.Month:
		firstDay := func() int { return min(max(t.StartsOn, 1), time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()) }
		if day < firstDay() {
			month--
		}
		day = firstDay()
	default:
		return now - now%int64(t.Rate.Per)
	}
	// Where daylight saving skips midnight, Date may give an instant of the day before.
	start := time.Date(year, month, day, 0, 0, 0, 0, t.zone)
	if start.Hour() > 12 {
		_, start = start.ZoneBounds()
	}
	return start.UnixNano()
}

// A history is one key's spending in one tier, in order of time.
type history struct {
	tier
	entries []entry
}

type entry struct {
	at, cost int64
	total    int64   // the cost so far, with this one
	missing  float64 // from a bucket, after this one
}

// add takes a cost at any instant. It is quick for one near the end.
func (h *history) add(at, cost int64) {
	i := h.firstFrom(at + 1)
	h.entries = slices.Insert(h.entries, i, entry{at: at, cost: cost})
	for ; i < len(h.entries); i++ {
		e, previous := &h.entries[i], h.before(i)
		e.total, e.missing = previous.total+e.cost, h.refilled(previous, e.at)+float64(e.cost)
	}
}

func (h *history) firstFrom(at int64) int {
	return sort.Search(len(h.entries), func(i int) bool { return h.entries[i].at >= at })
}

func (h *history) before(i int) entry {
	if i == 0 {
		return entry{}
	}
	return h.entries[i-1]
}

func (h *history) refilled(e entry, now int64) float64 {
	return max(e.missing-h.refill*float64(now-e.at), 0)
}

func (h *history) spentFrom(at int64) float64 {
	return float64(h.before(len(h.entries)).total - h.before(h.firstFrom(at)).total)
}

// used returns the tokens that count against the limit at an instant past all entries.
func (h *history) used(now int64) float64 {
	period := int64(h.Rate.Per)
	switch h.Algorithm {
	case policy.FixedWindow:
		return h.spentFrom(h.windowStart(now))
	case policy.SlidingWindow:
		elapsed := now % period
		current := h.spentFrom(now - elapsed)
		return current + (h.spentFrom(now-elapsed-period)-current)*float64(period-elapsed)/float64(period)
	case policy.SlidingLog:
		return h.spentFrom(now - period + 1)
	default:
		return h.refilled(h.before(len(h.entries)), now)
	}
}
