package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

const (
	quota  = "rules: [{name: api, key: 'header:X-API-Key', limits: {rate: 3/day, algorithm: sliding-log}, tolerance: 0}]"
	apiKey = "sk-live-0123456789,abcdef"
)

func (w instance) call(t *testing.T) int {
	return fetch(t, "GET", "http://"+w.listen+"/?key="+apiKey, "X-API-Key: "+apiKey).status
}

func TestCheck(t *testing.T) {
	t.Parallel()
	good := tempFile(t, "good.yaml", "rules: [{name: api, limits: {rate: 1/day, algorithm: fixed-window, zone: Asia/Tokyo}}]")
	bad := tempFile(t, "bad.yaml", "rules:\n  - name: api\n    limits: {rate: 1/s, brust: 2}\n")
	contains(t, run(t, nil, "check", good).stdout, "is valid", "api")
	if got := decode[checkResult](t, run(t, []string{"WEIR_JSON=true"}, "check", good).stdout); !got.Valid || len(got.Hash) != 12 {
		t.Errorf("the good file: %+v", got)
	}
	r := run(t, nil, "check", bad, "--json")
	if got := decode[checkResult](t, r.stdout); r.status != 1 || got.Valid || got.Line != 3 {
		t.Errorf("the bad file: %+v", r)
	}
	contains(t, r.stderr, "bad.yaml:3", `did you mean "burst"`)
}

func TestCheckWarnsWithoutFailing(t *testing.T) {
	t.Parallel()
	file := tempFile(t, "limits.yaml", "rules: [{name: api, limits: 1000/month}]")
	r := run(t, nil, "check", file)
	contains(t, r.stdout, "is valid")
	contains(t, r.stderr, "limits.yaml: warning: rule api: limits: 1000/month is a token bucket")
	got := decode[checkResult](t, run(t, nil, "check", file, "--json").stdout)
	if r.status != 0 || !got.Valid || len(got.Warnings) != 1 || got.Warnings[0].Field != "limits" {
		t.Errorf("status %d, and as JSON %+v", r.status, got)
	}
}

func TestCheckWarnsOfWaitsOnlyForAFleet(t *testing.T) {
	t.Parallel()
	file := tempFile(t, "limits.yaml", "rules: [{name: api, limits: {rate: 20/s, burst: 40}}]")
	if r := run(t, nil, "check", file); r.stderr != "" {
		t.Errorf("without --nodes: %+v", r)
	}
	contains(t, run(t, nil, "check", file, "--nodes", "3").stderr, "rule api: limits: on a fleet of 3, requests will wait", "mode: approximate")
	contains(t, run(t, nil, "check", file, "--nodes", "0").stderr, "want at least 1")
}

func TestQueriesSeeTheWholeFleet(t *testing.T) {
	t.Parallel()
	redis, file := testenv.StartRedis(t), tempFile(t, "limits.yaml", quota)
	a := serve(t, file, "--redis", redis.URL, "--max-wait", "10s", "--log-level", "debug")
	b := serve(t, file, "--redis", redis.URL, "--max-wait", "10s", "--admin-token", "sesame")
	if got := fmt.Sprint(a.call(t), b.call(t), a.call(t), a.call(t)); got != "200 200 200 429" {
		t.Fatalf("got %s", got)
	}
	usage := decode[adminapi.Usage](t, a.query(t, "usage", "api", apiKey, "--json"))
	if len(usage.Tiers) != 1 || usage.Tiers[0].Used != 3 || usage.Tiers[0].Remaining != 0 {
		t.Errorf("usage: %+v", usage)
	}
	contains(t, a.query(t, "usage", "api", apiKey), "REMAINING", "3/day", "sliding-log")
	testenv.Eventually(t, "the offender", func() bool {
		return len(decode[adminapi.Top](t, a.query(t, "top", "--json")).Offenders) == 1
	})
	contains(t, a.query(t, "top"), "DENIED", "sk-live")
	contains(t, a.query(t, "status"), "connected", "0 of 1 shards failing")

	contains(t, run(t, nil, "reset", "api", apiKey, "--admin", b.admin).stderr, "token is missing or wrong")
	contains(t, run(t, []string{"WEIR_ADMIN=" + b.admin, "WEIR_ADMIN_TOKEN=sesame"}, "reset", "api", apiKey).stdout, "is reset")
	testenv.Eventually(t, "the reset to reach the other node", func() bool { return a.call(t) == http.StatusOK })

	redis.Kill()
	testenv.Eventually(t, "the outage to show", func() bool {
		return decode[node.Status](t, a.query(t, "status", "--json")).Mode == node.ModeDegraded
	})
	contains(t, a.query(t, "status"), "last store error")
	contains(t, run(t, nil, "usage", "api", apiKey, "--admin", a.admin).stderr, "no answer from Redis")
	if seen := a.Output() + a.query(t, "top") + run(t, nil, "usage", apiKey, "api", "--admin", a.admin).stderr; strings.Contains(seen, apiKey) {
		t.Errorf("the key is in:\n%s", seen)
	}
}

func TestPolicyReloads(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{
		"malformed":          "rules: [",
		"needing a function": "rules: [{name: api, key: 'func:account', limits: 9/day}]",
	} {
		t.Run("and survives a file "+name, func(t *testing.T) {
			t.Parallel()
			file := tempFile(t, "limits.yaml", "rules: [{name: api, limits: 0}]")
			w := serve(t, file, "--log-format", "json")
			check(t, os.WriteFile(file, []byte(bad), 0o600))
			testenv.Eventually(t, "the file to be read", func() bool { return strings.Contains(w.Output(), "reloaded") })
			contains(t, w.query(t, "status"), "policy error")
			if got := w.call(t); got != http.StatusTooManyRequests {
				t.Errorf("got %d, want the old policy's 429", got)
			}
			check(t, os.WriteFile(file, []byte(quota), 0o600))
			testenv.Eventually(t, "the new policy", func() bool { return w.call(t) == http.StatusOK })
			for line := range strings.Lines(w.Output()) {
				decode[map[string]any](t, line)
			}
		})
	}
}

func TestSIGTERMLetsRequestsFinish(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
			fmt.Fprint(w, "finished")
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(app.Close)
	addr := testenv.FreeAddr(t)
	cmd := command(nil, "serve", "--policy", tempFile(t, "limits.yaml", "rules: [{name: api, limits: 1/s}]"), "--listen", addr, "--upstream", app.URL)
	weir := start(t, cmd, addr)
	resp, err := http.Get("http://" + addr)
	check(t, err)
	defer resp.Body.Close()

	check(t, cmd.Process.Signal(syscall.SIGTERM))
	testenv.Eventually(t, "the listener to close", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err != nil || conn.Close() != nil
	})
	close(finish)
	if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "finished" {
		t.Errorf("got %q, %v", body, err)
	}
	testenv.Eventually(t, "the process to end", weir.Exited)
	if !cmd.ProcessState.Success() {
		t.Errorf("weir ended with %v", cmd.ProcessState)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	t.Parallel()
	file, addr := tempFile(t, "limits.yaml", quota), testenv.FreeAddr(t)
	for flags, want := range map[string]string{
		"--listen=":                            "nothing to serve",
		"--listen=nowhere":                     "--listen: ",
		"--admin=" + addr:                      "address already in use",
		"--upstream=localhost:1":               "--upstream must be like",
		"--trusted-proxy=10.0.0.0/8,proxy":     `"proxy" is neither`,
		"--denial-status=200":                  "400 to 599",
		"--redis=redis://:1/hunter2@127.0.0.1": "percent-encode",
		"--expected-nodes=3":                   "needs --redis or --gossip",
		"--max-wait=0":                         "max_wait: 0",
		"--sync-interval=200":                  "--sync-interval",
		"--jwt-issuer=me":                      "--jwt-secret or --jwt-key",
		"--jwt-from=cookie:session":            "--jwt-from needs",
		"--jwks-url=issuer.test/keys":          "--jwks-url: ",
		"--cors-origin=https://app.test/":      "final slash",
		"--policy=" + tempFile(t, "count.yaml", "rules: [{name: a, count: {only: 401}, limits: 1/s}]"): "count needs the HTTP response",
		"--rls-omit-headers":   "needs --rls",
		"--policy=absent.yaml": "absent.yaml",
		"--policy=" + tempFile(t, "jwt.yaml", "rules: [{name: a, key: 'jwt:sub', limits: 1/s}]"): "needs a JWT",
	} {
		r := run(t, []string{"WEIR_POLICY=" + file, "WEIR_LISTEN=" + addr}, "serve", flags)
		if r.status == 0 || !strings.Contains(r.stderr, want) || strings.Contains(r.stderr, "hunter2") {
			t.Errorf("%s: %+v; want %q", flags, r, want)
		}
	}
}

func TestEveryFlagHasAVariableAndIsInTheManual(t *testing.T) {
	t.Parallel()
	manual := shipped(t, "docs/server.md")
	for _, name := range []string{"serve", "check", "usage", "reset", "top", "status"} {
		help := run(t, nil, name, "--help").stdout
		contains(t, help, "Usage: weir "+name)
		for _, flag := range regexp.MustCompile(`(?m)^\s+(?:-\w, )?--([\w-]+)`).FindAllStringSubmatch(help, -1) {
			if flag[1] == "help" || flag[1] == "version" {
				continue
			}
			variable := "$WEIR_" + strings.ToUpper(strings.ReplaceAll(flag[1], "-", "_")) + ")"
			if has, want := strings.Contains(help, variable), flag[1] != "limit" || name == "top"; has != want {
				t.Errorf("weir %s --%s has a variable: %v, want %v", name, flag[1], has, want)
			}
			contains(t, manual, "--"+flag[1])
		}
	}
}

func TestVersionIsOnlyAFlag(t *testing.T) {
	t.Parallel()
	contains(t, run(t, nil, "--version").stdout, "weir ")
	// Images often set such a variable for their own use.
	contains(t, run(t, []string{"WEIR_VERSION=1"}, "check", tempFile(t, "limits.yaml", quota)).stdout, "is valid")
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{"weir sta": "status\n", "weir serve --trus": "--trusted-proxy\n", "weir check main_t": "main_test.go\n"} {
		if got := run(t, []string{"COMP_LINE=" + line}).stdout; got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
	out, err := exec.Command(testenv.Need(t, "bash"), "-c", `eval "$(weir completion bash)" && complete -p weir`).CombinedOutput()
	check(t, err)
	contains(t, string(out), "-C 'weir' weir")
}

func TestCheckSaysWhatNoticesCostALargeFleet(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"approximate", "bounded"} { // to which it recommends approximate
		got := run(t, nil, "check", "--nodes", "90", tempFile(t, "limits.yaml", "rules: [{name: api, limits: 12/min, mode: "+mode+"}]"))
		contains(t, got.stdout+got.stderr, "a notice to each of 90 nodes", "9000 writes a second")
	}
}
