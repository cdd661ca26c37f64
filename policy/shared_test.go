package policy

import (
	"fmt"
	"strings"
	"testing"
)

func TestASharedLimitThatCannotBeLentIsRefused(t *testing.T) {
	for fields, want := range map[string]string{
		"shared_limit: unlimited":                              "a rate above 0",
		"shared_limit: 0":                                      "a rate above 0",
		"shared_limit: {in_flight: 3}":                         "a rate above 0",
		"shared_limit: {burst: 3}":                             "shared_limit.rate",
		"shared_limit: [1/s, 9/min]":                           "shared_limit: ",
		"shared_limit: {rate: 9/day, algorithm: fixed-window}": "only a token-bucket",
		"shared_limit: 9/s, mode: approximate":                 "use mode: bounded",
		"shared_limit: 9/s, charge: always":                    "would use up the others' guarantees",
	} {
		if _, err := Parse([]byte("rules: {name: r, limits: 1/s, " + fields + "}")); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
