package release

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

// firstRelease had no overrides, bans, caps, shared limits or approximate rules.
const firstRelease = "3ef0bb6"

// releases returns the released commits. To release another, add it here.
func releases() []string { return []string{firstRelease, "40791e7"} }

// A guard checks one promise that the working tree makes to a release.
type guard func(t *testing.T, old, today version)

func guardsOf(commit string) map[string]guard {
	guards := map[string]guard{
		"exported names": keepsExportedNames,
		"flags":          keepsFlags,
		"policy fields":  keepsPolicyFields,
		"policy files":   readsPolicyFiles,
		"answers":        keepsAnswers,
		"records":        bothWays(takesOverUse),
		"leases":         bothWays(takesOverLeases),
		"one limit":      sharesOneLimit,
		"outage":         sharesAnOutage,
	}
	if commit == firstRelease {
		guards["newer rules"] = runsBesideNewerRules
		guards["overrides"] = ignoresOverrides
		return guards
	}
	guards["other records"] = bothWays(takesOverOtherRecords)
	guards["stored journal"] = bothWays(takesOverTheJournal)
	guards["shared journal"] = bothWays(sharesTheJournal)
	guards["export"] = exportsThroughAnUpgrade
	guards["slots"] = bothWays(sharesSlots)
	guards["closures"] = bothWays(sharesClosures)
	return guards
}

func TestRelease(t *testing.T) {
	t.Parallel()
	today := build(t, "today", testenv.Root(t))
	for _, commit := range releases() {
		t.Run(commit, func(t *testing.T) {
			old := build(t, commit, checkOut(t, commit))
			for name, guard := range guardsOf(commit) {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					guard(t, old, today)
				})
			}
		})
	}
}

// A version is a source tree and the commands built from it.
type version struct{ name, source, bin string }

// checkOut unpacks a commit, and returns its directory. That is the same in every run, because
// Go's build cache knows a package by its directory.
func checkOut(t *testing.T, commit string) string {
	t.Helper()
	git, root := testenv.Need(t, "git"), testenv.Root(t)
	if out, err := exec.Command(git, "-C", root, "cat-file", "-e", commit+"^{commit}").CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") != "" {
			stop = t.Fatalf
		}
		stop("the released commit %s is not here; use a git clone, and if it is shallow run git fetch --unshallow: %s", commit, out)
	}
	source := filepath.Join(root, ".tools", "release-"+commit)
	if _, err := os.Stat(source); err == nil {
		return source
	}
	check(t, os.MkdirAll(filepath.Dir(source), 0o750))
	partial, err := os.MkdirTemp(filepath.Dir(source), "unpacking-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(partial)) })
	archive := filepath.Join(t.TempDir(), "source.tar")
	run(t, root, git, "archive", "-o", archive, commit)
	run(t, partial, "tar", "-xf", archive)
	if err := os.Rename(partial, source); !errors.Is(err, fs.ErrExist) { // another run may have been quicker
		check(t, err)
	}
	return source
}

// build adds no compiler flags, so that both versions find their dependencies in the
// build cache.
func build(t *testing.T, name, source string) version {
	t.Helper()
	v := version{name, source, t.TempDir()}
	run(t, source, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", v.bin, "./cmd/weir", "./cmd/loadsim")
	return v
}

// command prepares one of the version's commands, without the developer's own settings.
func (v version) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(v.bin, program), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") })
	return cmd
}

// read returns the text of the version's files that match a pattern, by their paths.
func (v version) read(t *testing.T, pattern string) map[string]string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(v.source, pattern))
	check(t, err)
	if len(paths) == 0 {
		t.Fatalf("%s has no %s", v.name, pattern)
	}
	texts := map[string]string{}
	for _, path := range paths {
		texts[strings.TrimPrefix(path, v.source+"/")] = readFile(t, path)
	}
	return texts
}

// run returns the output of a program that must succeed in dir.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Environ(), "GOWORK=off", "PWD="+dir)
	return output(t, cmd)
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
