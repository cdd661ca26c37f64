package allocation

import (
	"fmt"
	"time"

	"github.com/weir/weir/policy"
)

// A Kind is an algorithm as records store it. The numbers are part of the
// stored format.
type Kind uint8

// The kinds.
const (
	TokenBucket Kind = iota + 1
	FixedWindow
	SlidingWindow
	SlidingLog
	LeakyBucket
)

// A Tier is one limit, ready for arithmetic. Count and Capacity are positive.
type Tier struct {
	Kind     Kind
	Count    Tokens // in each Period
	Capacity Tokens // a bucket's burst; a window's Count
	Period   Micros
	// Zone is set for a fixed window that follows the calendar.
	Zone *time.Location
	// StartsOn is the day on which a calendar month begins. Zero means the first.
	StartsOn int
	// Carries has a window pass its overspending on to the next ones, as a bucket
	// keeps its debt. It is not for windows that follow the calendar.
	Carries bool
}

// A TierID names a tier by algorithm and period, so that a changed policy
// finds the state of the old one.
type TierID int64

// Period returns that of the tier.
func (id TierID) Period() Micros { return Micros(id / 8) }

// NewTier converts a valid limit that is neither unlimited nor zero.
func NewTier(l policy.Limit) (Tier, error) {
	t := Tier{
		Kind:     kindOf(l.Algorithm),
		Count:    Tokens(l.Rate.Count),
		Capacity: Tokens(l.Rate.Count),
		Period:   ToMicros(l.Rate.Per),
	}
	if t.IsBucket() && l.Burst > 0 {
		t.Capacity = Tokens(l.Burst)
	}
	if l.FollowsCalendar() {
		zone, err := time.LoadLocation(l.Zone)
		if err != nil {
			return Tier{}, fmt.Errorf("time zone %q: %w", l.Zone, err)
		}
		t.Zone, t.StartsOn = zone, l.StartsOn
	}
	return t, nil
}

func kindOf(a policy.Algorithm) Kind {
	switch a {
	case policy.FixedWindow:
		return FixedWindow
	case policy.SlidingWindow:
		return SlidingWindow
	case policy.SlidingLog:
		return SlidingLog
	case policy.LeakyBucket:
		return LeakyBucket
	default:
		return TokenBucket
	}
}

// ID returns the tier's identity.
func (t *Tier) ID() TierID { return TierID(t.Period)*8 + TierID(t.Kind) }

// IsBucket tells the two buckets from the three windows.
func (t *Tier) IsBucket() bool { return t.Kind == TokenBucket || t.Kind == LeakyBucket }

// Lasts reports whether the tier is of an hour or more, and so outlasts an outage.
func (t *Tier) Lasts() bool { return t.Period >= lastingPeriod }

// IsQuota reports whether the tier is of a day or more.
func (t *Tier) IsQuota() bool { return t.Period >= 24*lastingPeriod }

// Forgives reports whether the tier forgets its debt after a period.
func (t *Tier) Forgives() bool { return !t.IsBucket() && !t.Carries }

// Coarsen returns an instant that the tier, in a state, treats much like the given one. Many
// instants give the same, so that their charges can be joined.
func (t *Tier) Coarsen(s *State, at Micros) Micros {
	switch {
	case t.IsBucket():
		return OnArrival
	case t.Kind == SlidingLog:
		return at - at%(t.Period/maxLogEntries)
	case t.Kind == SlidingWindow && at >= s.At-t.Period, t.Kind == FixedWindow && at >= Micros(s.Aux):
		return s.At - 1
	default:
		return at
	}
}

// HasEdges reports whether the tier counts in windows that begin and end.
func (t *Tier) HasEdges() bool { return t.Kind == FixedWindow || t.Kind == SlidingWindow }

// Window returns the start and end of the window that holds an instant.
// Windows that do not follow the calendar are counted from the Unix epoch.
func (t *Tier) Window(at Micros) (start, end Micros) {
	if t.Zone == nil {
		start = at - at%t.Period
		return start, start + t.Period
	}
	local := time.UnixMicro(int64(at)).In(t.Zone)
	year, month, day := local.Date()
	switch t.Period.Duration() {
	case policy.Week:
		monday := day - (int(local.Weekday())+6)%7
		return t.dayStart(year, month, monday), t.dayStart(year, month, monday+7)
	case policy.Month:
		edge := t.monthStart(year, month)
		if at < edge {
			return t.monthStart(year, month-1), edge
		}
		return edge, t.monthStart(year, month+1)
	default:
		return t.dayStart(year, month, day), t.dayStart(year, month, day+1)
	}
}

// monthStart returns the first instant of the window that begins in a month.
func (t *Tier) monthStart(year int, month time.Month) Micros {
	lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return t.dayStart(year, month, min(max(t.StartsOn, 1), lastDay))
}

// dayStart returns the first instant of a date. That is not always what
// time.Date gives for midnight: daylight saving can skip or repeat it.
func (t *Tier) dayStart(year int, month time.Month, day int) Micros {
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	reached := func(at time.Time) bool {
		y, m, d := at.Date()
		return !time.Date(y, m, d, 0, 0, 0, 0, time.UTC).Before(date)
	}
	const step = 15 * time.Minute // every zone's offset is a multiple
	at := time.Date(year, month, day, 0, 0, 0, 0, t.Zone)
	for !reached(at) {
		at = at.Add(step)
	}
	for reached(at.Add(-step)) {
		at = at.Add(-step)
	}
	return Micros(at.UnixMicro())
}
