package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
)

// forwardAuth turns a proxy's check into the request that it describes. A check that
// describes none stands for itself.
type forwardAuth struct {
	next    http.Handler
	trusted proxies
	origins corsOrigins
	log     *slog.Logger
	warning sync.Once
}

func (f *forwardAuth) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method, oneMethod := agreed(r.Header, "X-Forwarded-Method", "X-Original-Method")
	host, oneHost := agreed(r.Header, "X-Forwarded-Host")
	uri, oneURI := agreedURI(r.Header, host)
	switch {
	case !oneURI || !oneMethod || !oneHost:
		f.origins.refuse(w, r, refusal{http.StatusBadRequest, "bad_request", "The forwarding headers disagree about the request."})
	case uri == "" && method == "" && host == "":
		f.next.ServeHTTP(w, r)
	case !f.trusted.sent(r):
		// To ignore the headers would match no path, and so quietly limit nothing.
		f.warning.Do(func() { f.log.Warn("refusing checks from a proxy that is not a --trusted-proxy", "peer", r.RemoteAddr) })
		f.origins.refuse(w, r, refusal{http.StatusBadRequest, "untrusted_proxy", "Forwarding headers came from an address that is not a --trusted-proxy."})
	default:
		f.serveAs(w, r, cmp.Or(method, r.Method), cmp.Or(host, r.Host), cmp.Or(uri, r.RequestURI))
	}
}

func (f *forwardAuth) serveAs(w http.ResponseWriter, r *http.Request, method, host, uri string) {
	target, err := url.ParseRequestURI(uri)
	if err != nil || target.Opaque != "" {
		f.origins.refuse(w, r, refusal{http.StatusBadRequest, "bad_request", "The forwarded URI is malformed."})
		return
	}
	original := *r
	original.Method, original.Host = method, cmp.Or(target.Host, host)
	original.URL, original.RequestURI = target, uri
	f.next.ServeHTTP(w, &original)
}

// agreed returns the one value of some headers. A proxy overwrites its own spelling but
// passes on a client's use of another, so with two values neither can be believed.
func agreed(header http.Header, names ...string) (value string, ok bool) {
	for _, name := range names {
		for _, v := range header[name] {
			if value != "" && v != value {
				return "", false
			}
			value = v
		}
	}
	return value, true
}

// agreedURI is agreed for the request's target. ingress-nginx gives that twice, as a path
// and as a whole URL, which is then the result. One of the two may be a client's, so the
// URL must also agree with any forwarded host.
func agreedURI(header http.Header, forwardedHost string) (uri string, ok bool) {
	uris := slices.Concat(header["X-Forwarded-Uri"], header["X-Original-Uri"], header["X-Original-Url"])
	slices.Sort(uris) // a path comes before a URL
	switch uris = slices.Compact(uris); len(uris) {
	case 0:
		return "", true
	case 1:
		return uris[0], true
	case 2:
		path, whole := uris[0], uris[1]
		origin, endsInPath := strings.CutSuffix(whole, path)
		u, err := url.Parse(origin)
		return whole, endsInPath && strings.HasPrefix(path, "/") && err == nil && origin == u.Scheme+"://"+u.Host &&
			(forwardedHost == "" || gateway.HostName(forwardedHost) == gateway.HostName(u.Host))
	}
	return "", false
}

// denyAs gives every refusal but 401 one status, for a proxy that passes on no other.
// The true status and the body go in headers, from which the proxy can restore them.
func denyAs(next http.Handler, status int) http.Handler {
	if status == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held := &heldAnswer{header: w.Header(), status: http.StatusOK}
		next.ServeHTTP(held, r)
		if held.status >= http.StatusBadRequest {
			w.Header().Set("Weir-Status", strconv.Itoa(held.status))
			w.Header().Set("Weir-Body", string(held.body))
			if held.status != http.StatusUnauthorized {
				held.status = status
			}
		}
		w.WriteHeader(held.status)
		_, _ = w.Write(held.body) // fails only if the proxy has gone
	})
}

type heldAnswer struct {
	header http.Header
	status int
	body   []byte
}

func (a *heldAnswer) Header() http.Header    { return a.header }
func (a *heldAnswer) WriteHeader(status int) { a.status = status }

func (a *heldAnswer) Write(p []byte) (int, error) {
	a.body = append(a.body, p...)
	return len(p), nil
}

// checkCounts refuses the rules that give a cost back after some statuses. Here it would
// stay charged, and a rule that counts failed logins would lock users out for good ones.
func checkCounts(p *policy.Policy) error {
	var faults []error
	for _, r := range p.Rules {
		if len(r.Count.Only)+len(r.Count.Except) > 0 {
			faults = append(faults, fmt.Errorf("rule %q: count needs the HTTP response, which forward auth never sees; "+
				"remove count to charge every request, or apply the rule in the middleware or with weir serve --upstream", r.Name))
		}
	}
	return errors.Join(faults...)
}
