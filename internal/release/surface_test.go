package release

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A surface is a set of things that a user's program can rely on, each in a line such as
// "weir serve: flag --redis" or "GET /status: field .nodes is a number".
type surface map[string]bool

func (s surface) add(where, format string, args ...any) {
	s[where+": "+fmt.Sprintf(format, args...)] = true
}

// lostIn returns what s has and a later surface lacks.
func (s surface) lostIn(later surface) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(line string) bool { return later[line] })
}

func requireKept(t *testing.T, old, today surface) {
	t.Helper()
	if len(old) == 0 {
		t.Fatal("nothing was found in the release, so nothing is guarded")
	}
	t.Logf("the release has %d things to keep", len(old))
	for _, line := range old.lostIn(today) {
		t.Errorf("released, but gone today: %s", line)
	}
}

// addJSON adds the path and type of each field of a document.
func (s surface) addJSON(t *testing.T, where, document string) {
	t.Helper()
	s.addValue(where, "", decode[any](t, document))
}

func (s surface) addValue(where, path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			s.add(where, "field %s.%s", path, name)
			s.addValue(where, path+"."+name, field)
		}
	case []any:
		for _, item := range value {
			s.addValue(where, path+"[]", item)
		}
	case float64:
		s.add(where, "field %s is a number", path)
	case string, bool:
		s.add(where, "field %s is a %T", path, value)
	}
}

// addMetrics adds the name, type and labels of each of Weir's metrics in a scrape, and
// the values of those labels that are words of Weir's and do not depend on timing.
func (s surface) addMetrics(scrape string) {
	for _, m := range matches(`(?m)^# TYPE (weir_\w+) (\w+)`, scrape) {
		s.add(m[1], "a %s", m[2])
	}
	for _, series := range matches(`(?m)^(weir_\w+)\{(.*)\}`, scrape) {
		for _, label := range matches(`(\w+)="([^"]*)"`, series[2]) {
			s.add(series[1], "label %s", label[1])
			if !slices.Contains([]string{"le", "hash", "cause"}, label[1]) {
				s.add(series[1], "label %s", label[0])
			}
		}
	}
}

// addHelp adds the flags and environment variables on a page of help.
func (s surface) addHelp(command, help string) {
	for _, m := range matches(`(?m)^ {2}(?:(-\w), | {4})?(--[\w-]+)`, help) {
		s.add(command, "flag %s", m[2])
		if m[1] != "" {
			s.add(command, "flag %s", m[1])
		}
	}
	for _, m := range matches(`\$WEIR_\w+`, help) {
		s.add(command, "variable %s", m[0])
	}
}

// addSchema adds the fields and fixed words that a JSON schema allows.
func (s surface) addSchema(t *testing.T, document string) {
	t.Helper()
	root := decode[map[string]any](t, document)
	definitions, _ := root["definitions"].(map[string]any)
	// entered holds the definitions that are being walked, since one may contain itself.
	var walk func(path string, value any, entered []string)
	walk = func(path string, value any, entered []string) {
		schema, _ := value.(map[string]any)
		if ref, ok := schema["$ref"].(string); ok && !slices.Contains(entered, ref) {
			walk(path, definitions[strings.TrimPrefix(ref, "#/definitions/")], append(entered, ref))
		}
		for keyword, value := range schema {
			list, _ := value.([]any)
			switch keyword {
			case "properties":
				for name, field := range value.(map[string]any) {
					s.add("policy", "field %s.%s", path, name)
					walk(path+"."+name, field, entered)
				}
			case "enum":
				for _, word := range list {
					s.add("policy", "field %s takes %v", path, word)
				}
			case "anyOf", "allOf", "oneOf":
				for _, choice := range list {
					walk(path, choice, entered)
				}
			case "items", "additionalProperties":
				walk(path, value, entered)
			}
		}
	}
	walk("", root, nil)
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func TestALossIsFoundAndAnAdditionIsNot(t *testing.T) {
	help := func(s surface, text string) { s.addHelp("top", text) }
	answer := func(s surface, text string) { s.addJSON(t, "top", text) }
	schema := func(s surface, text string) { s.addSchema(t, text) }
	for name, c := range map[string]struct {
		add        func(surface, string)
		old, later string
		lost       []string
	}{
		"flag": {
			help, "  -n, --limit=10  Keys ($WEIR_LIMIT).\n      --json  JSON.", "      --limit=5  Unlike --json.\n      --new  New.",
			[]string{"top: flag --json", "top: flag -n", "top: variable $WEIR_LIMIT"},
		},
		"JSON field": {
			answer, `{"keys": [{"rule": "a", "denied": 1}]}`, `{"rule": "a", "keys": [{"denied": "1"}]}`,
			[]string{"top: field .keys[].denied is a number", "top: field .keys[].rule", "top: field .keys[].rule is a string"},
		},
		"metric": {
			surface.addMetrics, "# TYPE weir_keys gauge\nweir_waiters{for=\"queue\"} 0", "# TYPE weir_keys counter\nweir_waiters{on=\"queue\"} 0",
			[]string{"weir_keys: a gauge", "weir_waiters: label for", `weir_waiters: label for="queue"`},
		},
		"policy field": {
			schema, `{"properties": {"match": {"properties": {"host": {}, "method": {"enum": ["GET", "PUT"]}}}}}`,
			`{"properties": {"match": {"$ref": "#/definitions/m"}},
			  "definitions": {"m": {"properties": {"method": {"enum": ["GET"]}, "except": {"$ref": "#/definitions/m"}}}}}`,
			[]string{"policy: field .match.host", "policy: field .match.method takes PUT"},
		},
	} {
		old, later := surface{}, surface{}
		c.add(old, c.old)
		c.add(later, c.later)
		if lost := old.lostIn(later); !slices.Equal(lost, c.lost) {
			t.Errorf("%s: lost %q, want %q", name, lost, c.lost)
		}
	}
}
