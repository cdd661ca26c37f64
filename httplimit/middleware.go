package httplimit

import (
	"net/http"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/node"
)

// Middleware limits requests by n's policy, and follows it through reloads.
//
// A rule that needs something which options lacks is logged, once for each policy,
// and its requests get 500. Options.Check finds such a rule beforehand.
func Middleware(n *node.Node, options Options) func(http.Handler) http.Handler {
	gate := gateway.New(n, options.protocol(), options.Logger)
	return func(next http.Handler) http.Handler { return &limiter{gate, options, next} }
}

type limiter struct {
	gate    *gateway.Gate[*http.Request]
	options Options
	next    http.Handler
}

func (l *limiter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx := &gateway.Context{Context: r.Context()}
	target := gateway.Target{Host: r.Host, Method: r.Method, Path: r.URL.Path}
	if denial := l.gate.Admit(ctx.Context, r, target, &ctx.Ticket); denial != nil {
		l.deny(w, r, denial)
		return
	}
	if ctx.Ticket.Empty() {
		l.next.ServeHTTP(w, r)
		return
	}
	gateway.SetHeaders(w.Header(), &ctx.Ticket.Decision)
	r = r.WithContext(ctx)
	refunds := !l.options.CountAll && ctx.Ticket.NeedsStatus()
	continues := r.Header["Expect"] != nil
	if !refunds && !continues {
		l.next.ServeHTTP(w, r)
		return
	}
	serveWatched(l.next, w, r, func(status int) {
		if continues { // httputil.ReverseProxy clears the headers with its 100 Continue
			gateway.SetHeaders(w.Header(), &ctx.Ticket.Decision)
		}
		if refunds && ctx.Err() == nil { // hanging up earns no refund, whatever status comes of it
			ctx.Ticket.Finish(status)
		}
	})
}

func (l *limiter) deny(w http.ResponseWriter, r *http.Request, d *gateway.Denial) {
	d.SetHeaders(w.Header())
	denial := Denial{Status: d.Status, Code: d.Code, Message: d.Message, Decision: d.Decision}
	if l.options.Deny != nil {
		l.options.Deny(w, r, denial)
		return
	}
	denial.ServeHTTP(w, r)
}

// A Denial is the answer to a request that the middleware refuses.
type Denial struct {
	// Status is 429 over a limit, 401 without a key, 400 for a malformed key or
	// cost, 503 when failing closed, and 500 for a rule that cannot be applied.
	Status int
	// Code is for programs, as "rate_limit_exceeded" is, and Message for people.
	Code, Message string
	// Decision has only its Rule if the request was refused before the node saw it.
	Decision node.Decision
}

// ServeHTTP writes the status, and the code and message as JSON.
func (d Denial) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(d.Status)
	_, _ = w.Write(gateway.Body(d.Code, d.Message)) // fails only if the client has gone
}
