package policy

import (
	"errors"
	"regexp"
	"strings"
	"testing"
)

// FuzzParse holds that any text gives either a valid policy or an error of one line. Its
// seeds, which every test run reads, are the manual's examples and the forms below.
func FuzzParse(f *testing.F) {
	f.Add(contents(f, everyFieldPath))
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(contents(f, "../docs/policy.md"), -1) {
		f.Add(example[1])
	}
	for _, seed := range []string{
		"rules: [&a {name: a, limits: 1/s}, {<<: *a, name: b}]",
		"rules: &a [*a]",
		`{"rules": [{"name": "a", "limits": "1/s", "match": "direct"}]}`,
		"\ufeffrules:\r\n- name: a\r\n  limits: 1e3 per 15 minutes\r\n---\r\n",
		"\xff\xfer\x00u\x00l\x00e\x00s\x00:\x00",
		"domain: edge\ndescriptors: [{key: user}]",
		ruleWith(`match: {path: ["/{a}/{b}", "/{a"], except: [{}, null, {ip: "::ffff:10.0.0.0/104"}]}`, "key: path:a"),
		ruleWith(`match: {header: {"A\nB": [~, {}]}}`),
		ruleWith("plans: {p: 0}", `overrides: {10.0.0.0/8: p, "fe80::1%eth0": p, "\0": p}`),
		ruleWith("cost: 99999999999999999999k", "settle_from: {from: response:a.0, weight: .nan}"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse([]byte(text))
		if err != nil {
			if _, ok := errors.AsType[*Error](err); !ok || strings.ContainsAny(err.Error(), "\r\n") {
				t.Errorf("want an *Error of one line, got %q", err)
			}
			return
		}
		if err := p.Validate(); err != nil {
			t.Errorf("an accepted policy is not valid: %v", err)
		}
		if again := mustParse(t, text); p.Hash() != again.Hash() {
			t.Error("one file has two hashes")
		}
	})
}
