package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The bounds of a file. Depth and values are counted with aliases expanded.
const (
	maxFileSize = 4 << 20
	maxDepth    = 32
	maxValues   = 250_000
)

// Load reads and validates the policy file at path. A fault in its content is
// an [*Error].
func Load(path string) (*Policy, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parseFile(path, data)
}

// Parse reads and validates a policy in YAML or JSON. A fault is an [*Error].
func Parse(data []byte) (*Policy, error) {
	return parseFile("", data)
}

// readFile reads no more than it takes to see that a file is too large.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	return data, errors.Join(err, f.Close())
}

func parseFile(path string, data []byte) (*Policy, error) {
	p, fault := parse(data)
	if fault != nil {
		fault.File = path
		return nil, fault
	}
	return p, nil
}

func parse(data []byte) (*Policy, *Error) {
	if len(data) > maxFileSize {
		return nil, &Error{Message: "the policy is larger than 4 MiB; keep limits for many keys in a database, and use limits_from"}
	}
	root, fault := onlyDocument(data)
	if fault != nil {
		return nil, fault
	}
	if isEnvoyConfig(root) {
		return nil, &Error{Line: root.Line, Message: `this is a configuration of envoyproxy/ratelimit, not a policy; "weir import envoy FILE" converts it`}
	}
	if fault := new(expansion).check(root, 0); fault != nil {
		return nil, fault
	}
	doc := &document{lines: map[string]int{}}
	p := readPolicy(value{doc: doc, node: root, line: root.Line})
	if doc.fault != nil {
		return nil, doc.fault
	}
	if fault, ok := errors.AsType[*Error](p.Validate()); ok {
		fault.Line = doc.lineOf(fault.Field)
		return nil, fault
	}
	return p, nil
}

// onlyDocument returns the root of the one YAML document that is not empty.
func onlyDocument(data []byte) (*yaml.Node, *Error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Error{Message: `the policy is empty; it needs "rules:" and at least one rule`}
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
			continue
		case root != nil:
			return nil, &Error{Line: doc.Line, Message: `a second YAML document starts here; put all rules under one "rules:"`}
		}
		root = doc.Content[0]
	}
}

// isEnvoyConfig reports whether a document has the top fields of a file of
// envoyproxy/ratelimit, and no rules.
func isEnvoyConfig(root *yaml.Node) bool {
	has := map[string]bool{}
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		has[root.Content[i].Value] = true
	}
	return !has["rules"] && (has["domain"] || has["descriptors"])
}

var yamlErrorSyntax = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// syntaxError restates an error of the YAML library, which has only text.
func syntaxError(err error) *Error {
	parts := yamlErrorSyntax.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // zero when the library gives no line
	cause := parts[2]
	fix := "check the indentation, quotes and brackets from here on"
	switch {
	case strings.Contains(cause, "tab character"), strings.Contains(cause, "cannot start any token"):
		fix = "indent with spaces, not tabs, remove any ``` fence, and quote a value that starts with a symbol"
	case strings.Contains(cause, "mapping values"), strings.Contains(cause, "expected ':'"):
		fix = "on this line and the one above, check the indentation, and that a plain space (not a no-break space) " +
			"follows each field's colon but none follows a source's, as in key: header:X-API-Key"
	case strings.Contains(cause, "alphabetic or numeric"), strings.Contains(cause, "unknown anchor"):
		fix = `quote a value that starts with *, as in "*.example.com", or define the anchor above`
	case strings.Contains(cause, "expected ',' or"):
		fix = `close each bracket, and quote a value that has braces of its own, as in {path: "/orgs/{org}"}`
	case strings.Contains(cause, "UTF-"), strings.Contains(cause, "control characters"):
		fix = "save the file as UTF-8"
	case strings.Contains(cause, "max depth"):
		fix = fmt.Sprintf("a policy nests at most %d deep", maxDepth)
	}
	return &Error{Line: line, Message: "not valid YAML: " + cause + "; " + fix}
}

// An expansion measures a document with its aliases expanded, so that neither
// a cycle nor aliases of aliases can make reading it expensive.
type expansion struct {
	values, text int
}

func (e *expansion) check(n *yaml.Node, depth int) *Error {
	target := resolve(n)
	e.values++
	e.text += len(target.Value)
	switch {
	case depth > maxDepth:
		return &Error{Line: n.Line, Message: fmt.Sprintf("values nest more than %d deep, or an alias contains itself", maxDepth)}
	case e.values > maxValues || e.text > maxFileSize:
		return &Error{Line: n.Line, Message: fmt.Sprintf("with aliases expanded, the policy has more than %d values or 4 MiB of text", maxValues)}
	}
	for _, child := range target.Content {
		if fault := e.check(child, depth+1); fault != nil {
			return fault
		}
	}
	return nil
}
