// Package httpbody reads the bodies of HTTP/1 requests that no handler is reading,
// because net/http treats a client badly until somebody does. HTTP/2 needs neither part.
package httpbody

import (
	"io"
	"net/http"
	"time"
)

const (
	// net/http itself discards an unread body of less than this, unless the
	// connection is to be closed.
	serverDiscards = 256 << 10

	lingerBytes   = 64 << 20
	lingerTime    = 30 * time.Second
	lingerSilence = 5 * time.Second
)

// Refuse calls answer, and then discards the request's body, within the bounds above.
// Many clients send a whole upload before they read. If the connection closed under
// them, they would get a broken pipe and never see the answer.
func Refuse(w http.ResponseWriter, r *http.Request, answer func()) {
	conn := http.NewResponseController(w)
	// Without a deadline, a silent client could hold the handler for ever.
	if !needsLinger(r) || conn.SetReadDeadline(time.Now().Add(lingerSilence)) != nil {
		answer()
		return
	}
	w.Header().Set("Connection", "close") // the body may not be read to its end
	answer()
	if w.Header().Get("Content-Length") != "" {
		_ = conn.Flush() // the answer is whole, so a client that reads early can stop sending
	} else if r.Header["Expect"] != nil {
		return // the client waits for the answer's end, and sends nothing
	}
	Discard(r.Body, conn.SetReadDeadline)
}

// Discard reads what a client is still sending, within the bounds above.
func Discard(upload io.Reader, setDeadline func(time.Time) error) {
	buffer, end := make([]byte, 32<<10), time.Now().Add(lingerTime)
	for left := lingerBytes; left > 0 && time.Now().Before(end); {
		_ = setDeadline(time.Now().Add(lingerSilence)) // if this fails, so does the read
		n, err := upload.Read(buffer)
		if left -= n; err != nil {
			return
		}
	}
}

func needsLinger(r *http.Request) bool {
	if !hasHTTP1Body(r) || r.ContentLength > lingerBytes {
		return false
	}
	return r.ContentLength < 0 || r.ContentLength >= serverDiscards || r.Close || r.Header["Expect"] != nil
}

func hasHTTP1Body(r *http.Request) bool {
	return r.ContentLength != 0 && r.ProtoMajor == 1 && r.Body != nil
}
