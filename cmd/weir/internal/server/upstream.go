package server

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
)

func dialUpstream(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: upstreamDialTimeout}).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &upstreamConn{Conn: conn}, nil
}

// An upstreamConn leaves it to Read to report that the upstream has hung up. An upstream
// may refuse an upload and close at once, and http.Transport would drop that answer for
// the error of the next write.
type upstreamConn struct {
	net.Conn
	reset atomic.Bool // the system tells only one call of a reset, and that was a Write
}

func (c *upstreamConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	switch {
	case errors.Is(err, syscall.ECONNRESET):
		c.reset.Store(true)
	case !errors.Is(err, syscall.EPIPE):
		return n, err
	}
	return len(p), nil
}

func (c *upstreamConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) && c.reset.Load() { // or a response that ends with the connection would look whole
		err = syscall.ECONNRESET
	}
	return n, err
}

// CloseWrite lets ReverseProxy pass on a half-close after an upgrade.
func (c *upstreamConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
