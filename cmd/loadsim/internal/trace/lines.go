package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	gzipMagic = "\x1f\x8b"
	// Files that were concatenated have byte order marks in the middle.
	byteOrderMark = "\ufeff"
	readBytes     = 256 << 10
)

type limits struct {
	lines int // below the header
	bytes int64
	text  int // bytes of memory for distinct keys and values
}

func (l limits) tooManyLines() error {
	return fmt.Errorf("the file has more than %s lines: replay a part of it", humanize.Comma(int64(l.lines)))
}

func (l limits) tooManyBytes() error {
	return fmt.Errorf("the file holds more than %s bytes: replay a part of it", humanize.Comma(l.bytes))
}

type line struct {
	number int
	text   string
}

// lines yields the lines that are not blank, with lookahead. A failure ends
// them early and is kept in err.
type lines struct {
	scanner    *bufio.Scanner // of blocks; nil if all the lines are in ahead
	block      string         // whole lines, which share one allocation
	budget     *io.LimitedReader
	limits     limits
	headerLine int
	unwrappers []*unwrapper
	ahead      []line
	scanned    int
	err        error
}

func openLines(r io.Reader, bounds limits) (*lines, error) {
	buffered := bufio.NewReader(r) // small, so that the scanner's reads go past it
	magic, err := buffered.Peek(len(gzipMagic))
	plain := len(magic) > 0 && magic[0] < utf8.RuneSelf // no byte order mark starts so
	r = buffered
	if string(magic) == gzipMagic {
		plain = false
		r, err = gzip.NewReader(buffered)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot read the file: %w", err)
	}
	budget := &io.LimitedReader{R: r, N: bounds.bytes + 1}
	if r = budget; !plain {
		r = transform.NewReader(budget, unicode.BOMOverride(transform.Nop))
	}
	scanner := bufio.NewScanner(r)
	scanner.Buffer(make([]byte, readBytes), MaxLineBytes+len("\r\n"))
	scanner.Split(splitBlocks)
	return &lines{scanner: scanner, budget: budget, limits: bounds, headerLine: sampleLines}, nil
}

// countLines counts the line feeds of a plain file without moving its reader, so
// that one too large is refused before it is parsed. It returns zero for
// anything else, whose size shows only as it is read.
func countLines(r io.Reader, bounds limits) (n int, err error) {
	file, ok := r.(io.ReaderAt)
	if !ok {
		return 0, nil
	}
	buffer := make([]byte, readBytes)
	if size, _ := file.ReadAt(buffer[:1], bounds.bytes); size > 0 {
		return 0, bounds.tooManyBytes()
	}
	for offset := int64(0); n <= bounds.lines+sampleLines; offset += readBytes {
		size, _ := file.ReadAt(buffer, offset) // the parser will meet any failure, and name its line
		// In UTF-16, which these two bytes mark, other characters hold the byte of a line feed.
		if offset == 0 && (bytes.HasPrefix(buffer, []byte(gzipMagic)) || buffer[0] >= 0xfe) {
			break
		}
		if n += bytes.Count(buffer[:size], []byte{'\n'}); size < readBytes {
			break
		}
	}
	return n, nil
}

// peek returns the next n lines, or as many as there are.
func (l *lines) peek(n int) []line {
	for len(l.ahead) < n {
		next, ok := l.scan()
		if !ok {
			break
		}
		l.ahead = append(l.ahead, next)
	}
	return l.ahead[:min(n, len(l.ahead))]
}

// drop consumes n lines that peek has returned.
func (l *lines) drop(n int) { l.ahead = l.ahead[n:] }

func (l *lines) next() (line, bool) {
	if len(l.ahead) == 0 {
		return l.scan()
	}
	defer l.drop(1)
	return l.ahead[0], true
}

// unwrap takes a wrapper off all the lines that are yet to be consumed.
func (l *lines) unwrap(w wrapper) {
	u := &unwrapper{wrapper: w}
	l.ahead, l.unwrappers = u.takeAll(l.ahead), append(l.unwrappers, u)
}

func (l *lines) scan() (line, bool) {
	for l.err == nil && (l.block != "" || l.refill()) {
		l.scanned++
		next := line{number: l.scanned}
		next.text, l.block, _ = strings.Cut(l.block, "\n")
		next.text = strings.TrimPrefix(next.text, byteOrderMark)
		switch {
		case l.scanned > l.limits.lines+l.headerLine:
			l.err = l.limits.tooManyLines()
		case len(next.text) > MaxLineBytes:
			l.err = tooLong(l.scanned)
		}
		ok := l.err == nil && strings.TrimSpace(next.text) != ""
		for i := 0; ok && i < len(l.unwrappers); i++ {
			next, ok = l.unwrappers[i].take(next)
		}
		if ok {
			return next, true
		}
	}
	return line{}, false
}

func tooLong(line int) error {
	return fmt.Errorf("line %d is longer than %d bytes: want one request on each line", line, MaxLineBytes)
}

func (l *lines) refill() bool {
	if l.scanner == nil {
		return false
	}
	more := l.scanner.Scan()
	switch err := l.scanner.Err(); {
	case l.budget.N == 0:
		l.err = l.limits.tooManyBytes()
	case errors.Is(err, bufio.ErrTooLong):
		l.err = tooLong(l.scanned + 1)
	case err != nil:
		l.err = fmt.Errorf("cannot read the file from line %d on: %w", l.scanned+1, err)
	}
	if l.block = l.scanner.Text(); strings.Contains(l.block, "\r") {
		l.block = strings.ReplaceAll(strings.ReplaceAll(l.block, "\r\n", "\n"), "\r", "\n")
	}
	return more && l.err == nil
}

// splitBlocks is a bufio.SplitFunc for as many whole lines as have been read.
// They end with LF, CRLF or a lone CR.
func splitBlocks(data []byte, atEOF bool) (advance int, token []byte, err error) {
	switch beforeLast := data[:max(0, len(data)-1)]; {
	case atEOF:
		advance = len(data)
	case bytes.IndexByte(data, '\n') >= 0:
		advance = bytes.LastIndexByte(data, '\n') + 1
	case bytes.IndexByte(beforeLast, '\r') >= 0:
		advance = bytes.LastIndexByte(beforeLast, '\r') + 1
	}
	if advance == 0 {
		return 0, nil, nil
	}
	return advance, data[:advance], nil
}
