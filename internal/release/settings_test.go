package release

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func keepsFlags(t *testing.T, old, today version) {
	requireKept(t, flagsOf(t, old), flagsOf(t, today))
}

// flagsOf reads the help of every program of a version, and of every subcommand.
func flagsOf(t *testing.T, v version) surface {
	programs, err := os.ReadDir(v.bin)
	check(t, err)
	s := surface{}
	for _, program := range programs {
		name := program.Name()
		help := output(t, v.command(name, "--help"))
		s.addHelp(name, help)
		_, list, _ := strings.Cut(help, "\nCommands:\n")
		commands := matches(`(?m)^  ([a-z][a-z-]*(?: [a-z][a-z-]*)*)`, list)
		if len(commands) == 0 {
			t.Fatalf("found no commands in the help of %s:\n%s", name, help)
		}
		for _, m := range commands {
			s.addHelp(name+" "+m[1], output(t, v.command(name, append(strings.Fields(m[1]), "--help")...)))
		}
	}
	return s
}

// keepsPolicyFields compares schemas. Package policy's tests hold the parser to its schema.
func keepsPolicyFields(t *testing.T, old, today version) {
	fieldsOf := func(v version) surface {
		s := surface{}
		s.addSchema(t, readFile(t, filepath.Join(v.source, "policy/schema.json")))
		return s
	}
	requireKept(t, fieldsOf(old), fieldsOf(today))
}

// readsPolicyFiles checks every policy in the release's examples and manual. Its hash must
// stay too, or a fleet in mid-deploy would seem to run two policies.
func readsPolicyFiles(t *testing.T, old, today version) {
	policies := old.read(t, "examples/*/limits.yaml")
	pages := old.read(t, "docs/*.md")
	maps.Copy(pages, old.read(t, "README.md"))
	for page, text := range pages {
		for _, m := range matches("(?s)```yaml\n(rules:.*?)```", text) {
			policies[page+":\n"+m[1]] = m[1]
		}
	}
	for name, text := range policies {
		file := tempFile(t, "limits.yaml", text)
		hashIn := func(v version) string {
			return decode[struct{ Hash string }](t, output(t, v.command("weir", "check", "--json", file))).Hash
		}
		if was, is := hashIn(old), hashIn(today); was != is {
			t.Errorf("the hash was %s, and is %s, for %s", was, is, name)
		}
	}
}
