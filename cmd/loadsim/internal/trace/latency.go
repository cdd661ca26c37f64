package trace

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

const maxLatency = 366 * 24 * time.Hour

// These match the words of a time column's name. The last three are nginx's, which takes
// the time as it writes the line.
var (
	startWord = regexp.MustCompile(`\b(start|started|begin|created|creation|arrival|arrived|received)\b`)
	endWord   = regexp.MustCompile(`\b(end|ended|finish|finished|completed|completion)\b|^(time local|time iso8601|msec)$`)
)

// latency reads how long requests lasted, as the sum of some columns.
type latency struct {
	columns selection
	unit    time.Duration // of bare numbers
	wanted  bool          // the caller asked for it
	// precedesTime is set if a row's time is that of the request's end.
	precedesTime bool
}

// chooseLatency finds the latency if the caller wants it, or if requests' starts follow from it.
func (b *builder) chooseLatency(src *source, opts Options) (err error) {
	l := latency{unit: unitNamed(opts.LatencyUnit), wanted: slices.Contains(opts.Want, Latency)}
	if l.unit == 0 && opts.LatencyUnit != "" {
		return fmt.Errorf("--latency-unit %q: want ns, us, ms or s", opts.LatencyUnit)
	}
	if l.precedesTime, err = src.timeIsEnd(b.time, opts.TimeAt); err != nil {
		return err
	}
	if l.columns, err = src.selectColumns("--latency", opts.Fields[Latency]); err != nil || !l.wanted && !l.precedesTime {
		return err
	}
	mustSubtract := l.precedesTime && opts.TimeAt != ""
	required := l.columns != nil || mustSubtract
	switch l.complete(src); {
	case l.columns == nil && mustSubtract:
		return fmt.Errorf("--time-at end needs latencies, which the log lacks: supply them with %s", Reading{positional: src.positional}.Remedy(Latency.Flag()))
	case l.columns == nil:
		return nil
	case l.unit == 0 && !src.mostly(l.columns[0], hasUnit):
		unclear := &ambiguityError{cause: "the unit of " + quote(l.columns.String()) + " is unclear", fix: "give --latency-unit s, ms, us or ns"}
		if required {
			return unclear
		}
		b.warn("%v", unclear)
		return nil
	case src.format == Described && opts.LatencyUnit == "" && l.columns.String() == src.gateway.latency && src.mostly(l.columns[0], isCount):
		b.warn("$request_time is read in seconds, but has none of the decimals that nginx writes: give its unit with --latency-unit s, ms, us or ns")
	}
	if b.latency = l; l.wanted {
		b.trace.padLatencies()
	}
	return nil
}

// complete takes from the format, or from the usual names, what the flags have left open.
func (l *latency) complete(src *source) {
	known, _ := src.selectColumns("", src.gateway.latency) // which a gateway may be set up to leave out
	if l.columns == nil {
		l.columns = known
	}
	if l.columns == nil {
		l.columns = src.usualLatency()
	}
	if l.columns == nil {
		return
	}
	if slices.Equal(l.columns, known) {
		l.unit = cmp.Or(l.unit, src.gateway.latencyUnit)
	}
	l.unit = cmp.Or(l.unit, unitInName(l.columns[0].name))
}

// timeIsEnd goes by --time-at, or else by the column's name, or else by the format.
func (s *source) timeIsEnd(when selection, flag string) (bool, error) {
	switch flag = strings.ToLower(flag); {
	case flag == "start" || flag == "end":
		return flag == "end", nil
	case flag != "":
		return false, fmt.Errorf("--time-at %q: want start or end", flag)
	}
	name := words(when.String())
	return endWord.MatchString(name) || s.gateway.stampsEnd && !startWord.MatchString(name), nil
}

// usualLatency finds a column such as "duration" or "latency_ms".
func (s *source) usualLatency() selection {
	var names []string
	for _, name := range usualNames[Latency] {
		for _, unit := range []string{"ms", "us", "ns", "s", "seconds", "millis", ""} {
			names = append(names, name+unit)
		}
	}
	return s.first(names...)
}

// cutUnit cuts the unit from "250.5 ms" or "12msecs". It is zero if the text ends in none.
func cutUnit(text string) (number string, unit time.Duration) {
	number = strings.TrimRightFunc(text, unicode.IsLetter)
	if number == text {
		return text, 0
	}
	name := strings.ToLower(text[len(number):])
	if name == "msec" || name == "msecs" { // which in a column's name is nginx's time in seconds
		name = "ms"
	}
	if unit = unitNamed(name); unit == 0 {
		return text, 0
	}
	return strings.TrimSpace(number), unit
}

func hasUnit(text string) bool {
	_, unit := cutUnit(text)
	return unit != 0
}

// isCount reports whether text is a whole number above zero.
func isCount(text string) bool { return strings.Trim(text, "0123456789") == "" && text != "0" }

// numbersIn returns the latencies of some rows, without their units.
func (l *latency) numbersIn(rows []row) []string {
	texts := l.columns.values(rows)
	for i, text := range texts {
		texts[i], _ = cutUnit(text)
	}
	return texts
}

// of counts as nothing a time that the log lacks, or gives as -1.
func (l *latency) of(r row, n *numbers) (sum time.Duration, err error) {
	for _, c := range l.columns {
		d, err := l.parse(withoutDash(c.text(r)), n)
		if _, ambiguous := errors.AsType[*ambiguityError](err); ambiguous {
			return 0, fmt.Errorf("latency %w", err)
		}
		if err != nil || d > maxLatency-sum {
			return 0, fmt.Errorf("latency %s is not a time of up to a year", quote(c.text(r)))
		}
		sum += max(0, d)
	}
	return sum, nil
}

func (l *latency) parse(text string, n *numbers) (time.Duration, error) {
	number, unit := cutUnit(text)
	switch {
	case text == "":
		return 0, nil
	case cmp.Or(unit, l.unit) == 0 || unit != 0 && strings.ContainsAny(number, "hm"): // as Go writes 1m30s
		return time.ParseDuration(text)
	}
	ns, _, err := n.scaled(number, int64(cmp.Or(unit, l.unit)))
	return time.Duration(ns), err
}
