package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/gateway"
)

// degradedHeader names a rule with on_breach: degrade that had no room for a request.
const degradedHeader = "X-Ratelimit-Degraded"

// limitOptions returns the middleware's options, as the flags give them. Keys that rotate
// are followed until ctx ends.
func (c *Config) limitOptions(ctx context.Context, log *slog.Logger) (options httplimit.Options, err error) {
	options = httplimit.Options{ForwardedHeader: c.ForwardedHeader, CountAll: c.Upstream == "", MaxParsedBodyBytes: c.MaxParsedBodyBytes, Logger: log}
	if options.TrustedProxies, err = parseProxies(c.TrustedProxy); err != nil {
		return options, err
	}
	for _, origin := range c.CORSOrigin {
		options.CORSOrigins = append(options.CORSOrigins, strings.TrimSpace(origin))
	}
	if err := gateway.CheckOrigins(options.CORSOrigins); err != nil {
		return options, fmt.Errorf("--cors-origin: %w", err)
	}
	if options.JWTFrom, err = c.tokenSources(); err != nil {
		return options, err
	}
	options.VerifyJWT, err = c.tokenVerifier(ctx, log)
	return options, err
}

func (s *server) openHTTP(listener *net.TCPListener) (service, error) {
	options, origins := s.options, corsOrigins(s.options.CORSOrigins)
	if s.config.Upstream == "" {
		limit := httplimit.Middleware(s.node, options)
		checks := &forwardAuth{next: limit(http.HandlerFunc(admit)), trusted: options.TrustedProxies, origins: origins, log: s.log}
		return s.httpService(listener, denyAs(checks, s.config.DenialStatus)), nil
	}
	upstream, err := s.config.upstreamURL()
	if err != nil {
		return service{}, err
	}
	options.Deny = denyInProtocol
	limit := httplimit.Middleware(s.node, options)
	proxy := newProxy(upstream, s.config.UpstreamTimeout, options.TrustedProxies, origins, s.log)
	return s.httpService(listener, refuseSpaces(limitBodies(limit(resetIfCut(proxy)), s.config.MaxBodyBytes, origins), origins)), nil
}

// admit answers a forward-auth check that passed.
func admit(w http.ResponseWriter, r *http.Request) { markDegraded(w.Header(), r) }

func markDegraded(header http.Header, r *http.Request) {
	delete(header, degradedHeader)
	if d := httplimit.Decision(r.Context()); d.OverLimit {
		header.Set(degradedHeader, d.Rule)
	}
}

// A refusal is the server's own answer, in the form of the middleware's.
type refusal struct {
	status        int
	code, message string
}

func (r refusal) denial() httplimit.Denial {
	return httplimit.Denial{Status: r.status, Code: r.code, Message: r.message}
}

// corsOrigins are the origins whose scripts may read a refusal.
type corsOrigins []string

func (o corsOrigins) refuse(w http.ResponseWriter, r *http.Request, refused refusal) {
	gateway.SetCORSHeaders(w.Header(), o, r)
	refused.denial().ServeHTTP(w, r)
}

// proxies are the networks whose forwarding headers are believed.
type proxies []netip.Prefix

func parseProxies(networks []string) (trusted proxies, err error) {
	for _, text := range networks {
		text = strings.TrimSpace(text)
		if addr, err := netip.ParseAddr(text); err == nil {
			text = fmt.Sprint(addr.Unmap(), "/", addr.Unmap().BitLen())
		}
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("--trusted-proxy: %q is neither an address nor a network such as 10.0.0.0/8", text)
		}
		trusted = append(trusted, network)
	}
	return trusted, nil
}

func (p proxies) sent(r *http.Request) bool {
	if len(p) == 0 {
		return false
	}
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	return slices.ContainsFunc(p, func(network netip.Prefix) bool { return network.Contains(peer.Addr().WithZone("")) })
}
