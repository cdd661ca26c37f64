package trace

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"
)

const (
	dayFirst   = "dmy"
	monthFirst = "mdy"

	// A number is taken for a Unix time between these seconds, in 2001 and 2100.
	unixFrom, unixUntil = 1_000_000_000, 4_102_444_800
	// A date must lie between these seconds, which start 1969 and 2201.
	earliest, latest = -31_536_000, 7_289_654_400
)

// instant is a row's time before the whole file has been seen.
type instant struct {
	sinceEpoch time.Duration // with the day first, if the order is still open
	shift      time.Duration // to add if the month turns out to be first
}

// What the times of a file count from.
const (
	originEpoch    = "a real date"
	originUnknown  = "an unknown moment"
	originMidnight = "midnight"
)

// clock reads the times of a log, and learns their unit or order on the way.
type clock struct {
	numbers *numbers
	kind    kind

	flagUnit  time.Duration // from --time-unit
	unit      time.Duration
	unitGiven bool
	strays    int // numbers that are no Unix time in the unit of the others
	stray     string

	order     string
	unordered string // the first date that depends on the order
	zone      string
	previous  time.Time
	minute    minute

	// recent has the latest dates by their hash. A busy log in whole seconds repeats them, and not only in a row.
	recent [32]reading
	seed   maphash.Seed
}

type reading struct {
	text string
	at   instant
}

func newClock(opts Options, n *numbers) (*clock, error) {
	c := &clock{numbers: n, flagUnit: unitNamed(opts.TimeUnit), order: strings.ToLower(opts.DateOrder), seed: maphash.MakeSeed()}
	if c.flagUnit == 0 && opts.TimeUnit != "" {
		return nil, fmt.Errorf("--time-unit %q: want ns, us, ms, s, m, h or d", opts.TimeUnit)
	}
	if c.order != "" && c.order != dayFirst && c.order != monthFirst {
		return nil, fmt.Errorf("--date-order %q: want dmy or mdy", opts.DateOrder)
	}
	return c, nil
}

func unitNamed(name string) time.Duration {
	switch strings.ToLower(name) {
	case "ns", "nano", "nanos", "nanoseconds":
		return time.Nanosecond
	case "us", "µs", "μs", "usec", "micros", "microseconds":
		return time.Microsecond
	case "ms", "millis", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "seconds":
		return time.Second
	case "m", "min", "minutes":
		return time.Minute
	case "h", "hours":
		return time.Hour
	case "d", "days":
		return 24 * time.Hour
	}
	return 0
}

// unitInName returns the unit that ends a name such as time_ms, or zero.
func unitInName(name string) time.Duration {
	_, last := cutLastWord(words(name))
	return unitNamed(last)
}

// unixUnit returns the unit in which n is a Unix time of this century, or zero.
func unixUnit(n int64) time.Duration {
	for unit := time.Second; unit > 0; unit /= 1000 {
		if seconds := n / int64(time.Second/unit); seconds >= unixFrom && seconds < unixUntil {
			return unit
		}
	}
	return 0
}

// prepare starts a file, with its column's name and what the column holds. The order of
// day and month carries over from the files before.
func (c *clock) prepare(name string, k kind) {
	*c = clock{numbers: c.numbers, flagUnit: c.flagUnit, order: c.order, unordered: c.unordered, seed: c.seed, kind: k}
	if k == number {
		c.unit = cmp.Or(c.flagUnit, unitInName(name))
		c.unitGiven = c.unit != 0
	}
}

func (c *clock) read(text string) (instant, error) {
	switch c.kind {
	case number:
		return c.readNumber(text)
	case timeOnly: // whose meaning depends on the row above
		return c.readDate(text)
	}
	known := &c.recent[maphash.String(c.seed, text)%uint64(len(c.recent))]
	if text == known.text {
		return known.at, nil
	}
	at, err := c.readDate(text)
	if err == nil {
		*known = reading{text, at}
	}
	return at, err
}

func (c *clock) readNumber(text string) (instant, error) {
	if !c.unitGiven {
		n, _, err := c.numbers.scaled(text, 1)
		if err != nil {
			return instant{}, fmt.Errorf("time %w", err)
		}
		unit := unixUnit(n)
		if c.unit = cmp.Or(c.unit, unit); unit == 0 || unit != c.unit {
			c.strays, c.stray = c.strays+1, cmp.Or(c.stray, text)
			return instant{}, fmt.Errorf("time %s is not a Unix time like the others", quote(text))
		}
	}
	n, _, err := c.numbers.scaled(text, int64(c.unit))
	if err != nil {
		return instant{}, fmt.Errorf("time %w", err)
	}
	return instant{sinceEpoch: time.Duration(n)}, nil
}

func (c *clock) readDate(text string) (instant, error) {
	d := c.minute.parse(text)
	if d.kind == other || (d.kind == timeOnly) != (c.kind == timeOnly) {
		return instant{}, fmt.Errorf("%s is not a time such as 2024-03-04 10:00:00", quote(text))
	}
	t, alternative := c.applyOrder(d)
	if t.IsZero() {
		return instant{}, fmt.Errorf("time %s is not in the order %s", quote(text), c.order)
	}
	if t.Unix() < earliest || t.Unix() >= latest {
		return instant{}, fmt.Errorf("time %s is out of range", quote(text))
	}
	if !c.previous.IsZero() && d.zone != c.zone {
		return instant{}, fmt.Errorf("time %s is in another zone than those above, and a zone's name gives no offset", quote(text))
	}
	if d.kind == timeOnly && !c.previous.IsZero() && t.Sub(c.previous).Abs() > 12*time.Hour {
		return instant{}, &ambiguityError{
			cause: "time " + quote(text) + " has no date and may lie across midnight from the row above",
			fix:   "add the date, as in --time date+time",
		}
	}
	c.previous, c.zone = t, d.zone
	if !alternative.Equal(t) {
		c.unordered = cmp.Or(c.unordered, text)
	}
	return instant{sinceEpoch: time.Duration(t.UnixNano()), shift: alternative.Sub(t)}, nil
}

// applyOrder returns d's time, and its time with the month first while the
// order is open. The first date that fits only one order settles it.
func (c *clock) applyOrder(d date) (t, alternative time.Time) {
	switch {
	case d.monthFirst.IsZero():
		c.order = cmp.Or(c.order, dayFirst)
	case d.dayFirst.IsZero():
		c.order = cmp.Or(c.order, monthFirst)
	}
	switch c.order {
	case dayFirst:
		return d.dayFirst, d.dayFirst
	case monthFirst:
		return d.monthFirst, d.monthFirst
	}
	return d.dayFirst, d.monthFirst
}

// checkUnit fails if a file, of which so many requests were read, leaves its unit open.
func (c *clock) checkUnit(requests int) error {
	// A few odd numbers among Unix times are damage. More mean that the times
	// count from somewhere else, and some only happen to look like Unix times.
	if c.strays > min(requests, 1+requests/100) {
		return &ambiguityError{
			cause: "the unit of times like " + quote(c.stray) + " is unclear",
			fix:   "give --time-unit s, ms, us or ns (or d for a spreadsheet's serial dates)",
		}
	}
	return nil
}

// settleOrder corrects the requests by the order of day and month that the whole log has
// shown, or says that it is open.
func (c *clock) settleOrder(requests []Request, shifts []time.Duration) error {
	if c.order == "" && slices.ContainsFunc(shifts, func(s time.Duration) bool { return s != shifts[0] }) {
		return &ambiguityError{
			cause: quote(c.unordered) + " may have the day or the month first",
			fix:   "give --date-order dmy or --date-order mdy",
		}
	}
	if c.order == monthFirst {
		for i, shift := range shifts {
			requests[i].At += shift
		}
	}
	return nil
}

func (c *clock) knowsOrder() bool { return c.order != "" || c.unordered == "" }

// origin says what the times of the latest file count from, given one of them.
func (c *clock) origin(sinceEpoch time.Duration) string {
	const decade = 10 * 365 * 24 * time.Hour
	switch {
	case c.kind == timeOnly:
		return originMidnight
	case c.kind == number && (sinceEpoch < decade || c.unit > time.Second):
		return originUnknown
	case c.zone != "":
		return "a date in the zone " + c.zone
	}
	return originEpoch
}
