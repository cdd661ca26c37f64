package httplimit_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/httplimit"
)

func TestKeysAreSpelledAsDocumented(t *testing.T) {
	long := strings.Repeat("k", 257)
	options := httplimit.Options{KeyFuncs: map[string]func(*http.Request) string{"path": func(r *http.Request) string { return r.URL.Path }}}
	for _, c := range []struct{ key, target, header, want string }{
		{"ip", "/", "From: 203.0.113.7:4711", "203.0.113.7"},
		{"ip", "/", "From: 203.0.113.7", "203.0.113.7"},
		{"ip", "/", "From: [::ffff:203.0.113.7]:1", "203.0.113.7"},
		{"ip", "/", "From: [2001:db8:1:2:3::4%eth0]:1", "2001:db8:1:2::/64"},
		{"ip", "/", "From: @", "0.0.0.0"},
		{"header:x-api-key", "/", "X-API-Key: a,b%", "a,b%"},
		{"header:X-Key", "/", "X-Key: " + long, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(long)))},
		{"header:host", "/", "Host: Example.com:80", "example.com"},
		{"bearer", "/", "Authorization: bEARER   abc", "abc"},
		{"query:k", "/?j=1&%6b=a+b&k=a%20b", "", "a b"},
		{"cookie:id", "/", `Cookie: x=1; id="abc"`, "abc"},
		{"global", "/", "", "global"},
		{"func:path", "/p", "", "/p"},
		{"[query:k, ip]", "/?k=a,b%25", "", "a%2Cb%25,192.0.2.1"},
	} {
		s := newSite(t, options, "name: r, limits: 1/h, key: "+c.key)
		s.expect([]int{200, 429}, c.target, c.header)
		equal(t, c.key, strings.Join(s.buckets(), " | "), c.want)
	}
}

func TestCompositeKeysDoNotCollide(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, key: [header:Tenant, header:User]")
	pairs := [][2]string{{"x", "yz"}, {"xy", "z"}, {"x:y", "z"}, {"x", "y:z"}, {"x,y", "z"}, {"x", "y,z"}, {"x%2Cy", "z"}}
	for _, pair := range pairs {
		s.expect([]int{200, 429}, "/", "Tenant: "+pair[0], "User: "+pair[1])
	}
	equal(t, "buckets", len(s.buckets()), len(pairs))
}

func TestIgnoreCaseGivesEverySpellingOneKey(t *testing.T) {
	const rule = "name: r, limits: 1/h, ignore_case: true, plans: {pro: 2/h}, "
	long := strings.Repeat("k", 300)
	for _, c := range []struct{ fields, value, want string }{
		{"key: header:K", "josé@example.com", "josé@example.com"},
		{"key: header:K", long, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(long)))},
		{"key: header:K", "preflight:192.0.2.1", "key:preflight:192.0.2.1"},
		{"key: header:K, on_missing_key: ip", "key:192.0.2.1", "key:key:192.0.2.1"},
		{"key: [header:K, ip]", "a,b", "a%2cb,192.0.2.1"},
	} {
		s := newSite(t, httplimit.Options{}, rule+c.fields)
		s.expect([]int{200}, "/", "K: "+strings.ToUpper(c.value))
		s.expect([]int{429}, "/", "K: "+c.value)
		equal(t, c.fields, strings.Join(s.buckets(), " | "), c.want)
	}
	s := newSite(t, httplimit.Options{}, rule+"key: [header:K, ip], plan_from: header:Plan, overrides: {'Ada%2CB,192.0.2.1': pro}")
	s.expect([]int{200, 200, 429}, "/", "K: aDA,b")
}

func TestAMissingKey(t *testing.T) {
	const rule = "name: r, limits: 1/h, key: [bearer, header:X-Key]"
	s := newSite(t, httplimit.Options{}, rule)
	w := s.get("/", "Authorization: Basic abc")
	equal(t, "status", w.Code, 401)
	equal(t, "challenge", w.Header().Get("WWW-Authenticate"), "Bearer")
	equal(t, "body", s.get("/", "Authorization: Bearer a", "X-Key: ").Body.String(),
		`{"error":"missing_key","message":"The request has no X-Key header."}`)

	newSite(t, httplimit.Options{}, rule+", on_missing_key: skip").expect([]int{200, 200}, "/")

	s = newSite(t, httplimit.Options{}, rule+", on_missing_key: ip")
	s.expect([]int{200, 429}, "/")
	equal(t, "key", s.keys[0], "192.0.2.1")
}

func TestAnAddressSentAsAKeySpendsNobodyElsesLimit(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, key: header:X-Key, on_missing_key: ip")
	for _, key := range []string{"203.0.113.7", "key:203.0.113.7", "2001:db8::/64", "abc"} {
		s.expect([]int{200, 429}, "/", "X-Key: "+key)
	}
	s.expect([]int{200, 429}, "/", "From: 203.0.113.7:1")
	s.expect([]int{200, 429}, "/", "From: [2001:db8::1]:1")
	equal(t, "keys", strings.Join(s.buckets(), " "), "2001:db8::/64 203.0.113.7 abc key:2001:db8::/64 key:203.0.113.7 key:key:203.0.113.7")
}

func TestTwoDifferentKeysAreRefused(t *testing.T) {
	newSite(t, httplimit.Options{}, "name: r, limits: 9/h, key: query:k").expect([]int{400}, "/?k=decoy&k=real")
	newSite(t, httplimit.Options{}, "name: r, limits: 9/h, key: header:K, on_missing_key: skip").expect([]int{400}, "/", "K: ", "K: real")
	newSite(t, httplimit.Options{}, "name: r, limits: 9/h, key: bearer").expect([]int{400}, "/", "Authorization: Bearer a", "Authorization: Bearer b")
}

func TestAFunctionMayReplaceTheBody(t *testing.T) {
	s := newSite(t, httplimit.Options{KeyFuncs: map[string]func(*http.Request) string{"f": func(r *http.Request) string {
		r.Body = io.NopCloser(strings.NewReader("kept"))
		return "k"
	}}}, "name: r, limits: 1/h, key: func:f")
	s.backend = func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }
	equal(t, "body", s.get("/").Body.String(), "kept")
}

func proxies() []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")} }

func TestOneClientIsOneBucket(t *testing.T) {
	for name, c := range map[string]struct {
		trusted []netip.Prefix
		headers []string // %[1]d varies
	}{
		"IPv4 ports":             {nil, []string{"From: 203.0.113.7:%[1]d"}},
		"IPv6 ports":             {nil, []string{"From: [2001:db8::1]:%[1]d"}},
		"one IPv6 network":       {nil, []string{"From: [2001:db8::%[1]d:0:0:1]:1"}},
		"forged, no proxies":     {nil, []string{"X-Forwarded-For: 198.51.100.%[1]d"}},
		"forged, not by a proxy": {proxies(), []string{"X-Forwarded-For: 198.51.100.%[1]d"}},
		"forged through a proxy": {proxies(), []string{"From: 10.0.0.%[1]d:1", "X-Forwarded-For: 198.51.100.%[1]d, 203.0.113.7"}},
	} {
		bubble(t, name, func(t *testing.T) {
			s, admitted := newSite(t, httplimit.Options{TrustedProxies: c.trusted}, "name: r, limits: 5/min"), 0
			for i := range 100 {
				if s.get("/", strings.Split(fmt.Sprintf(strings.Join(c.headers, "\n"), i+1), "\n")...).Code == http.StatusOK {
					admitted++
				}
			}
			equal(t, "admitted", admitted, 5)
			equal(t, "buckets", len(s.buckets()), 1)
			s.expect([]int{200, 200, 200, 200, 200, 429}, "/", "From: [2001:db8:0:1::1]:1")
		})
	}
}

func TestTheClientBehindTrustedProxies(t *testing.T) {
	for _, c := range []struct {
		header string
		lines  []string
		want   string
	}{
		{"X-Forwarded-For", nil, "10.0.0.1"},
		{"X-Forwarded-For", []string{"198.51.100.1, 203.0.113.7:80,, 10.0.0.2"}, "203.0.113.7"},
		{"X-Forwarded-For", []string{"198.51.100.1", "203.0.113.7", "10.0.0.2"}, "203.0.113.7"},
		{"X-Forwarded-For", []string{`junk", 2001:db8::1`}, "2001:db8::/64"},
		{"X-Forwarded-For", []string{"198.51.100.1, junk, 10.0.0.2"}, "10.0.0.1"},
		{"X-Forwarded-For", []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{"x-real-ip", []string{"203.0.113.7"}, "203.0.113.7"},
		{"forwarded", []string{`for=198.51.100.1, proto=https; For="[2001:db8::1]:80";by=x, for=10.0.0.2`}, "2001:db8::/64"},
		{"Forwarded", []string{`for=198.51.100.1, for=unknown`}, "10.0.0.1"},
		{"Forwarded", []string{`for=", for=203.0.113.7`}, "203.0.113.7"},
		{"Forwarded", []string{`for=203.0.113.7;host="x\",for=198.51.100.1;for=198.51.100.2;\\"`}, "203.0.113.7"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, httplimit.Options{TrustedProxies: proxies(), ForwardedHeader: c.header}, "name: r, limits: 1/h")
			headers := []string{"From: 10.0.0.1:1"}
			if c.header != "X-Forwarded-For" {
				headers = append(headers, "X-Forwarded-For: 198.51.100.9")
			}
			for _, line := range c.lines {
				headers = append(headers, c.header+": "+line)
			}
			s.get("/", headers...)
			equal(t, fmt.Sprint(c.lines), s.keys[0], c.want)
		})
	}
}
