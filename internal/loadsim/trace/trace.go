package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"
)

// Bounds on what Read accepts.
const (
	MaxLines     = 10_000_000
	MaxLineBytes = 1 << 20
	MaxBytes     = 4 << 30
	// MaxCost keeps the sum of a trace's costs within an int64.
	MaxCost = 100_000_000_000
)

// SingleKey is the key of every request in a trace without a key column.
const SingleKey = "all"

const maxProblems = 10

// Options mirror the flags of loadsim replay, and errors name them as flags.
// An empty field is worked out from the file. Time, Key and Cost each take one
// column, or several as in "a+b".
type Options struct {
	Time      string // --time: columns are joined, as in "date+time"
	Key       string // --key: columns are joined; by default a log's client, or else SingleKey
	Cost      string // --cost: columns are added; by default every request costs 1
	TimeUnit  string // --time-unit of numeric times: ns, us, ms, s, m, h or d
	DateOrder string // --date-order of dates like 04/03/2024: dmy or mdy
	Decimal   string // --decimal mark of numbers like 1.000: point or comma

	// Want lists the fields to keep of each request, beside its time, key and cost.
	Want []Field
	// Fields gives the column of a field, from the flag that [Field.Flag] names.
	Fields map[Field]string
}

// Format is a kind of file, named for people to read.
type Format string

// The formats that Read recognises.
const (
	CSV        Format = "CSV"
	TSV        Format = "TSV"
	Semicolons Format = "semicolon-separated table"
	Bars       Format = "bar-separated table"
	JSONLines  Format = "JSON Lines"
	AccessLog  Format = "access log"
)

// Request is one row of a trace.
type Request struct {
	At   time.Duration // since the first request
	Cost int64
	Key  int32 // index into Trace.Keys

	row uint32 // its place in the file, among the rows that were read
}

// Problem says why a row was skipped. Reason quotes any text from the file.
type Problem struct {
	Line   int // from 1
	Reason string
}

func (p Problem) String() string { return fmt.Sprintf("line %d: %s", p.Line, p.Reason) }

// Columns names the columns that were read, as the file spells them, with "+"
// between several. Key and Cost are empty where there is none.
type Columns struct{ Time, Key, Cost string }

// Trace is recorded traffic and an account of how it was read.
type Trace struct {
	Requests []Request // at least one, by time; ties keep the file's order
	Keys     []string  // in the file's order
	Start    time.Time // of the first request, in UTC; zero if the file does not tell

	Format   Format
	Columns  Columns
	TimeUnit time.Duration // of numeric times; zero for others

	Skipped  int       // rows that could not be read
	Problems []Problem // the first ten of them
	// Warnings are guesses that could be wrong, each with the flag that settles it.
	Warnings []string

	values    map[Field]*Values
	latencies []time.Duration // by Request.row
}

// ambiguityError refuses the whole file, where other errors skip one row.
type ambiguityError struct{ cause, fix string }

func (e *ambiguityError) Error() string { return e.cause + ": " + e.fix }

// Read reads a whole trace. It fails if the input is damaged, ambiguous or too
// large, or if no row can be read.
func Read(r io.Reader, opts Options) (*Trace, error) {
	return read(r, opts, limits{lines: MaxLines, bytes: MaxBytes})
}

func read(r io.Reader, opts Options, bounds limits) (*Trace, error) {
	numbers, err := newNumbers(opts.Decimal)
	if err != nil {
		return nil, err
	}
	clock, err := newClock(opts, numbers)
	if err != nil {
		return nil, err
	}
	in, err := openLines(r, bounds)
	if err != nil {
		return nil, err
	}
	b := builder{numbers: numbers, clock: clock, keyIndex: map[string]int{}}
	err = b.build(in, opts)
	// Input that was cut short explains whatever else went wrong.
	if err := cmp.Or(in.err, err); err != nil {
		return nil, err
	}
	trace := b.trace
	return &trace, nil
}

// builder turns rows into a Trace.
type builder struct {
	trace           Trace
	time, key, cost selection
	numbers         *numbers
	clock           *clock
	keyIndex        map[string]int
	wanted          []wanted
	shifts          []time.Duration // each request's instant.shift
}

func (b *builder) build(in *lines, opts Options) error {
	src, err := detect(in, opts)
	if err != nil {
		return err
	}
	if err := b.choose(src, opts); err != nil {
		return err
	}
	for _, title := range src.titles {
		if len(title.cells) == len(src.columns) && b.time.kindIn([]row{title}) == b.clock.kind {
			b.skip(title.line, errors.New("stands above the header"))
		}
	}
	for r := range src.rows {
		err := b.add(r)
		if _, fatal := errors.AsType[*ambiguityError](err); fatal {
			return fmt.Errorf("line %d: %w", r.line, err)
		}
		if err != nil {
			b.skip(r.line, err)
		}
	}
	return b.finish()
}

// choose picks the columns, and learns from the sample how they are written.
func (b *builder) choose(src *source, opts Options) (err error) {
	if b.time, err = src.timeColumns(opts.Time); err != nil {
		return err
	}
	if b.key, err = src.selectColumns("--key", cmp.Or(opts.Key, src.defaultKey)); err != nil {
		return err
	}
	if b.cost, err = src.selectColumns("--cost", opts.Cost); err != nil {
		return err
	}
	b.clock.prepare(b.time.String(), b.time.kindIn(src.sample))
	b.numbers.learn(src.format, b.time.values(src.sample), b.cost.values(src.sample))
	b.trace.Format = src.format
	b.trace.Columns = Columns{Time: b.time.String(), Key: b.key.String(), Cost: b.cost.String()}
	return b.chooseFields(src, opts)
}

func (b *builder) add(r row) error {
	if r.err != nil {
		return r.err
	}
	text, err := b.time.join(r)
	if err != nil {
		return err
	}
	at, err := b.clock.read(text)
	if err != nil {
		return err
	}
	cost, err := b.costOf(r)
	if err != nil {
		return err
	}
	key, err := b.key.join(r)
	if err != nil {
		return err
	}
	b.trace.Requests = append(b.trace.Requests, Request{At: at.sinceEpoch, Key: int32(b.intern(key)), Cost: cost, row: uint32(len(b.trace.Requests))})
	for i := range b.wanted {
		b.wanted[i].add(r)
	}
	b.shifts = append(b.shifts, at.shift)
	return nil
}

func (b *builder) costOf(r row) (int64, error) {
	if len(b.cost) == 0 {
		return 1, nil
	}
	var sum int64
	for _, c := range b.cost {
		text, err := c.in(r)
		if err != nil {
			return 0, err
		}
		n, whole, err := b.numbers.scaled(text, 1)
		if err != nil {
			return 0, fmt.Errorf("cost %w", err)
		}
		if !whole || n < 0 || n > MaxCost-sum {
			return 0, fmt.Errorf("cost %s: want whole numbers that add up to between 0 and %d", quote(text), int64(MaxCost))
		}
		sum += n
	}
	return sum, nil
}

func (b *builder) intern(key string) int {
	key = norm.NFC.String(cmp.Or(key, SingleKey))
	i, ok := b.keyIndex[key]
	if !ok {
		key = strings.Clone(key) // or it would keep its whole line alive
		i = len(b.trace.Keys)
		b.keyIndex[key] = i
		b.trace.Keys = append(b.trace.Keys, key)
	}
	return i
}

func (b *builder) skip(line int, why error) {
	b.trace.Skipped++
	if len(b.trace.Problems) < maxProblems {
		b.trace.Problems = append(b.trace.Problems, Problem{Line: line, Reason: why.Error()})
	}
}

// finish sorts the requests and counts their times from the first.
func (b *builder) finish() error {
	t := &b.trace
	if err := b.clock.settle(t.Requests, b.shifts); err != nil {
		return err
	}
	if len(t.Requests) == 0 {
		if t.Skipped == 0 {
			return errNoRequests
		}
		return fmt.Errorf("no row can be read: %s", t.Problems[0])
	}
	slices.SortStableFunc(t.Requests, func(x, y Request) int { return cmp.Compare(x.At, y.At) })
	first := t.Requests[0].At
	for i := range t.Requests {
		t.Requests[i].At -= first
	}
	t.Start, t.TimeUnit = b.clock.wallTime(first), b.clock.unit
	return nil
}

// quote makes text from the file short and safe enough for a message.
func quote(text string) string {
	const most = 60
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return fmt.Sprintf("%q", text)
}
