package server_test

import (
	"strings"
	"testing"
)

const blockLogin = "rules: [{name: login, match: {host: shop.test, method: POST, path: /login}, limits: 0}]"

func TestChecksAreDecidedAsTheRequestsThatTheyDescribe(t *testing.T) {
	t.Parallel()
	s := serve(t, blockLogin, "--trusted-proxy", "::1, 127.0.0.1")
	const host, post = "X-Forwarded-Host: shop.test", "X-Forwarded-Method: POST"
	for name, c := range map[string]struct {
		request string
		want    int
	}{
		"Caddy and Traefik":      {head("GET /", host, post, "X-Forwarded-Uri: /login?a=b"), 429},
		"nginx":                  {head("GET /", host, "X-Original-Method: POST", "X-Original-URI: //login#a"), 429},
		"a whole URL":            {head("GET /", "X-Original-Method: POST", "X-Original-URL: https://shop.test/login"), 429},
		"the check itself":       {head("POST http://shop.test/login"), 429},
		"another path":           {head("GET /login", host, post, "X-Forwarded-Uri: /"), 200},
		"another method":         {head("POST /", host, "X-Forwarded-Method: GET", "X-Forwarded-Uri: /login"), 200},
		"another host":           {head("GET /", post, "X-Forwarded-Uri: /login"), 200},
		"two URIs":               {head("GET /", host, post, "X-Forwarded-Uri: /", "X-Original-URI: /login"), 400},
		"ingress-nginx":          {head("GET /", "X-Original-Method: POST", "X-Original-URI: /login?a", "X-Original-URL: http://shop.test/login?a"), 429},
		"both, and a host":       {head("GET /", host, post, "X-Original-URI: /login", "X-Original-URL: https://Shop.test:8443/login"), 429},
		"both, elsewhere":        {head("GET /", post, "X-Original-URI: /x", "X-Original-URL: http://shop.test/x"), 200},
		"a URL of a longer path": {head("GET /", post, "X-Original-URI: /login", "X-Original-URL: http://shop.test/x/login"), 400},
		"a URL with a query":     {head("GET /", post, "X-Original-URI: /login", "X-Original-URL: http://shop.test?/login"), 400},
		"a URL of another host":  {head("GET /", host, post, "X-Forwarded-Uri: /login", "X-Original-URL: http://other/login"), 400},
		"two URLs":               {head("GET /", post, "X-Original-URI: http://shop.test/login", "X-Original-URL: http://other/login"), 400},
		"two hosts":              {head("GET /", "X-Forwarded-Host: other", host, post, "X-Forwarded-Uri: /login"), 400},
		"a malformed URI":        {head("GET /", host, post, "X-Forwarded-Uri: /login/%zz"), 400},
		"an opaque URI":          {head("GET /", host, post, "X-Forwarded-Uri: http:login"), 400},
	} {
		t.Run(name, func(t *testing.T) { s.dial(t).send(c.request).expect(c.want, "") })
	}
}

func TestUntrustedPeersAreNotBelieved(t *testing.T) {
	t.Parallel()
	s := serve(t, "rules: [{name: api, limits: 1/day}]", "--trusted-proxy", "192.0.2.0/24")
	c := s.dial(t)
	c.send(head("GET /", "X-Forwarded-For: 192.0.2.1")).expect(200, "")
	c.send(head("GET /", "X-Forwarded-For: 192.0.2.2")).expect(429, "")
	for range 2 {
		c.send(head("GET /", "X-Forwarded-Uri: /")).expect(400, "--trusted-proxy")
	}
	if n := strings.Count(s.log(t), "--trusted-proxy"); n != 1 {
		t.Errorf("%d warnings, want 1", n)
	}
}

func TestDenialStatusKeepsTheTrueAnswerInHeaders(t *testing.T) {
	t.Parallel()
	c := serve(t, "rules: [{name: api, key: bearer, limits: 1/day}]", "--denial-status", "403").dial(t)
	c.send(head("GET /")).expect(401, "missing_key")
	c.send(head("GET /", "Authorization: Bearer a")).expect(200, "")
	got := c.send(head("GET /", "Authorization: Bearer a")).expect(403, "rate_limit_exceeded")
	if got.header.Get("Weir-Status") != "429" || got.header.Get("Weir-Body") != got.body || got.header.Get("Retry-After") == "" {
		t.Errorf("got %+v", got)
	}
}
