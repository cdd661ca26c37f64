package httplimit_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// parse reads rules, each the inside of a YAML mapping.
func parse(t testing.TB, rules ...string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [{" + strings.Join(rules, "}, {") + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func start(t testing.TB, config node.Config) *node.Node {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	n, err := node.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// A site is a limited handler, which answers 200 unless backend is set.
type site struct {
	http.Handler
	t       *testing.T
	node    *node.Node
	backend http.HandlerFunc
	keys    []string // of every decision
}

func newSite(t *testing.T, options httplimit.Options, rules ...string) *site {
	t.Helper()
	s := &site{t: t, backend: func(http.ResponseWriter, *http.Request) {}}
	s.node = start(t, node.Config{Policy: parse(t, rules...), OnDecision: func(e node.Event) { s.keys = append(s.keys, e.Key) }})
	s.Handler = httplimit.Middleware(s.node, options)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.backend(w, r) }))
	return s
}

// request makes a GET from 192.0.2.1, with headers as "Name: value". The names
// "From" and "Method" set the socket's peer and the method.
func request(target string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	for _, header := range headers {
		switch name, value, _ := strings.Cut(header, ": "); name {
		case "From":
			r.RemoteAddr = value
		case "Method":
			r.Method = value
		case "Host":
			r.Host = value
		default:
			r.Header.Add(name, value)
		}
	}
	return r
}

func (s *site) get(target string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, request(target, headers...))
	return w
}

// expect sends a request once for each status.
func (s *site) expect(want []int, target string, headers ...string) {
	s.t.Helper()
	var got []int
	for range want {
		got = append(got, s.get(target, headers...).Code)
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("%s %q: got %v, want %v", target, headers, got, want)
	}
}

func (s *site) buckets() []string { return slices.Compact(slices.Sorted(slices.Values(s.keys))) }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
