package policy

import (
	"fmt"
	"strings"
	"testing"
)

func rulesOf(rules ...string) string {
	file := "rules:\n"
	for _, rule := range rules {
		file += "  - {limits: 1/s, " + rule + "}\n"
	}
	return file
}

func TestChargeAndEnvoyFieldsAreRefusedWhereTheyMeanNothing(t *testing.T) {
	const user = "match: {domain: d, descriptor: user, most_specific: true}"
	for file, want := range map[string]string{
		rulesOf("name: a, charge: allways"):                                  `line 2: rules[0].charge: unknown choice "allways"; did you mean "always"?`,
		rulesOf("name: a, charge: always, count: {only: 401}"):               "line 2: rules[0].charge: always charges denied requests",
		rulesOf("name: a, match: {most_specific: true}"):                     "line 2: rules[0].match.most_specific: this is for Envoy",
		rulesOf("name: a, quota_mode: true"):                                 "line 2: rules[0].quota_mode: this is for Envoy",
		rulesOf("name: a", "name: b, replaces: a"):                           "line 3: rules[1].replaces: this is for Envoy",
		rulesOf("name: a, replaces: a, " + user):                             "cannot replace itself",
		rulesOf("name: a, match: {domain: e}", "name: b, replaces: a,"+user): `line 3: rules[1].replaces[0]: the domain "d" has no rule "a"`,
		rulesOf("name: a, "+user, "name: b, "+user):                          `line 3: rules[1].match: rule "a" has the same descriptor`,

		rulesOf("name: a, match: {domain: d, descriptor: {key: k, value: v, share_threshold: true}, most_specific: true}"): "it needs a *",
		rulesOf("name: a, match: {domain: d, descriptor: {key: k, value: v*, share_threshold: true}}"):                     "most_specific: true",
	} {
		if _, err := Parse([]byte(file)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%sgot %v, want %s", file, err, want)
		}
	}
}

func TestHashSeesTheOrderOfWildcardsAlone(t *testing.T) {
	rule := func(name, value string) string {
		return fmt.Sprintf("name: %s, match: {domain: d, descriptor: {key: k, value: %q}, most_specific: true}", name, value)
	}
	a, b, exact := rule("a", "a*"), rule("b", "*b"), rule("c", "c")
	hash := func(rules ...string) string { return mustParse(t, rulesOf(rules...)).Hash() }
	if hash(a, b, exact) == hash(b, a, exact) || hash(a, b, exact) != hash(a, exact, b) {
		t.Errorf("hashes: %s, %s with the wildcards swapped, %s with the exact value moved", hash(a, b, exact), hash(b, a, exact), hash(a, exact, b))
	}
}
