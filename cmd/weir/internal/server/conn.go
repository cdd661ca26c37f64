package server

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/httpbody"
)

// clientListener accepts clientConns.
type clientListener struct {
	*net.TCPListener
	writeTimeout time.Duration
}

func (l clientListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &clientConn{Conn: conn, tcp: conn, writeTimeout: l.writeTimeout}, nil
}

// A clientConn is a client's connection. Its writes fail once the client stops reading,
// where a deadline for the whole response would cut off streams.
type clientConn struct {
	net.Conn // not the TCPConn, whose ReadFrom would go around Write
	tcp      *net.TCPConn

	writeTimeout time.Duration
	abandoned    atomic.Bool // the client may be sending a body that nobody wants
}

// connKey finds a request's clientConn in its context.
type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

func connOf(r *http.Request) *clientConn { return r.Context().Value(connKey{}).(*clientConn) }

func (c *clientConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.writeTimeout)) // if this fails, so does the write
	return c.Conn.Write(p)
}

// abandonBody keeps net/http from waiting for the rest of a request's body, and leaves
// that to Close.
func (c *clientConn) abandonBody() { c.abandoned.Store(true) }

func (c *clientConn) Read(p []byte) (int, error) {
	if c.abandoned.Load() {
		return 0, net.ErrClosed
	}
	return c.Conn.Read(p)
}

func (c *clientConn) CloseWrite() error { return c.tcp.CloseWrite() }

// Close first discards the rest of an abandoned body, in the background. A client that
// sends all before it reads would otherwise get a reset, and never see its answer.
func (c *clientConn) Close() error {
	if !c.abandoned.Load() {
		return c.Conn.Close()
	}
	go func() {
		defer c.Conn.Close()
		httpbody.Discard(c.Conn, c.SetReadDeadline)
	}()
	return c.CloseWrite()
}

// resetIfCut resets the connection of an HTTP/1.0 client, as nginx is by default, if the
// response is cut off. That protocol has no chunks, so a plain close would pass for the end.
func resetIfCut(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoAtLeast(1, 1) {
			next.ServeHTTP(w, r)
			return
		}
		tcp, whole := connOf(r).tcp, false
		_ = tcp.SetLinger(0) // from now on, so that it holds if the process ends too
		defer func() {
			if !whole {
				_ = tcp.Close()
			}
		}()
		next.ServeHTTP(w, r)
		whole = tcp.SetLinger(-1) == nil
	})
}
