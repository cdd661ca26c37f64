package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

const manualPath = "../docs/policy.md"

func compileSchema(t *testing.T, fragment string) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("schema.json#" + fragment)
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func checkWithSchema(t *testing.T, schema *jsonschema.Schema, file string) error {
	t.Helper()
	var doc any
	if err := yaml.Unmarshal([]byte(file), &doc); err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.Marshal(doc)
	if err != nil {
		t.Fatal(err)
	}
	_, yamlErr := Parse([]byte(file))
	if _, jsonErr := Parse(asJSON); (yamlErr == nil) != (jsonErr == nil) {
		t.Errorf("%s: as YAML %v, but as JSON %v", asJSON, yamlErr, jsonErr)
	}
	return schema.Validate(doc)
}

// The parser lists what it accepts when it meets a word far from all of them.
func TestSchemaAndManualListTheParsersFieldsAndWords(t *testing.T) {
	const rule = "/definitions/rule/properties/"
	manual := contents(t, manualPath)
	for fragment, file := range map[string]string{
		"":                   "zzzzzzzz: 1",
		"/definitions/rule":  ruleWith("zzzzzzzz: 1"),
		"/definitions/limit": ruleWith("limits: {zzzzzzzz: 1}"),
		"/definitions/limit/properties/algorithm": ruleWith("limits: {algorithm: zzzzzzzz}"),
		"/definitions/match":                      ruleWith("match: {zzzzzzzz: 1}"),
		"/definitions/exception":                  ruleWith("match: {except: {zzzzzzzz: 1}}"),
		"/definitions/descriptorEntry/anyOf/1":    ruleWith("match: {descriptor: {zzzzzzzz: 1}}"),
		rule + "queue":                            ruleWith("queue: {zzzzzzzz: 1}"),
		rule + "ban":                              ruleWith("ban: {zzzzzzzz: 1}"),
		rule + "count":                            ruleWith("count: {zzzzzzzz: 1}"),
		rule + "on_breach":                        ruleWith("on_breach: zzzzzzzz"),
		rule + "on_outage":                        ruleWith("on_outage: zzzzzzzz"),
		rule + "on_missing_key":                   ruleWith("on_missing_key: zzzzzzzz"),
	} {
		_, err := Parse([]byte(file))
		_, listed, _ := strings.Cut(fmt.Sprint(err), "use one of: ")
		parser := strings.Split(listed, ", ")

		schema := compileSchema(t, fragment)
		published := slices.Sorted(maps.Keys(schema.Properties))
		if schema.Enum != nil {
			for _, word := range schema.Enum.Values {
				published = append(published, fmt.Sprint(word))
			}
		}
		if !slices.Equal(parser, published) {
			t.Errorf("#%s: the parser takes %q, the schema %q", fragment, parser, published)
		}
		for _, word := range parser {
			if !strings.Contains(manual, "`"+word+"`") && !strings.Contains(manual, word+":") {
				t.Errorf("the manual does not mention %s", word)
			}
		}
	}
}

func TestSchemaAndParserAgreeOnValues(t *testing.T) {
	schema := compileSchema(t, "")
	sources := "ip; bearer; global; header:X-Key; cookie:id; query:k; jwt:https://example.com/org; func:f; body:email; body:user.email; body:ctl00$User"
	for field, values := range map[string]struct{ good, bad string }{
		"limits: %s": {
			"100/s; 100 / minute; 5/15m; 1_000/Hour; 10k/day; 2.5M/month; 1e3/h; 100 requests per second; 100 rps; 0; unlimited; [1/s, 9/min]",
			"100; fast; -1/s; 5/60; []; {}; null; [1/s, 1/2s, 1/3s, 1/4s, 1/5s, 1/6s, 1/7s, 1/8s, 1/9s]",
		},
		"limits: {rate: 1e9/s, burst: %s}": {"1; 10k; 1_000; 1125899906842624", "0; -1; 1.5; many; 1125899906842625"},
		"limits: {rate: 1/day, %s}": {
			"algorithm: fixed-window, zone: Asia/Tokyo; algorithm: leaky-bucket, burst: 2",
			"zone: UTC; algorithm: sliding-log, burst: 2; algorithm: gcra; size: 1",
		},
		"limits: {rate: 1/month, algorithm: fixed-window, starts_on: %s}": {"1; 31; 17th", "0; 32; -1; 1.5; monday"},
		"limits: [1/s, {in_flight: %s}]":                                  {"1; 10k; 10000000", "0; -1; 1.5; 3/s; 10000001; 3, burst: 5; 3, rate: 1/min"},
		"plans: %s":                                                       {"{pro: 1/s}; {}; null", "{a b: 1/s}; {pro: 5}; [pro]"},
		"tolerance: %s":                                                   {"0; 5%; 2.5 %; 100%", "5; 0.05; 101%; -1%"},
		"max_wait: %s":                                                    {"0; 5ms; 500us; 1.5 s", "5; -1s; soon; ms"},
		"queue: %s":                                                       {"{}; {wait: 1h30m}; {depth: 1000000}", "5; {wait: 0}; {depth: 0}; {depth: 1000001}"},
		"key: %s":                                                         {sources + "; [ip, jwt:sub]", "header; ip:x; header:A B; address; []; body; body:a..b; 'body:user[email]'"},
		"cost_from: %s":                                                   {"header:X-Cost; jwt:cost; func:f; body:n", "ip; query:n; 5; body"},
		"limits_from: %s":                                                 {"jwt:rate", "body:rate"},
		"count: %s":                                                       {"{only: 401}; {except: [304, 5xx, 400-404]}", "401; {only: 99}; {only: 6xx}; {only: 401, except: 304}"},
		"match: {host: %s}":                                               {`a.example; "*.example.com"; 10.0.0.1; "::1"`, `a.example:80; http://a.example; "*"`},
		"match: {method: %s}":                                             {"GET; [get, POST]", `"*"; GET POST`},
		"match: {path: %s}":                                               {`/; /v1/; [/a, /b]; "/a/{b}/{c-d}/"`, `v1; /v1/*; "/a?b"; "/{}"; "/a{b}"; "/{a}.json"; "/{a...}"`},
		"match: {header: %s}":                                             {"{X-A: b}; {A: [1, true], B: c d}", "X-A; {}; {A B: c}; {A: []}; {A: null}"},
		"match: {ip: %s}":                                                 {`10.0.0.1; [10.0.0.0/8, "2001:db8::/32"]`, "office; 10.*; 10.0.0.1-10.0.0.9; []"},
		"match: {except: %s}":                                             {"{path: /a}; [{ip: 10.0.0.0/8}, {method: GET, host: a}]", "/a; {}; []; {domain: d}; {except: {path: /a}}"},
		"match: %s":                                                       {"direct; {}", "none; /v1"},
		"match: {%s}":                                                     {"grpc_method: /a.B/C; grpc_method: /a.B/; domain: d", "grpc_method: a.B; descriptor: k; url: /"},
		"match: {domain: d, %s}":                                          {"descriptor: k; descriptor: [k, {key: port, value: 80}]", "descriptor: {value: v}; descriptor: []"},
		"ban: %s":                                                         {"{after: 20/min, for: 10m}; {after: 5 per hour, for: 1 day}", "20/min; {}; {after: 20/min}; {for: 10m}; {after: 0, for: 1m}; {after: 20, for: 1m}; {after: 1/s, for: 0}"},
	} {
		for valid, all := range map[bool]string{true: values.good, false: values.bad} {
			for text := range strings.SplitSeq(all, "; ") {
				file := ruleWith(fmt.Sprintf(field, text))
				_, parserErr := Parse([]byte(file))
				if schemaErr := checkWithSchema(t, schema, file); (parserErr == nil) != valid || (schemaErr == nil) != valid {
					t.Errorf("%swant valid = %v\nparser: %v\nschema: %v", file, valid, parserErr, schemaErr)
				}
			}
		}
	}
}

func TestManualsFilesPassParserAndSchema(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllStringSubmatch(contents(t, manualPath), -1)
	if len(blocks) == 0 {
		t.Fatal("the manual has no YAML blocks")
	}
	files := []string{contents(t, everyFieldPath)}
	for _, block := range blocks {
		files = append(files, block[1])
	}
	schema := compileSchema(t, "")
	for _, file := range files {
		mustParse(t, file)
		if err := checkWithSchema(t, schema, file); err != nil {
			t.Errorf("%v, in:\n%s", err, file)
		}
	}
}
