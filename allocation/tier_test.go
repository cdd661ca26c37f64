package allocation

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/policy"
)

func calendarTier(t *testing.T, zone string, per time.Duration) Tier {
	t.Helper()
	tier, err := NewTier(policy.Limit{Algorithm: policy.FixedWindow, Rate: policy.Rate{Count: 1, Per: per}, Zone: zone})
	if err != nil {
		t.Fatal(err)
	}
	return tier
}

func instant(t *testing.T, text string) Micros {
	t.Helper()
	at, err := time.Parse("2006-01-02T15:04Z07:00", text)
	if err != nil {
		t.Fatal(err)
	}
	return Micros(at.UnixMicro())
}

func TestCalendarEdges(t *testing.T) {
	for name, c := range map[string]struct {
		zone       string
		per        time.Duration
		start, end string
	}{
		"short month":       {"", policy.Month, "2023-02-01T00:00Z", "2023-03-01T00:00Z"},
		"leap month":        {"Asia/Kathmandu", policy.Month, "2024-02-01T00:00+05:45", "2024-03-01T00:00+05:45"},
		"year's end":        {"Pacific/Kiritimati", policy.Month, "2023-12-01T00:00+14:00", "2024-01-01T00:00+14:00"},
		"week over a year":  {"", policy.Week, "2024-12-30T00:00Z", "2025-01-06T00:00Z"},
		"23 hours":          {"Europe/Berlin", policy.Day, "2024-03-31T00:00+01:00", "2024-04-01T00:00+02:00"},
		"25 hours":          {"America/New_York", policy.Day, "2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00"},
		"skipped midnight":  {"America/Santiago", policy.Day, "2024-09-08T01:00-03:00", "2024-09-09T00:00-03:00"},
		"repeated midnight": {"America/Havana", policy.Day, "2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00"},
		"repeated evening":  {"America/Santiago", policy.Day, "2024-04-06T00:00-03:00", "2024-04-07T00:00-04:00"},
		"skipped day":       {"Pacific/Apia", policy.Day, "2011-12-29T00:00-10:00", "2011-12-31T00:00+14:00"},
		"no calendar":       {"Asia/Kathmandu", time.Hour, "2024-01-01T07:00Z", "2024-01-01T08:00Z"},
	} {
		tier, wantStart, wantEnd := calendarTier(t, c.zone, c.per), instant(t, c.start), instant(t, c.end)
		for _, at := range []Micros{wantStart, (wantStart + wantEnd) / 2, wantEnd - 1} {
			if start, end := tier.Window(at); start != wantStart || end != wantEnd {
				t.Errorf("%s: the window of %d is %d to %d, want %d to %d", name, at, start, end, wantStart, wantEnd)
			}
		}
	}
}

func TestMonthsThatStartOnABillingDay(t *testing.T) {
	for _, c := range []struct {
		day   int
		zone  string
		edges []string
	}{
		{17, "", []string{"2027-12-17T00:00Z", "2028-01-17T00:00Z", "2028-02-17T00:00Z"}},
		{31, "", []string{"2027-01-31T00:00Z", "2027-02-28T00:00Z", "2027-03-31T00:00Z", "2027-04-30T00:00Z", "2027-05-31T00:00Z"}},
		{30, "Asia/Kathmandu", []string{"2028-01-30T00:00+05:45", "2028-02-29T00:00+05:45", "2028-03-30T00:00+05:45"}},
		{29, "Europe/Berlin", []string{"2027-01-29T00:00+01:00", "2027-02-28T00:00+01:00", "2027-03-29T00:00+02:00"}},
		{8, "America/Santiago", []string{"2024-08-08T00:00-04:00", "2024-09-08T01:00-03:00", "2024-10-08T00:00-03:00"}},
	} {
		tier, err := NewTier(policy.Limit{Algorithm: policy.FixedWindow, Rate: policy.Rate{Count: 1, Per: policy.Month}, Zone: c.zone, StartsOn: c.day})
		if err != nil {
			t.Fatal(err)
		}
		for i, next := range c.edges[1:] {
			wantStart, wantEnd := instant(t, c.edges[i]), instant(t, next)
			for _, at := range []Micros{wantStart, (wantStart + wantEnd) / 2, wantEnd - 1} {
				if start, end := tier.Window(at); start != wantStart || end != wantEnd {
					t.Errorf("day %d: the window of %d is %d to %d, want %s to %s", c.day, at, start, end, c.edges[i], next)
				}
			}
		}
	}
}

func TestCalendarWindowsLeaveNoGapOrOverlap(t *testing.T) {
	for _, zone := range []string{"America/Santiago", "America/Havana", "America/Asuncion", "Asia/Beirut", "Africa/Cairo", "Atlantic/Azores", "Australia/Lord_Howe"} {
		for _, per := range []time.Duration{policy.Day, policy.Week, policy.Month} {
			tier := calendarTier(t, zone, per)
			for _, at := tier.Window(instant(t, "2022-01-01T00:00Z")); at < instant(t, "2030-01-01T00:00Z"); {
				start, end := tier.Window(at)
				if again, _ := tier.Window(end - 1); start != at || again != at || end <= at {
					t.Fatalf("%s, %v: the window after %d is %d to %d", zone, per, at, start, end)
				}
				at = end
			}
		}
	}
}

func TestNewTier(t *testing.T) {
	rate := policy.Rate{Count: 20, Per: time.Second}
	for _, c := range []struct {
		limit policy.Limit
		want  Tier
	}{
		{policy.Limit{Rate: rate}, Tier{Kind: TokenBucket, Count: 20, Capacity: 20, Period: Second}},
		{policy.Limit{Rate: rate, Burst: 5, Algorithm: policy.LeakyBucket}, Tier{Kind: LeakyBucket, Count: 20, Capacity: 5, Period: Second}},
		{policy.Limit{Rate: rate, Algorithm: policy.SlidingWindow}, Tier{Kind: SlidingWindow, Count: 20, Capacity: 20, Period: Second}},
		{policy.Limit{Rate: rate, Algorithm: policy.SlidingLog}, Tier{Kind: SlidingLog, Count: 20, Capacity: 20, Period: Second}},
	} {
		if got, err := NewTier(c.limit); got != c.want || err != nil {
			t.Errorf("NewTier(%+v) = %+v, %v", c.limit, got, err)
		}
	}
	_, err := NewTier(policy.Limit{Algorithm: policy.FixedWindow, Rate: policy.Rate{Count: 1, Per: policy.Day}, Zone: "Mars/Olympus"})
	if err == nil || !strings.Contains(err.Error(), "Mars/Olympus") {
		t.Errorf("an unknown zone gave %v", err)
	}
}
