package httplimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func ExampleMiddleware() {
	p, err := policy.Parse([]byte("rules: [{name: api, limits: 2/min}]"))
	if err != nil {
		panic(err)
	}
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		panic(err)
	}
	defer n.Close()

	handler := httplimit.Middleware(n, httplimit.Options{})(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleWithDecision() {
	search := func(_ http.ResponseWriter, r *http.Request) {
		if httplimit.Decision(r.Context()).OverLimit {
			fmt.Println("served from the cache")
		}
		httplimit.Settle(r.Context(), "search", 3)
	}

	ctx := httplimit.WithDecision(context.Background(), node.Decision{Allowed: true, OverLimit: true},
		func(rule string, cost int64) { fmt.Println(rule, "settled at", cost) })
	search(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	// Output:
	// served from the cache
	// search settled at 3
}
