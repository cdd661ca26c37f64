package timespan

import (
	"time"

	"github.com/weir/weir/policy"
)

// Natural returns the shortest length that is at least as long as another, is a multiple
// of a unit, and divides the clock or the calendar as people do: 15 s, an hour, a week.
func Natural(least, unit time.Duration) time.Duration {
	for _, scale := range []struct {
		unit   time.Duration
		counts []int
	}{
		{time.Millisecond, []int{1, 2, 5, 10, 20, 50, 100, 200, 500}},
		{time.Second, []int{1, 2, 5, 10, 15, 30}},
		{time.Minute, []int{1, 2, 5, 10, 15, 30}},
		{time.Hour, []int{1, 2, 3, 6, 12}},
		{policy.Day, []int{1, 2, 7, 14, 28, 91, 364}},
	} {
		for _, n := range scale.counts {
			if length := time.Duration(n) * scale.unit; length >= least && length%unit == 0 {
				return length
			}
		}
	}
	return least.Truncate(unit) + unit
}
