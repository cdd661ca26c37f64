package httplimit_test

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/weir/weir/httplimit"
)

func TestRulesMatch(t *testing.T) {
	for _, c := range []struct {
		match, header string // the values below are targets, or else this header's
		hits, misses  []string
	}{
		{match: "path: /v1/", hits: []string{"/v1", "/v1/", "/v1/x?y", "/v1/.well-known"}, misses: []string{"/", "/v10", "/v", "/x/v1", "//x/v1", "/x?/v1", "/v10/../v11"}},
		{match: "path: /", hits: []string{"/", "/x", "//", "*"}},
		{match: "path: [/a, /é]", hits: []string{"/a", "/%C3%A9/x"}, misses: []string{"/b"}},
		{match: "path: /v1/login", hits: []string{
			"//v1/login", "/v1//login", "/./v1/./login/", "/x/../v1/login", "/../v1/login", "/v1/login/../x",
			"/%761/login", "/v1%2Flogin", "/x/%2e%2e/v1/login", "/%25761/login", "/v1%252Flogin/%25zz", "/a%2Fb/../v1/login",
			"/V1/Login", "/v1;a=b/login;c", "/x/..;/v1/login", `/v1\login`, "/v1/login#x", "http://example.com/v1/login",
		}, misses: []string{"/v1/x/login", "/v1//logins", "/login/../v1"}},
		{match: "method: [GET, PUT]", header: "Method", hits: []string{"GET", "HEAD", "put"}, misses: []string{"POST"}},
		{match: "host: API.example.com", header: "Host", hits: []string{"api.example.com", "Api.Example.com.:8443"}, misses: []string{"example.com", "xapi.example.com", ""}},
		{match: `host: "*.example.com"`, header: "Host", hits: []string{"a.example.com", "a.b.example.com:80"}, misses: []string{"example.com", "badexample.com"}},
		{match: `host: "2001:db8::1"`, header: "Host", hits: []string{"[2001:db8::1]", "[2001:DB8:0::1]:80"}, misses: []string{"[2001:db8::2]"}},
		{match: "method: POST, path: /a", misses: []string{"/a"}},
		{match: "grpc_method: /a.B/", misses: []string{"/a.B/C"}},
		{match: "domain: edge", misses: []string{"/"}},
	} {
		s := newSite(t, httplimit.Options{}, "name: r, limits: 0, match: {"+c.match+"}")
		for status, values := range map[int][]string{429: c.hits, 200: c.misses} {
			for _, value := range values {
				if c.header == "" {
					s.expect([]int{status}, value)
				} else {
					s.expect([]int{status}, "/", c.header+": "+value)
				}
			}
		}
	}
}

func TestNoPathThatABackendRoutesUnderARuleAvoidsIt(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 0, match: {path: /a/b}")
	decode := func(p string) string { decoded, _ := url.PathUnescape(p); return decoded }
	backends := []func(string) string{
		decode,
		func(p string) string { return path.Clean(decode(p)) },
		func(p string) string { return decode(path.Clean(p)) },
		func(p string) string { return path.Clean(decode(decode(p))) },
	}
	pieces := []string{"a", "b", "a", "b", "x", "", ".", "..", "%2e%2e", "%61", "%2562", "x%2Fy", "a%2Fb", "%252e%252e"}
	random, routed := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		var target string
		for range 1 + random.IntN(6) {
			target += "/" + pieces[random.IntN(len(pieces))]
		}
		for _, route := range backends {
			if strings.HasPrefix(route(target)+"/", "/a/b/") {
				s.expect([]int{http.StatusTooManyRequests}, target)
				routed++
				break
			}
		}
	}
	if routed < 1000 {
		t.Errorf("only %d paths were under the rule", routed)
	}
}
