package report

import (
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

func TestFiguresReadWellAtAnySize(t *testing.T) {
	for _, c := range [][2]string{
		{amount(0), "0"}, {amount(0.0123456), "0.0123"}, {amount(-42.16), "-42.2"}, {amount(1234567.8), "1,234,568"},
		{percent(0.00001), "<0.01%"}, {percent(0.1234), "12.34%"}, {signedPercent(-0.000004), "-0.0004%"}, {signedPercent(0.05), "+5.00%"},
		{span(time.Minute), "1m"}, {span(2 * time.Hour), "2h"}, {span(90 * time.Second), "1m30s"}, {span(1843217), "1.84ms"},
		{plural(1, "key"), "1 key"}, {plural(0, "key"), "0 keys"}, {plural(1000, "key"), "1,000 keys"},
		{goDuration(2 * time.Second), "2 * time.Second"}, {goDuration(1500 * time.Microsecond), "1500 * time.Microsecond"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func simulate(t *testing.T, nodes int, traffic sim.Traffic, faults ...sim.Fault) *Run {
	t.Helper()
	config := sim.Config{
		Rule:  policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 100, Per: time.Second}}}},
		Nodes: nodes, Traffic: traffic, Faults: faults,
	}
	result, err := sim.Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return &Run{Setup: Setup{Config: config}, Result: result}
}

func TestPhasesFollowTheFaults(t *testing.T) {
	run := simulate(t, 3, sim.Traffic{Load: 300, Duration: 10 * time.Second},
		sim.Fault{Kind: sim.RedisDown, From: 2 * time.Second, To: 6 * time.Second},
		sim.Fault{Kind: sim.Crash, Nodes: []int{2}, From: 4 * time.Second})
	var got []string
	for _, row := range run.phases().Rows {
		got = append(got, row[0]+": "+row[1])
	}
	want := []string{"0s to 2s: -", "2s to 4s: redis-down", "4s to 6s: redis-down crash:2", "6s to 10s: crash:2"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheNodesStackUpToWhatWasAdmitted(t *testing.T) {
	h := newHistory(simulate(t, 70, sim.Traffic{Load: 300, Duration: 2345 * time.Millisecond}))
	bands := h.nodes().legend[0]
	top, tokens := bands[len(bands)-1], 0.0
	for i, s := range h.stretches {
		tokens += top.style.XYs[i+1].Y * (s.to - s.from).Seconds()
	}
	if math.Abs(tokens-float64(h.Result.Admitted)) > 1e-6 || bands[0].name != "nodes 1-8" || top.name != "nodes 57-70" {
		t.Errorf("%q to %q hold %v tokens, want nodes 1-8 to 57-70 with %d", bands[0].name, top.name, tokens, h.Result.Admitted)
	}
}

func TestChartsDrawAnyRun(t *testing.T) {
	for name, traffic := range map[string]sim.Traffic{
		"no requests": {Load: 1e-9, Duration: time.Second},
		"one instant": {Requests: []sim.Request{{Key: "k", Cost: 1}}},
		"a flood":     {Load: 5000, Duration: time.Second},
		"all denied":  {Load: 10, Duration: time.Second, Cost: 1000},
		"a year":      {Requests: []sim.Request{{Key: "k", Cost: 1}, {At: 365 * policy.Day, Key: "k", Cost: 1}}},
	} {
		run := simulate(t, 2, traffic)
		sweep := &Sweep{Setup: run.Setup, Points: []tuning.Point{{Nodes: 2, SyncInterval: time.Second, Result: run.Result}}}
		for _, s := range append(run.sections(""), sweep.section("")) {
			svg, err := s.Chart()
			if err == nil {
				err = xml.Unmarshal([]byte(svg), new(struct{}))
			}
			if err != nil || strings.Contains(string(svg), "NaN") || strings.Contains(string(svg), "Inf") {
				t.Errorf("%s, %s: %v in %.300s", name, s.Title, err, svg)
			}
		}
	}
}

func TestAnExcessIsShown(t *testing.T) {
	run := simulate(t, 2, sim.Traffic{Load: 10, Duration: time.Second})
	run.Result.Excess = 7
	var text strings.Builder
	if err := run.WriteText(&text); err != nil || !strings.Contains(text.String(), "7 tokens OVER the limit plus 5%") {
		t.Errorf("got %v and\n%s", err, &text)
	}
}
