package release

import (
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir/internal/testenv"
)

// keepsAnswers puts both versions through the same tour, and compares the routes, statuses,
// headers, JSON fields and metrics that each shows.
func keepsAnswers(t *testing.T, old, today version) {
	released := tour(t, old, old.name)
	requireWholeTour(t, old, released)
	requireKept(t, released, tour(t, today, old.name))
}

const tourPolicy = `
rules:
  - {name: api, match: {path: /api}, key: "query:key", limits: 2/year, cost_from: "header:X-Cost", tolerance: 0}
  - {name: strict, match: {path: /strict}, limits: 2/year, on_outage: closed, tolerance: 0}
  - {name: degrade, match: {path: /soft}, limits: 0, on_breach: degrade}
  - {name: shadow, match: {path: /soft}, limits: 0, on_breach: shadow}
  - {name: envoy, match: {domain: edge, descriptor: user}, limits: 2/year}
`

// tour visits what a release has.
func tour(t *testing.T, v version, release string) surface {
	s, redis, envoyAddr := surface{}, testenv.StartRedis(t), testenv.FreeAddr(t)
	w := v.serve(t, tourPolicy, redis.URL, "--gossip", testenv.FreeAddr(t), "--rls", envoyAddr)
	s.addRequests(t, w)
	s.addEnvoy(t, envoyAddr)
	s.addQueries(t, w)
	s.addScrape(t, w)
	s.addFailures(t, w, redis)
	s.addLoadsim(t, v)
	if release != firstRelease {
		s.addControls(t, v)
	}
	return s
}

// requireWholeTour fails if the release has a route, a metric or a documented JSON
// field that the tour did not see, and so would not guard.
func requireWholeTour(t *testing.T, old version, seen surface) {
	var code strings.Builder
	check(t, filepath.WalkDir(old.source, func(path string, _ fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(strings.TrimPrefix(path, old.source+"/"), "/")
		betweenNodes := filepath.Dir(path) == filepath.Join(old.source, "internal/control")
		if !betweenNodes && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") && top != "examples" && top != "bench" {
			code.WriteString(readFile(t, path))
		}
		return err
	}))
	manual := manualOf(t, old)
	fields := slices.DeleteFunc(matches(`json:"(\w+)`, code.String()), func(m []string) bool { return !manual.quotes(m[1]) })
	lines := strings.Join(slices.Collect(maps.Keys(seen)), "\n")
	for pattern, names := range map[string][][]string{
		`field \S*\.NAME$`:   fields,
		`^NAME: status 200$`: matches(`\.Handle(?:Func)?\("([^"]+)"`, code.String()),
		`^NAME: `:            matches(`(weir_\w+)`, readFile(t, filepath.Join(old.source, "docs/metrics.md"))),
	} {
		if len(names) == 0 {
			t.Errorf("%s has no name for %s", old.name, pattern)
		}
		for _, m := range names {
			if matches("(?m)"+strings.Replace(pattern, "NAME", regexp.QuoteMeta(m[1]), 1), lines) == nil {
				t.Errorf("%s has %s, and the tour must be extended to see it", old.name, m[1])
			}
		}
	}
}

func (s surface) addAnswer(t *testing.T, where string, got answer) {
	t.Helper()
	s.add(where, "status %d", got.status)
	for name := range got.header {
		if name != "Content-Length" { // a longer answer is sent in chunks
			s.add(where, "header %s", name)
		}
	}
	if strings.HasPrefix(got.header.Get("Content-Type"), "application/json") {
		s.addJSON(t, where, got.body)
		if code := decode[struct{ Error string }](t, got.body).Error; code != "" {
			s.add(where, "error %s", code)
		}
	}
}

func (s surface) addRequests(t *testing.T, w server) {
	s.addAnswer(t, "an admitted request", w.request(t, "/api?key=k", 2))
	s.addAnswer(t, "a request over the limit", w.request(t, "/api?key=k", 1))
	s.addAnswer(t, "a request that can never fit", w.request(t, "/api?key=k", 3))
	s.addAnswer(t, "a request without a key", w.request(t, "/api", 1))
	s.addAnswer(t, "a degraded request", w.request(t, "/soft", 1))
}

func (s surface) addEnvoy(t *testing.T, addr string) {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()
	got, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), &rls.RateLimitRequest{
		Domain:      "edge",
		Descriptors: []*common.RateLimitDescriptor{{Entries: []*common.RateLimitDescriptor_Entry{{Key: "user", Value: "k"}}}},
	})
	check(t, err)
	s.add("Envoy's rate limit service", "answers %v", got.GetOverallCode())
}

func (s surface) addQueries(t *testing.T, w server) {
	testenv.Eventually(t, "a denial to be listed", func() bool { return strings.Contains(w.query(t, "GET /top", nil).body, `"api"`) })
	for _, args := range [][]string{{"status"}, {"top"}, {"usage", "api", "k"}, {"reset", "api", "other"}} {
		s.addJSON(t, "weir "+args[0], output(t, w.command("weir", append(args, "--json", "--admin", w.admin)...)))
	}
	for _, route := range []string{"GET /healthz", "GET /status", "GET /top", "GET /metrics", "POST /usage", "POST /reset"} {
		s.addAnswer(t, route, w.query(t, route, url.Values{"rule": {"api"}, "key": {"k"}}))
	}
	s.addAnswer(t, "POST /usage without a form", w.query(t, "POST /usage", nil))
	s.addAnswer(t, "POST /usage for no rule", w.query(t, "POST /usage", url.Values{"rule": {"none"}, "key": {"k"}}))
	s.addCommand(t, w.version, "weir check", "--json", w.policyFile)
}

// addScrape tries again if Redis's memory is missing, since a scrape does not wait long for it.
func (s surface) addScrape(t *testing.T, w server) {
	for range 50 {
		scrape := w.query(t, "GET /metrics", nil).body
		if s.addMetrics(scrape); strings.Contains(scrape, "weir_redis_memory") {
			return
		}
	}
}

// addFailures adds what shows only with a refused policy, or without Redis.
func (s surface) addFailures(t *testing.T, w server, redis *testenv.Redis) {
	check(t, os.WriteFile(w.policyFile, []byte("rules: [{name: api, limits: fast}]"), 0o600))
	s.addCommand(t, w.version, "weir check", "--json", w.policyFile)
	redis.Kill()
	w.awaitMode(t, "degraded")
	testenv.Eventually(t, "policy_error in the status", func() bool { return w.status(t).PolicyError != "" })
	s.addAnswer(t, "GET /status in trouble", w.query(t, "GET /status", nil))
	s.addAnswer(t, "a request that needs Redis", w.request(t, "/strict", 1))
}

func (s surface) addLoadsim(t *testing.T, v version) {
	// With even shares in an outage, skewed traffic is sure to have an error.
	const load = " --json --nodes 2 --limit 20/s --load 60 --duration 3s --skew 0.9 --no-gossip --fault redis-down@1s-3s"
	const grid = load + " --sync-interval 200ms --tolerance 0"
	for _, line := range []string{
		"run" + load,
		"sweep" + grid,
		"tune --max-error 100% --max-ops 100000" + grid,
		"tune --max-error 100% --max-ops 1/hour" + grid,
		"tune --max-error 0.001% --max-ops 100000" + grid,
	} {
		args := strings.Fields(line)
		s.addCommand(t, v, "loadsim "+args[0], args[1:]...)
	}
	trace := "time,key\n" + strings.Repeat("2024-01-01T00:00:00Z,a\n", 200) + "never,a\n2024-01-01T00:00:01Z,b\n"
	s.addCommand(t, v, "loadsim replay", "--json", "--key", "key", tempFile(t, "trace.csv", trace))

	csv := output(t, v.command("loadsim", strings.Fields("sweep"+strings.Replace(grid, "--json", "--csv", 1))...))
	header, _, _ := strings.Cut(csv, "\n")
	for column := range strings.SplitSeq(header, ",") {
		s.add("loadsim sweep --csv", "column %s", column)
	}
}

// addCommand adds the JSON that a command prints, also when it has bad news.
func (s surface) addCommand(t *testing.T, v version, command string, args ...string) {
	t.Helper()
	program, subcommand, _ := strings.Cut(command, " ")
	out, err := v.command(program, append([]string{subcommand}, args...)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); !ok {
		check(t, err)
	} else if len(out) == 0 {
		t.Fatalf("%s of %s: %s", command, v.name, failed.Stderr)
	}
	s.addJSON(t, command, string(out))
}
