package policy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLimitsAtTheEdgesOfTheRangeAreValid(t *testing.T) {
	for _, limits := range [][]Limit{
		{{Rate: Rate{1, Month}}},
		{{Rate: Rate{1e12, Day}}},
		{{Rate: Rate{1, Month}, Burst: 120}},
		{{Rate: Rate{1e9, MinPeriod}, Burst: MaxCount}},
		{{Rate: Rate{0, time.Second}, Algorithm: SlidingLog}},
		{{Unlimited: true}},
		{{Rate: Rate{1, Day}}, {Rate: Rate{1, Day}, Algorithm: LeakyBucket, Burst: 3}},
		{{Rate: Rate{1, Day}, Algorithm: FixedWindow}, {Rate: Rate{1, Week}, Algorithm: FixedWindow, Zone: "Asia/Tokyo"}},
	} {
		if err := ValidateLimits(limits); err != nil {
			t.Errorf("%+v: %v", limits, err)
		}
	}
}

func TestImpossibleLimitsAreRefused(t *testing.T) {
	second, day := Rate{1, time.Second}, Rate{1, Day}
	for _, c := range []struct {
		limits []Limit
		text   string
	}{
		{nil, "at least one limit"},
		{make([]Limit, MaxTiers+1), "the most is 8"},
		{[]Limit{{}}, "limits[0].rate: the rate is not set"},
		{[]Limit{{Rate: Rate{-1, Day}}}, "count must be"},
		{[]Limit{{Rate: Rate{math.MaxInt64, Day}}}, "count must be"},
		{[]Limit{{Rate: Rate{Count: 5}}}, "period must be"},
		{[]Limit{{Rate: second, Burst: -1}}, "burst must be"},
		{[]Limit{{Rate: Rate{1e12, time.Second}, Burst: MaxCount + 1}}, "burst must be"},
		{[]Limit{{Rate: Rate{1, Month}, Burst: 121}}, "over 10 years"},
		{[]Limit{{Rate: Rate{0, Day}, Burst: 1}}, "takes no burst"},
		{[]Limit{{Rate: second, Algorithm: "Fixed-Window"}}, `did you mean "fixed-window"`},
		{[]Limit{{Rate: day, Zone: "UTC"}}, "only a fixed-window"},
		{[]Limit{{Rate: Rate{1, 30 * Day}, Algorithm: FixedWindow, Zone: "UTC"}}, "only a fixed-window"},
		{[]Limit{{Rate: day, Algorithm: FixedWindow, Zone: "Mars/Olympus"}}, "unknown time zone"},
		{[]Limit{{Rate: day, Algorithm: FixedWindow, Zone: "Local"}}, "differ between nodes"},
		{[]Limit{{Rate: day}, {Rate: day, Algorithm: TokenBucket}}, "same algorithm and period"},
		{[]Limit{{Rate: day, Algorithm: FixedWindow}, {Rate: day, Algorithm: FixedWindow, Zone: "Asia/Tokyo"}}, "same algorithm and period"},
		{[]Limit{{Rate: day, Algorithm: LeakyBucket}, {Rate: second, Algorithm: LeakyBucket}}, "only one leaky-bucket"},
		{[]Limit{{Unlimited: true}, {Rate: day}}, "beside other limits"},
	} {
		wantError(t, fmt.Sprint(c.limits), ValidateLimits(c.limits), c.text)
	}
}

func TestCheckingValidLimitsAllocatesNothing(t *testing.T) {
	limits := []Limit{{Rate: Rate{20, time.Second}, Burst: 40}, {Rate: Rate{1e6, Month}, Algorithm: FixedWindow}}
	var err error
	if n := testing.AllocsPerRun(100, func() { err = ValidateLimits(limits) }); n != 0 || err != nil {
		t.Errorf("%v allocations, error %v", n, err)
	}
}

func TestPoliciesBuiltInCodeAreChecked(t *testing.T) {
	for field, spoil := range map[string]func(*Rule){
		"name":            func(r *Rule) { r.Name = "api\r\nSet-Cookie: x" },
		"plans":           func(r *Rule) { r.Plans[strings.Repeat("x", 65)] = r.Limits },
		"plans.pro":       func(r *Rule) { r.Plans["pro"] = nil },
		"overrides":       func(r *Rule) { r.Overrides["someone"] = "gold" },
		"tolerance":       func(r *Rule) { *r.Tolerance = Tolerance(math.NaN()) },
		"max_wait":        func(r *Rule) { *r.MaxWait = -1 },
		"on_breach":       func(r *Rule) { r.OnBreach = "Reject" },
		"on_outage":       func(r *Rule) { r.OnOutage = "panic" },
		"on_missing_key":  func(r *Rule) { r.OnMissingKey = "guess" },
		"queue.wait":      func(r *Rule) { r.Queue.Wait = -1 },
		"queue.depth":     func(r *Rule) { r.Queue.Depth = -1 },
		"key[1]":          func(r *Rule) { r.Key[1] = Source{} },
		"cost":            func(r *Rule) { r.Cost = -1 },
		"limits_from":     func(r *Rule) { r.LimitsFrom.Name = "" },
		"match.method[0]": func(r *Rule) { r.Match.Methods[0] = "get" },
		"count.except[0]": func(r *Rule) { r.Count.Except[0].Max = 0 },
	} {
		p := everyField()
		spoil(&p.Rules[0])
		wantError(t, field, p.Validate(), "rules[0]."+field+": ")
	}
	wantError(t, "nil", (*Policy)(nil).Validate(), "at least one rule")
}

func TestStatusFilterSelects(t *testing.T) {
	statuses := []int{200, 304, 400, 401, 403, 404, 500, 599}
	for i, want := range [][]int{{200, 400, 401, 403, 404}, {401, 403}, statuses} {
		filter := everyField().Rules[i].Count
		got := slices.DeleteFunc(slices.Clone(statuses), func(s int) bool { return !filter.Includes(s) })
		if !slices.Equal(got, want) {
			t.Errorf("%+v selects %v, want %v", filter, got, want)
		}
	}
}

func TestABodySourceIsRefusedWhereItCouldNotBeRead(t *testing.T) {
	for fields, text := range map[string]string{
		"match: {domain: d}, cost_from: body:n":          "never sees the body",
		"match: {grpc_method: /a.B/}, key: [ip, body:k]": "neither JSON nor a form",
		"match: direct, key: body:k":                     "direct rule",
		"plans: {pro: 2/s}, plan_from: body:plan":        "cannot supply this",
		"key: body:$.user.email":                         "body:user.email",
	} {
		_, err := Parse([]byte("rules: [{name: r, limits: 1/s, " + fields + "}]"))
		wantError(t, fields, err, text)
	}
}
