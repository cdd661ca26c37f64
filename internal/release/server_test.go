package release

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

// A server is a running weir serve, as a proxy to a service of its own.
type server struct {
	*testenv.Process
	version
	listen, admin, policyFile string
}

// serve starts a server, and waits until it has reached Redis. It waits so long for
// Redis's answers that a busy machine causes no fallbacks.
func (v version) serve(t *testing.T, policy, redisURL string, flags ...string) server {
	t.Helper()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("fail") {
			w.WriteHeader(http.StatusInternalServerError)
		}
		if r.URL.Query().Has("hold") && http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(upstream.Close)
	s := server{version: v, listen: testenv.FreeAddr(t), admin: testenv.FreeAddr(t), policyFile: tempFile(t, "limits.yaml", policy)}
	s.Process = testenv.StartProcess(t, v.command("weir", append([]string{
		"serve", "--policy", s.policyFile, "--listen", s.listen, "--admin", s.admin, "--upstream", upstream.URL,
		"--redis", redisURL, "--max-wait", "20s",
	}, flags...)...))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s:\n%s", v.name, s.Output())
		}
	})
	testenv.Eventually(t, v.name+" to listen", func() bool {
		if s.Exited() {
			t.Fatalf("%s has exited", v.name)
		}
		conn, err := net.Dial("tcp", s.admin)
		return err == nil && conn.Close() == nil
	})
	s.awaitMode(t, "connected")
	return s
}

type status struct {
	Mode        string
	Nodes       int
	Peers       []string
	PolicyError string `json:"policy_error"`
}

func (s server) status(t *testing.T) status {
	t.Helper()
	return decode[status](t, s.query(t, "GET /status", nil).body)
}

func (s server) awaitMode(t *testing.T, mode string) {
	t.Helper()
	testenv.Eventually(t, s.name+" to be "+mode, func() bool { return s.status(t).Mode == mode })
}

// used returns a key's use of each tier of a rule, under a plan or none.
func (s server) used(t *testing.T, rule, key, plan string) (used []int) {
	t.Helper()
	got := s.query(t, "POST /usage", url.Values{"rule": {rule}, "key": {key}, "plan": {plan}})
	if got.status != http.StatusOK {
		t.Fatalf("%s cannot read the use of %s: %s", s.name, rule, got.body)
	}
	for _, tier := range decode[struct{ Tiers []struct{ Used int } }](t, got.body).Tiers {
		used = append(used, tier.Used)
	}
	return used
}

// total adds up the series of a metric that have all the labels, given as name="value".
func (s server) total(t *testing.T, metric string, labels ...string) (sum float64) {
	t.Helper()
series:
	for _, m := range matches(`(?m)^`+metric+`\{(.*)\} (.*)`, s.query(t, "GET /metrics", nil).body) {
		for _, label := range labels {
			if !strings.Contains(m[1], label) {
				continue series
			}
		}
		value, err := strconv.ParseFloat(m[2], 64)
		check(t, err)
		sum += value
	}
	return sum
}

// request is a client's request. The policies here read its key from the query.
func (s server) request(t *testing.T, target string, cost int) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.listen+target, nil)
	check(t, err)
	req.Header.Set("X-Cost", strconv.Itoa(cost))
	req.Header.Set("X-Plan", req.URL.Query().Get("plan"))
	return send(t, req)
}

// hold keeps a request in flight until release is called, or the test ends. It tries until one is admitted.
func (s server) hold(t *testing.T, target string) (release func()) {
	t.Helper()
	ctx, release := context.WithCancel(t.Context())
	testenv.Eventually(t, s.name+" to have a slot for "+target, func() bool {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.listen+target+"&hold", nil)
		check(t, err)
		resp, err := http.DefaultClient.Do(req)
		check(t, err)
		context.AfterFunc(ctx, func() { _ = resp.Body.Close() })
		return resp.StatusCode == http.StatusOK
	})
	return release
}

// spend makes a request that must be admitted.
func (s server) spend(t *testing.T, target string, cost int) {
	t.Helper()
	if !s.admits(t, target, cost) {
		t.Fatalf("%s denied %s at a cost of %d", s.name, target, cost)
	}
}

func (s server) admits(t *testing.T, target string, cost int) bool {
	t.Helper()
	got := s.request(t, target, cost)
	if got.status != http.StatusOK && got.status != http.StatusTooManyRequests {
		t.Fatalf("%s answered %s with %d: %s", s.name, target, got.status, got.body)
	}
	return got.status == http.StatusOK
}

// query calls an admin route, such as "GET /status".
func (s server) query(t *testing.T, route string, form url.Values) answer {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+s.admin+path, strings.NewReader(form.Encode()))
	check(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return send(t, req)
}

type answer struct {
	status int
	header http.Header
	body   string
}

func send(t *testing.T, req *http.Request) answer {
	t.Helper()
	resp, err := http.DefaultClient.Do(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return answer{resp.StatusCode, resp.Header, string(body)}
}
