package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
)

func limited(b *testing.B, h http.Handler, rules ...string) http.Handler {
	return httplimit.Middleware(start(b, node.Config{Policy: parse(b, rules...)}), httplimit.Options{})(h)
}

// BenchmarkMiddleware is the middleware's own cost for an admitted request.
func BenchmarkMiddleware(b *testing.B) {
	const byAddress, byHeader = "name: a, limits: 1e9/s", "name: h, limits: 1e9/s, key: header:X-API-Key, match: {path: /v1/}"
	for _, c := range []struct {
		name  string
		rules []string
	}{
		{"no match", []string{byAddress + ", match: {path: /other}"}},
		{"address", []string{byAddress}},
		{"header", []string{byHeader}},
		{"two rules", []string{byAddress, byHeader}},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := limited(b, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), c.rules...)
			w, r := httptest.NewRecorder(), request("/v1/things", "X-API-Key: customer-42")
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(w, r)
			}
			if w.Code != http.StatusOK {
				b.Fatalf("status %d", w.Code)
			}
		})
	}
}

// BenchmarkProxy reports a reverse proxy's throughput with one rule as a part of its
// throughput with none. The two take turns, so that a busy machine slows both.
func BenchmarkProxy(b *testing.B) {
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer upstream.Close()
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(upstream.URL)))
	servers := [2]*httptest.Server{httptest.NewServer(proxy), httptest.NewServer(limited(b, proxy, "name: r, limits: 1e9/s"))}
	defer servers[0].Close()
	defer servers[1].Close()
	var spent [2]time.Duration
	for b.Loop() {
		for i, server := range servers {
			began := time.Now()
			if status := must(fetch(server.Client().Transport, server.URL)); status != http.StatusOK {
				b.Fatalf("status %d", status)
			}
			spent[i] += time.Since(began)
		}
	}
	b.ReportMetric(float64(spent[0])/float64(spent[1]), "limited/bare")
}
