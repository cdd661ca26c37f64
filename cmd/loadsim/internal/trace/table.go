package trace

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

const (
	maxCellLines = 100
	maxTitleRows = 50
)

// table reads rows with one separator.
type table struct {
	format    Format
	separator rune
	cells     []string     // of the latest row
	buffer    bufio.Reader // saves each csv.Reader from allocating its own
}

// layout is one way to see the first lines of a table.
type layout struct {
	*table
	rows   []row
	header int // index into rows, or -1
	score  int
}

// tableSource tries every separator and header, and keeps the pair that
// explains the most cells.
func tableSource(in *lines, timeName string) *source {
	head := in.peek(sampleLines)
	best := layout{score: -1}
	for _, t := range tablesFor(head[0].text) {
		if l := t.findHeader(head, timeName); l.score > best.score {
			best = l
		}
	}
	src := &source{format: best.format, firstLine: head[0], sample: best.rows[best.header+1:]}
	if best.header >= 0 {
		header := best.rows[best.header]
		src.titles, src.columns, src.headerLine = best.rows[:best.header], header.cells, header.line
	} else {
		for i := range usualWidth(best.rows) {
			src.columns = append(src.columns, strconv.Itoa(i+1))
		}
	}
	src.rows = func(yield func(row) bool) {
		for r := range best.all(in) {
			if r.line <= src.headerLine || src.headerLine > 0 && slices.EqualFunc(r.cells, src.columns, strings.EqualFold) {
				continue
			}
			if len(r.cells) > len(src.columns) {
				r.err = fmt.Errorf("has %d cells for %d columns", len(r.cells), len(src.columns))
			}
			if !yield(r) {
				return
			}
		}
	}
	return src
}

// tablesFor returns the separators to try: all, unless a "sep=" line names one.
func tablesFor(firstLine string) []*table {
	tables := []*table{
		{format: CSV, separator: ','},
		{format: TSV, separator: '\t'},
		{format: Semicolons, separator: ';'},
		{format: Bars, separator: '|'},
	}
	for _, t := range tables {
		if strings.EqualFold(strings.Trim(firstLine, `" `), "sep="+string(t.separator)) {
			return []*table{t}
		}
	}
	return tables
}

// findHeader scores each row without times or numbers by how many cells it
// names in the rows below that have some. Titles name fewer than the header;
// a row of units may name as many, so a name for the time breaks ties.
func (t *table) findHeader(head []line, timeName string) layout {
	var rows []row
	for r := range t.all(&lines{ahead: head}) {
		r.cells = slices.Clone(r.cells)
		rows = append(rows, r)
	}
	isData := make([]bool, len(rows))
	for i, r := range rows {
		isData[i] = slices.ContainsFunc(r.cells, func(cell string) bool { return kindOf(cell) != other })
	}
	named := func(from, width, names int) (cells int) {
		for i := from; i < len(rows); i++ {
			if n := len(rows[i].cells); isData[i] && n <= width {
				cells += min(n, names)
			}
		}
		return cells
	}
	timeName = fold(timeName)
	isTime := func(name string) bool { return namesTime(name) || timeName != "" && fold(name) == timeName }
	// Having no header counts for less than any header that fits.
	width := usualWidth(rows)
	best := layout{table: t, rows: rows, header: -1, score: named(0, width, width)}
	for i, r := range rows[:min(len(rows), maxTitleRows+1)] {
		if isData[i] || r.err != nil {
			continue
		}
		names := slices.DeleteFunc(slices.Clone(r.cells), func(cell string) bool { return cell == "" })
		score := 4 * named(i+1, len(r.cells), len(names))
		if score >= best.score && slices.ContainsFunc(names, isTime) {
			score++
		}
		if score > best.score {
			best.header, best.score = i, score
		}
	}
	return best
}

// usualWidth is the median number of cells in a row.
func usualWidth(rows []row) int {
	widths := []int{0}
	for _, r := range rows {
		widths = append(widths, len(r.cells))
	}
	slices.Sort(widths)
	return widths[len(widths)/2]
}

// all yields the rows that are not empty, without their trailing empty cells.
func (t *table) all(in *lines) iter.Seq[row] {
	return func(yield func(row) bool) {
		for first, ok := in.next(); ok; first, ok = in.next() {
			r := t.read(first, in)
			if len(r.cells) > maxColumns {
				r = row{line: r.line, err: fmt.Errorf("has more than %d cells", maxColumns)}
			}
			for i, cell := range r.cells {
				r.cells[i] = strings.TrimSpace(cell)
			}
			for len(r.cells) > 0 && r.cells[len(r.cells)-1] == "" {
				r.cells = r.cells[:len(r.cells)-1]
			}
			if (len(r.cells) > 0 || r.err != nil) && !yield(r) {
				return
			}
		}
	}
}

// split cuts a line at its separators, into t.cells. With quotes it takes them off
// whole cells, and reports false if the line has any others.
func (t *table) split(text string, quotes bool) bool {
	t.cells = t.cells[:0]
	for len(t.cells) <= maxColumns {
		cell, end := text, strings.IndexByte(text, byte(t.separator))
		if end >= 0 {
			cell = text[:end]
		}
		if quotes && strings.Contains(cell, `"`) {
			closing := 1 + strings.IndexByte(text[1:], '"')
			if cell, end = text[1:max(1, closing)], closing+1; text[0] != '"' || closing == 0 || end < len(text) && text[end] != byte(t.separator) {
				return false
			}
		}
		if t.cells = append(t.cells, cell); end < 0 || end == len(text) {
			break
		}
		text = text[end+1:]
	}
	return true
}

// read reads the row that starts with a line. It hands encoding/csv only that
// row's lines, so that a stray quote costs one line and not the rest of the file.
func (t *table) read(first line, in *lines) row {
	if t.split(first.text, strings.Contains(first.text, `"`)) {
		return row{line: first.number, cells: t.cells}
	}
	cells, err := t.unquote(first.text, false)
	if errors.Is(err, csv.ErrBareQuote) {
		cells, err = t.unquote(first.text, true)
	}
	if err != nil {
		if text, n := untilQuoteCloses(first.text, in.peek(maxCellLines-1)); n > 0 {
			if cells, err = t.unquote(text, false); err == nil {
				in.drop(n)
			}
		}
	}
	switch {
	case err == nil:
		return row{line: first.number, cells: cells}
	case t.format == TSV: // where a quote may be just a character
		t.split(first.text, false)
		return row{line: first.number, cells: t.cells}
	}
	return row{line: first.number, err: errors.New("a quoted cell does not end with its quote")}
}

func (t *table) unquote(text string, lazy bool) ([]string, error) {
	t.buffer.Reset(strings.NewReader(text))
	r := csv.NewReader(&t.buffer)
	r.Comma, r.LazyQuotes, r.TrimLeadingSpace = t.separator, lazy, t.format != TSV
	return r.Read()
}

// untilQuoteCloses adds to text the n lines that balance its quotes, if any do.
func untilQuoteCloses(text string, following []line) (joined string, n int) {
	parts := []string{text}
	for quotes := strings.Count(text, `"`); quotes%2 == 1; n++ {
		if n == len(following) {
			return "", 0
		}
		parts = append(parts, following[n].text)
		quotes += strings.Count(following[n].text, `"`)
	}
	return strings.Join(parts, "\n"), n
}
