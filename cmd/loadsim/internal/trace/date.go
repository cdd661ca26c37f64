package trace

import (
	"regexp"
	"strings"
	"time"
	"unicode"
)

// kind is what a cell holds.
type kind int

const (
	other kind = iota
	dateAndTime
	dateOnly
	timeOnly
	number
	kinds
)

func kindOf(text string) kind {
	if !strings.ContainsFunc(text, unicode.IsDigit) {
		return other
	}
	if point.read(text) != nil || comma.read(text) != nil {
		return number
	}
	return parseDate(text).kind
}

const maxDateBytes = 80

// dateParts splits upper-case text into date, time of day, offset and zone name.
var dateParts = regexp.MustCompile(`^(?:(.+?)(?: AT |[T_:]|[ ,@]+))??` +
	`(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[AP]M| [AP]M)?)` +
	` ?(?:(?:GMT|UTC)?([-+]\d\d(?::?\d\d)?))? ?([A-Z]{1,5})?$`)

// date is text read both ways, as 04/03/2024 can be. The two are equal where
// the order plays no part, and one is zero where its month would pass 12.
type date struct {
	kind                 kind
	dayFirst, monthFirst time.Time
	zone                 string // a name such as PST, whose offset is unknown
}

// parseDate is strict: all of the text must fit layouts of the time package.
// A time of day alone falls on the first day of the Unix epoch.
func parseDate(text string) date {
	if len(text) > maxDateBytes {
		return date{}
	}
	if t := parseAny(text, usualLayout(text), time.ANSIC); !t.IsZero() {
		return date{kind: dateAndTime, dayFirst: t, monthFirst: t}
	}
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	parts := dateParts.FindStringSubmatch(text)
	if parts == nil {
		return parseDay(text, dateOnly)
	}
	day, clock, offset, zone := parts[1], parts[2], parts[3], parts[4]
	d := parseDay("1970-01-01", timeOnly)
	if day != "" {
		d = parseDay(day, dateAndTime)
	}
	sinceMidnight, ok := parseTimeOfDay(clock, offset)
	if !ok {
		return date{}
	}
	for _, t := range []*time.Time{&d.dayFirst, &d.monthFirst} {
		if !t.IsZero() {
			*t = t.Add(sinceMidnight)
		}
	}
	if offset == "" && zone != "Z" && zone != "UTC" && zone != "GMT" {
		d.zone = zone
	}
	return d
}

// usualLayout guesses which of the layouts that programs write is worth a try.
func usualLayout(text string) string {
	switch {
	case strings.Contains(text, "/") && !strings.Contains(text, " "):
		return "02/Jan/2006:15:04:05"
	case strings.Contains(text, "/"):
		return "02/Jan/2006:15:04:05 -0700"
	case !strings.Contains(text, ":"):
		return "20060102T150405Z0700"
	case strings.Contains(text, "T"):
		return time.RFC3339
	}
	return time.DateTime
}

func parseDay(text string, k kind) date {
	d := date{kind: k}
	d.dayFirst = parseAny(text, "2/1/2006", "2/1/06", "2-1-2006")
	d.monthFirst = parseAny(text, "1/2/2006", "1/2/06", "1-2-2006")
	if d.dayFirst.IsZero() && d.monthFirst.IsZero() {
		d.dayFirst = parseAny(strings.ReplaceAll(text, ",", ""),
			"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2006年1月2日", "2.1.2006", "2.1.06",
			"2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2/Jan/2006", "2 January 2006", "Jan 2 2006", "January 2 2006",
			"Mon 2 Jan 2006", "Mon Jan 2 2006", "Monday 2 January 2006", "Monday January 2 2006")
		d.monthFirst = d.dayFirst
	}
	if d.dayFirst.IsZero() && d.monthFirst.IsZero() {
		return date{}
	}
	return d
}

// parseTimeOfDay returns the time since midnight in UTC.
func parseTimeOfDay(clock, offset string) (time.Duration, bool) {
	zone := "-0700"
	if offset = strings.ReplaceAll(offset, ":", ""); len(offset) < len(zone) {
		zone = zone[:len(offset)]
	}
	text := strings.ReplaceAll(clock, " ", "") + offset
	t := parseAny(text, "15:04:05"+zone, "15:04"+zone, "3:04:05PM"+zone, "3:04PM"+zone)
	return t.Sub(time.Date(0, time.January, 1, 0, 0, 0, 0, time.UTC)), !t.IsZero()
}

// parseAny returns the zero time if no layout fits.
func parseAny(text string, layouts ...string) time.Time {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	return time.Time{}
}
