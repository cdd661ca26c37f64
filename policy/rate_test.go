package policy

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// wantError fails unless err mentions the text.
func wantError(t *testing.T, input string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%.200q: got error %v, want one with %q", input, err, text)
	}
}

func TestRatesReadAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[Rate][]string{
		{100, time.Second}: {"100/s", " 100 / Second ", "100 requests per second", "100r/s", "100 req/sec", "100 RPS", "100\u00a0/\u00a0s"},
		{100, time.Minute}: {"100 / minute", "100/m", "100/MIN", "100 RPM", "100/60s"},
		{1000, time.Hour}:  {"1_000/Hour", "1,000/h", "1 000/h", "1'000/hr", "1k/h", "1e3/h", "1000.0/h"},

		{5, 15 * time.Minute}:        {"5/15m", "5 per 15 minutes", "5/0.25h"},
		{1, 90 * time.Minute}:        {"1/1h30m", "1/1h 30m", "1/1.5 hours"},
		{10_000, Day}:                {"10k/day", "10K tokens/day", "10k/24h"},
		{2_500_000, Month}:           {"2.5M/month", "2,500,000/mo"},
		{1_100, Week}:                {"1.1k/week", "1100/7d"},
		{1e12, Day}:                  {"1e12/day", "1000000000000/d"},
		{1e9, time.Millisecond}:      {"1e9/ms"},
		{MaxCount, MaxPeriod}:        {"1125899906842624/366d"},
		{1, 365 * Day}:               {"1/year", "1/12mo"},
		{10, 250 * time.Millisecond}: {"010/250ms"},
		{0, time.Second}:             {"0", "0/s"},
	} {
		for _, s := range spellings {
			if got, err := ParseRate(s); got != want || err != nil {
				t.Errorf("ParseRate(%q) = %v, %v; want %v", s, got, err, want)
			}
		}
	}
}

func TestBadRatesNameTheirCause(t *testing.T) {
	for s, text := range map[string]string{
		"":                             "a count and a period",
		"100":                          "a count and a period",
		"-1/s":                         "not a count",
		"1,5/s":                        "not a count",
		"10MB/s":                       "not a count",
		"0x10/s":                       "not a count",
		"0.5/s":                        "lengthen the period",
		"1.000/s":                      "ambiguous",
		"1/1.000s":                     "ambiguous",
		"5/M":                          "min or month",
		"5/minuet":                     `did you mean "minute"`,
		"5/fortnight":                  "use ms, s",
		strings.Repeat("1", 70) + "/s": "at most 64 characters",
		"5/60":                         "a number and a unit",
		"5/0s":                         "from 1ms to 366 days",
		"0/0s":                         "from 1ms to 366 days",
		"5/-1s":                        "from 1ms to 366 days",
		"5/367d":                       "from 1ms to 366 days",
		"5/1.5ms":                      "whole number of milliseconds",
		"5/999999999999d":              "too long",
		"1000000001/ms":                "above 10^9 per millisecond",
		"1125899906842625/366d":        "largest count",
		"9223372036854775807/s":        "largest count",
		"1e99/s":                       "largest count",
	} {
		_, err := ParseRate(s)
		wantError(t, s, err, text)
	}
}

func TestRatesPrintInTheLargestWholeUnit(t *testing.T) {
	for _, s := range []string{"100/s", "5/15min", "1/90s", "7/hour", "1/36hours", "3/day", "1/30days", "2/week", "9/month", "1/1500ms", "0/s"} {
		if r, err := ParseRate(s); err != nil || r.String() != s {
			t.Errorf("ParseRate(%q) prints as %v, %v", s, r, err)
		}
	}
}

func TestPrintedRatesReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	steps := []time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour, Day, Week, Month}
	for range 1000 {
		step := steps[random.IntN(len(steps))]
		want := Rate{random.Int64N(1e9), step * time.Duration(1+random.Int64N(min(2000, int64(MaxPeriod/step))))}
		if got, err := ParseRate(want.String()); got != want || err != nil {
			t.Fatalf("%#v prints as %v, which reads as %#v, %v", want, want, got, err)
		}
	}
}

func TestTolerancesArePercentagesOrZero(t *testing.T) {
	for s, want := range map[string]Tolerance{"5%": 0.05, "5 %": 0.05, "0": 0, "0%": 0, "0.0": 0, "2,5%": 0.025, "0.7%": 0.007, "100%": 1} {
		if got, err := ParseTolerance(s); got != want || err != nil {
			t.Errorf("ParseTolerance(%q) = %v, %v; want %v", s, float64(got), err, float64(want))
		}
	}
	for s, text := range map[string]string{
		"5": "ambiguous", "0.05": "could be 0.05% or 5%", "101%": "0% to 100%", "-1%": "0% to 100%",
		"": "not a tolerance", "NaN%": "not a tolerance", "Inf%": "not a tolerance", "five": "not a tolerance",
	} {
		_, err := ParseTolerance(s)
		wantError(t, s, err, text)
	}
	for tolerance, want := range map[Tolerance]string{0: "0%", 0.07: "7%", 0.1: "10%", 0.001: "0.1%", 1: "100%"} {
		if got := tolerance.String(); got != want {
			t.Errorf("%v prints as %q, want %q", float64(tolerance), got, want)
		}
	}
}

func TestAlgorithmsReadInAnySpelling(t *testing.T) {
	for _, s := range []string{"sliding-log", "SLIDING_LOG", "SlidingLog", " sliding log "} {
		if got, err := ParseAlgorithm(s); got != SlidingLog || err != nil {
			t.Errorf("ParseAlgorithm(%q) = %q, %v", s, got, err)
		}
	}
	_, err := ParseAlgorithm("gcra")
	wantError(t, "gcra", err, "use one of: token-bucket, ")
}

func FuzzParseRate(f *testing.F) {
	for _, s := range []string{"100/s", "1,000 requests per 1.5 hours", "2.5M/mo", "1e12/1h30m", "5 rpm", "0"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		want, err := ParseRate(s)
		if err != nil {
			return
		}
		if got, err := ParseRate(want.String()); got != want || err != nil {
			t.Errorf("%q reads as %v, which reads back as %v, %v", s, want, got, err)
		}
	})
}
