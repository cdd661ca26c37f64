package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/httplimit"
)

const origin = "Origin: https://app.example.com"

func preflight(more ...string) []string {
	return append([]string{"Method: OPTIONS", origin, "Access-Control-Request-Method: POST"}, more...)
}

func TestPreflights(t *testing.T) {
	bubble(t, "need no key, and are limited by address", func(t *testing.T) {
		s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, key: header:K")
		s.expect(append(slices.Repeat([]int{200}, 100), 429), "/", preflight()...)
		s.expect([]int{200}, "/", preflight("From: 203.0.113.7:1")...)
		s.expect([]int{200, 429}, "/", "K: preflight:192.0.2.1")
	})
	bubble(t, "follow the plan of their name", func(t *testing.T) {
		newSite(t, httplimit.Options{}, "name: r, limits: 0, key: bearer, plans: {preflight: 2/h}").expect([]int{200, 200, 429}, "/", preflight()...)
	})
	for _, key := range []string{"ip", "query:k", "path:org", "global", "header:Origin", "bearer, on_missing_key: ip"} {
		bubble(t, "are counted apart under "+key, func(t *testing.T) {
			s := newSite(t, httplimit.Options{}, `name: r, limits: 2/h, match: {path: "/{org}"}, key: `+key)
			s.expect([]int{200, 200, 429}, "/acme?k=1", preflight()...)
			s.expect([]int{200, 200, 429}, "/acme?k=1", origin)
		})
	}
	bubble(t, "do not let a blocked network in", func(t *testing.T) {
		newSite(t, httplimit.Options{}, "name: r, limits: 9/h, plans: {no: 0}, overrides: {192.0.2.0/24: no}").expect([]int{429}, "/", preflight()...)
	})
}

func TestARequestDressedAsAPreflightIsLimitedAsUsual(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, key: header:K")
	s.expect([]int{200}, "/", preflight("K: a")...)
	s.expect([]int{429}, "/", "K: a")
	for _, headers := range [][]string{
		{"Method: OPTIONS"}, {"Method: OPTIONS", origin}, preflight("Method: POST"),
		preflight("Authorization: Basic a"), preflight("Cookie: a=b"), preflight("X-HTTP-Method-Override: POST"),
	} {
		s.expect([]int{401}, "/", headers...)
	}
	for _, length := range []int64{-1, 5} {
		w, r := httptest.NewRecorder(), request("/", preflight()...)
		r.ContentLength = length
		s.ServeHTTP(w, r)
		equal(t, "with a body", w.Code, 401)
	}
}

func TestScriptsOfAllowedOriginsCanReadADenial(t *testing.T) {
	for _, c := range []struct{ allowed, header, wantOrigin, wantCredentials string }{
		{"https://App.example.com", origin, "https://app.example.com", "true"},
		{"* https://app.example.com", origin, "https://app.example.com", "true"},
		{"*", origin, "*", ""},
		{"https://app.example.com", origin + ".evil.test", "", ""},
		{"", origin, "", ""},
	} {
		for _, rule := range []string{"limits: 0", "limits: 1/s, key: bearer"} {
			h := newSite(t, httplimit.Options{CORSOrigins: strings.Fields(c.allowed)}, "name: r, "+rule).get("/", c.header).Header()
			equal(t, c.allowed+": origin", h.Get("Access-Control-Allow-Origin"), c.wantOrigin)
			equal(t, c.allowed+": credentials", h.Get("Access-Control-Allow-Credentials"), c.wantCredentials)
			equal(t, c.allowed+": exposed", strings.Contains(h.Get("Access-Control-Expose-Headers"), "Retry-After"), c.wantOrigin != "")
			equal(t, c.allowed+": varies", h.Get("Vary") == "Origin", c.allowed != "")
		}
	}
}

func TestADenialKeepsAnOuterHandlersChoiceOfOrigin(t *testing.T) {
	s, w := newSite(t, httplimit.Options{CORSOrigins: []string{"*"}}, "name: r, limits: 0"), httptest.NewRecorder()
	w.Header().Set("Access-Control-Allow-Origin", "https://app.example.com")
	s.ServeHTTP(w, request("/", origin))
	equal(t, "status", w.Code, http.StatusTooManyRequests)
	equal(t, "origin", w.Header().Get("Access-Control-Allow-Origin"), "https://app.example.com")
	equal(t, "exposed", strings.Contains(w.Header().Get("Access-Control-Expose-Headers"), "Retry-After"), true)
}

func TestCheckRefusesAnOriginThatNoBrowserSends(t *testing.T) {
	p := parse(t, "name: r, limits: 1/s")
	for valid, origins := range map[bool]string{
		true:  "* https://App.example.com http://localhost:3000 http://[::1]:443 capacitor://localhost",
		false: "app.example.com https://app.example.com/ https://*.example.com https://app.example.com:443 null",
	} {
		for name := range strings.FieldsSeq(origins) {
			equal(t, name, httplimit.Options{CORSOrigins: []string{name}}.Check(p) == nil, valid)
		}
	}
}
