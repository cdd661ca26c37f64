package server_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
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

func TestScriptsCanReadTheServersOwnRefusals(t *testing.T) {
	t.Parallel()
	const origin = "Origin: https://app.test"
	flags := []string{"--cors-origin", "https://app.test", "--max-body-bytes", "1", "--upstream-timeout", "50ms"}
	silent := proxyTo(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, roomy, flags...)
	down := serve(t, roomy, append(flags, "--upstream", "http://"+testenv.FreeAddr(t))...)
	for _, c := range []struct {
		server  running
		request string
		status  int
	}{
		{silent, head("POST /", origin, "Content-Length: 2") + "{}", 413},
		{proxyTo(t, mirror, roomy, flags[:4:4]...), head("POST /", origin, "Transfer-Encoding: chunked") + chunk("{}") + chunk(""), 413},
		{down, head("GET /", origin), 502},
		{silent, head("GET /", origin), 504},
		{down, head("OPTIONS /", origin, "Access-Control-Request-Method: PUT"), 204},
		{serve(t, roomy, flags...), head("GET /", origin, "X-Forwarded-Uri: /"), 400},
	} {
		h := c.server.dial(t).send(c.request).expect(c.status, "").header
		if h.Get("Access-Control-Allow-Origin") != "https://app.test" || h.Get("Vary") != "Origin" || h["Access-Control-Expose-Headers"] == nil {
			t.Errorf("a %d has the headers %v", c.status, h)
		}
	}
}

func TestOnlyANamedOriginsPreflightIsApprovedForAFailedUpstream(t *testing.T) {
	t.Parallel()
	c := serve(t, roomy, "--cors-origin", "https://app.test,*", "--upstream", "http://"+testenv.FreeAddr(t)).dial(t)
	ask := func(origin string) client {
		return c.send(head("OPTIONS /", "Origin: "+origin, "Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: x-api-key"))
	}
	ask("https://other.test").expect(502, "")
	h := ask("https://app.test").expect(204, "").header
	if h.Get("Access-Control-Allow-Methods") != "PUT" || h.Get("Access-Control-Allow-Headers") != "x-api-key" || h.Get("Access-Control-Max-Age") != "0" {
		t.Errorf("the approval has the headers %v", h)
	}
}
