package replay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/policy"
)

func readLog(t *testing.T, text string) *trace.Trace {
	t.Helper()
	log, err := trace.Read(strings.NewReader(text), trace.Options{Key: "key"})
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func TestTrafficThatRepeatsByTheClockFillsEveryPeriodAlike(t *testing.T) {
	for every, bursts := range map[time.Duration]int{time.Second: 100, time.Minute: 70, time.Hour: 84, policy.Day: 90} {
		text, start := "time,key\n", time.Date(2026, time.March, 2, 0, 0, 0, 0, time.UTC).Add(every/10)
		for i := range bursts {
			for _, lag := range []time.Duration{0, every / 5, every / 2} {
				text += start.Add(time.Duration(i)*every+lag).Format(time.RFC3339Nano) + ",k\n"
			}
		}
		log := readLog(t, text)
		calendar := newCalendar(log)
		for _, row := range log.Requests {
			calendar.periodAt(row.At).Requests++
		}
		for i, period := range calendar.Periods {
			if period.Requests != 3 {
				t.Fatalf("a burst every %v: period %d of %v has %d requests, want 3", every, i, calendar.Length, period.Requests)
			}
		}
	}
}

func TestTheLimiterForgetsOnlyKeysThatHaveRefilled(t *testing.T) {
	const keys = 5 * leastSweep
	var text strings.Builder
	text.WriteString("time_ms,key\n")
	for i := range keys { // each key comes again before it has refilled
		fmt.Fprintf(&text, "%d,k%d\n%d,k%d\n", i, i, i+900, i)
	}
	log := readLog(t, text.String())
	l := newLimiter(Plain(policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 1, Per: time.Second}}}}, log))
	denied := 0
	for _, row := range log.Requests {
		if l.decide(row, row.At.Microseconds(), 0); l.denied {
			denied++
		}
	}
	if held := len(l.rules[0].uses); denied != keys || held > leastSweep {
		t.Errorf("denied %d and holds %d keys, want %d and at most %d", denied, held, keys, leastSweep)
	}
}
