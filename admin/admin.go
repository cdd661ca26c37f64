// Package admin serves a node's metrics and queries over HTTP. It is the admin
// listener of weir serve, and a Go gateway that mounts it answers the same commands:
//
//	GET  /metrics        Prometheus metrics
//	GET  /healthz        200 until the node is closed, with or without Redis
//	GET  /status         node.Status
//
// The others are guarded, and docs/server.md has their fields:
//
//	GET  /top              the heaviest keys, of this node or of the fleet
//	POST /usage            a key's use
//	GET  /usage/all        every key's use of a rule's calendar quotas
//	POST /explain          that, and which limits apply to it and why
//	POST /reset            forget a key's use
//	POST /reset/tier       the same for one tier
//	GET  /overrides        the overrides and bans in force
//	POST /override         set one, or switch a rule to shadow
//	POST /override/remove  undo that, or lift a ban
//
// Keys travel in bodies, so that they stay out of access logs, and no answer repeats
// one unless its rule has show_keys. The package does not encrypt: beyond a private
// network, serve it over TLS.
package admin

import (
	"encoding/json"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/node"
)

// Config sets up a Handler. The zero Config refuses every guarded route.
type Config struct {
	// Token opens the guarded routes to requests with "Authorization: Bearer TOKEN".
	// White space around it is ignored.
	Token string

	// TrustLoopback opens them, if there is no Token, to programs on this machine, but
	// not to web pages that a browser here has loaded. Set it only for a listener that
	// is bound to loopback and has no proxy in front.
	TrustLoopback bool

	// Metrics is what /metrics serves. Nil means the node's own metrics alone.
	Metrics prometheus.Gatherer
}

// Handler returns the routes of a node. To mount them below a path, use
// http.StripPrefix.
func Handler(n *node.Node, config Config) http.Handler {
	if config.Metrics == nil {
		own := prometheus.NewRegistry()
		own.MustRegister(n.Collector())
		config.Metrics = own
	}
	a := api{n, newGuard(config)}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", query(a.health))
	mux.Handle("GET /status", query(a.status))
	mux.Handle("GET /top", a.guard.protect(a.top))
	mux.Handle("POST /usage", a.guard.protect(a.usage))
	mux.HandleFunc("GET /usage/all", a.export)
	mux.Handle("POST /reset", a.guard.protect(a.reset))
	// The first release ignores the field tier, and erases everything. It lacks this route.
	mux.Handle("POST /reset/tier", a.guard.protect(a.reset))
	mux.Handle("POST /explain", a.guard.protect(a.explain))
	mux.Handle("GET /overrides", a.guard.protect(a.listOverrides))
	mux.Handle("POST /override", a.guard.protect(a.setOverride))
	mux.Handle("POST /override/remove", a.guard.protect(a.removeOverride))
	return http.MaxBytesHandler(mux, maxBodyBytes)
}

const maxBodyBytes = 64 << 10

// A query answers with a value to send as JSON, or with a refusal.
type query func(*http.Request) (any, *refusal)

type refusal struct {
	status  int
	Code    string `json:"error"`
	Message string `json:"message"`
}

func (q query) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, refused := q(r)
	setHeaders(w, "application/json")
	if refused != nil {
		if refused.status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		w.WriteHeader(refused.status)
		answer = refused
	}
	_ = json.NewEncoder(w).Encode(answer) // fails only if the client has gone
}

func setHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}
