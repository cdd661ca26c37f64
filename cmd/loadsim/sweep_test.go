package main

import (
	"encoding/csv"
	"encoding/xml"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

func TestSweepSaysTheSameInEveryForm(t *testing.T) {
	t.Parallel()
	const sweep = "sweep" + brief + "--nodes 3,2,3 --tolerance 0,10% --sync-interval 100ms,20ms "
	text := succeed(t, sweep+"--json")
	points := decode[struct{ Points []score }](t, text).Points
	if want := scoreOf(t, "run"+brief+"--nodes 3 --tolerance 0 --sync-interval 100ms"); len(points) != 8 || points[5] != want {
		t.Fatalf("got %+v, want eight points of which the sixth is %+v", points, want)
	}

	rows, err := csv.NewReader(strings.NewReader(succeed(t, sweep+"--csv"))).ReadAll()
	if err != nil || len(rows) != 9 {
		t.Fatalf("got %d rows, %v; want 9", len(rows), err)
	}
	for i, point := range decode[struct{ Points []map[string]float64 }](t, text).Points {
		for column, name := range rows[0] {
			want, found := point[name]
			if got, err := strconv.ParseFloat(rows[i+1][column], 64); err != nil || !found || got != want {
				t.Errorf("row %d has %s %q, and JSON has %v", i+1, name, rows[i+1][column], want)
			}
		}
	}

	page, chart := tempFile(t, "sweep.html", ""), tempFile(t, "sweep.svg", "")
	contains(t, succeed(t, sweep, "--html", page, "--svg", chart), fmt.Sprintf("%.2f%%", 100*points[5].Error))
	best := decode[struct{ Recommended []score }](t, text).Recommended
	shown := best[len(best)/2]
	contains(t, readFile(t, page), readFile(t, chart), ">admitted by Weir<", ">recommended<", `<tr class="marked">`,
		fmt.Sprintf("For %d nodes, use bounded mode with a sync interval of %vms", shown.Nodes, shown.SyncIntervalMS))
	contains(t, readFile(t, chart), ">2 nodes<", ">tolerance 10%<", ">20ms<")
	if err := xml.Unmarshal([]byte(readFile(t, chart)), new(struct{})); err != nil {
		t.Error(err)
	}
}

func TestSweepHasRangesOfItsOwnAndTakesATrace(t *testing.T) {
	t.Parallel()
	points := decode[struct{ Points []score }](t, succeed(t, "sweep --json", tempFile(t, "t.csv", "time_ms\n0\n5\n"))).Points
	if len(points) != 90 || points[53].Mode != "bounded" || points[54].Mode != "approximate" || points[89].Requests != 2 {
		t.Errorf("got %+v, want 54 bounded and 36 approximate runs of the trace", points)
	}
}

func TestTunedSettingsMeetTheGoal(t *testing.T) {
	t.Parallel()
	const workload = " --load 1200 --duration 5s --nodes 4 "
	text := succeed(t, "tune --limit 400/s --burst 300 --max-wait 30ms --max-error 1% --max-ops 150/s"+workload)
	interval := regexp.MustCompile(`SyncInterval: (\d+) \* time.Millisecond,`).FindStringSubmatch(text)
	_, yaml, _ := strings.Cut(text, "In the policy file:")
	p, err := policy.Parse([]byte(yaml))
	if interval == nil || err != nil {
		t.Fatalf("want Go and a policy (%v) in:\n%s", err, text)
	}
	if rule := p.Rules[0]; rule.Limits[0].Burst != 300 || *rule.MaxWait != 30*time.Millisecond || *rule.Tolerance > 0.01 {
		t.Errorf("the policy is:%s", yaml)
	}
	got := scoreOf(t, "run --sync-interval "+interval[1]+"ms"+workload, "--policy", tempFile(t, "tuned.yaml", yaml))
	if math.Abs(got.Error) > 0.01 || got.StoreOps > 150*5 {
		t.Errorf("the advice gives %+v", got)
	}
}

func TestTuneSaysWhyNothingWillDo(t *testing.T) {
	t.Parallel()
	const tune = "tune --max-error 1% --max-ops 1/min --key customer --limit 20/min --tolerance 0,5% --sync-interval 1s " + sample
	got := loadsim(t, "", tune)
	if got.status != exitFinding {
		t.Errorf("status %d, want %d", got.status, exitFinding)
	}
	contains(t, got.out, "None of the 2 settings", "takes at least", "None is within that budget", "small beside the fleet")
	contains(t, loadsim(t, "", tune+" --json").out, `"choice":null,"cheapest":{`)
}

func adviceOf(t *testing.T, line string, more ...string) score {
	t.Helper()
	return decode[struct{ Choice score }](t, succeed(t, "tune --json "+line, more...)).Choice
}

func TestAdviceDoesNotDependOnTheLengthOfSteadyTraffic(t *testing.T) {
	t.Parallel()
	const tune = "--mode bounded --tolerance 0 --sync-interval 50ms,100ms,200ms,500ms --limit 500/s --load 1000 --nodes 4 --max-error 0.4% --max-ops 200"
	if short, long := adviceOf(t, tune+" --duration 30s"), adviceOf(t, tune+" --duration 2min"); short.SyncIntervalMS != long.SyncIntervalMS {
		t.Errorf("got %v ms for 30 s, and %v ms for 120 s", short.SyncIntervalMS, long.SyncIntervalMS)
	}
}

func TestTuneWaitsLongEnoughForAFarRedis(t *testing.T) {
	t.Parallel()
	got := adviceOf(t, "--mode bounded --sync-interval 200ms --rtt 40ms --limit 5/s --keys 10 --load 100 --duration 5s --max-error 5% --max-ops 1000")
	if got.MaxWaitMS <= 40 || got.Fallbacks != 0 {
		t.Errorf("got %+v, want a wait that covers the round trip", got)
	}
}

func TestASweepMarksWhatItRecommends(t *testing.T) {
	t.Parallel()
	text := succeed(t, "sweep --nodes 2,3 --sync-interval 20ms --mode bounded,approximate --tolerance 5%"+brief)
	if n := strings.Count(text, "★ bounded"); n != 2 || strings.Count(text, "approximate") != 2 {
		t.Errorf("want a mark for each fleet, and both modes, in:\n%s", text)
	}
}
