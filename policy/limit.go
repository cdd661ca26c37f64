package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// Periods longer than an hour. A fixed window of exactly one of these follows
// the calendar; everywhere else they are plain lengths of time.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Month = 730 * time.Hour // a twelfth of 365 days
)

// The range in which limits work exactly. Anything outside it is refused.
const (
	MaxCount  = 1 << 50 // of a rate, and of a burst
	MinPeriod = time.Millisecond
	MaxPeriod = 366 * Day
	MaxTiers  = 8 // limits in one rule or plan
)

// A Rate is Count tokens in each Per. A Count of zero blocks everything; the
// zero Rate is "not set", and is refused.
type Rate struct {
	Count int64
	Per   time.Duration
}

// An Algorithm says how a limit counts.
type Algorithm string

// The algorithms. The empty string means TokenBucket.
const (
	TokenBucket   Algorithm = "token-bucket"
	FixedWindow   Algorithm = "fixed-window"
	SlidingWindow Algorithm = "sliding-window"
	SlidingLog    Algorithm = "sliding-log"
	LeakyBucket   Algorithm = "leaky-bucket"
)

func algorithms() []Algorithm {
	return []Algorithm{TokenBucket, FixedWindow, SlidingWindow, SlidingLog, LeakyBucket}
}

// ParseAlgorithm reads an algorithm's name in any letter case, with a hyphen,
// an underscore, a space or nothing between its words.
func ParseAlgorithm(s string) (Algorithm, error) {
	return parseChoice(s, "algorithm", algorithms())
}

// A Limit is one tier of a rule. Limits are comparable with ==.
type Limit struct {
	Rate Rate
	// Burst is a token bucket's capacity, or a leaky bucket's queue. Zero
	// means Rate.Count. Windows take none.
	Burst     int64
	Algorithm Algorithm
	// Zone is the IANA time zone in which a fixed window of a Day, Week or
	// Month begins. Empty means UTC. Weeks begin on Monday.
	Zone string
	// Unlimited exempts from counting. No other field may be set with it.
	Unlimited bool
	// StartsOn is the day, from 1 to 31, on which a fixed window of a Month
	// begins. In a month without that day, it begins on the last. Zero means 1.
	StartsOn int
	// InFlight caps the requests that are running at once, whatever they cost. No
	// other field may be set with it.
	InFlight int64
}

func (l Limit) isBucket() bool {
	return l.Algorithm == "" || l.Algorithm == TokenBucket || l.Algorithm == LeakyBucket
}

// FollowsCalendar reports whether l is a calendar quota: a fixed window of a Day, a Week or a Month.
func (l Limit) FollowsCalendar() bool {
	return l.Algorithm == FixedWindow && (l.Rate.Per == Day || l.Rate.Per == Week || l.Rate.Per == Month)
}

// canonical returns the one spelling that all limits of l's meaning share.
func (l Limit) canonical() Limit {
	l.Algorithm = cmp.Or(l.Algorithm, TokenBucket)
	if l.isBucket() {
		l.Burst = cmp.Or(l.Burst, l.Rate.Count)
	}
	if l.Zone == "UTC" {
		l.Zone = ""
	}
	if l.StartsOn == 1 {
		l.StartsOn = 0
	}
	return l
}

// sameTier reports whether l and m would keep their state in the same place.
func (l Limit) sameTier(m Limit) bool {
	l, m = l.canonical(), m.canonical()
	return l.Algorithm == m.Algorithm && l.Rate.Per == m.Rate.Per
}

const lastDay = 31

var daySyntax = regexp.MustCompile(`^(\d\d?)(?i:st|nd|rd|th)?$`)

// parseDay reads a day of the month, such as "17" or "17th".
func parseDay(s string) (int, error) {
	if parts := daySyntax.FindStringSubmatch(s); parts != nil {
		if day, _ := strconv.Atoi(parts[1]); day >= 1 && day <= lastDay {
			return day, nil
		}
	}
	return 0, fmt.Errorf("%s is not a day of the month; write 1 to 31, where 31 is every month's last day", quote(s))
}

func (l Limit) validateStartsOn() error {
	switch {
	case l.StartsOn == 0:
		return nil
	case l.StartsOn < 0 || l.StartsOn > lastDay:
		return fmt.Errorf("%d is not a day of the month; write 1 to 31", l.StartsOn)
	case l.Algorithm != FixedWindow || l.Rate.Per != Month:
		return errors.New("only a fixed-window of one month starts on a day; make it one, or remove starts_on")
	}
	return nil
}
