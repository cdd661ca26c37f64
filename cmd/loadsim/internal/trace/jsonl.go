package trace

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const maxJSONDepth = 8

// These make JSON Lines of an array, and of objects that stand one after another.
const (
	jqArray   = `jq -c '.[]'`
	jqObjects = `jq -c .`
)

var (
	errNotJSON   = errors.New("not a JSON object")
	jsonDocument = regexp.MustCompile(`^\s*(\[\s*(\{|$)|\{\s*$)`)
	plainKey     = regexp.MustCompile(`^[\w .@-]{1,60}$`)
)

// jqCommand returns a command that makes JSON Lines of the document that starts with head.
func jqCommand(head []line) string {
	var document strings.Builder
	for _, l := range head[:min(len(head), sampleLines)] {
		document.WriteString(l.text)
	}
	text := strings.TrimSpace(document.String())
	if text[0] == '[' {
		return jqArray
	}
	first := gjson.Parse("[" + text).Get("0")
	if rest := strings.TrimPrefix(text, first.Raw); rest != "" && gjson.Valid(first.Raw) {
		return jqObjects
	}
	for key, value := range first.ForEach {
		if value.IsArray() && value.Get("0").IsObject() && plainKey.MatchString(key.Str) {
			return `jq -c '."` + key.Str + `"[]'`
		}
	}
	return jqObjects
}

func isJSONObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && gjson.Valid(text)
}

// describeJSON gives a column to each path in head that leads to a plain value.
func describeJSON(head []line) (*source, splitter) {
	src := &source{format: JSONLines}
	seen := map[string]bool{}
	for _, l := range head {
		if !isJSONObject(l.text) {
			continue
		}
		walkJSON(gjson.Parse(l.text), "", 1, func(path string) {
			if !seen[path] && len(src.columns) < maxColumns {
				seen[path], src.columns = true, append(src.columns, path)
			}
		})
	}
	if i := slices.IndexFunc(jsonGateways, src.isOf); i >= 0 {
		src.gateway = jsonGateways[i]
	}
	all := newJSONTree(src.columns, nil)
	var used jsonTree
	return src, func(text string, cells []string) error {
		if !isJSONObject(text) {
			return errNotJSON
		}
		if src.used == nil {
			all.fill(gjson.Parse(text), cells)
			return nil
		}
		if used == nil {
			used = newJSONTree(src.columns, src.used)
		}
		used.fill(gjson.Parse(text), cells)
		return nil
	}
}

func (s *source) isOf(g gateway) bool {
	return (g.time == "" || slices.Contains(s.columns, g.time)) && s.first(g.client...) != nil
}

// walkJSON visits the paths of the plain values of an object and of the objects in it.
func walkJSON(object gjson.Result, prefix string, depth int, visit func(path string)) {
	for key, value := range object.ForEach {
		switch path := prefix + key.Str; {
		case value.Type != gjson.JSON, value.IsArray() && value.Get("0").Type == gjson.String:
			visit(path)
		case value.IsObject() && depth < maxJSONDepth && len(path) <= maxNameBytes:
			walkJSON(value, path+".", depth+1, visit)
		}
	}
}

// A jsonTree leads from the keys of an object to the columns that they fill.
type jsonTree map[string]*jsonBranch

type jsonBranch struct {
	column int // -1 for none
	inner  jsonTree
}

// newJSONTree leads to the columns that are used, or to all if used is nil.
func newJSONTree(columns []string, used []bool) jsonTree {
	tree := jsonTree{}
	for i, path := range columns {
		if used == nil || used[i] {
			tree.add(path, i, maxJSONDepth)
		}
	}
	return tree
}

// add takes a.b for the key b inside a, and also for a key with a dot in it.
func (t jsonTree) add(path string, column, dots int) {
	t.branch(path).column = column
	for i := 0; i < len(path) && dots > 0; i++ {
		if path[i] == '.' {
			dots--
			t.branch(path[:i]).inner.add(path[i+1:], column, dots)
		}
	}
}

func (t jsonTree) branch(key string) *jsonBranch {
	if t[key] == nil {
		t[key] = &jsonBranch{column: -1, inner: jsonTree{}}
	}
	return t[key]
}

func (t jsonTree) fill(object gjson.Result, cells []string) {
	object.ForEach(func(key, value gjson.Result) bool {
		switch b := t[key.Str]; {
		case b == nil:
		case value.IsObject():
			b.inner.fill(value, cells)
		case b.column >= 0:
			cells[b.column] = plainJSON(value)
		}
		return true
	})
}

// plainJSON takes the first of an array, which is how Go's servers log a header.
func plainJSON(value gjson.Result) string {
	if value.IsArray() {
		value = value.Get("0")
	}
	if value.Type == gjson.Number {
		return value.Raw // a float64 would round nanoseconds
	}
	return strings.TrimSpace(value.String())
}
