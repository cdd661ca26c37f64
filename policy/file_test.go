package policy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
	"unicode/utf16"
)

const everyFieldPath = "testdata/every-field.yaml"

func contents(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return p
}

// ruleWith returns a file of one rule, whose fields start on line 3. It adds a
// limit unless the fields have their own.
func ruleWith(fields ...string) string {
	text := "rules:\n  - name: api\n    " + strings.Join(fields, "\n    ") + "\n"
	if !strings.Contains(text, "limits:") {
		text += "    limits: 10/s\n"
	}
	return text
}

// everyField is testdata/every-field.yaml, built in code.
func everyField() *Policy {
	return &Policy{Rules: []Rule{{
		Name: "api",
		Match: Match{
			Hosts:   []string{"api.example.com", "*.api.example.com"},
			Methods: []string{"GET", "POST"},
			Paths:   []string{"/v1/"},
			Headers: []HeaderMatch{{"X-Tier", []string{"batch", "bulk"}}},
			IPs:     []string{"203.0.113.0/24", "2001:db8::7"},
			Except: []Exception{
				{Methods: []string{"GET"}, Paths: []string{"/v1/{org}/status"}},
				{Hosts: []string{"eu.api.example.com"}, Headers: []HeaderMatch{{"X-Probe", []string{"1"}}}, IPs: []string{"203.0.113.9"}},
			},
		},
		Key:          []Source{{FromHeader, "X-API-Key"}, {Kind: FromIP}},
		OnMissingKey: MissingKeySkip,
		Limits: []Limit{
			{Rate: Rate{20, time.Second}, Burst: 40},
			{Rate: Rate{1000, time.Hour}, Algorithm: SlidingWindow},
			{Rate: Rate{100_000, Month}, Algorithm: FixedWindow, Zone: "Europe/Berlin", StartsOn: 17},
		},
		Plans: map[string][]Limit{
			"pro":    {{Rate: Rate{200, time.Second}, Burst: 400}},
			"staff":  {{Unlimited: true}},
			"banned": {{Rate: Rate{0, time.Second}}},
		},
		Overrides:  map[string]string{"customer-42": "pro", "007": "staff", "café": "banned"},
		Plan:       "pro",
		PlanFrom:   Source{FromJWT, "tier"},
		LimitsFrom: Source{FromFunc, "contract"},
		Cost:       2,
		CostFrom:   Source{FromHeader, "X-Cost"},
		SettleFrom: []CostTerm{{From: Source{FromResponseHeader, "X-Cost"}}, {Source{FromResponse, "usage.output_tokens"}, 2.5}},
		Count:      StatusFilter{Except: []StatusRange{{304, 304}, {500, 599}}},
		Tolerance:  new(Tolerance(0.025)),
		MaxWait:    new(5 * time.Millisecond),
		OnBreach:   Delay,
		OnOutage:   Closed,
		Queue:      Queue{Wait: 2 * time.Second, Depth: 50},
		Ban:        Ban{After: Rate{20, time.Minute}, For: 10 * time.Minute},
		ShowKeys:   true,
		NotifyAt:   []Percent{80, 100},
	}, {
		Name:      "login",
		Match:     Match{GRPCMethods: []string{"/shop.v1.Accounts/Login"}, Except: []Exception{{GRPCMethods: []string{"/shop.v1.Staff/"}}}},
		Limits:    []Limit{{Rate: Rate{5, 15 * time.Minute}}},
		Count:     StatusFilter{Only: []StatusRange{{401, 403}}},
		Tolerance: new(Tolerance(0)),
		MaxWait:   new(time.Duration(0)),
	}, {
		Name:   "edge",
		Mode:   Approximate,
		Match:  Match{Domain: "edge", Descriptor: []DescriptorEntry{{"route", "search"}, {Key: "remote_address"}}},
		Limits: []Limit{{Rate: Rate{10, time.Second}}},
	}, {
		Name:      "files",
		Match:     Match{Domain: "edge", Descriptor: []DescriptorEntry{{Key: "user"}, {"file", "*.pdf"}}, MostSpecific: true, SharedEntries: []int{1}},
		Limits:    []Limit{{Rate: Rate{10, time.Second}}},
		Charge:    ChargeAlways,
		Replaces:  []string{"edge"},
		QuotaMode: true,
	}}}
}

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFileReadsTheSameHoweverItIsSavedOrTyped(t *testing.T) {
	clean := contents(t, everyFieldPath)
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"clean":            clean,
		"BOM":              "\ufeff" + clean,
		"CRLF":             replace("\n", "\r\n"),
		"CR":               replace("\n", "\r"),
		"UTF-16LE":         encodeUTF16(clean, binary.LittleEndian),
		"UTF-16BE":         encodeUTF16(clean, binary.BigEndian),
		"blank lines":      replace("\n", "  \n\n"),
		"document markers": "---\n---\n" + clean + "---\n",
		"letter case":      replace("delay", "DELAY", "sliding-window", "Sliding_Window", "unlimited", "Unlimited", "GET", "get", "api.ex", "API.ex", "5xx", "5XX"),
		"field spellings":  replace("rules:", "Rules:", "max_wait", "maxWait", "on_breach", "on-breach"),
		"spaced sources":   replace("[header:", "[Header: ", "jwt:tier", "{jwt: tier}"),
		"unquoted digits":  replace(`"007"`, "007"),
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := mustParse(t, text), everyField(); !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestMergedFieldsYieldToOwnAndEarlierOnes(t *testing.T) {
	p := mustParse(t, `
rules:
  - &a {name: a, limits: 1/s, cost: 2}
  - &b {name: b, limits: 2/s, on_breach: shadow}
  - {name: c, <<: [*a, *b]}`)
	want := Rule{Name: "c", Limits: []Limit{{Rate: Rate{1, time.Second}}}, Cost: 2, OnBreach: Shadow}
	if got, _ := p.Rule("c"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if _, ok := p.Rule("d"); ok {
		t.Error("found a rule that is not there")
	}
}

func TestFaultsGiveLineAndFix(t *testing.T) {
	for _, c := range []struct {
		file string
		line int
		text string
	}{
		{"# nothing yet\n", 0, "the policy is empty"},
		{"```yaml\n" + ruleWith("cost: 1") + "```", 0, "remove any ``` fence"},
		{"rules: []", 1, "at least one"},
		{"rules:\n", 1, "expected a mapping"},
		{"- name: api", 1, "such as rules:"},
		{"rules:\n  - limits: 1/s", 2, "a name is required"},
		{"rules:\n  - name: api", 2, "at least one limit"},
		{"rules:\n  - {name: my api, limits: 1/s}", 2, "cannot be a name"},
		{"rules:\n  - {name: a, limits: 1/s}\n  - {name: a, limits: 2/s}", 3, "already the name of rules[0]"},
		{"rules:\n\t- name: api", 2, "spaces, not tabs"},
		{"rules:\n  - name: caf\xe9\n", 0, "save the file as UTF-8"},
		{ruleWith("cost: 1") + "---\n" + ruleWith("cost: 2"), 5, "second YAML document"},
		{ruleWith("limit: 1/s"), 3, `did you mean "limits"`},
		{ruleWith("burst: 5"), 3, `unknown field "burst"; use one of`},
		{ruleWith("max_wait: 1s", "maxWait: 2s"), 4, "already set on line 3"},
		{ruleWith("limits:", "  - 1/s", "  - rate: 9/min", "    brust: 3"), 6, `limits[1]: unknown field "brust"; did you mean "burst"`},
		{ruleWith("limits:", "  - rate: 9/min", "    burst: 3", "    algorithm: sliding-log"), 5, "has no burst"},
		{ruleWith("limits:", "  - 1/min", "  - 2/60s"), 5, "same algorithm and period"},
		{ruleWith("limits: {rate: 1,000/s}"), 3, "write 1_000"},
		{ruleWith("limits: {rate:10/s}"), 3, "space after the colon"},
		{ruleWith("limits: {burst: 5}"), 3, "rate is not set"},
		{ruleWith("limits: {rate: 1/s, burst: 0}"), 3, "a rate of 0 to block"},
		{ruleWith("limits: {rate: unlimited, burst: 5}"), 3, "unlimited takes no"},
		{ruleWith("limits: [[1/s]]"), 3, "expected one value"},
		{ruleWith("limits:"), 3, "value is missing"},
		{ruleWith("plans:", "  v1.pro:", "    - 1/s", "    - 2/s"), 6, "plans.v1.pro[1]"},
		{ruleWith("plans:", "  pro: 1/s", "  a b: 2/s"), 5, "cannot be a name"},
		{ruleWith("plans:", "  pro: 1/s", "  pro: 2/s"), 5, "already set on line 4"},
		{ruleWith("overrides: {10.0.0.0/8: a, 10.0.0.1/8: b}", "plans: {a: 1/s, b: 0}"), 3, "the same network"},
		{ruleWith("limits: {rate: 1/30d, algorithm: fixed-window, starts_on: 5}"), 3, "only a fixed-window of one month"},
		{ruleWith("overrides:", "  a: pro", "  b: Pro", "plans: {pro: 1/s}"), 5, `did you mean "pro"`},
		{ruleWith("plan: pro"), 3, "defines under plans"},
		{ruleWith("plan_from: jwt:plan"), 3, "no plans"},
		{ruleWith("tolerance: 5"), 3, "ambiguous"},
		{ruleWith("max_wait: 5"), 3, "a number and a unit"},
		{ruleWith("max_wait: ms"), 3, "a number and a unit"},
		{ruleWith("max_wait: 5m"), 3, "0 to 1 minute"},
		{ruleWith("on_outage: close"), 3, `did you mean "closed"`},
		{ruleWith("queue: {wait: 0}"), 3, "on_breach: reject"},
		{ruleWith("queue: {depth: 4294967297}"), 3, "up to 1000000"},
		{ruleWith("cost: 0"), 3, "cannot be 0"},
		{ruleWith("key: header: X-Key"), 3, "none follows a source's"},
		{ruleWith("cost:\u00a02", "key: ip"), 3, "no-break space"},
		{ruleWith("key: header"), 3, "header:NAME"},
		{ruleWith("key: ip:v4"), 3, "takes no name"},
		{ruleWith("key: header:A, ip"), 3, "as a list"},
		{ruleWith("key: {header: A, query: b}"), 3, "as a list"},
		{ruleWith("key: [global, ip]"), 3, "cannot be part of a list"},
		{ruleWith("key: !env KEY"), 3, "for a tag"},
		{ruleWith("cost_from: query:n"), 3, "use jwt:CLAIM"},
		{ruleWith("match:"), 3, "expected a mapping"},
		{ruleWith("match: {host: *.example.com}"), 3, "quote a value that starts with *"},
		{ruleWith("match: {host: example.com:443}"), 3, "no scheme or port"},
		{ruleWith("match:", "  method: GET, POST"), 4, "[GET, HEAD]"},
		{ruleWith("match: {method: any}"), 3, "leave the field out"},
		{ruleWith("match: {path: v1}"), 3, `did you mean "/v1"`},
		{ruleWith("match: {path: /a//b/../c}"), 3, `did you mean "/a/c"`},
		{ruleWith("match: {path: /orgs/{org}}"), 2, `as in {path: "/orgs/{org}"}`},
		{ruleWith("match:", "  path: /{a}/{a}"), 4, "twice"},
		{ruleWith("match:", "  path: /{id:[0-9]+}"), 4, "write {name} for one whole segment"},
		{ruleWith(`match: {path: ["/a/{org}", /b]}`, "key: path:org"), 4, "in every path"},
		{ruleWith("key: path:{org}"), 3, `did you mean "path:org"`},
		{ruleWith("key: path:org"), 3, "in every path"},
		{ruleWith("match: {header: {X-Tier:batch}}"), 3, "a space after the colon"},
		{ruleWith("match: {header: {A: b, a: c}}"), 3, "already set"},
		{ruleWith("match:", "  except:", "    - ip: 10.0.0.0/8", "    - ip: 10.0.0.0/33"), 6, "except[1].ip[0]"},
		{ruleWith("match: {domain: d, ip: 10.0.0.1}"), 3, "cannot be mixed"},
		{ruleWith("match: {grpc_method: /a.B/, except: {path: /a}}"), 3, "would never apply"},
		{ruleWith("match: direct", "cost: 2"), 4, "remove cost"},
		{ruleWith("match: {path: /v1/*}"), 3, "looks like a pattern"},
		{ruleWith("match: {path: /users/:id}"), 3, "looks like a pattern"},
		{ruleWith("match: {path: /a%20b}"), 3, "not one plain path"},
		{ruleWith("match:", "  path: /a, /b"), 4, "[/a, /b]"},
		{ruleWith("match: {grpc_method: Orders.Create}"), 3, "/package.Service/Method"},
		{ruleWith("match: {grpc_method: /a.B/, path: /}"), 3, "two rules"},
		{ruleWith("match: {domain: example.com, path: /}"), 3, "for a host name write host"},
		{ruleWith("match: {descriptor: user}"), 3, "add domain"},
		{ruleWith("match: {domain: d, descriptor: {value: x}}"), 3, "needs a key"},
		{ruleWith("match: {domain: d}", "key: ip"), 4, "remove key"},
		{ruleWith("count: {only: 401, except: 304}"), 3, "keep one"},
		{ruleWith("count: {only: 6xx}"), 3, "100 to 599"},
		{ruleWith("count: {only: 504-500}"), 3, "upward"},
		{ruleWith("count: {only: errors}"), 3, "304, 5xx or 500-504"},
	} {
		_, err := Parse([]byte(c.file))
		wantError(t, c.file, err, c.text)
		if fault, ok := errors.AsType[*Error](err); !ok || fault.Line != c.line {
			t.Errorf("%q: got %v, want an *Error on line %d", c.file, err, c.line)
		}
	}
}

func TestFaultsKeepOverrideKeysSecret(t *testing.T) {
	for _, overrides := range []string{"{s3cret: gold}", "{s3cret: [pro]}", "{s3cret: }", "{s3cret: pro, s3cret: pro}"} {
		_, err := Parse([]byte(ruleWith("plans: {pro: 1/s}", "overrides: "+overrides)))
		if err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got error %v, want one without the key", overrides, err)
		}
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	if _, err := Load(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a missing file", err)
	}
	write(t, path, ruleWith("tolerance: 5"))
	_, err := Load(path)
	wantError(t, path, err, path+":3: rules[0].tolerance: ")
}

func TestFilesPastTheBoundsAreRefused(t *testing.T) {
	aliases := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for _, c := range []struct{ file, text string }{
		{ruleWith("cost: 1") + strings.Repeat("#", maxFileSize), "larger than 4 MiB"},
		{strings.Repeat("[", 40) + strings.Repeat("]", 40), "32 deep"},
		{strings.Repeat("[", 20_000), "32 deep"},
		{"rules: &self [*self]", "contains itself"},
		{"&self {<<: *self}", "contains itself"},
		{aliases, "250000 values"},
		{"[&long " + strings.Repeat("x", 10_000) + strings.Repeat(", *long", 500) + "]", "4 MiB of text"},
	} {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, c.file)
		_, err := Load(path)
		wantError(t, c.file, err, c.text)
	}
}
