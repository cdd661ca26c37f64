package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// A guard decides who may see keys and change state.
type guard struct {
	token         string
	trustLoopback bool
}

func newGuard(config Config) guard {
	return guard{strings.TrimSpace(config.Token), config.TrustLoopback}
}

func (g guard) protect(q query) query {
	return func(r *http.Request) (any, *refusal) {
		if refused := g.check(r); refused != nil {
			return nil, refused
		}
		return q(r)
	}
}

func (g guard) check(r *http.Request) *refusal {
	switch {
	case g.token != "":
		if !bears(r, g.token) {
			return &refusal{http.StatusUnauthorized, "unauthorized", "the admin token is missing or wrong"}
		}
	case !g.trustLoopback:
		return &refusal{http.StatusForbidden, "forbidden", "this needs an admin token, and the server was given none"}
	case !local(r) || fromWebPage(r):
		return &refusal{http.StatusForbidden, "forbidden", "without an admin token, this is only for programs that call a loopback address directly"}
	}
	return nil
}

// bears compares hashes, so that the time it takes does not depend on the token's length.
func bears(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// local reports whether a request began on this machine, and was meant for it: a page
// whose DNS name is rebound to 127.0.0.1 still sends that name as the host.
func local(r *http.Request) bool {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	name := (&url.URL{Host: r.Host}).Hostname()
	host, _ := netip.ParseAddr(name)
	proxied := r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("Forwarded") != ""
	return peer.Addr().IsLoopback() && !proxied && (host.IsLoopback() || strings.EqualFold(name, "localhost"))
}

// fromWebPage reports whether a browser sent the request for a page. We serve none, so
// it is another site's. An address typed by the user has the site "none".
func fromWebPage(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return r.Header.Get("Origin") != "" || site != "" && site != "none"
}
