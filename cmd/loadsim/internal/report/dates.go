package report

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"gonum.org/v1/plot"

	"github.com/weir/weir/internal/timespan"
	"github.com/weir/weir/policy"
)

func baseName(path string) string { return printable(filepath.Base(path)) }

// dated reports whether there is a trace that tells the real time of its requests.
func (s *Source) dated() bool { return s != nil && s.Start.Year() > 1970 }

// logged turns a time in a run into that in the log, since the first request.
func (s *Source) logged(played time.Duration) time.Duration {
	return time.Duration(float64(played) * s.Speed).Round(time.Millisecond)
}

func (s *Source) length() time.Duration { return s.Requests[len(s.Requests)-1].At }

// moment spells a time in the log, in UTC if it has dates.
func (s *Source) moment(at time.Duration) string {
	if !s.dated() {
		return span(at)
	}
	return s.Start.Add(at).Format("2 Jan 15:04:05")
}

// period tells when the log was written.
func (s *Source) period() string {
	if !s.dated() {
		return naturalSpan(s.length())
	}
	const date, clock = "2 January 2006", "15:04:05"
	first, last := s.Start, s.Start.Add(s.length())
	if first.Format(date) == last.Format(date) {
		return fmt.Sprintf("%s, %s to %s UTC", first.Format(date), first.Format(clock), last.Format(clock))
	}
	return fmt.Sprintf("%s to %s UTC", first.Format(date+", 15:04"), last.Format(date+", 15:04"))
}

// A timeUnit is one in which people count time.
type timeUnit struct {
	length       time.Duration
	name, perOne string
}

func timeUnits() []timeUnit {
	return []timeUnit{
		{time.Second, "second", "a second"}, {time.Minute, "minute", "a minute"}, {time.Hour, "hour", "an hour"}, {policy.Day, "day", "a day"},
	}
}

// naturalSpan spells a length of time in the largest unit that it fills.
func naturalSpan(d time.Duration) string {
	text := span(d)
	for _, unit := range timeUnits() {
		if d == unit.length {
			return "1 " + unit.name
		} else if d > unit.length {
			text = amount(float64(d)/float64(unit.length)) + " " + unit.name + "s"
		}
	}
	return text
}

// each spells a length of time for "in each ...".
func each(d time.Duration) string { return strings.TrimPrefix(naturalSpan(d), "1 ") }

// unitFor returns the shortest unit in which a count over some time is not tiny.
func unitFor(n int64, over time.Duration) (unit timeUnit) {
	for _, unit = range timeUnits() {
		if float64(n)*float64(unit.length) >= 5*float64(over) || unit.length*60 > over {
			break
		}
	}
	return unit
}

// timeTicks marks a stretch of time at round instants, of the clock if the start is known.
// Their values are seconds since the start.
func timeTicks(start time.Time, from, to time.Duration, most int) (ticks plot.ConstantTicks) {
	step := timespan.Natural((to-from)/time.Duration(most), time.Millisecond)
	for at := start.Add(from).Truncate(step).Sub(start); at <= to; at += step {
		if at < from {
			continue
		}
		label := span(at)
		switch {
		case !start.IsZero():
			label = start.Add(at).Format(tickLayout(step, start.Add(from).YearDay() != start.Add(to).YearDay()))
		case step >= policy.Day:
			label = fmt.Sprintf("%dd", at/policy.Day)
		}
		ticks = append(ticks, plot.Tick{Value: at.Seconds(), Label: label})
	}
	return ticks
}

func tickLayout(step time.Duration, crossesMidnight bool) string {
	switch {
	case step >= 13*policy.Week:
		return "Jan 2006"
	case step >= policy.Day:
		return "2 Jan"
	case step >= time.Minute && crossesMidnight:
		return "15:04\n2 Jan"
	case step >= time.Minute:
		return "15:04"
	case step >= time.Second:
		return "15:04:05"
	}
	return "15:04:05.000"
}
