package server_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// inBothModes runs a test against a proxy and against forward auth. Its ask sends a request,
// given its method and target and then its headers, as a trusted proxy would.
func inBothModes(t *testing.T, policy string, flags []string, test func(t *testing.T, ask func(string, ...string) client)) {
	t.Helper()
	flags = append(flags, "--trusted-proxy", "127.0.0.1")
	t.Run("proxy", func(t *testing.T) {
		s := proxyTo(t, func(http.ResponseWriter, *http.Request) {}, policy, flags...)
		test(t, func(start string, headers ...string) client { return s.dial(t).send(head(start, headers...)) })
	})
	t.Run("forward auth", func(t *testing.T) {
		s := serve(t, policy, flags...)
		test(t, func(start string, headers ...string) client {
			method, uri, _ := strings.Cut(start, " ")
			return s.dial(t).send(head("GET /", append(headers, "X-Forwarded-Method: "+method, "X-Forwarded-Uri: "+uri)...))
		})
	})
}

func TestABrowserPassesItsPreflightAndReadsADenial(t *testing.T) {
	t.Parallel()
	const policy, origin = "rules: [{name: api, key: 'header:X-API-Key', limits: 1/day}]", "https://app.test"
	flags := []string{"--cors-origin", "https://other.test, " + origin}
	inBothModes(t, policy, flags, func(t *testing.T, ask func(string, ...string) client) {
		for _, status := range []int{200, 429} {
			ask("OPTIONS /", "Origin: "+origin, "Access-Control-Request-Method: GET").expect(200, "")
			h := ask("GET /", "Origin: "+origin, "X-API-Key: a").expect(status, "").header
			readable := h.Get("Access-Control-Allow-Origin") == origin && strings.Contains(h.Get("Access-Control-Expose-Headers"), "Retry-After")
			if readable != (status == 429) { // an admitted response is the upstream's to open
				t.Errorf("a %d has the headers %v", status, h)
			}
		}
	})
}

func TestPatternsAndNetworks(t *testing.T) {
	t.Parallel()
	const policy = `rules:
- {name: org, match: {path: "/orgs/{org}/exports", except: {ip: 10.0.0.0/8}}, key: path:org, limits: 1/day}
- {name: client, match: {path: /search}, limits: 1/day, plans: {blocked: 0}, overrides: {192.0.2.0/24: blocked, "2001:db8::7": blocked}}`
	inBothModes(t, policy, nil, func(_ *testing.T, ask func(string, ...string) client) {
		for _, c := range []struct {
			target, from string
			want         int
		}{
			{"/orgs/acme/exports", "203.0.113.1", 200},
			{"//orgs/%41cme/exports", "203.0.113.2", 429},
			{"/orgs/acme/exports", "10.0.0.1", 200},
			{"/orgs/other/../acme/exports", "203.0.113.2", 400},
			{"/search", "192.0.2.9", 429},
			{"/search", "64:ff9b::192.0.2.9", 429},
			{"/search", "2001:db8::7", 429},
			{"/search", "2001:db8::8", 200},
		} {
			ask("GET "+c.target, "X-Forwarded-For: "+c.from).expect(c.want, "")
		}
	})
}

func TestAQuotaResetsOnItsBillingDay(t *testing.T) {
	t.Parallel()
	const policy = "rules: [{name: api, limits: {rate: 9/month, algorithm: fixed-window, starts_on: 17}}]"
	got := serve(t, policy).dial(t).send(head("GET /")).expect(200, "")
	seconds, err := strconv.ParseInt(got.header.Get("X-RateLimit-Reset"), 10, 64)
	check(t, err)
	if reset := time.Unix(seconds, 0).UTC().Round(time.Hour); reset.Day() != 17 || reset.Hour() != 0 {
		t.Errorf("the quota resets at %v", reset)
	}
}
