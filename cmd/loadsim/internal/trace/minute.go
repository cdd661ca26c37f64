package trace

import (
	"strings"
	"time"
)

// A minute parses dates quickly, in any layout, by remembering the last one.
// Most lines of a log differ from the line above only in their seconds.
type minute struct {
	before, after string // the text around the seconds
	start         date   // at second 0; unset until a second date falls in the minute
}

func (m *minute) parse(text string) date {
	before, seconds, after, ok := cutSeconds(text)
	if !ok || before != m.before || after != m.after {
		*m = minute{before: before, after: after}
		return parseDate(text)
	}
	if m.start.kind == other {
		// What looked like the seconds may be something else.
		start, end := parseDate(before+"00"+after), parseDate(before+"59"+after)
		if start.kind == other || start.add(59*time.Second) != end.add(0) {
			return parseDate(text)
		}
		m.start = start
	}
	return m.start.add(seconds)
}

// add returns a later date, in UTC.
func (d date) add(later time.Duration) date {
	if !d.dayFirst.IsZero() {
		d.dayFirst = d.dayFirst.Add(later).UTC()
	}
	if !d.monthFirst.IsZero() {
		d.monthFirst = d.monthFirst.Add(later).UTC()
	}
	return d
}

// cutSeconds cuts "05" or "05.25" from the last ":04:05.25" in text.
func cutSeconds(text string) (before string, seconds time.Duration, after string, ok bool) {
	colon := strings.LastIndexByte(text, ':')
	if colon >= 3 && text[colon-3] != ':' { // it is in the zone's offset
		colon = strings.LastIndexByte(text[:colon], ':')
	}
	if colon < 3 || text[colon-3] != ':' || len(text) > maxDateBytes {
		return "", 0, "", false
	}
	before, after = text[:colon+1], text[colon+1:]
	whole, digits := leadingDigits(after)
	if after = after[digits:]; digits != 2 || whole > 59 {
		return "", 0, "", false
	}
	seconds = time.Duration(whole) * time.Second
	if decimals, found := strings.CutPrefix(after, "."); found {
		fraction, digits := leadingDigits(decimals)
		if digits == 0 || digits > 9 {
			return "", 0, "", false
		}
		seconds, after = seconds+time.Duration(fraction*powersOfTen[9-digits]), decimals[digits:]
	}
	return before, seconds, after, true
}
