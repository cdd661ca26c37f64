package node_test

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func parse(t testing.TB, yaml string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func start(t testing.TB, config node.Config) *node.Node {
	t.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	n, err := node.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func ruleOf(t testing.TB, n *node.Node, name string) *node.Rule {
	t.Helper()
	r, err := n.Rule(name)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// lone starts a node without Redis on one rule, "r", with the given fields.
func lone(t testing.TB, fields string) (*node.Node, *node.Rule) {
	t.Helper()
	n := start(t, node.Config{Policy: parse(t, "rules: [{name: r, "+fields+"}]")})
	return n, ruleOf(t, n, "r")
}

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// sleepUntil moves virtual time on to an instant in RFC 3339.
func sleepUntil(t *testing.T, instant string) {
	t.Helper()
	at, err := time.Parse(time.RFC3339, instant)
	if err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Until(at))
}

func admitted(t testing.TB, r *node.Rule, key string, requests int) (n int) {
	for range requests {
		if r.Allow(t.Context(), key).Allowed {
			n++
		}
	}
	return n
}

func remaining(t testing.TB, r *node.Rule, key string) int64 {
	t.Helper()
	usage, err := r.Usage(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return usage[0].Remaining
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
