package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestACapThatCannotBeKeptIsRefused(t *testing.T) {
	for fields, want := range map[string]string{
		"limits: [{in_flight: 3}, {in_flight: 4}]":             "two in_flight limits",
		"limits: {rate: 1/s, in_flight: 3}":                    "write it beside the rate",
		"limits: {in_flight: 0}":                               "to block",
		"limits: [unlimited, {in_flight: 3}]":                  "unlimited cannot stand beside",
		"limits: {in_flight: 3}, match: {domain: edge}":        "Envoy's rate limit service never does",
		"limits: {in_flight: 3}, mode: approximate":            "use mode: bounded",
		"limits: 1/s, plans: {p: {in_flight: 3}}, max_wait: 0": "plans.p: only Redis knows",
	} {
		if _, err := Parse([]byte("rules: {name: r, " + fields + "}")); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestACapChangesTheHash(t *testing.T) {
	hashes := map[string]bool{}
	for _, limits := range []string{"1/s", "[1/s, {in_flight: 3}]", "[{in_flight: 3}, 1/s]", "[1/s, {in_flight: 4}]"} {
		hashes[mustParse(t, ruleWith("limits: "+limits)).Hash()] = true
	}
	if len(hashes) != 3 {
		t.Errorf("three policies have %d hashes", len(hashes))
	}
}
