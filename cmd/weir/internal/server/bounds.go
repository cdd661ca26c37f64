package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	maxHeaderBytes = 32 << 10
	// idleTimeout outlasts that of the usual proxies in front, so that they close first.
	idleTimeout = 150 * time.Second
	// bodyStep is how much of a body must arrive in each read timeout.
	bodyStep = 1 << 10
)

// boundStreamWrites does for HTTP/2 what clientConn does for a connection. There a
// client can stop reading one response, and still take all that is written to the socket.
func boundStreamWrites(next http.Handler, timeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 1 {
			next.ServeHTTP(w, r)
			return
		}
		stream := &stallStream{w, http.NewResponseController(w), timeout}
		body := &streamBody{ReadCloser: r.Body}
		defer body.stop()
		r.Body = body
		next.ServeHTTP(stream, r)
		stream.setDeadline() // for what net/http still has to write
	})
}

// A streamBody is the body of an HTTP/2 request, which the proxy's transport may still be
// reading when the handler returns. If such a read overlaps the response's last frame,
// net/http can panic, and every stream on the connection is lost.
type streamBody struct {
	io.ReadCloser
	reading sync.Mutex
}

func (b *streamBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	return b.ReadCloser.Read(p)
}

// stop makes reads fail, and waits for the one under way.
func (b *streamBody) stop() {
	_ = b.Close() // never fails
	b.reading.Lock()
	defer b.reading.Unlock()
}

type stallStream struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
}

func (s *stallStream) Write(p []byte) (int, error) {
	s.setDeadline()
	defer s.clearDeadline()
	return s.ResponseWriter.Write(p)
}

func (s *stallStream) FlushError() error {
	s.setDeadline()
	defer s.clearDeadline()
	return s.control.Flush()
}

func (s *stallStream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// HTTP/2 streams always take a deadline.
func (s *stallStream) setDeadline()   { _ = s.control.SetWriteDeadline(time.Now().Add(s.timeout)) }
func (s *stallStream) clearDeadline() { _ = s.control.SetWriteDeadline(time.Time{}) }

// paceBodies holds request bodies to a pace of bodyStep in each timeout. Time in which
// nobody asks for the body, as in a rule's queue, is not held against the client.
func paceBodies(next http.Handler, timeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 || isGRPC(r) { // a gRPC stream may be silent, as a WebSocket may
			next.ServeHTTP(w, r)
			return
		}
		body := &pacedBody{ReadCloser: r.Body, conn: http.NewResponseController(w), timeout: timeout, stream: r.ProtoMajor > 1}
		if !body.stream { // net/http reads what the handler leaves of a body, and would wait for ever
			body.setDeadline(time.Now().Add(timeout))
		}
		defer func() {
			if body.finish(nil); body.lastOnConn {
				connOf(r).abandonBody()
			}
		}()
		paced := r.WithContext(context.WithValue(r.Context(), bodyKey{}, body))
		paced.Body = body
		body.source, body.announced, paced.Trailer = r, r.Trailer.Clone(), nil
		next.ServeHTTP(w, paced)
	})
}

// bodyKey finds a request's pacedBody in its context.
type bodyKey struct{}

// bodyOf returns nil for a request whose body is empty or not paced.
func bodyOf(r *http.Request) *pacedBody {
	body, _ := r.Context().Value(bodyKey{}).(*pacedBody)
	return body
}

type pacedBody struct {
	io.ReadCloser
	conn    *http.ResponseController
	timeout time.Duration
	stream  bool // of HTTP/2, where a deadline strikes even if nobody is reading

	// source is net/http's own request, whose Trailer it fills in during the last Read.
	// Until then, only the copy in announced is safe to look at.
	source    *http.Request
	announced http.Header

	// lastOnConn says that the response began before the body's end, and announced that
	// the connection will close. Only the handler touches it.
	lastOnConn bool

	// The step so far. Only the reader touches these.
	bytes  int
	waited time.Duration

	// The proxy's transport may still read after the handler has returned, when the
	// connection's deadline belongs to the next request.
	mu       sync.Mutex
	finished bool
	err      error
}

func (b *pacedBody) Read(p []byte) (int, error) {
	start := time.Now()
	b.setDeadline(start.Add(b.timeout - b.waited))
	n, err := b.ReadCloser.Read(p)
	if b.stream {
		b.setDeadline(time.Time{})
	}
	b.bytes, b.waited = b.bytes+n, b.waited+time.Since(start)
	if b.bytes >= bodyStep {
		b.bytes, b.waited = 0, 0
	}
	if err != nil {
		b.finish(err)
	}
	return n, err
}

func (b *pacedBody) setDeadline(t time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.finished {
		_ = b.conn.SetReadDeadline(t) // if this fails, so does the read
	}
}

func (b *pacedBody) finish(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.finished {
		b.finished, b.err = true, err
	}
}

// closeIfUnread makes the response the last on its HTTP/1 connection, unless the whole
// body has been read. In full duplex, net/http would otherwise take what is left of the
// body for the next request.
func (b *pacedBody) closeIfUnread(response http.Header) {
	if b == nil || b.stream {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lastOnConn = !errors.Is(b.err, io.EOF); b.lastOnConn {
		response.Set("Connection", "close")
	}
}

// fault returns the refusal for a body that could not be read, if there is one.
func (b *pacedBody) fault() (refusal, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.err == nil || errors.Is(b.err, io.EOF):
		return refusal{}, false
	case errors.Is(b.err, os.ErrDeadlineExceeded):
		return refusal{http.StatusRequestTimeout, "request_timeout", "The request's body came too slowly."}, true
	}
	return refusal{http.StatusBadRequest, "bad_request", "The request's body is malformed."}, true
}
