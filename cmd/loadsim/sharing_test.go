package main

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

func TestACapAndASharedLimitAreSimulatedAndRunLive(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t).URL
	for flags, want := range map[string]struct {
		text     string
		admitted float64
	}{
		"--in-flight 10 --lasts 200ms":               {"10 in flight", 100},
		"--shared-limit 100/s --limit 5/s --keys 3 ": {"100/s, token bucket of 100, for all keys together", 250},
	} {
		line := "run --nodes 3 --load 500 --duration 2s --max-wait 2s " + flags
		contains(t, succeed(t, line), want.text, "never found over")
		for _, s := range []score{scoreOf(t, line), scoreOf(t, line, "--redis", url)} {
			if s.Excess != 0 || math.Abs(float64(s.Exact)/want.admitted-1) > 0.25 || math.Abs(s.Error) > 0.3 {
				t.Errorf("%s: got %+v, want about %v admitted", flags, s, want.admitted)
			}
		}
	}
}

func TestACapOrASharedLimitThatCannotWorkIsRefused(t *testing.T) {
	for flags, want := range map[string]string{
		"--in-flight 3":                         "add --lasts",
		"--in-flight 0 --lasts 1s":              "want at least 1",
		"--team a":                              "want NAME=",
		"--team a=0":                            "want more than 0",
		"--team a=0x5":                          "want a number from 1",
		"--team a=5:9":                          "node is 9",
		"--team a=5@1h":                         "start is 1h",
		"--team a=5 --team a=6":                 "given twice",
		"--team a=5 --load 7":                   "contradicts --team",
		"--in-flight 3 --lasts 1s --max-wait 0": "never waits for Redis",
		"--shared-limit 10/s":                   "add --limit",
		"--in-flight 3 --lasts 1s --mode approximate":        "--mode approximate: only Redis knows",
		"--shared-limit 10/s --limit 1/s --mode approximate": "--mode approximate: a shared limit",
	} {
		contains(t, loadsim(t, "", "run "+flags).log, want)
	}
}

// overlapping is five requests of one user, 100 ms apart, which each last a second.
const overlapping = "time_ms,user,latency_ms\n0,ann,1000\n100,ann,1000\n200,ann,1000\n300,ann,1000\n1050,ann,1000\n"

func TestAReplayKeepsToACapForAsLongAsTheLogsRequestsLast(t *testing.T) {
	t.Parallel()
	log, denials := tempFile(t, "log.csv", overlapping), tempFile(t, "denials.csv", "")
	for _, limit := range []string{"--in-flight 2", "--policy " + policyOf(t, "name: api, limits: [100/s, {in_flight: 2}]")} {
		got := decode[impact](t, succeed(t, "replay --key user --json "+limit, log, "--denials", denials))
		if rows := readCSV(t, denials); got.ExactDenied != 2 || got.Denied != 2 || got.ClientsDenied != 1 || len(rows) != 2 || rows[0][1] != "200" {
			t.Errorf("%s: got %+v and %q, want the third and fourth denied", limit, got, rows)
		}
	}
	contains(t, succeed(t, "replay --key user --in-flight 2", log), "A limit of 2 in flight would throttle 1 of 1 client")
}

func TestAReplaySaysWhatALogCannotTellOfACap(t *testing.T) {
	t.Parallel()
	const untimed, coarse = "time_ms,user\n0,ann\n0,ann\n0,ann\n", "time_ms,user,latency_ms\n0,ann,5\n1000,ann,5\n"
	capped := " --policy " + policyOf(t, "name: api, limits: {in_flight: 1}, plans: {pro: [9/s, {in_flight: 2}]}")
	for _, c := range []struct {
		log, line, want string
		status          int
	}{
		{untimed, "replay" + capped, "the cap is left out: supply them with --latency", 0},
		{untimed, "replay --in-flight 1", "supply them with --latency", 2},
		{coarse, "replay" + capped, "whole seconds", 0},
		{coarse, "replay --in-flight 1", "whole seconds", 0},
		{overlapping, "suggest" + capped, "in_flight, which suggest leaves out", 0},
		{overlapping, "suggest --policy " + policyOf(t, "name: api, limits: 1/s, shared_limit: 9/s"), "shared_limit, which suggest leaves out", 0},
	} {
		if got := loadsim(t, c.log, c.line+" --key user"); got.status != c.status || !strings.Contains(got.log, c.want) {
			t.Errorf("%s: got %+v, want %q", c.line, got, c.want)
		}
	}
}

func TestAReplayLendsASharedLimit(t *testing.T) {
	t.Parallel()
	log := "time_ms,user\n"
	for i := range 30 {
		log += fmt.Sprintf("%d,ann\n", 10*i)
	}
	file, denials := tempFile(t, "log.csv", log+"400,bob\n"), tempFile(t, "denials.csv", "")
	// Ann borrows until half of the shared 20 are left, and Bob finds his guarantee.
	got := decode[impact](t, succeed(t, "replay --key user --json --policy", policyOf(t, "name: api, limits: 2/hour, shared_limit: 20/hour"), file, "--denials", denials))
	if got.ExactDenied != 20 || got.ClientsDenied != 1 || len(readCSV(t, denials)) != 20 {
		t.Errorf("got %+v, want 20 of Ann's denied", got)
	}
	contains(t, succeed(t, "replay --key user --limit 2/hour --shared-limit 20/hour", file), "for all keys, with 2/hour guaranteed to each, would")
}

// The manual's commands are run as they are written, but for less time.
func TestTheManualsScenarios(t *testing.T) {
	t.Parallel()
	for page, want := range map[string]string{"in-flight.md": "In flight", "shared-limit.md": "admitted/s"} {
		commands := 0
		for line := range strings.Lines(readFile(t, "../../docs/"+page)) {
			if line, found := strings.CutPrefix(line, "loadsim "); found {
				commands++
				contains(t, succeed(t, strings.ReplaceAll(line, "examples/", "../../examples/"), "--duration", "12s"), want, "never found over")
			}
		}
		if commands == 0 {
			t.Errorf("%s has no scenario", page)
		}
	}
}

func TestEachTeamIsScored(t *testing.T) {
	t.Parallel()
	got := decode[struct {
		Teams []struct {
			Name             string
			Requests, Denied int64
		}
	}](t, succeed(t, "run --json --duration 6s --shared-limit 100/s --limit 20/s --team flood=500:1 --team tenant=2x300/min:2,3@2s-4s")).Teams
	if len(got) != 2 || got[0].Denied < 2000 || got[1].Name != "tenant" || got[1].Denied > 0 || got[1].Requests < 10 || got[1].Requests > 35 {
		t.Errorf("got %+v", got)
	}
}
