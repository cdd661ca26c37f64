package httplimit

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/felixge/httpsnoop"
)

// A hold keeps a request's slots until its handler has returned, and any connection
// that it hijacked has ended. WebSocket handlers often return long before that.
type hold struct {
	release func()
	conns   atomic.Int32
}

// end is called for the handler, and for each connection. The last call releases.
func (h *hold) end() {
	if h.conns.Add(-1) < 0 {
		h.release()
	}
}

func (h *hold) writer(w http.ResponseWriter) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
		return func() (net.Conn, *bufio.ReadWriter, error) {
			conn, buffers, err := next()
			if err != nil {
				return conn, buffers, err
			}
			h.conns.Add(1)
			held := &heldConn{conn, sync.OnceFunc(h.end)}
			runtime.AddCleanup(held, func(ended func()) { ended() }, held.ended)
			return held, buffers, nil
		}
	}})
}

// A heldConn ends when it is closed, when its client hangs up, or when the program
// has dropped it.
type heldConn struct {
	net.Conn
	ended func()
}

func (c *heldConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.watch(err)
}

func (c *heldConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.watch(err)
}

func (c *heldConn) watch(err error) error {
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.ended()
	}
	return err
}

func (c *heldConn) Close() error {
	defer c.ended()
	return c.Conn.Close()
}

// CloseWrite lets httputil.ReverseProxy pass on a half-close.
func (c *heldConn) CloseWrite() error { return closeWrite(c.Conn) }

// NetConn returns the server's own connection, as that of a tls.Conn does.
func (c *heldConn) NetConn() net.Conn { return c.Conn }
