package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

const sampleLogs = "internal/trace/testdata/"

func TestCommandsTakeSeveralFiles(t *testing.T) {
	t.Parallel()
	head, rows, _ := strings.Cut(readFile(t, sample), "\n")
	middle := len(rows)/2 + strings.IndexByte(rows[len(rows)/2:], '\n')
	older, newer := tempFile(t, "a,b.csv.1", head+"\n"+rows[:middle]), tempFile(t, "a,b.csv", head+rows[middle:])
	for _, line := range []string{"replay --limit 60/min", "suggest", "sweep --limit 60/min --nodes 2 --sync-interval 1s"} {
		line += " --json --key customer"
		if whole, parts := succeed(t, line, sample), succeed(t, line, newer, older); parts != whole {
			t.Errorf("%s: the parts give %s, and the whole %s", line, parts, whole)
		}
	}
	contains(t, loadsim(t, "", "suggest", newer, older).log, "Read 618 requests of 2 files as CSV")
	contains(t, loadsim(t, "", "suggest", newer, older, newer).log, "the same file")
	if got := loadsim(t, "", "replay --limit 1/s", newer, older, "--html", older); got.status != exitFailure || readFile(t, older) != head+"\n"+rows[:middle] {
		t.Errorf("a page was written over the second file: %+v", got)
	}
}

func TestAClientThatNeverOverlapsItsRequestsKeepsToACapOfOne(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	now := time.Date(2026, 3, 14, 10, 0, 0, 0, time.UTC)
	for i := range 1000 {
		lasts := time.Duration(10+i*7919%900) * time.Millisecond
		now = now.Add(5*time.Millisecond + lasts)
		fmt.Fprintf(&log, `https %s app/a/1 192.0.2.1:5 10.0.0.1:80 0.000 %.3f 0.000 200 200 1 1 "GET https://example.com:443/ HTTP/1.1" "curl"`+"\n",
			now.Format(time.RFC3339Nano), lasts.Seconds())
	}
	file := tempFile(t, "alb.log", log.String())
	if got := decode[impact](t, succeed(t, "replay --in-flight 1 --json", file)); got.ExactDenied != 0 {
		t.Errorf("%d denied, want none", got.ExactDenied)
	}
	if got := decode[impact](t, succeed(t, "replay --in-flight 1 --json --time-at start", file)); got.ExactDenied == 0 {
		t.Error("none is denied with the ends taken for starts, so this log proves nothing")
	}
}

func TestTheAdviceForAJSONDocumentWorks(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "jq")
	jq := func(command, input string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		return string(out)
	}
	const line = "replay --limit 1/s --json --time timestamp --key httpRequest.remoteIp"
	for _, shape := range []string{".", "-c .", ".[]", "{entries:.}", "-c {entries:.}"} {
		document := jq("jq "+shape, readFile(t, sampleLogs+"gcp-array.json"))
		refusal := loadsim(t, document, line).log
		advice := regexp.MustCompile(`jq .*`).FindString(refusal)
		if advice == "" {
			t.Fatalf("jq %s: no advice in %q", shape, refusal)
		}
		if got := decode[score](t, loadsim(t, jq(advice, document), line).out); got.Requests != 6 || got.Keys != 3 {
			t.Errorf("jq %s, and then %s: got %+v", shape, advice, got)
		}
	}
}

func TestTheManualsLogFormatsReadTheirLines(t *testing.T) {
	t.Parallel()
	examples := regexp.MustCompile(`(?m)^# (.*)\n--log-format '(.*)'(.*)$`).FindAllStringSubmatch(readFile(t, "../../docs/logs.md"), -1)
	if len(examples) == 0 {
		t.Fatal("the manual has no examples")
	}
	for _, example := range examples {
		got := loadsim(t, example[1], "replay --in-flight 1"+example[3], "--log-format", example[2])
		if got.status != 0 || !strings.Contains(got.log, `key "remote_addr"`) {
			t.Errorf("%s: %s", example[2], got.log)
		}
	}
}
