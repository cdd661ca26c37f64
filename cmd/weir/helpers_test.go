package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

// TestMain builds weir once, as users get it, and puts it first on the PATH.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "weir")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", dir, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	if err := os.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
		panic(err)
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// shipped returns a file of the repository, with each old string replaced by the next.
func shipped(t *testing.T, path string, oldNew ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(testenv.Root(t), path))
	check(t, err)
	for pair := range slices.Chunk(oldNew, 2) {
		if !bytes.Contains(content, []byte(pair[0])) {
			t.Fatalf("%s no longer has %q", path, pair[0])
		}
	}
	return strings.NewReplacer(oldNew...).Replace(string(content))
}

// command prepares weir with the given variables, and none of the developer's own.
func command(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command("weir", args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") }), env...)
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
}

func run(t *testing.T, env []string, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := command(env, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(t, err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// An instance is a running weir serve.
type instance struct {
	*testenv.Process
	listen, admin string
}

func serve(t *testing.T, policyFile string, flags ...string) instance {
	t.Helper()
	w := instance{listen: testenv.FreeAddr(t), admin: testenv.FreeAddr(t)}
	flags = append([]string{"serve", "--policy", policyFile, "--listen", w.listen, "--admin", w.admin}, flags...)
	w.Process = start(t, command(nil, flags...), w.admin)
	return w
}

// query runs a command that must succeed against the instance.
func (w instance) query(t *testing.T, args ...string) string {
	t.Helper()
	r := run(t, nil, append(args, "--admin", w.admin)...)
	if r.status != 0 {
		t.Fatalf("weir %s: %+v", args[0], r)
	}
	return r.stdout
}

// start runs a server, and waits until it listens.
func start(t *testing.T, cmd *exec.Cmd, addr string) *testenv.Process {
	t.Helper()
	p := testenv.StartProcess(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s:\n%s", cmd.Path, p.Output())
		}
	})
	testenv.Eventually(t, cmd.Path+" to listen", func() bool {
		if p.Exited() {
			t.Fatalf("%s has exited", cmd.Path)
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return p
}

type answer struct {
	status int
	header http.Header
	body   string
}

// fetch sends a request with the headers given as "Name: value".
func fetch(t *testing.T, method, url string, headers ...string) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	check(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	resp, err := http.DefaultClient.Do(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return answer{resp.StatusCode, resp.Header, string(body)}
}
