package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// verdict records how a helper ends a test, in place of ending it.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Skip(args ...any) { v.end("skip: " + fmt.Sprint(args...)) }

func (v *verdict) Fatalf(format string, args ...any) { v.end("fail: " + fmt.Sprintf(format, args...)) }

func (v *verdict) end(text string) {
	v.text = text
	runtime.Goexit()
}

func wantVerdict(t *testing.T, want string, helper func(testing.TB)) {
	t.Helper()
	v, done := &verdict{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		helper(v)
	}()
	<-done
	if !strings.HasPrefix(v.text, want) {
		t.Errorf("got %q, want %q", v.text, want)
	}
}

func TestMissingProgramSkipsExceptUnderCI(t *testing.T) {
	need := func(tb testing.TB) { Need(tb, "no-such-program") }
	t.Setenv("CI", "")
	wantVerdict(t, "skip: no-such-program is not installed", need)
	t.Setenv("CI", "true")
	wantVerdict(t, "fail: no-such-program is not installed", need)
}

func TestTraceIsFoundBesideTheRepositoryOrSkipped(t *testing.T) {
	t.Setenv("CI", "true")
	dir := t.TempDir()
	pkg, traces := filepath.Join(dir, "weir", "internal", "testenv"), filepath.Join(dir, "shared", "traces")
	check(t, errors.Join(os.MkdirAll(pkg, 0o700), os.MkdirAll(traces, 0o700)))
	want := filepath.Join(traces, "a.csv")
	check(t, os.WriteFile(want, nil, 0o600))
	t.Chdir(pkg)

	wantVerdict(t, "found "+want, func(tb testing.TB) { tb.(*verdict).end("found " + Trace(tb, "a.csv")) })
	wantVerdict(t, "skip: there is no trace", func(tb testing.TB) { Trace(tb, "b.csv") })
}

func TestFreeAddrsAreDistinct(t *testing.T) {
	seen := map[string]bool{}
	for range 400 { // enough for chance alone to repeat one
		addr := FreeAddr(t)
		if seen[addr] {
			t.Fatalf("got %s twice", addr)
		}
		seen[addr] = true
	}
}

func TestServerDiesWithTheTestBinary(t *testing.T) {
	if os.Getenv("WEIR_TEST_DOOMED") != "" {
		fmt.Printf("serving on %s\n", StartRedis(t).Addr)
		time.Sleep(patience)
		return
	}
	t.Parallel()
	needRedis(t)
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "WEIR_TEST_DOOMED=1", "TMPDIR="+t.TempDir())
	doomed := StartProcess(t, cmd)
	var match []string
	Eventually(t, "the server to start", func() bool {
		match = regexp.MustCompile(`serving on (\S+)\n`).FindStringSubmatch(doomed.Output())
		return match != nil
	})
	if isFree(match[1]) {
		t.Fatal("the server is not listening")
	}
	doomed.signal(syscall.SIGKILL)
	Eventually(t, "the server to die", func() bool { return isFree(match[1]) })
}
