package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
)

func limited(b *testing.B, h http.Handler, rules ...string) http.Handler {
	return httplimit.Middleware(start(b, node.Config{Policy: parse(b, rules...)}), httplimit.Options{})(h)
}

// The three are the request's state, its reservation, and the text of its limit headers.
func TestAnAdmittedRequestTakesThreeAllocations(t *testing.T) {
	options := httplimit.Options{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	for _, c := range []struct {
		rule, from string
		most       float64
	}{
		{"key: ip", "192.0.2.1:1", 3},
		{"key: ip", "10.0.0.1:1", 3},
		{"key: header:X-API-Key, match: {path: /v1/}", "192.0.2.1:1", 3},
		{"key: bearer, mode: approximate", "192.0.2.1:1", 3},
		{"key: bearer, plan: two, plans: {two: [1e9/s, 1e12/month]}", "192.0.2.1:1", 3},
		{"key: ip", "[2001:db8::1]:1", 4}, // the key is the network, which the request does not spell
	} {
		n := start(t, node.Config{Policy: parse(t, "name: r, limits: 1e9/s, "+c.rule)})
		h := httplimit.Middleware(n, options)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		w := httptest.NewRecorder()
		r := request("/v1/things", "From: "+c.from, "X-Forwarded-For: 203.0.113.7, 10.0.0.2", "X-API-Key: k", "Authorization: Bearer k")
		if got := testing.AllocsPerRun(1000, func() { h.ServeHTTP(w, r) }); got > c.most || w.Code != http.StatusOK {
			t.Errorf("%s, from %s: status %d, with %v allocations", c.rule, c.from, w.Code, got)
		}
	}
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
