package httplimit

import (
	"context"
	"io"
	"net/http"
)

// releaseAtEnd has release called when a response ends: when its body has been read
// to the end, fails or is closed, or when the request's context ends.
func releaseAtEnd(ctx context.Context, response *http.Response, release func()) {
	switch conn, writable := response.Body.(io.ReadWriteCloser); {
	case response.Body == nil || response.Body == http.NoBody:
		release()
	case writable: // an upgraded connection, which outlives the context
		response.Body = upgradedBody{&watchedBody{conn, release}, conn}
	default:
		stop := context.AfterFunc(ctx, release)
		response.Body = &watchedBody{response.Body, func() { stop(); release() }}
	}
}

type watchedBody struct {
	body  io.ReadCloser
	ended func() // may be called more than once
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.ended()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.ended()
	return b.body.Close()
}

type upgradedBody struct {
	*watchedBody
	conn io.Writer
}

func (b upgradedBody) Write(p []byte) (int, error) { return b.conn.Write(p) }

// CloseWrite lets httputil.ReverseProxy pass on a half-close.
func (b upgradedBody) CloseWrite() error { return closeWrite(b.conn) }

func closeWrite(w io.Writer) error {
	if conn, ok := w.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
