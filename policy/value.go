package policy

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A document is the state of reading one file. It keeps the first fault, so
// that readers need not check after each step.
type document struct {
	fault *Error
	lines map[string]int // by field, to place the faults that Validate finds
}

// lineOf returns the line of field or, if the file leaves it out, of the
// nearest field around it.
func (d *document) lineOf(field string) int {
	for field != "" && d.lines[field] == 0 {
		field = field[:max(0, strings.LastIndexAny(field, ".["))]
	}
	return d.lines[field]
}

// A value is a YAML node, aliases resolved, and its place in the file.
type value struct {
	doc   *document
	node  *yaml.Node
	field string
	line  int
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

func (v value) isMapping() bool { return v.node.Kind == yaml.MappingNode }

// check records err, if it is the document's first fault.
func (v value) check(err error) {
	if err != nil && v.doc.fault == nil {
		v.doc.fault = &Error{Line: v.line, Field: v.field, Message: err.Error()}
	}
}

// named extends v's field, and remembers its line.
func (v value) named(field string) value {
	v.field = joinFields(v.field, field)
	v.doc.lines[v.field] = v.line
	return v
}

func (v value) child(n *yaml.Node, line int) value {
	return value{doc: v.doc, node: resolve(n), field: v.field, line: line}
}

// text returns a scalar as it was typed: 007 and "no" stay what they are.
func (v value) text() string {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		v.check(errors.New("expected one value here, not a list or a mapping"))
	case strings.HasPrefix(v.node.Tag, "!") && !strings.HasPrefix(v.node.Tag, "!!"):
		v.check(fmt.Errorf("YAML takes %s for a tag, and a policy has none; remove it or quote it", quote(v.node.Tag)))
	case isNull(v.node) || strings.TrimSpace(v.node.Value) == "":
		v.check(errors.New("the value is missing; give one, or remove the field"))
	}
	return strings.TrimSpace(v.node.Value)
}

// scalar reads v's text with parse.
func scalar[T any](v value, parse func(string) (T, error)) T {
	result, err := parse(v.text())
	v.check(err)
	return result
}

func choice[T ~string](v value, what string, choices []T) T {
	return scalar(v, func(s string) (T, error) { return parseChoice(s, what, choices) })
}

// list reads each item of a list. A lone item needs no brackets.
func list[T any](v value, read func(value) T) []T {
	if v.node.Kind != yaml.SequenceNode {
		return []T{read(v)}
	}
	if len(v.node.Content) == 0 {
		v.check(errors.New("the list is empty; give at least one item"))
	}
	var items []T
	for i, n := range v.node.Content {
		if v.doc.fault != nil {
			break
		}
		items = append(items, read(v.child(n, n.Line).named(indexField(i))))
	}
	return items
}

// An entry is one pair of a mapping.
type entry struct {
	key   string
	value value
}

// entries returns a mapping's own pairs in order, then those that "<<" merges
// into it. Two keys are the same if identity makes them so.
func (v value) entries(example string, identity func(string) string) []entry {
	if !v.isMapping() {
		v.check(fmt.Errorf("expected a mapping here, such as %s", example))
		return nil
	}
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, item := v.child(pair[0], pair[0].Line), v.child(pair[1], pair[0].Line)
		if key.node.ShortTag() == "!!merge" {
			merged = append(merged, item.mergedEntries(identity)...)
			continue
		}
		name := key.text()
		if first, taken := lines[identity(name)]; taken {
			key.check(fmt.Errorf("this key is already set on line %d; remove one, or start a new list item with a dash", first))
		}
		lines[identity(name)] = key.line
		own = append(own, entry{name, item})
	}
	for _, e := range merged {
		if _, taken := lines[identity(e.key)]; !taken {
			lines[identity(e.key)] = e.value.line
			own = append(own, e)
		}
	}
	return own
}

func (v value) mergedEntries(identity func(string) string) []entry {
	return slices.Concat(list(v, func(m value) []entry { return m.entries("<<: *anchor", identity) })...)
}

// table returns the pairs of a mapping whose keys the user chooses. It may be
// left blank, as it is when its last line has been commented out.
func (v value) table(example string) []entry {
	if isNull(v.node) {
		return nil
	}
	return v.entries(example, verbatim)
}

func verbatim(s string) string { return s }

// fields maps the names in a mapping to their readers.
type fields map[string]func(value)

// cutNumber is what is left of {rate: 1,000/s} after YAML ends the rate at the comma.
var cutNumber = regexp.MustCompile(`^\d`)

// read hands each field of the mapping v to its reader.
func (v value) read(example string, readers fields) {
	names := slices.Sorted(maps.Keys(readers))
	entries := v.entries(example, fold)
	// Names come first: a misspelt one often explains a neighbour's bad value.
	for i, e := range entries {
		if v.doc.fault != nil {
			return
		}
		name, err := parseChoice(e.key, "field", names)
		if err != nil && isNull(e.value.node) {
			err = explainBareKey(e.key, err)
		}
		e.value.check(err)
		entries[i].key = name
	}
	for _, e := range entries {
		if v.doc.fault != nil {
			return
		}
		readers[e.key](e.value.named(e.key))
	}
}

// explainBareKey recognises the slips that make YAML see a key with no value.
func explainBareKey(key string, otherwise error) error {
	switch {
	case strings.Contains(key, ":"):
		return fmt.Errorf("unknown field %s; put a space after the colon", quote(key))
	case cutNumber.MatchString(key):
		return fmt.Errorf("unknown field %s; a comma ends a value inside braces, so write 1_000 for 1,000 and [a, b] for a list", quote(key))
	}
	return otherwise
}
