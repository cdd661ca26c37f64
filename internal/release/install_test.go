package release

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

const gateway = `package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func main() {
	p, err := policy.Parse([]byte("rules: [{name: api, limits: 1/day}]"))
	if err != nil {
		panic(err)
	}
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		panic(err)
	}
	defer n.Close()
	handler := httplimit.Middleware(n, httplimit.Options{})(http.NotFoundHandler())
	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Print(w.Code, " ")
	}
}
`

// A user works in an empty directory, where the module's URL leads to a local repository.
type user struct {
	t   *testing.T
	dir string
	env []string
}

func newUser(t *testing.T, repository string) user {
	dir := t.TempDir()
	return user{t, dir, append(os.Environ(),
		"GOBIN="+dir, "GOWORK=off", "GONOPROXY="+module, "GOSUMDB=off",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	)}
}

func (u user) run(program string, args ...string) string {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// publish commits the working tree to a new repository. The date is fixed, so that
// one tree leaves one version in the module cache however often it is tested.
func publish(t *testing.T) (repository, commit string) {
	git, repository := testenv.Need(t, "git"), filepath.Join(t.TempDir(), "weir.git")
	author := newUser(t, repository)
	author.run(git, "init", "--bare", repository)
	author.env = append(author.env, "GIT_DIR="+repository, "GIT_WORK_TREE="+testenv.Root(t),
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z")
	author.run(git, "add", "--all")
	author.run(git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--message", "Publish")
	return repository, author.run(git, "rev-parse", "HEAD")
}

func TestFromOutsideTheCheckout(t *testing.T) {
	repository, commit := publish(t)

	t.Run("both commands install", func(t *testing.T) {
		u := newUser(t, repository)
		u.run("go", "install", module+"/cmd/weir@"+commit, module+"/cmd/loadsim@"+commit)
		if got := u.run("./weir", "--version"); !strings.Contains(got, commit[:12]) {
			t.Errorf("weir --version prints %q, without the commit %s", got, commit)
		}
		if got := u.run("./loadsim", "--help"); !strings.Contains(got, "loadsim") {
			t.Errorf("loadsim --help prints %q", got)
		}
	})

	t.Run("a gateway links no gRPC", func(t *testing.T) {
		u := newUser(t, repository)
		if err := os.WriteFile(filepath.Join(u.dir, "main.go"), []byte(gateway), 0o600); err != nil {
			t.Fatal(err)
		}
		u.run("go", "mod", "init", "gateway")
		u.run("go", "get", module+"/node@"+commit, module+"/httplimit@"+commit)
		u.run("go", "build")
		if got := u.run("./gateway"); got != "404 429" {
			t.Errorf("the gateway answers %q, want 404 429", got)
		}
		built, err := buildinfo.ReadFile(filepath.Join(u.dir, "gateway"))
		if err != nil {
			t.Fatal(err)
		}
		if linked := built.String(); !strings.Contains(linked, module) || strings.Contains(linked, "grpc") || strings.Contains(linked, "envoy") {
			t.Errorf("the gateway links:\n%s", linked)
		}
	})
}
