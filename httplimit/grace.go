package httplimit

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/usage"
)

// gracePeriod is how long a handler goes on after its client has gone, if the response
// gives the request's cost. The usage comes last, just after all that a client wants.
const gracePeriod = time.Second

// A grace hides a hang-up from a handler for gracePeriod, so that the response can reach
// its usage. It does not extend a deadline.
type grace struct {
	client  context.Context
	handler context.Context

	cancel context.CancelCauseFunc // of handler
	start  sync.Once
	ended  chan struct{} // closed when the handler has returned
	failed bool          // a write has failed
}

func newGrace(client context.Context) *grace {
	g := &grace{client: client, ended: make(chan struct{})}
	g.handler, g.cancel = context.WithCancelCause(context.WithoutCancel(client))
	if deadline, ok := client.Deadline(); ok {
		var stop context.CancelFunc
		g.handler, stop = context.WithDeadline(g.handler, deadline)
		context.AfterFunc(g.handler, stop)
	}
	context.AfterFunc(client, g.begin)
	return g
}

// begin starts the period, once.
func (g *grace) begin() {
	g.start.Do(func() {
		go func() {
			select {
			case <-g.ended:
			case <-time.After(gracePeriod):
			}
			g.cancel(context.Cause(g.client))
		}()
	})
}

// hides reports whether the handler is to be spared a write's error. A nil grace hides none.
func (g *grace) hides(err error) bool {
	handlersFault := errors.Is(err, http.ErrBodyNotAllowed) || errors.Is(err, http.ErrContentLength) || errors.Is(err, http.ErrHijacked)
	if g == nil || err == nil || handlersFault {
		return false
	}
	g.failed = true
	g.begin()
	return g.handler.Err() == nil
}

// end is called when the handler has returned or panicked.
func (g *grace) end(returned bool) usage.Ending {
	defer close(g.ended)
	switch {
	case !returned || g.handler.Err() != nil:
		return usage.Cut
	case g.failed || g.client.Err() != nil:
		return usage.Abandoned
	}
	return usage.Returned
}
