package lint_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/cmd/weir/internal/lint"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

func ruleOf(t *testing.T, fields string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [{name: r, " + fields + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Each condition has rows on either side of it.
func TestARuleIsWarnedOfIfMostOfItsRequestsWaitInTheSimulator(t *testing.T) {
	const quota = "limits: [1000/s, {rate: 5M/month, algorithm: fixed-window}]"
	light := sim.Traffic{Keys: 2000, Load: 100, Duration: 10 * time.Second}
	busy := func(load float64) sim.Traffic { return sim.Traffic{Load: load, Duration: 10 * time.Second} }
	for _, c := range []struct {
		fields  string
		nodes   int
		traffic sim.Traffic
		want    string
	}{
		{"limits: {rate: 20/s, burst: 40}", 2, light, ""},
		{"limits: {rate: 20/s, burst: 40}", 3, light, "only 0.667 tokens"},
		{"limits: {rate: 20/s, burst: 40}, tolerance: 10%", 3, light, ""},
		{"limits: 1000/s, tolerance: 0", 3, light, "only 0 tokens"},
		{"limits: 100/s", 5, light, ""},
		{"limits: {rate: 100/s, algorithm: fixed-window}", 5, light, "only 0.5 tokens"},
		{"limits: 100k/min, cost: 1k", 4, light, ""},
		{"limits: 100k/min, cost: 4k", 4, light, "a request costs 4000"},
		{"limits: 1000/s, tolerance: 0, key: global", 8, busy(900), ""},
		{"limits: 20/s, key: global", 8, busy(18), "will wait"},
		{quota, 4, light, ""},
		{quota, 40, light, "for 15 minutes after a node starts"},
		{"limits: 1000/s", 2, light, ""},
		{"limits: {rate: 1000/s, algorithm: leaky-bucket}", 2, light, "cannot have it as it stands"},
		{"limits: 5/min, mode: approximate", 8, light, ""},
		{"limits: 5/min", 8, light, "use mode: approximate"},
		{"limits: 5/min, max_wait: 0", 8, light, ""},
		{"limits: [1000/s, {in_flight: 3}]", 4, light, "in_flight slot"},
		{"limits: {in_flight: 500}, key: global", 4, busy(900), ""},
		{"limits: 5/s, shared_limit: 1000/s", 4, light, "cannot have it as it stands"},
		{"limits: 100/s, shared_limit: 1000/s", 4, light, ""},
	} {
		p := ruleOf(t, c.fields)
		c.traffic.Cost = p.Rules[0].Cost
		c.traffic.Lasts = sim.Mix[time.Duration]{{Least: 50 * time.Millisecond, Most: 50 * time.Millisecond, Weight: 1}}
		result, err := sim.Run(t.Context(), sim.Config{Rule: p.Rules[0], Nodes: c.nodes, Traffic: c.traffic, NoGossip: true, Uptime: new(5 * time.Minute)})
		if err != nil {
			t.Fatal(err)
		}
		warnings, waited := lint.Run(p, lint.MostlyWaits(c.nodes)), float64(result.Waited)/float64(result.Requests)
		t.Logf("%s on %d nodes: %.0f%% waited", c.fields, c.nodes, 100*waited)
		if warned := len(warnings) > 0; warned != (c.want != "") || warned != (waited > 0.5) || !strings.Contains(fmt.Sprint(warnings), c.want) {
			t.Errorf("%s on %d nodes: %.0f%% waited, and got %q, want %q", c.fields, c.nodes, 100*waited, warnings, c.want)
		}
	}
}

func TestOnlyThePlansThatWaitAreNamed(t *testing.T) {
	p := ruleOf(t, "limits: 1000/s, plans: {free: 10/s, staff: unlimited, banned: 0}")
	if got := lint.Run(p, lint.MostlyWaits(8)); len(got) != 1 || got[0].Field != "plans.free" {
		t.Errorf("got %q", got)
	}
}
