package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
)

const (
	// Files that were concatenated have byte order marks in the middle.
	byteOrderMark = "\ufeff"
	readBytes     = 256 << 10
)

// limits bound all the files of a log together.
type limits struct {
	lines int // below the headers
	bytes int64
	text  int // bytes of memory for distinct keys and values
}

func (l limits) tooManyLines() error {
	return fmt.Errorf("the log has more than %s lines: replay a part of it", humanize.Comma(int64(l.lines)))
}

func (l limits) tooManyBytes() error {
	return fmt.Errorf("the log holds more than %s bytes: replay a part of it", humanize.Comma(l.bytes))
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
	earlier    int // the lines of the files that were read before
	unwrappers []*unwrapper
	ahead      []line
	scanned    int
	err        error
}

// openLines reads a file of a log. The budget holds one more than the bytes that the log may yet have.
func openLines(file io.Reader, bounds limits, budget *io.LimitedReader, earlier int) (*lines, error) {
	text, _, err := openText(file)
	if err != nil {
		return nil, err
	}
	budget.R = text
	scanner := bufio.NewScanner(budget)
	scanner.Buffer(make([]byte, readBytes), MaxLineBytes+len("\r\n"))
	scanner.Split(splitBlocks)
	return &lines{scanner: scanner, budget: budget, limits: bounds, headerLine: sampleLines, earlier: earlier}, nil
}

// exceeds reports whether a file of so many lines takes the log past its limit.
func (l *lines) exceeds(size int) bool { return l.earlier+size > l.limits.lines+l.headerLine }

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
		// A program that writes on after copytruncate leaves zeros in place of the old lines.
		if l.block = strings.TrimLeft(l.block, "\x00"); l.block == "" {
			continue
		}
		l.scanned++
		next := line{number: l.scanned}
		next.text, l.block, _ = strings.Cut(l.block, "\n")
		next.text = strings.TrimPrefix(next.text, byteOrderMark)
		switch {
		case l.exceeds(l.scanned):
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
	return fmt.Errorf("line %d is longer than %d bytes: want one request on each line, which %s makes of a JSON array", line, MaxLineBytes, jqArray)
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
	case atEOF, len(bytes.TrimLeft(data, "\x00")) == 0:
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
