package httplimit

import (
	"cmp"
	"log/slog"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/httpbody"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// Middleware limits requests by n's policy, and follows it through reloads.
//
// A rule that needs something which options lacks is logged, once for each policy,
// and its requests get 500. Options.Check finds such a rule beforehand.
func Middleware(n *node.Node, options Options) func(http.Handler) http.Handler {
	protocol := options.protocol()
	// connect-go serves gRPC methods as HTTP handlers, so grpc_method applies here too.
	// Options.Check leaves such rules out, since a program may keep them for its interceptors.
	protocol.Serves = func(m *policy.Match) bool { return m.Domain == "" }
	l := &limiter{
		gate: gateway.New(n, protocol, options.Logger), options: options, logger: cmp.Or(options.Logger, slog.Default()),
		noUsage: rate.Sometimes{Interval: time.Minute}, noStatus: rate.Sometimes{Interval: time.Minute},
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.serve(next, w, r) })
	}
}

type limiter struct {
	gate    *gateway.Gate[*http.Request]
	options Options

	logger            *slog.Logger
	noUsage, noStatus rate.Sometimes // space out the warnings of each kind
}

// An exchange is the state of one request, in one allocation.
type exchange struct {
	ctx      gateway.Context
	request  http.Request // the handler's, with ctx
	headers  gateway.HeaderValues
	hangUp   httpbody.HangUpWatch
	response *response // nil if no rule depends on it
	hold     *hold     // nil if it has no slot
	returned bool      // the handler did not panic
}

func (l *limiter) serve(next http.Handler, w http.ResponseWriter, r *http.Request) {
	x := &exchange{ctx: gateway.Context{Context: r.Context()}}
	target := gateway.Target{Host: r.Host, Method: r.Method, Path: r.URL.Path, GRPCMethod: rpcMethod(r)}
	denial := l.gate.Admit(x.hangUp.Start(r), r, target, &x.ctx.Ticket)
	defer x.release()
	hungUp := x.hangUp.Stop()
	if denial != nil {
		l.deny(w, r, denial)
		return
	}
	if x.ctx.Ticket.Empty() {
		next.ServeHTTP(w, r)
		return
	}
	defer x.end()
	if hungUp {
		l.deny(w, r, x.ctx.Ticket.Abandon())
		return
	}
	x.headers.Set(w.Header(), &x.ctx.Ticket)
	x.request = *r.WithContext(&x.ctx)
	r = &x.request
	if x.response = l.watch(&x.ctx, w, r); x.response != nil {
		w = x.response.writer()
	}
	if x.ctx.Ticket.HoldsSlots() {
		x.hold = &hold{release: x.ctx.Ticket.Release}
		w = x.hold.writer(w)
	}
	next.ServeHTTP(w, r)
	x.returned = true
}

// end is where every admitted request ends: after its response or stream, after a
// panic or a hang-up, or when a handler that hijacked the connection returns.
func (x *exchange) end() {
	if x.response != nil {
		x.response.end(x.returned)
	}
}

// release frees the request's slots, unless a hijacked connection has yet to end. Nobody
// would close that of a handler that has panicked.
func (x *exchange) release() {
	if x.hold != nil && x.returned {
		x.hold.end()
	} else {
		x.ctx.Ticket.Release()
	}
}

// rpcMethod returns the gRPC method that a request would call: its path's last two
// segments, since a service can be mounted under a prefix. The content type is no guide,
// since a Connect call can be a POST of JSON, or a GET with its message in the query.
func rpcMethod(r *http.Request) string {
	if r.Method != http.MethodPost && r.URL.RawQuery == "" {
		return ""
	}
	clean := path.Clean(r.URL.Path)
	service := clean[:max(strings.LastIndexByte(clean, '/'), 0)]
	return clean[max(strings.LastIndexByte(service, '/'), 0):]
}

func (l *limiter) deny(w http.ResponseWriter, r *http.Request, d *gateway.Denial) {
	d.SetHeaders(w.Header())
	denial := Denial{Status: d.Status, Code: d.Code, Message: d.Message, Decision: d.Decision}
	httpbody.Refuse(w, r, func() {
		if l.options.Deny != nil {
			l.options.Deny(w, r, denial)
		} else {
			denial.ServeHTTP(w, r)
		}
	})
}

// A Denial is the answer to a request that the middleware refuses.
type Denial struct {
	// Status is 429 over a limit, 401 without a key, 400 for a malformed key or
	// cost, 408 or 413 for a body that a rule could not read, 503 when failing closed,
	// and 500 for a rule that cannot be applied.
	Status int
	// Code is for programs, as "rate_limit_exceeded" is, and Message for people.
	Code, Message string
	// Decision has only its Rule if the request was refused before the node saw it.
	Decision node.Decision
}

// ServeHTTP writes the status, and the code and message as JSON.
func (d Denial) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	body := gateway.Body(d.Code, d.Message)
	w.Header().Set("Content-Type", "application/json")
	if w.Header()["Content-Encoding"] == nil { // else an outer middleware will compress the body
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(d.Status)
	_, _ = w.Write(body) // fails only if the client has gone
}
