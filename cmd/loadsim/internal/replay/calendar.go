package replay

import (
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/timespan"
)

// maxPeriods is how many bars a chart can show.
const maxPeriods = 120

// A Calendar counts a log's requests in periods of a natural length, such as the hours
// of its own clock. Traffic repeats by that clock, so other periods would cut its
// bursts unevenly, and show dips that never were.
type Calendar struct {
	// Start is when the first of Periods begins, which is at or before the first request.
	Start   time.Duration
	Length  time.Duration
	Periods []Period
}

// A Period is one part of a Calendar.
type Period struct{ Requests, Denied int64 }

func newCalendar(log *trace.Trace) Calendar {
	last := log.Requests[len(log.Requests)-1].At
	c := Calendar{Length: timespan.Natural(last/maxPeriods, resolution(log))}
	c.Start = log.Start.Truncate(c.Length).Sub(log.Start)
	c.Periods = make([]Period, (last-c.Start)/c.Length+1)
	return c
}

// resolution returns how finely a log tells the time: whole minutes, say, or milliseconds.
func resolution(log *trace.Trace) time.Duration {
	unit := time.Hour
	for _, row := range log.Requests {
		for _, finer := range [...]time.Duration{time.Minute, time.Second, time.Millisecond} {
			if finer < unit && row.At%unit != 0 {
				unit = finer
			}
		}
	}
	return unit
}

func (c *Calendar) periodAt(at time.Duration) *Period { return &c.Periods[(at-c.Start)/c.Length] }
