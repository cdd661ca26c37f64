package syncer

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// errClosedWhileIdle means that no byte of a request was sent. It wraps io.EOF so
// that go-redis retries the application's own commands, as it would have anyway.
var errClosedWhileIdle = fmt.Errorf("the server had closed the idle connection: %w", io.EOF)

// A checkedConn is a TLS connection that refuses to start a request once the
// server has closed it.
//
// go-redis makes that check only without TLS. With TLS it writes the request and
// then reads EOF, which looks just like a lost reply: the script may have run, so
// the batch must fail, and requests fall back.
type checkedConn struct {
	*tls.Conn
	idle atomic.Bool // nothing has been written since the last read
}

func (c *checkedConn) Read(p []byte) (int, error) {
	c.idle.Store(true)
	return c.Conn.Read(p)
}

func (c *checkedConn) Write(p []byte) (int, error) {
	if c.idle.Swap(false) && closedByPeer(c.NetConn()) {
		return 0, errClosedWhileIdle
	}
	return c.Conn.Write(p)
}

// checkTLSConnections makes each TLS connection that client opens from now on a checkedConn.
func checkTLSConnections(client pooledClient) { client.AddHook(checkingHook{}) }

type checkingHook struct{}

func (checkingHook) DialHook(dial redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if encrypted, ok := conn.(*tls.Conn); ok && err == nil {
			return &checkedConn{Conn: encrypted}, nil
		}
		return conn, err
	}
}

func (checkingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (checkingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
