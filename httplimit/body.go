package httplimit

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/weir/weir/internal/gateway"
)

const (
	defaultMaxParsedBodyBytes = 1 << 20
	// Bodies that are still arriving share room for roomInBodies of the largest size, so slow
	// uploads cannot fill memory. The first smallBodyBytes of each are not counted, so those
	// uploads cannot keep a login out either.
	roomInBodies   = 64
	smallBodyBytes = 16 << 10
)

var errNoRoom = errors.New("too many large bodies are arriving")

// A bodyReader reads bodies into memory for body: sources.
type bodyReader struct {
	limit    int64
	arriving atomic.Int64 // bytes
}

func newBodyReader(limit int64) *bodyReader {
	return &bodyReader{limit: cmp.Or(max(limit, 0), defaultMaxParsedBodyBytes)}
}

// read returns a whole body. Whatever happens, it leaves the request with a Body that gives
// the same bytes and the same error, because a shadow rule refuses nothing.
func (b *bodyReader) read(r *http.Request) ([]byte, *gateway.Denial) {
	if r.ContentLength > b.limit {
		return nil, tooLarge(b.limit)
	}
	arrival := &arrival{reader: b, body: r.Body}
	data, err := io.ReadAll(arrival)
	b.arriving.Add(-arrival.counted)
	r.Body = &replayedBody{start: *bytes.NewBuffer(data), err: arrival.err, ReadCloser: r.Body}
	switch {
	case err != nil:
		return nil, unreadable(err)
	case len(data) == 0 && (r.ContentLength > 0 || len(r.PostForm) > 0):
		return nil, &gateway.Denial{
			Status: http.StatusInternalServerError, Code: "rate_limiter_misconfigured",
			Message: "Another handler read the request's body before the rate limiter, and left no copy.",
		}
	}
	return data, nil
}

// An arrival holds one body to its reader's bounds.
type arrival struct {
	reader        *bodyReader
	body          io.Reader
	size, counted int64
	err           error // the body's own
}

func (a *arrival) Read(p []byte) (n int, _ error) {
	n, a.err = a.body.Read(p[:min(len(p), smallBodyBytes)])
	if a.size += int64(n); a.size > a.reader.limit {
		return n, &http.MaxBytesError{Limit: a.reader.limit}
	}
	if a.size > smallBodyBytes {
		if a.counted += int64(n); a.reader.arriving.Add(int64(n))/roomInBodies > a.reader.limit {
			return n, errNoRoom
		}
	}
	return n, a.err
}

// A replayedBody is a body whose start has been read already.
type replayedBody struct {
	start bytes.Buffer
	err   error // what came after the start, or nil if there is more to read
	io.ReadCloser
}

func (b *replayedBody) Read(p []byte) (int, error) {
	if b.start.Len() > 0 {
		return b.start.Read(p)
	}
	if b.start = (bytes.Buffer{}); b.err != nil { // a long response need not keep the memory
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

func tooLarge(limit int64) *gateway.Denial {
	return &gateway.Denial{
		Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
		Message: "The request's body may have " + strconv.FormatInt(limit, 10) + " bytes at most.",
	}
}

func unreadable(err error) *gateway.Denial {
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(over.Limit)
	}
	switch {
	case errors.Is(err, errNoRoom):
		return gateway.Unavailable("Too many large requests are arriving.")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &gateway.Denial{Status: http.StatusRequestTimeout, Code: "request_timeout", Message: "The request's body came too slowly."}
	}
	return &gateway.Denial{Status: http.StatusBadRequest, Code: "invalid_request", Message: "The request's body is cut short or malformed."}
}
