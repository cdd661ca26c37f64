package main

import (
	"math"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

func TestReplayReadsAFileOrStandardInput(t *testing.T) {
	const flags = " --key customer --cost input_tokens+output_tokens --limit 30000/min --tolerance 0 --json"
	fromFile := loadsim(t, "", "replay "+sample+flags)
	contains(t, fromFile.log, `as CSV: time "time", key "customer", cost "input_tokens+output_tokens"`)
	if s := decode[score](t, fromFile.out); s.Requests != 618 || s.Keys != 5 || s.Offered != 417_743 || s.Exact != 241_743 {
		t.Errorf("got %+v", s)
	}
	for _, command := range []string{"replay -", "replay"} {
		if got := loadsim(t, readFile(t, sample), command+flags); got.out != fromFile.out {
			t.Errorf("%s differs from the file's replay: %s", command, got.log)
		}
	}
}

func TestSpeedLeavesTheLimitAsItIs(t *testing.T) {
	trace := tempFile(t, "t.csv", "time_s\n0\n1\n2\n3\n4\n")
	for speed, want := range map[string]int64{"0.9": 5, "1.5": 3, "10": 1} {
		if got := scoreOf(t, "replay --limit 1/s --speed "+speed, trace); got.Exact != want || got.Admitted != want {
			t.Errorf("speed %s: got %+v, want %d admitted", speed, got, want)
		}
	}
}

func TestWindowsFallOnTheTracesOwnClock(t *testing.T) {
	trace := tempFile(t, "t.csv", "time\n2026-03-17T23:59:58Z\n2026-03-17T23:59:59Z\n2026-03-18T00:00:01Z\n")
	if got := scoreOf(t, "replay --limit 1/day --algorithm fixed-window", trace); got.Admitted != 2 {
		t.Errorf("admitted %d, want one on each side of midnight", got.Admitted)
	}
}

func TestSkippedRowsAreReportedWithTheirLines(t *testing.T) {
	got := loadsim(t, "time_ms,user\n0,a\nsoon,b\n5,c\n", "replay - --json")
	contains(t, got.log, `time "time_ms" in ms`, "Skipped 1 row", "line 3")
	contains(t, got.out, `"requests":2,`, `"time_unit":"ms"`, `"skipped":1,"problems":[{"line":3,`)
}

func TestTheFlagThatAnAmbiguityNamesSettlesIt(t *testing.T) {
	for _, c := range []struct{ trace, cost, flag, value, want string }{
		{"time\n0\n2\n", "", "--time-unit", "s", `"duration_ms":2000.001`},
		{"time\n01/02/2026 10:00\n02/02/2026 10:00\n", "", "--date-order", "dmy", `"duration_ms":86400000.001`},
		{"time_s;n\n0;1.000\n1;2.000\n", "--cost n", "--decimal", "comma", `"offered":3000,`},
	} {
		contains(t, loadsim(t, c.trace, "replay - "+c.cost).log, c.flag)
		contains(t, loadsim(t, c.trace, "replay - --json "+c.cost, c.flag, c.value).out, c.want)
	}
}

func TestAStrayTimeIsRefused(t *testing.T) {
	contains(t, loadsim(t, "time\n1990-01-01T00:00:00Z\n2026-01-01T00:00:00Z\n", "replay -").log, "want under ten years")
}

func TestAPageNeverOverwritesItsTrace(t *testing.T) {
	trace := tempFile(t, "t.csv", "time_s\n0\n")
	contains(t, loadsim(t, "", "replay", trace, "--html", trace).log, "would overwrite the input")
	contains(t, readFile(t, trace), "time_s\n0\n")
}

func TestAPageStandsAloneAndKeepsATracesTextAsText(t *testing.T) {
	t.Parallel()
	trace := tempFile(t, "t&t.csv", "time_s,<img src=x>\n0,a\n<script>\x1b[2J</script>,b\n9,c\n")
	path := tempFile(t, "report.html", "")
	got := loadsim(t, "", "replay --key 2 --show-keys --fault redis-down@2s-4s", trace, "--html", path)
	page := readFile(t, path)
	contains(t, page, "t&amp;t.csv", "&lt;img src=x&gt;", "&lt;script&gt;",
		">offered<", ">admitted by Weir<", ">exact<", ">redis-down</text>", ">node 8<")
	for _, active := range []string{"<script", "<img", "<link", "href=", "url(", "\x1b"} {
		if strings.Contains(page, active) {
			t.Errorf("the page has %q", active)
		}
	}
	if strings.Contains(got.out+got.log, "\x1b") {
		t.Errorf("an escape reached the terminal: %q", got.log)
	}
}

func TestRecordedTrafficIsLimitedAsByAnExactLimiter(t *testing.T) {
	for _, c := range []struct {
		trace, flags string
		exact        int64
	}{
		{"apache-combined.log", "--limit 10/min", 8987},
		{"apache-combined.log", "--limit 60/min --burst 20", 9965},
		{"azure-llm-conv.csv", "--limit 300000/min --cost ContextTokens+GeneratedTokens", 17_578_307},
		{"mooncake-conversation.jsonl", "--limit 1000000/min --cost input_length+output_length --time-unit ms", 59_945_664},
	} {
		t.Run(c.trace, func(t *testing.T) {
			t.Parallel()
			got := scoreOf(t, "replay --tolerance 0 "+c.flags, testenv.Trace(t, c.trace))
			t.Logf("%s: error %+.3f%%", c.flags, 100*got.Error)
			if got.Exact != c.exact || math.Abs(got.Error) > 0.01 || got.Fallbacks != 0 {
				t.Errorf("got %+v, want an exact %d, an error within 1%% and no fallback", got, c.exact)
			}
		})
	}
}
