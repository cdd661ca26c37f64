package httplimit

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"
)

// serveWatched runs a handler, and reports its final status once, before the client
// can see it. A handler that panics first has none. The handler's ResponseWriter
// can do all that w can.
func serveWatched(h http.Handler, w http.ResponseWriter, r *http.Request, report func(status int)) {
	reported := false
	saw := func(status int) {
		if !reported && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
			reported = true
			report(status)
		}
	}
	h.ServeHTTP(httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) { saw(status); next(status) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { saw(http.StatusOK); return next(b) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) { saw(http.StatusOK); return next(src) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { saw(http.StatusOK); next() }
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) { saw(http.StatusSwitchingProtocols); return next() }
		},
	}), r)
	saw(http.StatusOK)
}
