package server

import (
	"errors"
	"io"
	"maps"
	"net/http"
)

// passTrailer has a request to the upstream end with the client's trailer. ReverseProxy
// would copy the trailer before it has arrived.
func passTrailer(out *http.Request) {
	body := bodyOf(out)
	if body == nil || out.ContentLength >= 0 && len(body.announced) == 0 {
		return
	}
	out.ContentLength = -1 // HTTP/2 can have both a length and a trailer, but HTTP/1 cannot
	out.Trailer = http.Header{}
	maps.Copy(out.Trailer, body.announced)
	out.Body = &trailedBody{out.Body, body.source, out.Trailer}
}

// A trailedBody copies a request's trailer when the body ends.
type trailedBody struct {
	io.ReadCloser
	from *http.Request
	to   http.Header
}

func (b *trailedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		maps.Copy(b.to, b.from.Trailer)
	}
	return n, err
}
