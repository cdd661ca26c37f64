package grpclimit_test

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// parse reads rules, each the inside of a YAML mapping.
func parse(rules ...string) *policy.Policy {
	return must(policy.Parse([]byte("rules: [{" + strings.Join(rules, "}, {") + "}]")))
}

// start returns a node, and the key of its latest decision.
func start(t *testing.T, rules ...string) (*node.Node, *string) {
	key := new(string)
	var deciding sync.Mutex // an Envoy request's descriptors can be decided at once
	remember := func(e node.Event) {
		deciding.Lock()
		defer deciding.Unlock()
		*key = e.Key
	}
	n := must(node.New(node.Config{
		Policy: parse(rules...), Logger: slog.New(slog.DiscardHandler), OnDecision: remember,
	}))
	t.Cleanup(func() { _ = n.Close() })
	return n, key
}

// connect serves in memory, which works in virtual time.
func connect(t *testing.T, server *grpc.Server, options ...grpc.DialOption) *grpc.ClientConn {
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	conn := must(grpc.NewClient("passthrough:///api.example.com:443", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...))
	t.Cleanup(func() { _ = conn.Close(); server.Stop() })
	return conn
}
