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
	// The last read fills in r.Trailer, which the handler might be looking at by then.
	if !hasHTTP1Body(r) || r.ContentLength > readAheadBytes || r.Trailer != nil {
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
	stopped chan struct{} // closed when fill has returned

	mu    sync.Mutex
	start bytes.Buffer
	err   error // to be read once stopped is closed
}

func (b *readAhead) fill() {
	defer close(b.stopped)
	piece := make([]byte, 4<<10)
	for total := 0; b.err == nil && total <= readAheadBytes && !b.stop.Load(); {
		var n int
		n, b.err = b.ReadCloser.Read(piece)
		total += n
		b.mu.Lock()
		b.start.Write(piece[:n])
		b.mu.Unlock()
	}
}

// Read gives what has come without waiting for fill, since the client may send no more
// until it has an answer to that.
func (b *readAhead) Read(p []byte) (int, error) {
	if n := b.readStart(p); n > 0 {
		return n, nil
	}
	<-b.stopped
	if n := b.readStart(p); n > 0 || len(p) == 0 {
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

func (b *readAhead) readStart(p []byte) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return copy(p, b.start.Next(len(p)))
}
