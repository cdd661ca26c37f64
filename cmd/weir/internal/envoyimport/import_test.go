package envoyimport_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/cmd/weir/internal/envoyimport"
	"github.com/weir/weir/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// convert imports files, which it names 1.yaml, 2.yaml and so on.
func convert(t *testing.T, options envoyimport.Options, files ...string) (envoyimport.Result, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	var paths []string
	for i, content := range files {
		paths = append(paths, fmt.Sprint(i+1, ".yaml"))
		if err := os.WriteFile(paths[i], []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return envoyimport.Import(paths, options)
}

func imported(t *testing.T, files ...string) *policy.Policy {
	t.Helper()
	result, err := convert(t, envoyimport.Options{}, files...)
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, files)
	}
	return must(policy.Parse(result.Policy))
}

// file has each descriptor on a line of its own, from line 3 on.
func file(descriptors ...string) string {
	return "domain: d\ndescriptors:\n  - {" + strings.Join(descriptors, "}\n  - {") + "}\n"
}

const perHour = "rate_limit: {unit: hour, requests_per_unit: 5}"

func names(p *policy.Policy) (all []string) {
	for _, r := range p.Rules {
		all = append(all, r.Name)
	}
	return all
}

func TestFaultsNameFileAndLine(t *testing.T) {
	aliases := "domain: d\nmetadata:\n  - &a0 [x, x, x, x]\n"
	for i := range 20 {
		aliases += fmt.Sprintf("  - &a%d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct{ file, want string }{
		{"", "1.yaml:1: the file is empty"},
		{"---\n", "needs a domain"},
		{"descriptors: []\ndomain: ''", "1.yaml:2: the file needs a domain"},
		{"domain: ' d'", "1.yaml:1: a policy cannot have the domain"},
		{"domain: d\n\tdescriptors:", "1.yaml:2: not valid YAML"},
		{"- domain: d", "1.yaml:1: expected a mapping"},
		{"domain: d\ndomain: e", `1.yaml:2: "domain" is already set on line 1`},
		{"domain: d\ndescriptors:\n  key: k", "1.yaml:2: expected a list"},
		{"domain: d\ndescriptors:\n  - k", "1.yaml:3: expected a mapping"},
		{"apiVersion: v1\nkind: ConfigMap", "1.yaml:1: unknown field \"apiVersion\"; if this is a ConfigMap"},
		{"rules: []", "needs no import"},
		{"domain: d\ndescriptors:\n  - key: k\n    ratelimit:\n      unit: hour", `1.yaml:4: unknown field "ratelimit"`},
		{"domain: d\ndescriptors:\n  - key: k\n    rate_limit:\n      unlimited: true\n      unit: Hour", "1.yaml:6: an unlimited rate_limit cannot have a unit"},
		{file("key: a", "value: v"), "1.yaml:4: the descriptor needs a key"},
		{file("Key: a"), `1.yaml:3: unknown field "Key"`},
		{file("key: [a]"), "1.yaml:3: expected one value"},
		{file("key: a", "key: b", "key: a, value: ''"), `1.yaml:5: duplicate descriptor "a"; the first is at 1.yaml:3`},
		{file("key: a_b", "key: a, value: b"), "1.yaml:4: duplicate descriptor"},
		{file("key: a, descriptors: [{key: b}, {key: b}]"), "1.yaml:3: duplicate descriptor"},
		{file("key: a, rate_limit: {unit: minutes, requests_per_unit: 1}"), `1.yaml:3: the unit is "minutes"`},
		{file("key: a, rate_limit: {requests_per_unit: 1}"), `1.yaml:3: the unit is ""`},
		{file("key: a, rate_limit: {unit: day, requests_per_unit: -1}"), "1.yaml:3: expected a whole number"},
		{file("key: a, rate_limit: {unit: day, requests_per_unit: 1.5}"), "1.yaml:3: expected a whole number"},
		{file("key: a, rate_limit: {unit: day, requests_per_unit: '5'}"), "1.yaml:3: expected a whole number"},
		{file("key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}"), "1.yaml:3: expected a whole number"},
		{file("key: a, shadow_mode: maybe"), "1.yaml:3: expected true or false"},
		{file("key: a, rate_limit: {unlimited: true, replaces: [{name: ''}]}"), "1.yaml:3: an item of replaces needs a name"},
		{file("key: a, rate_limit: {unlimited: true, replaces: [b]}"), "1.yaml:3: expected a mapping"},
		{file("key: a, rate_limit: {unlimited: true, name: n, replaces: [{name: n}]}"), `1.yaml:3: the limit "n" cannot replace itself`},
		{file("key: a, value: v, share_threshold: true"), "1.yaml:3: share_threshold pools"},
		{file(strings.Repeat("key: a, descriptors: [{", 32) + "key: a" + strings.Repeat("}]", 32)), "1.yaml:3: descriptors nest more than 32 deep"},
		{"domain: d\ndescriptors: &all\n  - {key: a, descriptors: *all}", "1.yaml:3: with aliases expanded"},
		{aliases, "with aliases expanded"},
		{strings.Repeat("#", 4<<20+1), "1.yaml: the file is larger than 4 MiB"},
	} {
		_, err := convert(t, envoyimport.Options{}, c.file)
		if !errors.As(err, new(*policy.Error)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.300s\ngot %v, want %s", c.file, err, c.want)
		}
	}
}

func TestWhatIsNotKeptIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		file("key: a, detailed_metric: true"):                                       "3: detailed_metric is left out",
		file("key: a, value_to_metric: true"):                                       "3: value_to_metric is left out",
		file("key: a, metadata: {team: [x, 1.5]}"):                                  "3: metadata is left out",
		file("key: a, shadow_mode: true, descriptors: [{key: b, " + perHour + "}]"): "3: shadow_mode is left out",
		file("key: a, quota_mode: true"):                                            "3: quota_mode is left out",
		file("key: a, rate_limit: {unlimited: true, shadow_mode: true}"):            "3: shadow_mode is left out, as that service ignores it here",
		file("key: a, rate_limit: {unlimited: true, requests_per_unit: 5}"):         "3: requests_per_unit and unit are left out",
		file("key: a, rate_limit: {unlimited: true, replaces: [{name: x}]}"):        `3: replacing "x" is left out`,
		file("key: a, rate_limit: {unlimited: true, name: \"a\\nb\"}"):              `3: the limit "a\nb" is named a-b now`,
		file("key: a, rate_limit: {unit: day}"):                                     "3: there is no requests_per_unit",
		file("key: a, rate_limit: {unit: WEEK, requests_per_unit: 1}"):              "3: the week begins on Monday",
		file("key: 'a*', share_threshold: true"):                                    "3: the * in the key",
		file("key: a, value: 'v '", "key: a, value: v"):                             "3: the descriptor is left out",
		file("key: a") + "---\n---\ndomain: e":                                      "5: all after the first YAML document is left out",
	} {
		result, err := convert(t, envoyimport.Options{}, content)
		if err != nil || len(result.Notes) != 1 || !strings.HasPrefix(result.Notes[0], "1.yaml:"+want) {
			t.Errorf("%sgot %q, %v; want %s", content, result.Notes, err, want)
		} else if !strings.Contains(string(result.Policy), "# Note: "+result.Notes[0]+"\n") {
			t.Errorf("the note is not in:\n%s", result.Policy)
		}
	}
}

func TestSpellingsOfOneFileGiveOnePolicy(t *testing.T) {
	clean := file("key: a, value: '007', shadow_mode: true, "+perHour, "key: b, "+perHour)
	want := must(convert(t, envoyimport.Options{}, clean))
	for _, content := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"---\n" + clean + "---\n",
		file("key: a, value: 007, shadow_mode: yes, rate_limit: &l {unit: HOUR, requests_per_unit: 5}", "key: b, value: ~, rate_limit: *l, descriptors: , detailed_metric: false"),
		"descriptors:\n- &a {key: a, value: 007, shadow_mode: on, " + perHour + "}\n- {<<: *a, key: b, value: '', shadow_mode: off}\ndomain: d",
		`{"domain": "d", "descriptors": [{"key": "a", "value": "007", "shadow_mode": true, ` + perHour + `}, {"key": "b", ` + perHour + `}]}`,
	} {
		if got, err := convert(t, envoyimport.Options{}, content); err != nil || string(got.Policy) != string(want.Policy) {
			t.Errorf("%s\ngives %v:\n%s", content, err, got.Policy)
		}
	}
}

func TestValuesStayText(t *testing.T) {
	for _, value := range []string{"true", "null", "~", "1e3", "*", "a: b", "a, b]", "#x", "!tag", "a\nrules: []", "'\"", "日本", "<<", strings.Repeat("long ", 40) + "."} {
		p := imported(t, file(fmt.Sprintf("key: %q, value: %[1]q, %s", value, perHour)))
		if got := p.Rules[0].Match.Descriptor; !slices.Equal(got, []policy.DescriptorEntry{{Key: value, Value: value}}) {
			t.Errorf("%q became %q", value, got)
		}
	}
}

func TestRuleNamesDoNotDependOnOrder(t *testing.T) {
	descriptors := []string{"key: path, value: /a/b", "key: path, value: /a-b", "key: user", "key: x, rate_limit: {unlimited: true, name: own}"}
	forward := names(imported(t, file(descriptors...)))
	if got := forward[2:]; !slices.Equal(got, []string{"d.user", "own", "d"}) {
		t.Errorf("names: %q", got)
	}
	slices.Reverse(descriptors)
	backward := names(imported(t, file(descriptors...)))
	if slices.Reverse(backward[:len(descriptors)]); !slices.Equal(forward, backward) {
		t.Errorf("%q, but in reverse %q", forward, backward)
	}
}

func TestADomainInTwoFiles(t *testing.T) {
	a, b, merge := file("key: a"), file("key: b"), envoyimport.Options{MergeDomains: true}
	if _, err := convert(t, envoyimport.Options{}, a, b); !strings.Contains(fmt.Sprint(err), `2.yaml:1: the domain "d" is also at 1.yaml:1`) {
		t.Errorf("without merging: %v", err)
	}
	if _, err := convert(t, merge, a, a); !strings.Contains(fmt.Sprint(err), "2.yaml:3: duplicate descriptor") {
		t.Errorf("a descriptor in both: %v", err)
	}
	if got := names(must(policy.Parse(must(convert(t, merge, a, b)).Policy))); !slices.Equal(got, []string{"d.a", "d.b", "d"}) {
		t.Errorf("merged: %q", got)
	}
}
