package trace

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	// sampleLines is how many lines the format and the columns are chosen from.
	sampleLines = 200
	// searchLines is how far into a file they are looked for, since a gateway writes other things as it starts.
	searchLines = 2000
	maxWrappers = 3
	maxColumns  = 2000
	// maxNameBytes keeps long text from being searched as if it were a name.
	maxNameBytes = 256
)

var errNoRequests = errors.New("the file holds no requests")

// row is one record of any format, or the reason why it cannot be split.
type row struct {
	line  int
	cells []string // trimmed; may be fewer than the columns
	err   error
}

// source presents a file of any format as a table.
type source struct {
	format     Format
	gateway    gateway // empty if the file is no known gateway's log
	wrappers   []string
	positional bool // the columns are those of a template
	firstLine  line
	columns    []string
	folded     []string // the columns, as fold spells them
	headerLine int
	titles     []row // above the header
	sample     []row // among the first of rows
	// used marks the columns that were chosen. The other cells of rows may be empty.
	used []bool
	// rows can be ranged over once. A row's cells are overwritten by the next.
	rows iter.Seq[row]
}

// detect finds a file's format, which is the described one if that is not nil.
func detect(in *lines, opts Options, described *logFormat) (*source, error) {
	head := in.peek(searchLines)
	if len(head) == 0 {
		return nil, errNoRequests
	}
	if described == nil && jsonDocument.MatchString(head[0].text) {
		return nil, fmt.Errorf("the file is a JSON document, not JSON Lines with an object on each line: convert it with %s", jqCommand(head))
	}
	for window := range slices.Chunk(head, sampleLines) {
		if f := recognise(window, opts, described, maxWrappers); f != nil {
			return f.open(in), nil
		}
	}
	switch {
	case strings.ContainsRune(head[0].text, 0):
		return nil, errors.New("the file is not text: want CSV, TSV, JSON Lines or a log, in UTF-8 or in UTF-16 with a byte order mark, and plain, gzip or zstd")
	case described != nil:
		return nil, described.misfit(head[:min(len(head), sampleLines)])
	}
	return tableSource(in, opts.Time), nil
}

func (s *source) isTable() bool {
	return slices.Contains([]Format{CSV, TSV, Semicolons, Bars}, s.format)
}

// lineFormat is a format with one record on each line, in any number of wrappers.
type lineFormat struct {
	around []wrapper // the outermost first
	// describe returns the columns of a file that starts with head, and how to fill a row's cells.
	describe func(head []line) (*source, splitter)
}

type splitter = func(text string, cells []string) error

// errNoRow is for a line that is part of the format, and holds no request.
var errNoRow = errors.New("no row")

// recognise returns nil unless the lines are in a line format. A wrapper counts
// only if there is such a format inside it.
func recognise(window []line, opts Options, described *logFormat, depth int) *lineFormat {
	for _, w := range wrappers {
		if depth == 0 || !common(window, w.mark.MatchString) || namesOuterField(window, opts) {
			continue
		}
		if f := recognise((&unwrapper{wrapper: w}).takeAll(window), opts, described, depth-1); f != nil {
			f.around = slices.Insert(f.around, 0, w)
			return f
		}
	}
	if described != nil {
		return described.recognise(window, depth < maxWrappers)
	}
	if count(window, isW3CFields) > 0 {
		return &lineFormat{describe: describeW3C}
	}
	if f := recogniseText(window); f != nil {
		return f
	}
	if common(window, isJSONObject) {
		return &lineFormat{describe: describeJSON}
	}
	return nil
}

// namesOuterField reports whether --key asks for a field of the JSON around a log line.
func namesOuterField(window []line, opts Options) bool {
	name, _, _ := strings.Cut(opts.Key, "+")
	return name != "" && common(window, func(text string) bool { return isJSONObject(text) && gjson.Get(text, name).Exists() })
}

// recogniseText takes the first of textFormats that fits nearly as many lines as any.
func recogniseText(window []line) *lineFormat {
	templates, fits := make([]*template, len(textFormats)), make([]int, len(textFormats))
	for i, f := range textFormats {
		templates[i] = newTemplate(f.format, f.template)
		fits[i] = count(window, templates[i].fits)
	}
	most := slices.Max(fits)
	if !isCommon(most, window) {
		return nil
	}
	i := slices.IndexFunc(fits, func(n int) bool { return 4*n >= 3*most })
	t, f := templates[i], textFormats[i]
	g := gateway{time: "time", client: []string{"client", "forwarded_for"}, latency: f.latency, latencyUnit: f.latencyUnit, stampsEnd: f.stampsEnd}
	return &lineFormat{describe: func([]line) (*source, splitter) {
		src := &source{format: t.format, gateway: g, columns: t.columns, positional: true}
		return src, t.splitter(src)
	}}
}

func count(window []line, match func(string) bool) (n int) {
	for _, l := range window {
		if match(l.text) {
			n++
		}
	}
	return n
}

func common(window []line, match func(string) bool) bool {
	return isCommon(count(window, match), window)
}

// isCommon asks for a quarter of the lines, which leaves room for titles, damage and other output mixed in.
func isCommon(n int, window []line) bool { return n > 0 && 4*n >= len(window) }

func (f *lineFormat) open(in *lines) *source {
	var names []string
	for _, w := range f.around {
		in.unwrap(w)
		names = append(names, w.name)
	}
	head := in.peek(searchLines)
	src, split := f.describe(head)
	src.wrappers, src.firstLine = names, head[0]
	for _, l := range head {
		cells := make([]string, len(src.columns))
		if err := split(l.text, cells); err == nil {
			src.sample = append(src.sample, row{line: l.number, cells: cells})
		}
		if len(src.sample) == sampleLines {
			break
		}
	}
	src.rows = func(yield func(row) bool) {
		cells := make([]string, len(src.columns))
		for l, ok := in.next(); ok; l, ok = in.next() {
			clear(cells)
			if err := split(l.text, cells); !errors.Is(err, errNoRow) && !yield(row{line: l.number, cells: cells, err: err}) {
				return
			}
		}
	}
	return src
}
