package main

import (
	"fmt"
	"testing"
)

type suggestion struct {
	Limit, Keys int64
	OnPlans     int64 `json:"on_plans"`
	Curve       []struct {
		Limit       int64
		KeysDenied  int64 `json:"keys_denied"`
		ExactDenied int64 `json:"exact_denied"`
	}
}

func TestASuggestionIsTheLowestLimitThatAReplayConfirms(t *testing.T) {
	t.Parallel()
	const allowed = 1 // 2% of 60 clients
	for _, flags := range []string{
		"", "--burst 35", "--cost bytes", "--algorithm fixed-window", "--algorithm sliding-window", "--algorithm sliding-log",
	} {
		got := decode[suggestion](t, succeed(t, "suggest --json --per min --max-affected 2% "+shopLog+" "+flags))
		confirmed := 0
		for _, point := range got.Curve {
			if point.Limit != got.Limit && point.Limit != got.Limit-1 {
				continue
			}
			confirmed++
			rule := decode[impact](t, succeed(t, fmt.Sprintf("replay --json --nodes 1 --limit %d/min %s %s", point.Limit, shopLog, flags))).Rules[0]
			if rule.KeysDenied != point.KeysDenied || rule.ExactDenied != point.ExactDenied || (rule.KeysDenied <= allowed) != (point.Limit == got.Limit) {
				t.Errorf("%q suggests %d, with %+v; a replay gives %+v", flags, got.Limit, point, rule)
			}
		}
		if confirmed != 2 {
			t.Errorf("%q: the curve %+v lacks %d or the count below it", flags, got.Curve, got.Limit)
		}
	}
}

func TestASuggestionForARuleLeavesOutOtherRequestsAndPlans(t *testing.T) {
	t.Parallel()
	line := "suggest --per 15m --algorithm sliding-log --max-affected 0 --policy " + newPolicy + " " + shopLog
	if got := decode[suggestion](t, succeed(t, line+" --json --rule api")); got.Limit != 150 || got.Keys != 57 || got.OnPlans != 80 {
		t.Errorf("got %+v, want the scraper's 150 requests, and the partner's 80 left out", got)
	}
	contains(t, succeed(t, line+" --rule login"), "30/15min is the lowest", "← suggested", "limits: {rate: 30/15min, algorithm: sliding-log}")
}

func TestNoCountMakesUpForTooSmallABurst(t *testing.T) {
	t.Parallel()
	got := loadsim(t, "time_s\n0\n0\n0\n", "suggest --json --burst 2")
	if contains(t, got.out, `"limit":null`); got.status != exitFinding {
		t.Errorf("status %d and %q", got.status, got.log)
	}
}
