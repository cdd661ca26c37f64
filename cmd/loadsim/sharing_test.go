package main

import (
	"math"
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
		"--in-flight 3":                                      "add --lasts",
		"--in-flight 0 --lasts 1s":                           "want at least 1",
		"--shared-limit 10/s":                                "add --limit",
		"--in-flight 3 --lasts 1s --mode approximate":        "--mode approximate: only Redis knows",
		"--shared-limit 10/s --limit 1/s --mode approximate": "--mode approximate: a shared limit",
	} {
		contains(t, loadsim(t, "", "run "+flags).log, want)
	}
}
