package policy

import (
	"strings"
	"testing"
)

func parseRule(fields string) (*Policy, error) {
	return Parse([]byte("rules: [{name: api, " + fields + "}]"))
}

func TestApproximateModeRefusesWhatItCannotDo(t *testing.T) {
	const leaky = "{rate: 5/s, algorithm: leaky-bucket}"
	for fields, want := range map[string]string{
		"mode: approximate, limits: [1/min, " + leaky + "]":           "one queue",
		"mode: approximate, limits: 5/s, plans: {pro: " + leaky + "}": "plans.pro",
		"mode: approximate, limits: 5/s, max_wait: 5ms":               "never waits",
		"mode: approximat, limits: 5/s":                               `"approximate"`,
	} {
		if _, err := parseRule(fields); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", fields, err, want)
		}
	}
}

func TestEachModeHasItsOwnDefaultTolerance(t *testing.T) {
	hashes := map[string]string{}
	for _, c := range []struct {
		fields, sameAs string
		want           Tolerance
	}{
		{"", "", 0.05},
		{"mode: bounded, tolerance: 5%,", "", 0.05},
		{"mode: approximate,", "mode: approximate,", 1},
		{"mode: Approximate, tolerance: 100%,", "mode: approximate,", 1},
		{"mode: approximate, tolerance: 5%,", "mode: approximate, tolerance: 5%,", 0.05},
	} {
		p, err := parseRule(c.fields + " limits: 5/s")
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Rules[0].EffectiveTolerance(); got != c.want {
			t.Errorf("%s: tolerance %v, want %v", c.fields, got, c.want)
		}
		if _, seen := hashes[p.Hash()]; !seen {
			hashes[p.Hash()] = c.fields
		}
		if got := hashes[p.Hash()]; got != c.sameAs {
			t.Errorf("%q has the hash of %q, want that of %q", c.fields, got, c.sameAs)
		}
	}
}
