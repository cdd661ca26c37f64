package trace

import (
	"errors"
	"iter"
	"regexp"
	"strings"
)

const (
	// sampleLines is how many lines the format and the columns are chosen from.
	sampleLines = 200
	maxColumns  = 2000
	// maxNameBytes keeps long text from being searched as if it were a name.
	maxNameBytes = 256
)

var (
	errNoRequests = errors.New("the file holds no requests")
	jsonDocument  = regexp.MustCompile(`^\s*(\[\s*(\{|$)|\{\s*$)`)
)

// row is one record of any format, or the reason why it cannot be split.
type row struct {
	line  int
	cells []string // trimmed; may be fewer than the columns
	err   error
}

// source presents a file of any format as a table.
type source struct {
	format     Format
	columns    []string
	defaultKey string
	titles     []row         // above the header
	sample     []row         // the first of rows
	rows       iter.Seq[row] // can be ranged over once
}

func detect(in *lines, opts Options) (*source, error) {
	head := in.peek(sampleLines)
	switch {
	case len(head) == 0:
		return nil, errNoRequests
	case jsonDocument.MatchString(head[0].text):
		return nil, errors.New("the file is a JSON document, not JSON Lines with an object on each line: convert it with jq -c")
	case common(head, isJSONObject):
		return lineSource(in, jsonSource(head)), nil
	case common(head, isAccessLine):
		return lineSource(in, accessSource()), nil
	case strings.ContainsRune(head[0].text, 0):
		return nil, errors.New("the file is not text: want CSV, TSV, JSON Lines or an access log, plain or gzipped")
	}
	return tableSource(in, opts.Time), nil
}

// common reports whether a quarter of the lines match, which leaves room for
// titles, damage and other output mixed in.
func common(head []line, match func(string) bool) bool {
	n := 0
	for _, l := range head {
		if match(l.text) {
			n++
		}
	}
	return 4*n >= len(head)
}

// lineFormat is a format with one record on each line and no header.
type lineFormat struct {
	source
	split func(text string) ([]string, error)
}

func lineSource(in *lines, f lineFormat) *source {
	parse := func(l line) row {
		cells, err := f.split(l.text)
		return row{line: l.number, cells: cells, err: err}
	}
	for _, l := range in.peek(sampleLines) {
		f.sample = append(f.sample, parse(l))
	}
	f.rows = func(yield func(row) bool) {
		for next := in.peek(1); len(next) > 0 && yield(parse(next[0])); next = in.peek(1) {
			in.drop(1)
		}
	}
	return &f.source
}
