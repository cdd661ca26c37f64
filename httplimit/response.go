package httplimit

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/felixge/httpsnoop"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/usage"
)

// A response follows a handler's answer, for rules whose charge depends on it.
type response struct {
	*limiter
	ctx *gateway.Context
	w   http.ResponseWriter

	client context.Context // ends when the client hangs up, which ctx may hide
	grace  *grace          // nil unless the response gives a cost

	continues bool // the request has an Expect header
	refunds   bool // a rule has a count
	// outerCoding says that a middleware around this one has announced that it will
	// compress the body, which therefore passes here as it was written.
	outerCoding bool
	meter       usage.Meter

	status  int         // zero until the final status is written
	counted atomic.Bool // the rules with a count have heard the status
	ended   bool
}

// watch returns nil if nothing needs to see the response. It may replace r.Header, and
// the context inside ctx.
func (l *limiter) watch(ctx *gateway.Context, w http.ResponseWriter, r *http.Request) *response {
	continues, refunds := r.Header["Expect"] != nil, !l.options.CountAll && ctx.Ticket.NeedsStatus()
	if !continues && !refunds && !ctx.Ticket.NeedsUsage() {
		return nil
	}
	resp := &response{limiter: l, ctx: ctx, w: w, client: ctx.Context, continues: continues, refunds: refunds}
	if ctx.Ticket.NeedsUsage() {
		resp.grace = newGrace(resp.client)
		ctx.Context = resp.grace.handler
	}
	for rule := range ctx.Ticket.Metered {
		resp.meter.Want(rule.SettleFrom)
	}
	if resp.meter.ReadsBody() {
		resp.outerCoding = w.Header()["Content-Encoding"] != nil
		if codings, narrowed := usage.ReadableCodings(r.Header["Accept-Encoding"]); narrowed {
			r.Header = r.Header.Clone()
			r.Header.Set("Accept-Encoding", codings)
		}
	}
	return resp
}

// writer returns the handler's ResponseWriter, which can do all that the real one can.
// It goes on working after the handler has returned, which is when echo writes an error.
func (resp *response) writer() http.ResponseWriter {
	return httpsnoop.Wrap(resp.w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			if _, postpones := resp.w.(ginWriter); postpones {
				return next
			}
			return func(status int) { resp.begin(status); next(status) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) { return resp.write(next, p) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				if resp.begin(impliedStatus(resp.w)); resp.grace == nil {
					return next(src)
				}
				return io.Copy(writerFunc(func(p []byte) (int, error) { return resp.write(resp.w.Write, p) }), src)
			}
		},
		FlushError: func(next httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error {
				resp.begin(impliedStatus(resp.w))
				if err := next(); !resp.grace.hides(err) {
					return err
				}
				return nil
			}
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { resp.begin(impliedStatus(resp.w)); next() }
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) { resp.begin(http.StatusSwitchingProtocols); return next() }
		},
	})
}

func (resp *response) write(next httpsnoop.WriteFunc, p []byte) (int, error) {
	resp.begin(impliedStatus(resp.w))
	_, _ = resp.meter.Write(p) // first, so that usage counts even if the client has gone
	if n, err := next(p); !resp.grace.hides(err) {
		return n, err
	}
	return len(p), nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// begin acts on the final status, once, before the client can see it.
func (resp *response) begin(status int) {
	if resp.status != 0 || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	resp.status = status
	header := resp.w.Header()
	if resp.continues { // httputil.ReverseProxy clears the headers with its 100 Continue
		resp.ctx.Ticket.SetHeaders(header)
	}
	switch {
	case resp.ended: // nothing would close the meter
	case resp.outerCoding:
		resp.meter.Begin(http.Header{"Content-Type": header["Content-Type"]})
	default:
		resp.meter.Begin(header)
	}
	if resp.refunds && (status != http.StatusOK || !isRPCStream(header)) {
		resp.count(status)
	}
}

func (resp *response) count(status int) {
	resp.counted.Store(true)
	if resp.client.Err() == nil { // hanging up earns no refund, whatever status comes of it
		resp.ctx.Ticket.Finish(status)
	}
}

// end runs when the handler has returned or panicked.
func (resp *response) end(returned bool) {
	resp.ended = true
	resp.meter.Close()
	if resp.refunds && returned && !resp.counted.Load() {
		resp.countUnwritten()
	}
	if resp.grace != nil {
		resp.settle(resp.grace.end(returned))
	}
}

// settle charges the usage that was seen. One that may not be all never lowers the estimate.
func (resp *response) settle(ending usage.Ending) {
	for rule, reservation := range resp.ctx.Ticket.Metered {
		switch cost := resp.meter.Cost(rule.SettleFrom, resp.w.Header(), ending); {
		case cost.Found && (!cost.Partial || cost.Amount > reservation.Estimate()):
			reservation.Settle(cost.Amount)
		case !cost.Found && ending == usage.Returned && resp.status <= http.StatusOK: // zero if a framework wrote past the middleware
			resp.noUsage.Do(func() {
				resp.logger.Warn("a response had nothing that settle_from names, so its estimate stays charged", "rule", rule.Name)
			})
		}
	}
}

// countUnwritten looks for a status that did not pass through WriteHeader. A request
// whose status stays unknown stays charged.
func (resp *response) countUnwritten() {
	status, known := rpcStatus(resp.w.Header())
	if !isRPCStream(resp.w.Header()) {
		status, known = silentStatus(resp.w)
	}
	if known {
		resp.count(status)
		return
	}
	context.AfterFunc(resp.client, func() { // by then, the framework has had its turn to write one
		if !resp.counted.Load() {
			resp.noStatus.Do(func() {
				resp.logger.Warn("the status of a response was not seen, so it stays charged whatever a rule's count says")
			})
		}
	})
}
