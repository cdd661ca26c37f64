package policy

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxPerMillisecond = 1_000_000_000
	maxQuantityLength = 64 // of the text of a rate, a count or a duration
)

var (
	rateSyntax     = regexp.MustCompile(`(?i)^(.+?) ?(?:r|reqs?|requests?|tokens?|calls?)?(?: ?/ ?| per )(.+)$`)
	shorthandRate  = regexp.MustCompile(`(?i)^(.+?) ?[rqt]p([smhd])$`)
	countSyntax    = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?(?:e\+?\d\d?)?) ?([km]?)$`)
	groupedDigits  = regexp.MustCompile(`^[1-9]\d{0,2}(?:[, ']\d{3})+$`)
	pointOrGroup   = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	durationSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(\pL+)$`)
	unitAlone      = regexp.MustCompile(`^\pL+$`)
)

// ParseRate reads a rate as people type it: "100/s", "100 per minute", "5/15m",
// "1_000/Hour", "10k/day", "50 rps". "0" alone is a rate that blocks everything.
// A rate outside the supported range is an error.
func ParseRate(s string) (Rate, error) {
	r, err := parseRate(tidy(s))
	if err == nil {
		err = r.validateRange()
	}
	if err != nil {
		return Rate{}, fmt.Errorf("rate %s: %w", quote(s), err)
	}
	return r, nil
}

func parseRate(s string) (Rate, error) {
	if len(s) > maxQuantityLength {
		return Rate{}, fmt.Errorf("a rate has at most %d characters", maxQuantityLength)
	}
	if s == "0" {
		return Rate{Per: time.Second}, nil
	}
	parts := rateSyntax.FindStringSubmatch(s)
	if parts == nil {
		parts = shorthandRate.FindStringSubmatch(strings.ToLower(s))
	}
	if parts == nil {
		return Rate{}, errors.New("write a count and a period, such as 100/s, 5/15m or 10k/day")
	}
	count, err := parseCount(parts[1])
	if err != nil {
		return Rate{}, err
	}
	period := parts[2]
	if unitAlone.MatchString(period) {
		period = "1" + period
	}
	per, err := parseDuration(period)
	return Rate{Count: count, Per: per}, err
}

// String returns r in a form that ParseRate reads, such as "100/s" or "5/15min".
func (r Rate) String() string {
	count := strconv.FormatInt(r.Count, 10)
	for _, u := range units() {
		switch {
		case r.Per == u.length:
			return count + "/" + u.names[0]
		case r.Per > 0 && r.Per%u.length == 0:
			name := u.names[0]
			if u.length >= time.Hour {
				name += "s"
			}
			return fmt.Sprintf("%s/%d%s", count, r.Per/u.length, name)
		}
	}
	return count + "/" + r.Per.String()
}

func (r Rate) validate() error {
	if r == (Rate{}) {
		return errors.New("the rate is not set; give one such as 100/s")
	}
	return r.validateRange()
}

func (r Rate) validateRange() error {
	switch {
	case r.Count < 0 || r.Count > MaxCount:
		return fmt.Errorf("the count must be from 0 to %d", int64(MaxCount))
	case r.Per < MinPeriod || r.Per > MaxPeriod:
		return errors.New("the period must be from 1ms to 366 days")
	case r.Per%time.Millisecond != 0:
		return errors.New("the period must be a whole number of milliseconds")
	case (r.Count-1)/maxPerMillisecond >= r.Per.Milliseconds():
		return errors.New("the rate is above 10^9 per millisecond; count in larger units, or write unlimited")
	}
	return nil
}

// parseCount reads a whole number such as "1_000", "1,000", "1.5k" or "1e6".
func parseCount(s string) (int64, error) {
	digits := strings.ReplaceAll(tidy(s), "_", "")
	if groupedDigits.MatchString(digits) {
		digits = strings.NewReplacer(",", "", " ", "", "'", "").Replace(digits)
	}
	if err := checkPoint(digits); err != nil {
		return 0, err
	}
	parts := countSyntax.FindStringSubmatch(digits)
	if parts == nil || len(digits) > maxQuantityLength {
		return 0, fmt.Errorf("%s is not a count; write a whole number from 0 up, such as 100, 1_000 or 10k", quote(s))
	}
	scale := map[string]int64{"": 1, "k": 1e3, "m": 1e6}[strings.ToLower(parts[2])]
	n := scaled(parts[1], scale)
	if !n.IsInt() {
		return 0, fmt.Errorf("%s is not a whole number; for a slow rate lengthen the period, as in 1/2s", quote(s))
	}
	if n.Num().Cmp(big.NewInt(MaxCount)) > 0 {
		return 0, fmt.Errorf("%s is above the largest count, %d; for no limit write unlimited", quote(s), int64(MaxCount))
	}
	return n.Num().Int64(), nil
}

// parseDuration reads "0", a number and a unit ("20ms", "1.5 hours"),
// or a sum as Go writes it ("1h30m").
func parseDuration(s string) (time.Duration, error) {
	s = tidy(s)
	parts := durationSyntax.FindStringSubmatch(s)
	if parts == nil || len(s) > maxQuantityLength {
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(s, " ", "")))
		if err != nil {
			return 0, fmt.Errorf("%s is not a length of time; write a number and a unit, such as 20ms, 5s or 15min", quote(s))
		}
		return d, nil
	}
	length, err := parseUnit(parts[2])
	if err != nil {
		return 0, err
	}
	if err := checkPoint(parts[1]); err != nil {
		return 0, err
	}
	n := scaled(parts[1], int64(length))
	if !n.IsInt() || !n.Num().IsInt64() {
		return 0, fmt.Errorf("%s is too long or too finely divided a time", quote(s))
	}
	return time.Duration(n.Num().Int64()), nil
}

// checkPoint refuses a number such as 1.000, which much of the world reads as a thousand.
func checkPoint(number string) error {
	if pointOrGroup.MatchString(number) {
		return fmt.Errorf("%s is ambiguous: the point could be decimal or mark thousands; write it without one", number)
	}
	return nil
}

// scaled multiplies exactly. The caller has checked that decimal is a number.
func scaled(decimal string, by int64) *big.Rat {
	n, _ := new(big.Rat).SetString(decimal)
	return n.Mul(n, big.NewRat(by, 1))
}

type unit struct {
	length time.Duration
	names  []string // the first is the one printed
}

// units lists the units of time, longest first.
func units() []unit {
	return []unit{
		{12 * Month, []string{"year", "years", "y", "yr"}},
		{Month, []string{"month", "months", "mo"}},
		{Week, []string{"week", "weeks", "w", "wk"}},
		{Day, []string{"day", "days", "d"}},
		{time.Hour, []string{"hour", "hours", "h", "hr", "hrs"}},
		{time.Minute, []string{"min", "minute", "minutes", "m", "mins"}},
		{time.Second, []string{"s", "second", "seconds", "sec", "secs"}},
		{time.Millisecond, []string{"ms", "millisecond", "milliseconds"}},
		{time.Microsecond, []string{"us", "µs", "μs"}},
	}
}

func parseUnit(s string) (time.Duration, error) {
	if s == "M" {
		return 0, errors.New(`the unit "M" is ambiguous; write min or month`)
	}
	var known []string
	for _, u := range units() {
		if slices.Contains(u.names, strings.ToLower(s)) {
			return u.length, nil
		}
		known = append(known, u.names...)
	}
	if name, ok := nearest(s, known); ok {
		return 0, fmt.Errorf("unknown unit %s; did you mean %q?", quote(s), name)
	}
	return 0, fmt.Errorf("unknown unit %s; use ms, s, min, hour, day, week, month or year", quote(s))
}

// tidy trims s and turns each run of spaces, of any kind, into one plain space.
func tidy(s string) string {
	return strings.Join(strings.Fields(s), " ")
}
