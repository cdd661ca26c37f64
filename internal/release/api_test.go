package release

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/weir/weir"

func keepsExportedNames(t *testing.T, old, today version) {
	manual := manualOf(t, old)
	for _, change := range incompatibleChanges(t, old.source, today.source) {
		if breaks(manual, change) {
			t.Errorf("since %s: %s", old.name, change)
		} else {
			t.Logf("not in the manual of %s: %s", old.name, change)
		}
	}
}

// breaks reports whether a line of apidiff is about a name that a manual shows.
// A line that it cannot read counts as such.
func breaks(m manual, change string) bool {
	if found := matches(`^package \S+/(\w+): `, change); found != nil {
		return m.shows(found[0][1], "", "")
	}
	// As in "./node.New: ", "./node.Config.MaxWait: " and "./node.(*Rule).Allow, method set of ".
	found := matches(`^\S*/(\w+)\.\(?\*?(\w+)(?:\[.*?\])?\)?(?:\.(\w+))?[:,] `, change)
	if found == nil {
		return true
	}
	return m.shows(found[0][1], found[0][2], found[0][3])
}

func TestOnlyNamesThatAManualShowsArePromised(t *testing.T) {
	t.Parallel()
	m := manual{
		quoted: quotedCode("Pass `ReasonBanned` to `Top10`.\n```go\nn, err := node.New(node.Config{Gossip: &gossip.Config{Bind: a}})\nd := api.Allow()\n```\n" +
			"```console\nHottest\n```"),
		examples: "defer n.Close() // Top",
	}
	for change, want := range map[string]bool{
		"./node.New: changed from func(int) to func(int64)": true,
		"./node.ReasonBanned: removed":                      true,
		"./node.Config.Gossip: removed":                     true,
		"./node.(*Rule).Allow: removed":                     true,
		"./node.(*Node).Close: removed":                     true,
		"./gossip.Config.Bind: removed":                     true,
		"package " + module + "/gossip: removed":            true,
		"something new from apidiff":                        true,
		"./node.(*Node).Top: removed":                       false,
		"./node.Offender: removed":                          false,
		"./node.Config.Hottest: removed":                    false,
		"./node.Config.Pass: removed":                       false,
		"./gossip.New: removed":                             false,
		"./localbucket.(*Turn).Allow: removed":              false,
		"./sim.Config: removed":                             false,
		"package " + module + "/sim: removed":               false,
	} {
		if got := breaks(m, change); got != want {
			t.Errorf("%s: breaks a promise: %v", change, got)
		}
	}
}

// incompatibleChanges returns what apidiff finds between two copies of the module, in
// the packages that a program can import.
func incompatibleChanges(t *testing.T, oldSource, newSource string) (changes []string) {
	t.Helper()
	pinned, err := filepath.Abs("testdata/apidiff")
	check(t, err)
	apidiff := strings.TrimSpace(run(t, pinned, "go", "tool", "-n", "apidiff"))
	exported := filepath.Join(t.TempDir(), "exported")
	run(t, oldSource, apidiff, "-m", "-w", exported, module)

	inCommand := regexp.MustCompile(`^- (\.|package ` + regexp.QuoteMeta(module) + `)/(cmd|examples)/`)
	for line := range strings.Lines(run(t, newSource, apidiff, "-m", "-incompatible", exported, module)) {
		if !inCommand.MatchString(line) {
			changes = append(changes, strings.Trim(line, "- \n"))
		}
	}
	return changes
}

func TestOnlyIncompatibleChangesToImportableNamesAreFound(t *testing.T) {
	t.Parallel()
	old := writeModule(t, map[string]string{
		"node":       "package node; type Status struct{ Keys int }; func New(int) {}; func Gone() {}",
		"dropped":    "package dropped",
		"internal/x": "package x; func Gone() {}",
		"cmd/weir":   "package main; func Gone() {}; func main() {}",
	})
	changed := writeModule(t, map[string]string{
		"node":       "package node; type Status struct{ Keys int; peers []string }; func New(int64) {}; func Added() {}",
		"internal/x": "package x",
		"cmd/weir":   "package main; func main() {}",
	})
	want := []string{
		"./node.Gone: removed",
		"./node.New: changed from func(int) to func(int64)",
		"./node.Status: old is comparable, new is not",
		"package " + module + "/dropped: removed",
	}
	if got := slices.Sorted(slices.Values(incompatibleChanges(t, old, changed))); !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

// writeModule makes a module of one-file packages, and returns its directory.
func writeModule(t *testing.T, packages map[string]string) string {
	t.Helper()
	root := filepath.Dir(tempFile(t, "go.mod", "module "+module+"\ngo 1.26\n"))
	for dir, code := range packages {
		check(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
		check(t, os.WriteFile(filepath.Join(root, dir, "code.go"), []byte(code), 0o600))
	}
	return root
}
