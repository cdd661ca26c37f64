package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

const maxLatency = 366 * 24 * time.Hour

// latency reads how long requests lasted, as the sum of some columns.
type latency struct {
	columns selection
	unit    time.Duration // of bare numbers
}

func (b *builder) chooseLatency(src *source, opts Options) (err error) {
	l := latency{unit: unitNamed(opts.LatencyUnit)}
	if l.unit == 0 && opts.LatencyUnit != "" {
		return fmt.Errorf("--latency-unit %q: want ns, us, ms or s", opts.LatencyUnit)
	}
	given := opts.Fields[Latency]
	if l.columns, err = src.selectColumns("--latency", given); err != nil || !slices.Contains(opts.Want, Latency) {
		return err
	}
	known, _ := src.selectColumns("", src.gateway.latency) // which a gateway may be set up to leave out
	if l.columns == nil {
		l.columns = known
	}
	if l.columns == nil {
		l.columns = src.usualLatency()
	}
	if l.columns == nil {
		return nil
	}
	if slices.Equal(l.columns, known) {
		l.unit = cmp.Or(l.unit, src.gateway.latencyUnit)
	}
	l.unit = cmp.Or(l.unit, unitInName(l.columns[0].name))
	if l.unit == 0 && !src.mostly(l.columns[0], hasUnit) {
		unclear := &ambiguityError{cause: "the unit of " + quote(l.columns.String()) + " is unclear", fix: "give --latency-unit s, ms, us or ns"}
		if given != "" {
			return unclear
		}
		b.warn("%v", unclear)
		return nil
	}
	b.latency = l
	return nil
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

func hasUnit(text string) bool {
	_, err := time.ParseDuration(text)
	return err == nil && text != "0"
}

// of counts as nothing a time that the log lacks, or gives as -1.
func (l *latency) of(r row, n *numbers) (sum time.Duration, err error) {
	for _, c := range l.columns {
		var d time.Duration
		switch text := withoutDash(c.text(r)); {
		case text == "":
		case l.unit == 0 || strings.HasSuffix(text, "s"):
			d, err = time.ParseDuration(text)
		default:
			var ns int64
			ns, _, err = n.scaled(text, int64(l.unit))
			d = time.Duration(ns)
		}
		if err != nil || d > maxLatency-sum {
			return 0, fmt.Errorf("latency %s is not a time of up to a year", quote(c.text(r)))
		}
		sum += max(0, d)
	}
	return sum, nil
}
