package usage

import "bytes"

const (
	byteOrderMark = "\uFEFF"
	dataPrefix    = "data:"
	// maxLineStart holds the whole of any line that ends a stream.
	maxLineStart = 32
)

// events passes the data of server-sent events to a scanner, without holding a line.
type events struct {
	data *scanner

	start   []byte // the current line's first bytes
	inData  bool
	afterCR bool
}

func (e *events) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			e.readLine(rest)
			break
		}
		e.readLine(rest[:end])
		if crlf := e.afterCR && rest[end] == '\n'; !crlf {
			e.endLine()
		}
		e.afterCR, rest = rest[end] == '\r', rest[end+1:]
	}
	return len(p), nil
}

// readLine takes a piece of a line.
func (e *events) readLine(p []byte) {
	for ; len(p) > 0 && !e.inData && len(e.start) < len(dataPrefix); p = p[1:] {
		e.start = bytes.TrimPrefix(append(e.start, p[0]), []byte(byteOrderMark))
		e.inData, e.afterCR = string(e.start) == dataPrefix, false
	}
	e.start = append(e.start, p[:min(len(p), maxLineStart-len(e.start))]...)
	if e.inData {
		_, _ = e.data.Write(p) // never fails
	}
}

func (e *events) endLine() {
	name, value, _ := bytes.Cut(e.start, []byte(":"))
	switch value = bytes.TrimSpace(value); {
	case len(e.start) == 0: // an empty line ends the event
		e.data.restart()
	case string(name) == "event":
		e.data.progress.noteEvent(value)
	case e.inData && string(value) == "[DONE]":
		e.data.progress.reach(closed)
	}
	e.start, e.inData = e.start[:0], false
}
