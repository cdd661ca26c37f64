package release

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A manual is the code that a release shows to its users. What it leaves out is not promised.
type manual struct {
	quoted   string // the code spans and Go blocks of its pages
	examples string // the programs to which the pages point
}

func manualOf(t *testing.T, v version) (m manual) {
	t.Helper()
	pages := v.read(t, "docs/*.md")
	maps.Copy(pages, v.read(t, "README.md"))
	delete(pages, "docs/architecture.md") // which is for those who change Weir
	m.quoted = quotedCode(strings.Join(slices.Collect(maps.Values(pages)), "\n"))
	for path, code := range v.read(t, "examples/*/*.go") {
		if !strings.HasSuffix(path, "_test.go") {
			m.examples += code
		}
	}
	return m
}

func quotedCode(markdown string) string {
	var code strings.Builder
	for _, m := range matches("(?s)```(\\w*)\n(.*?)```|`([^`\n]+)`", markdown) {
		if m[1] == "go" || m[3] != "" {
			code.WriteString(m[2] + m[3] + "\n")
		}
	}
	return code.String()
}

// quotes reports whether a page has a word as code.
func (m manual) quotes(word string) bool { return hasMatch(`\b`+regexp.QuoteMeta(word)+`\b`, m.quoted) }

// shows reports whether the manual has an exported name of a package, or a field or method
// of that name. Without a name, it asks about the package.
//
// The manual seldom says which type a member belongs to, so Allow counts for every type that
// has it. That would wrongly promise much of the packages under node, which share its words.
// So there a name counts only if it is written with its package, as gossip.Config is.
func (m manual) shows(pkg, name, member string) bool {
	qualified := hasMatch(`\b`+pkg+`\.`+name+`\b`, m.quoted+m.examples)
	forUsers := slices.Contains([]string{"node", "policy", "httplimit", "grpclimit", "admin"}, pkg)
	switch {
	case name == "":
		return hasMatch(`\b`+pkg+`\.[A-Z]`, m.quoted+m.examples)
	case member == "":
		return qualified || forUsers && m.quotes(name)
	}
	return (qualified || forUsers) && (m.quotes(member) || hasMatch(`\.`+member+`\b|\b`+member+`:`, m.examples))
}

func hasMatch(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
