package lint_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/cmd/weir/internal/lint"
	"github.com/weir/weir/policy"
)

func warningsOf(t *testing.T, fields string) []lint.Warning {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [{name: r, " + fields + "}, {name: other, limits: 1/s, match: {domain: d}}]"))
	if err != nil {
		t.Fatal(err)
	}
	return lint.Run(p, lint.Checks()...)
}

// override returns the fields of a rule with one override.
func override(fields, key string) string {
	return fmt.Sprintf("limits: 1/s, plans: {pro: 9/s}, overrides: {%q: pro}, %s", key, fields)
}

func TestEachMistakeGetsOneWarning(t *testing.T) {
	for fields, want := range map[string]string{
		"cost: 50, limits: {rate: 100/s, burst: 49}":                     "limits: a cost of 50 can never fit in 100/s, which holds at most 49",
		"cost: 4k, limits: 1M/min, plans: {free: 1k/min}":                "plans.free: a cost of 4000",
		"cost: 6, limits: [9/s, {rate: 5/min, algorithm: fixed-window}]": "at most 5",

		"match: {path: /healthz}, limits: unlimited":           "match.except",
		"match: {domain: d, descriptor: k}, limits: unlimited": "replaces",

		override("key: ip", "customer-42"):                                     "the rule's keys are addresses",
		override("match: {path: /v1}", "customer-42"):                          "the rule's keys are addresses",
		override("cost: 1", "10.0.0.0/33"):                                     "not a valid address",
		override("key: header:K", "10.0.0.0/8"):                                "a network needs key: ip",
		override("key: global", "acme"):                                        "only key is global",
		override("key: [header:K, ip]", "acme"):                                "2 parts",
		override("key: [header:K, ip]", "acme,2001:db8::1"):                    "spelled like 2001:db8::/64",
		override("key: [header:K, ip]", "acme,10.0.0.0/8"):                     "one client",
		override("key: [header:K, header:L]", "acme, ann"):                     "spaces",
		override("key: bearer", "Bearer abc"):                                  "without the word Bearer",
		override("key: header:host", "Example.com:80"):                         `"example.com"`,
		override("key: bearer", strings.Repeat("k", 257)):                      "write sha256:",
		override("match: {domain: d, descriptor: {key: k, value: v}}", "acme"): "only key is global",

		override("key: bearer", "sk-test-*"):                               `overrides: the * in "sk-test-*" is no wildcard`,
		override("key: ip", "10.*"):                                        "write a network",
		`limits: 1/s, match: {header: {X-Tier: "*"}}`:                      "match.header: the *",
		`limits: 1/s, match: {except: {header: {User-Agent: probe/*}}}`:    "match.except: the *",
		`limits: 1/s, match: {domain: "*"}`:                                "match.domain: the *",
		`limits: 1/s, match: {domain: d, descriptor: {key: k, value: v*}}`: "most_specific",

		`limits: 1/s, match: {path: "/orgs/<int:id>"}`:         `match.path: "<int:id>" is no placeholder`,
		`limits: 1/s, match: {except: {path: "/orgs/[id]/x"}}`: `match.except: "[id]"`,

		"limits: 1000/month":                   "limits: 1000/month is a token bucket",
		"limits: 1/s, plans: {pro: [9k/week]}": "plans.pro: ",
	} {
		if got := warningsOf(t, fields); len(got) != 1 || !strings.Contains(got[0].String(), want) || got[0].Rule != "r" {
			t.Errorf("%s\ngot %q, want one with %q", fields, got, want)
		}
	}
}

func TestWhatMayBeMeantGetsNoWarning(t *testing.T) {
	for _, fields := range []string{
		"cost: 50, limits: {rate: 1/s, burst: 50}, plans: {banned: 0, staff: unlimited}",
		"limits: unlimited, plans: {slow: 1/s}",
		"limits: unlimited, limits_from: jwt:rate",
		"limits: unlimited, match: direct",
		"limits: unlimited, match: {domain: d}, replaces: other",
		"limits: unlimited, match: {domain: d, descriptor: {key: k, value: v*}, most_specific: true}",
		override("key: ip", "10.0.0.0/8"), override("key: ip", "2001:db8::7"),
		override("cost: 1", "customer-42"), override("match: direct", "customer-42"),
		override("key: header:X-Real-IP", "10.0.0.1"), override("key: bearer, on_missing_key: ip", "10.0.0.0/8"),
		override("key: [header:K, ip]", "a%2Cb,2001:db8::/64"), override("key: [bearer, ip]", "sha256:"+strings.Repeat("0", 64)),
		override("key: global", "global"), override("key: header:host, ignore_case: true", "Example.com"),
		`limits: 1/s, match: {host: "*.example.com", header: {Accept: "*/*"}}`,
		"limits: [100/day, {rate: 1000/month, algorithm: fixed-window}]",
		"limits: [{rate: 1000/month, algorithm: token-bucket}, {rate: 500/week, burst: 10}]",
	} {
		if got := warningsOf(t, fields); len(got) > 0 {
			t.Errorf("%s\ngot %q", fields, got)
		}
	}
}

func TestAWarningDoesNotSpellOutAnAPIKey(t *testing.T) {
	got := fmt.Sprint(warningsOf(t, override("key: ip", "sk-live-4f9a2c71d0b3e8")))
	if !strings.Contains(got, `"sk-live-"...`) || strings.Contains(got, "4f9a") {
		t.Errorf("got %s", got)
	}
}
