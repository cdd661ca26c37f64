package httplimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// BenchmarkLongPath is the cost of matching 500 rules against paths of 30 KB.
func BenchmarkLongPath(b *testing.B) {
	rules := make([]string, 500)
	for i := range rules {
		rules[i] = fmt.Sprintf("name: r%d, limits: 1e9/s, match: {path: /v1/things/r%[1]d}", i)
	}
	h := limited(b, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), rules...)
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
