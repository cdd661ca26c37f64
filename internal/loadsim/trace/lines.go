package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	gzipMagic = "\x1f\x8b"
	// Files that were concatenated have byte order marks in the middle.
	byteOrderMark = "\ufeff"
)

type limits struct {
	lines int
	bytes int64
}

type line struct {
	number int
	text   string
}

// lines yields the lines that are not blank, with lookahead. A failure ends
// them early and is kept in err.
type lines struct {
	scanner *bufio.Scanner // nil if all the lines are in ahead
	budget  *io.LimitedReader
	limits  limits
	ahead   []line
	scanned int
	err     error
}

func openLines(r io.Reader, bounds limits) (*lines, error) {
	buffered := bufio.NewReader(r)
	magic, err := buffered.Peek(len(gzipMagic))
	r = buffered
	if string(magic) == gzipMagic {
		r, err = gzip.NewReader(buffered)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot read the file: %w", err)
	}
	budget := &io.LimitedReader{R: r, N: bounds.bytes + 1}
	scanner := bufio.NewScanner(transform.NewReader(budget, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, MaxLineBytes+len("\r\n"))
	scanner.Split(splitLines)
	return &lines{scanner: scanner, budget: budget, limits: bounds}, nil
}

// peek returns the next n lines, or as many as there are.
func (l *lines) peek(n int) []line {
	for len(l.ahead) < n && l.scan() {
		if text := strings.TrimPrefix(l.scanner.Text(), byteOrderMark); strings.TrimSpace(text) != "" {
			l.ahead = append(l.ahead, line{number: l.scanned, text: text})
		}
	}
	return l.ahead[:min(n, len(l.ahead))]
}

// drop consumes n lines that peek has returned.
func (l *lines) drop(n int) { l.ahead = l.ahead[n:] }

func (l *lines) scan() bool {
	if l.scanner == nil || l.err != nil {
		return false
	}
	more := l.scanner.Scan()
	l.scanned++
	switch err := l.scanner.Err(); {
	case l.budget.N == 0:
		l.err = fmt.Errorf("the file holds more than %d bytes: replay a part of it", l.limits.bytes)
	case errors.Is(err, bufio.ErrTooLong) || len(l.scanner.Bytes()) > MaxLineBytes:
		l.err = fmt.Errorf("line %d is longer than %d bytes: want one request on each line", l.scanned, MaxLineBytes)
	case err != nil:
		l.err = fmt.Errorf("cannot read the file from line %d on: %w", l.scanned, err)
	case more && l.scanned > l.limits.lines:
		l.err = fmt.Errorf("the file has more than %d lines: replay a part of it", l.limits.lines)
	}
	return more && l.err == nil
}

// splitLines is bufio.ScanLines, except that a lone CR ends a line too.
func splitLines(data []byte, atEOF bool) (advance int, token []byte, err error) {
	first, _, _ := bytes.Cut(data, []byte{'\n'})
	if cr := bytes.IndexByte(first, '\r'); cr >= 0 && cr < len(first)-1 {
		return cr + 1, data[:cr], nil
	}
	return bufio.ScanLines(data, atEOF)
}
