package gateway

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

const (
	// preflightKey begins the keys under which CORS preflights are counted.
	preflightKey = "preflight:"
	// preflightPlan is the plan, if a rule has it, of preflights that have no key.
	preflightPlan = "preflight"

	exposedHeaders = "Retry-After, X-Should-Retry, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, WWW-Authenticate"
)

// IsPreflight reports whether a request is a CORS preflight as browsers send them. Those
// have no body and no credentials, so a request with either is limited like any other.
func IsPreflight(r *http.Request) bool {
	has := func(name string) bool { return r.Header[name] != nil }
	return r.Method == http.MethodOptions && has("Origin") && has("Access-Control-Request-Method") && r.ContentLength == 0 &&
		!slices.ContainsFunc([]string{"Authorization", "Cookie", "X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}, has)
}

// preflightLimits returns what each address may send of preflights that have no key. The
// rule's own limits would not do: they may be 0, or a small part of a customer's plan.
func (r *Rule) preflightLimits() (plan string, own []policy.Limit) {
	if r.hasPlan(preflightPlan) {
		return preflightPlan, nil
	}
	return "", []policy.Limit{{Rate: policy.Rate{Count: 20, Per: time.Second}, Burst: 100}}
}

// inPreflights reports whether a browser's preflight has the values that make a rule's
// key. It has the URL and the address, but none of the headers that a script sets.
func (r *Rule) inPreflights() bool {
	return !slices.ContainsFunc(r.key, func(s source) bool { return s.Kind == policy.FromHeader && s.lookup != "Host" && s.lookup != "Origin" })
}

var originSyntax = regexp.MustCompile(`^(?i)[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?$`)

// CheckOrigins refuses an origin that no browser would send.
func CheckOrigins(origins []string) error {
	for _, origin := range origins {
		lower := strings.ToLower(origin)
		usualPort := strings.HasPrefix(lower, "https:") && strings.HasSuffix(lower, ":443") || strings.HasPrefix(lower, "http:") && strings.HasSuffix(lower, ":80")
		if origin != "*" && (usualPort || !originSyntax.MatchString(origin)) {
			return fmt.Errorf("%q is not a CORS origin; write * alone, or one such as https://app.example.com, "+
				"with no wildcard, path, final slash or default port", origin)
		}
	}
	return nil
}

// A cors is what a denial tells a browser, so that a script may read it.
type cors struct {
	// enabled is set if any origin is allowed. origin is the request's if it is one of
	// them, "*" if all are, and otherwise empty.
	enabled bool
	origin  string
}

func corsFor(allowed, origin []string) cors {
	for _, name := range allowed {
		if len(origin) == 1 && strings.EqualFold(name, origin[0]) {
			return cors{true, strings.ToLower(name)}
		}
	}
	if slices.Contains(allowed, "*") {
		return cors{true, "*"}
	}
	return cors{enabled: len(allowed) > 0}
}

// SetCORSHeaders lets the scripts of allowed origins read a refusal that is no Denial.
func SetCORSHeaders(h http.Header, allowed []string, r *http.Request) {
	corsFor(allowed, r.Header["Origin"]).setHeaders(h)
}

// ApprovePreflight stands in for an application that could not answer a preflight, and
// reports whether it did. A browser would hide that failure from the script, which can
// read only the answer to the request itself. The approval is not cached, and is given
// only to an origin that is allowed by name.
func ApprovePreflight(w http.ResponseWriter, allowed []string, r *http.Request) bool {
	c := corsFor(allowed, r.Header["Origin"])
	if !IsPreflight(r) || c.origin == "" || c.origin == "*" {
		return false
	}
	h := w.Header()
	c.setHeaders(h)
	h["Access-Control-Allow-Methods"] = r.Header["Access-Control-Request-Method"]
	h["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	h.Set("Access-Control-Max-Age", "0")
	w.WriteHeader(http.StatusNoContent)
	return true
}

// setHeaders leaves the choice of origin to an outer handler that has made one.
func (c cors) setHeaders(h http.Header) {
	const allowOrigin = "Access-Control-Allow-Origin"
	if c.enabled {
		h.Add("Vary", "Origin")
	}
	if c.origin != "" && h[allowOrigin] == nil {
		h.Set(allowOrigin, c.origin)
		if c.origin != "*" {
			h.Set("Access-Control-Allow-Credentials", "true")
		}
	}
	if h[allowOrigin] != nil {
		h.Add("Access-Control-Expose-Headers", exposedHeaders)
	}
}
