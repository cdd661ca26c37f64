// Package layers tests that each package imports only the layers below it.
package layers

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

const module = "github.com/weir/weir"

// A layer is a directory, with its subdirectories, and what they may import of this
// module outside tests.
type layer struct {
	dir       string
	mayImport []string
}

// helpers stands for the packages under internal/ that are no layer themselves.
const helpers = "internal"

func layers() []layer {
	return []layer{
		{"internal/keymap", nil},
		{"policy", []string{"internal/keymap"}},
		{"internal/deadline", nil},
		{"allocation", []string{"internal/deadline", "policy"}},
		{"internal/closure", []string{"allocation", "internal/deadline"}},
		{"localbucket", []string{"internal/closure", "allocation", "policy"}},
		{"internal/inflight", []string{"allocation", "internal/deadline"}},
		{"internal/override", []string{"allocation", "policy", "internal/keymap"}},
		{"internal/engine", []string{"internal/closure", "internal/deadline", "internal/override", "internal/inflight", "localbucket", "allocation", "policy", "internal/keymap"}},
		{"syncer", []string{"allocation", "policy"}},
		{"gossip", nil},
		{"node", []string{"internal/override", "internal/inflight", "gossip", "syncer", "internal/engine", "localbucket", "allocation", "policy", "internal/keymap", helpers}},
		{"internal/timespan", []string{"policy"}},
		{"sim/exact", []string{"policy", "internal/keymap"}},
		{"sim", []string{"internal/override", "sim/exact", "internal/engine", "localbucket", "allocation", "policy", "internal/keymap", "internal/timespan"}},
		{"httplimit", []string{"node", "policy", "internal/keymap", helpers}},
		{"grpclimit", []string{"node", "policy", "internal/keymap", helpers}},
		{"admin", []string{"internal/override", "node", "policy", "internal/keymap", helpers}},
		{"internal/testenv", nil},
		{"internal/fleettest", []string{"internal/testenv", "node", "gossip", "policy"}},
	}
}

// layerOf returns a package's layer or, if it has none, its top directory.
func layerOf(pkg string) (l layer, found bool) {
	for _, l := range layers() {
		if under(pkg, l.dir) {
			return l, true
		}
	}
	top, _, _ := strings.Cut(pkg, "/")
	return layer{dir: top}, false
}

func under(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// goList maps each of our packages to a list field of go list. Our own packages are
// named relative to the module.
func goList(t *testing.T, field string) map[string][]string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	cmd.Dir, cmd.Stderr = testenv.Root(t), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	lists := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module+"/", "./")) {
		fields := strings.Fields(line)
		if pkg, ok := strings.CutPrefix(fields[0], "./"); ok {
			lists[pkg] = fields[1:]
		}
	}
	return lists
}

// list returns a package's entry in the result of goList.
func list(t *testing.T, lists map[string][]string, pkg string) []string {
	t.Helper()
	entry, exists := lists[pkg]
	if !exists {
		t.Fatalf("there is no package %s", pkg)
	}
	return entry
}

func TestPackagesImportOnlyTheLayersBelow(t *testing.T) {
	for pkg, imports := range goList(t, "Imports") {
		from, restricted := layerOf(pkg)
		if !restricted && from.dir != "cmd" && from.dir != "examples" && from.dir != helpers {
			t.Errorf("%s belongs to no layer", pkg)
		}
		for _, path := range imports {
			imported, ours := strings.CutPrefix(path, "./")
			to, _ := layerOf(imported)
			if !ours || to.dir == from.dir {
				continue
			}
			forTests := to.dir == "internal/testenv" || to.dir == "internal/fleettest"
			if (restricted || forTests) && !slices.Contains(from.mayImport, to.dir) {
				t.Errorf("%s may not import %s", pkg, imported)
			}
		}
	}
}

func TestEmbeddedPackagesLinkNeitherGRPCNorTheSimulator(t *testing.T) {
	deps := goList(t, "Deps")
	for _, pkg := range []string{"node", "httplimit", "admin"} {
		t.Run(pkg, func(t *testing.T) {
			for _, dep := range list(t, deps, pkg) {
				if under(dep, "google.golang.org/grpc") || under(dep, "./sim") {
					t.Errorf("%s links %s", pkg, dep)
				}
			}
		})
	}
}

// A replace directive would break go install, and is ignored in users' builds.
func TestModuleReplacesNothing(t *testing.T) {
	goMod, err := os.ReadFile("../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	if line := regexp.MustCompile(`(?m)^\s*replace\b.*`).Find(goMod); line != nil {
		t.Errorf("go.mod has %q", line)
	}
}
