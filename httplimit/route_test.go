package httplimit_test

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/httplimit"
)

// keyFor returns the key that a request is charged to, its status if it is refused, or "".
func (s *site) keyFor(target string, headers ...string) string {
	s.keys = nil
	if code := s.get(target, headers...).Code; code != http.StatusOK {
		return http.StatusText(code)
	}
	return strings.Join(s.keys, " ")
}

const refused = "Bad Request"

func TestAPathSegmentAsTheKey(t *testing.T) {
	for paths, cases := range map[string]map[string][]string{
		`"/v1/orgs/{org}/exports"`: {
			"acme": {
				"/v1/orgs/acme/exports", "/v1/orgs/acme/exports/7?x", "/V1/Orgs/ACME/Exports/", "/v1/orgs/%61cme/exports",
				"/v1/orgs/%2541cme/exports", "//v1/orgs//acme/./exports", "/v1/orgs/acme;x=1/exports", "/x/../v1/orgs/acme/exports",
				`/v1\orgs\acme\exports`, "/v1%2Forgs%2Facme%2Fexports", "/v1/orgs/acme%2F/exports", "/v1/orgs/acme/exports/a%2Fb",
			},
			"group/project": {"/v1/orgs/group%2Fproject/exports", "/v1/orgs/group%2fProject/exports"},
			"é":             {"/v1/orgs/%C3%89/exports"},
			refused:         {"/v1/orgs/x/../acme/exports", "/v1/orgs/a%2Fexports/exports", "/v1/orgs//exports", "/v1/orgs/%2F/exports"},
			"":              {"/v1/orgs/acme", "/v1/orgs/exports", "/v1/orgs/a/b/exports", "/v1/orgs/acme/exportsx", "/v2/orgs/acme/exports"},
		},
		`["/orgs/{org}", "/orgs/by-name/{org}", "/{org}/feed"]`: {
			"acme":  {"/orgs/acme", "/orgs//acme/x", "/orgs/acme/x;v=1", "/orgs/acme/a%2Fb", "/orgs/by-name/acme", "/acme/feed"},
			refused: {"/orgs/acme/../other", "/orgs/a%2Fb", "/acme/feed/../../orgs/other"},
			"":      {"/orgs", "/orgs/", "//orgs", "/feed"},
		},
	} {
		s := newSite(t, httplimit.Options{}, "name: r, limits: 1e6/s, key: path:org, match: {path: "+paths+"}")
		for want, targets := range cases {
			for _, target := range targets {
				equal(t, target, s.keyFor(target), want)
			}
		}
	}
}

func TestAnOverrideOfAPathKeyIsInAnyLetterCase(t *testing.T) {
	s := newSite(t, httplimit.Options{},
		`name: r, limits: 9/h, key: [path:org, header:U], match: {path: "/{org}"}, plans: {banned: 0}, overrides: {"Org_A,Ann": banned}`)
	s.expect([]int{429}, "/org_a", "U: Ann")
	s.expect([]int{200}, "/org_a", "U: ann")
}

// backends are ways in which servers turn a request's path into segments.
func backends() []func(string) []string {
	decode := func(p string) string { decoded, _ := url.PathUnescape(p); return decoded }
	cut := func(p string) []string { return strings.Split(p, "/")[1:] }
	cutThenDecode := func(p string) (segments []string) {
		for _, segment := range cut(p) {
			segments = append(segments, decode(segment))
		}
		return segments
	}
	parameters := regexp.MustCompile(`;[^/]*`)
	return []func(string) []string{
		cutThenDecode,
		func(p string) []string { return cutThenDecode(path.Clean(p)) },
		func(p string) []string { return cut(decode(p)) },
		func(p string) []string { return cut(path.Clean(decode(p))) },
		func(p string) []string { return cut(decode(path.Clean(p))) },
		func(p string) []string { return cut(path.Clean(decode(decode(p)))) },
		func(p string) []string { return cut(path.Clean(decode(parameters.ReplaceAllString(p, "")))) },
		func(p string) []string { return cut(path.Clean(strings.ReplaceAll(decode(p), `\`, "/"))) },
	}
}

func randomPath(random *rand.Rand) (target string) {
	pieces := []string{
		"a", "a", "a", "b", "b", "b", "x", "x", "y", "", ".", "..", "%2e%2e", "%252e%252e", "%61", "%2578", "x%2Fy", "x%2Fb", "a%2Fx",
		"%2F", "x%5Cy", "x;p", "b;p", ";p", "..;", "x;%2Fy",
	}
	for range 1 + random.IntN(6) {
		target += "/" + pieces[random.IntN(len(pieces))]
	}
	return target
}

func TestNoSpellingOfAPathAvoidsAPatternOrItsKey(t *testing.T) {
	for pattern, routes := range map[string]func([]string) bool{
		"/a/{k}/b": func(s []string) bool { return len(s) >= 3 && s[0] == "a" && s[1] != "" && s[2] == "b" },
		"/a/{k}":   func(s []string) bool { return len(s) >= 2 && s[0] == "a" && s[1] != "" },
	} {
		s := newSite(t, httplimit.Options{}, `name: r, limits: 1e9/s, key: path:k, match: {path: "`+pattern+`"}`)
		random, admitted, backends := rand.New(rand.NewPCG(3, 4)), 0, backends()
		for range 20_000 {
			target := randomPath(random)
			key := s.keyFor(target)
			for i, backend := range backends {
				segments := backend(target)
				if !routes(segments) || key == refused {
					continue
				}
				admitted++
				if named := segments[1]; key == "" || key != named && slices.Contains([]string{"a", "b", "x", "y"}, named) {
					t.Fatalf("%s: backend %d reads %q in %s, but the key is %q", pattern, i, named, target, key)
				}
			}
		}
		if admitted < 1000 {
			t.Errorf("%s: only %d routed paths were admitted", pattern, admitted)
		}
	}
}

func TestNoPathPassesForAnExceptionUnlessAllBackendsAgree(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 0, match: {except: {path: /a}}")
	random, excepted, backends := rand.New(rand.NewPCG(5, 6)), 0, backends()
	for range 20_000 {
		target := randomPath(random)
		if s.get(target).Code != http.StatusOK {
			continue
		}
		excepted++
		for i, backend := range backends {
			if segments := backend(target); segments[0] != "a" {
				t.Fatalf("%s is excepted, but backend %d routes it to %q", target, i, segments)
			}
		}
	}
	if excepted < 500 {
		t.Errorf("only %d paths were excepted", excepted)
	}
}

func TestHeadersAddressesAndExceptions(t *testing.T) {
	for _, c := range []struct {
		match        string
		hits, misses []string // a target and its headers, between bars
	}{{
		"{header: {x-tier: [batch, bulk], X-Env: prod}}",
		[]string{"/|X-Tier: bulk|X-Env: prod", "/|X-Tier: a|X-Tier: batch|X-Env: prod", "/|X-Tier: a, batch|X-Env: prod"},
		[]string{"/", "/|X-Tier: batch", "/|X-Tier: batches|X-Env: prod", "/|X-Tier: Batch|X-Env: prod"},
	}, {
		`{ip: [203.0.113.0/24, "2001:db8::7"]}`,
		[]string{"/|From: 203.0.113.9:1", "/|From: [2001:db8::7]:1", "/|From: [64:ff9b::203.0.113.9]:1", "/|From: 10.0.0.1:1|X-Forwarded-For: 203.0.113.9"},
		[]string{"/", "/|From: [2001:db8::8]:1", "/|X-Forwarded-For: 203.0.113.9"},
	}, {
		"{except: [{path: [/healthz, /.well-known]}, {ip: 172.16.0.0/12}]}",
		[]string{
			"/", "/healthzx", "/HEALTHZ", "/healthz/../api", "/healthz/%2e%2e/api", "/healthz/%252e%252e/api", "/healthz/..;/api",
			"/healthz%2Fx", `/healthz\..\api`, "/api/../healthz", "/|X-Forwarded-For: 172.16.0.1", "/|From: [2002:ac10:1::1]:1",
		},
		[]string{"/healthz", "/healthz/", "/healthz/live?x=..", "/.well-known/x", "/|From: 172.16.0.1:1"},
	}, {
		`{path: /v1, except: {method: GET, path: "/v1/{org}/status", header: {X-Probe: "1"}}}`,
		[]string{"/v1/a/status", "/v1/a/status|X-Probe: 1|Method: POST", "/v1/a/status|X-Probe: 1|X-Probe: 0", "/v1/a/status|X-Probe: 0, 1", "/v1/a/b|X-Probe: 1"},
		[]string{"/v2", "/v1/a/status|X-Probe: 1", "/v1/a/status|X-Probe: 1|Method: HEAD"},
	}, {
		"direct", nil, []string{"/"},
	}} {
		s := newSite(t, httplimit.Options{TrustedProxies: proxies()}, "name: r, limits: 0, match: "+c.match)
		for status, requests := range map[int][]string{429: c.hits, 200: c.misses} {
			for _, request := range requests {
				parts := strings.Split(request, "|")
				s.expect([]int{status}, parts[0], parts[1:]...)
			}
		}
	}
}

func TestNoSpellingOfAQueryAvoidsItsKey(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1e6/s, key: query:api_key, on_missing_key: skip")
	for want, queries := range map[string][]string{
		"real": {
			"api_key=real", "ids=1;2;3&api_key=real", "x=1;api_key=real", "x=%zz&api_key=%72eal&api_key=real", "API_KEY=real", "api.key=real",
			"+api_key=real", "api_key[]=real", "api%u005fkey=real", "api_key%00%zz=real", strings.Repeat("x&", 10_001) + "api_key=real",
		},
		"a;b": {"api_key=a%3Bb"},
		refused: {
			"api_key=real;1", "api_key=real#1", "api_key=real%zz", "api_key=real%001", "api_key=decoy&x=1;api_key=real",
			"api_key=decoy&api_key=re%61l%", "api_key=decoy&Api_Key=real", "api_key&api_key=real", "api_key=decoy&api_key[0]=real",
		},
		"": {"", "api_keys=1", "x=api_key=1", "x=%26api_key=1", "api_key[x]=1"},
	} {
		for _, query := range queries {
			equal(t, query[max(0, len(query)-50):], s.keyFor("/?"+query), want)
		}
	}
}

func TestAnIPv6AddressThatCarriesAnIPv4ClientIsThatClient(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1e6/s")
	for address, want := range map[string]string{
		"::ffff:203.0.113.7":               "203.0.113.7",
		"::ffff:0:203.0.113.7":             "203.0.113.7",
		"::203.0.113.7":                    "203.0.113.7",
		"64:ff9b::203.0.113.7":             "203.0.113.7",
		"64:ff9b:1:abc::203.0.113.7":       "203.0.113.7",
		"2002:cb00:7107:99::1":             "203.0.113.7",
		"2001:0:c000:201:8000:1:34ff:8ef8": "203.0.113.7",
		// A local NAT64 with a prefix of 64 bits.
		"64:ff9b:1:0:cb:71:700:0": "64:ff9b:1:0:cb:71:700:0",
		// None of these proves an IPv4 address.
		"::1":                        "::/64",
		"2001:db8::5efe:203.0.113.7": "2001:db8::/64",
		"2001:db8::ffff:203.0.113.7": "2001:db8::/64",
		"2002:a00:1::1":              "2002:a00:1::/64",
	} {
		equal(t, address, s.keyFor("/", "From: ["+address+"]:1"), want)
	}
}

func TestANetworksOverrideBeatsWhatTheRequestSays(t *testing.T) {
	s := newSite(t, httplimit.Options{}, `name: r, limits: 1/h, key: header:K, on_missing_key: ip, plan: one, plan_from: header:Plan,
		plans: {one: 1/h, two: 2/h, three: 3/h}, overrides: {10.0.0.0/8: two, "2001:DB8::7": three, "2001:db8::100/120": two}`)
	s.expect([]int{200, 200, 429}, "/", "From: 10.1.2.3:1", "Plan: three")
	s.expect([]int{200, 200, 200, 429}, "/", "From: [2001:db8::7]:1")
	s.expect([]int{200}, "/", "From: [2001:db8::101]:1")
	s.expect([]int{200, 429}, "/", "From: [2001:db8::102]:1")
	s.expect([]int{200, 429}, "/", "From: [2001:db8::8]:1")
	for _, key := range []string{"10.9.9.9", "::FFFF:10.9.9.8", "2001:DB8::7"} {
		s.expect([]int{200, 429}, "/", "K: "+key)
	}
}
