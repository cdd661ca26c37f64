package envoyimport

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The bounds of a file. Depth and values are counted with aliases expanded.
const (
	maxFileSize = 4 << 20
	maxValues   = 250_000
	maxDepth    = 72 // two levels for each of the 32 entries that a request may have, and a limit
)

// A document is the state of reading one file. It keeps the first fault, so that
// readers need not check after each step.
type document struct {
	file  string
	notes *notes
	fault error

	values, text int // seen by measure
}

// A value is a YAML node, aliases resolved, and the line of its field or list item.
type value struct {
	place
	doc  *document
	node *yaml.Node
}

func (d *document) value(n *yaml.Node, line int) value {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return value{place{d.file, line}, d, n}
}

// load returns the root of the file's first YAML document.
func (d *document) load() (value, error) {
	f, err := os.Open(d.file)
	if err != nil {
		return value{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return value{}, err
	}
	if len(data) > maxFileSize {
		return value{}, place{file: d.file}.faultf("the file is larger than 4 MiB")
	}
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		return value{}, place{d.file, 1}.faultf("the file is empty; it needs a domain")
	} else if err != nil {
		return value{}, d.syntaxError(err)
	}
	root := d.value(first.Content[0], first.Content[0].Line)
	for err == nil && (second.Kind == 0 || d.value(second.Content[0], 0).isNull()) {
		err = decoder.Decode(&second)
	}
	if !errors.Is(err, io.EOF) {
		d.notes.addf(place{d.file, max(second.Line, 1)}, "all after the first YAML document is left out, as that service never reads it; give each domain a file")
	}
	root.measure(0)
	return root, d.fault
}

var yamlErrorSyntax = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// syntaxError restates an error of the YAML library, which has only text.
func (d *document) syntaxError(err error) error {
	parts := yamlErrorSyntax.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // zero when the library gives no line
	return place{d.file, line}.faultf("not valid YAML: %s", parts[2])
}

// measure refuses a cycle of aliases, and aliases of aliases that would make reading expensive.
func (v value) measure(depth int) {
	v.doc.values++
	v.doc.text += len(v.node.Value)
	if depth > maxDepth || v.doc.values > maxValues || v.doc.text > maxFileSize {
		v.failf("with aliases expanded, the file nests more than %d deep, or has more than %d values or 4 MiB of text", maxDepth, maxValues)
	}
	for i := 0; i < len(v.node.Content) && v.doc.fault == nil; i++ {
		v.doc.value(v.node.Content[i], v.node.Content[i].Line).measure(depth + 1)
	}
}

func (v value) failf(format string, args ...any) {
	if v.doc.fault == nil {
		v.doc.fault = v.faultf(format, args...)
	}
}

func (v value) notef(format string, args ...any) { v.doc.notes.addf(v.place, format, args...) }

func (v value) isNull() bool { return v.node.ShortTag() == "!!null" }

// text returns a scalar as it was typed: 007 and "no" stay what they are.
func (v value) text() (s string) {
	if v.node.Kind != yaml.ScalarNode || v.node.Decode(&s) != nil {
		v.failf("expected one value here, not a list or a mapping")
	}
	return s
}

func (v value) isOn() (on bool) {
	if v.node.Kind != yaml.ScalarNode || v.node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 || v.node.Decode(&on) != nil {
		v.failf("expected true or false here, without quotes")
	}
	return on
}

func (v value) count() (n uint32) {
	if !v.isNull() && (v.node.ShortTag() != "!!int" || v.node.Decode(&n) != nil) {
		v.failf("expected a whole number from 0 to 4294967295 here, without quotes")
	}
	return n
}

func (v value) items() (items []value) {
	if v.node.Kind != yaml.SequenceNode && !v.isNull() {
		v.failf("expected a list here, with a dash before each item")
		return nil
	}
	for _, n := range v.node.Content {
		items = append(items, v.doc.value(n, n.Line))
	}
	return items
}

// pairs returns a mapping's own fields, and those that "<<" merges into it.
func (v value) pairs() map[string]value {
	if v.node.Kind != yaml.MappingNode {
		v.failf("expected a mapping here, with a colon and a space after each field's name")
		return nil
	}
	pairs := map[string]value{}
	var merged []value
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, item := v.doc.value(pair[0], pair[0].Line), v.doc.value(pair[1], pair[0].Line)
		switch first, taken := pairs[key.node.Value]; {
		case key.node.ShortTag() == "!!merge" && item.node.Kind == yaml.SequenceNode:
			merged = append(merged, item.items()...)
		case key.node.ShortTag() == "!!merge":
			merged = append(merged, item)
		case taken:
			key.failf("%.70q is already set on line %d; remove one, or start a new list item with a dash", key.node.Value, first.line)
		default:
			pairs[key.text()] = item
		}
	}
	for _, other := range merged {
		inherited := other.pairs()
		if inherited == nil {
			break
		}
		maps.Copy(inherited, pairs)
		pairs = inherited
	}
	return pairs
}

// fields maps the names in a mapping to their readers.
type fields map[string]func(value)

// read hands each field of a mapping to its reader, from the top of the file down.
func (v value) read(readers fields) {
	pairs := v.pairs()
	names := slices.Sorted(maps.Keys(pairs))
	slices.SortStableFunc(names, func(a, b string) int { return pairs[a].line - pairs[b].line })
	for _, name := range names {
		switch item := pairs[name]; {
		case v.doc.fault != nil:
			return
		case readers[name] != nil:
			readers[name](item)
		case homeOf(name) != "":
			item.notef("%s is left out, as that service ignores it here; it belongs %s", name, homeOf(name))
		default:
			item.failf("unknown field %.70q; %s", name, advice(name, readers))
		}
	}
}

// homeOf says where a field belongs. That service knows its fields by name alone, and
// so accepts one in the wrong place.
func homeOf(field string) string {
	switch field {
	case "domain":
		return "at the top of the file"
	case "key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "share_threshold", "detailed_metric", "value_to_metric", "metadata":
		return "to a descriptor"
	case "unit", "requests_per_unit", "unlimited", "name", "replaces":
		return "under rate_limit"
	}
	return ""
}

func advice(unknown string, readers fields) string {
	switch unknown {
	case "apiVersion", "kind", "data":
		return "if this is a ConfigMap, import the files in its data"
	case "rules":
		return "if this is a Weir policy, it needs no import"
	}
	return fmt.Sprint("use one of: ", strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
}
