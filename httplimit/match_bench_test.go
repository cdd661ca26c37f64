package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// manyRules returns a handler under 500 rules, each with its number in place of the match's %d.
func manyRules(b *testing.B, match string) http.Handler {
	rules := make([]string, 500)
	for i := range rules {
		rules[i] = fmt.Sprintf("name: r%d, limits: 1e9/s, match: "+match, i, i)
	}
	return limited(b, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), rules...)
}

func BenchmarkLongPath(b *testing.B) { sendLongPaths(b, manyRules(b, "{path: /v1/things/r%d}")) }

func BenchmarkLongPathWithPatterns(b *testing.B) {
	sendLongPaths(b, manyRules(b, `{path: "/v1/{kind}/{id}/r%d"}`))
}

func BenchmarkLongHeader(b *testing.B) {
	h := manyRules(b, "{header: {X-Tier: t%d}}")
	w, r := httptest.NewRecorder(), request("/", "X-Tier: "+strings.Repeat("t,", 15_000))
	for b.Loop() {
		h.ServeHTTP(w, r)
	}
}

// sendLongPaths sends paths of 30 KB, in the forms that cost the most to read.
func sendLongPaths(b *testing.B, h http.Handler) {
	for _, c := range []struct{ name, start, piece string }{
		{"one segment", "/v1/things/", "a"},
		{"many segments", "/v1", "/a"},
		{"dots", "/v1/..", "/a"},
		{"dots and the rules' words", "/..", "/v1/things"},
		{"parameters", "/v1", "/A;b"},
		{"escapes", "/v1/..", "/%2561"},
	} {
		b.Run(c.name, func(b *testing.B) {
			w, r := httptest.NewRecorder(), request(c.start+strings.Repeat(c.piece, 30_000/len(c.piece)))
			for b.Loop() {
				h.ServeHTTP(w, r)
			}
		})
	}
}
