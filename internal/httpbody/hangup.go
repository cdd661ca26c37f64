package httpbody

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readAheadBytes = 256 << 10
	// readAheadAfter spares the requests that wait only for one answer from Redis.
	readAheadAfter = 2 * time.Millisecond
)

// A HangUpWatch lets a request that waits in a queue notice that its client has gone.
//
// net/http watches a connection only once the body has been read to its end. So when
// something waits on the watch's Done channel, the watch reads a small body into memory.
// A request that never waits is not touched.
type HangUpWatch struct {
	context.Context
	request *http.Request
	arm     sync.Once
	timer   *time.Timer
	body    *readAhead
}

// Start returns the context to wait with. It is not to be used after Stop.
func (h *HangUpWatch) Start(r *http.Request) context.Context {
	if !hasHTTP1Body(r) || r.ContentLength > readAheadBytes {
		return r.Context()
	}
	h.Context, h.request = r.Context(), r
	return h
}

// Done is the request's own, and starts the reading.
func (h *HangUpWatch) Done() <-chan struct{} {
	h.arm.Do(func() {
		h.body = &readAhead{ReadCloser: h.request.Body, stopped: make(chan struct{})}
		h.timer = time.AfterFunc(readAheadAfter, h.body.fill)
	})
	return h.Context.Done()
}

// Stop ends the reading, and leaves the request with a Body that has all that the client
// sent. It reports whether the client hung up meanwhile.
func (h *HangUpWatch) Stop() (hungUp bool) {
	h.arm.Do(func() {})
	if h.timer == nil || h.timer.Stop() {
		return false
	}
	h.body.stop.Store(true)
	h.request.Body = h.body
	return h.Err() != nil
}

// A readAhead is a body whose start is read in the background.
type readAhead struct {
	io.ReadCloser
	stop    atomic.Bool
	stopped chan struct{} // closed when fill has let go of the fields below

	start bytes.Buffer
	err   error
}

func (b *readAhead) fill() {
	defer close(b.stopped)
	piece := make([]byte, 4<<10)
	for b.err == nil && b.start.Len() <= readAheadBytes && !b.stop.Load() {
		var n int
		n, b.err = b.ReadCloser.Read(piece)
		b.start.Write(piece[:n])
	}
}

func (b *readAhead) Read(p []byte) (int, error) {
	<-b.stopped
	switch {
	case b.start.Len() > 0:
		return b.start.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
