package trace

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"
)

// Bounds on what Read accepts.
const (
	MaxLines     = 10_000_000 // below the header
	MaxLineBytes = 1 << 20
	MaxBytes     = 16 << 30
	// MaxTextBytes bounds the memory for distinct keys and values, each with some 24 bytes of overhead.
	MaxTextBytes = 640 << 20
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
	Cost      string // --cost: columns are added, with any weights, as in "in*3+out*15"; by default every request costs 1
	TimeUnit  string // --time-unit of numeric times: ns, us, ms, s, m, h or d
	DateOrder string // --date-order of dates like 04/03/2024: dmy or mdy
	Decimal   string // --decimal mark of numbers like 1.000: point or comma

	LatencyUnit string // --latency-unit of numeric latencies
	Forwarded   string // --forwarded: the first or the last of a list of addresses is the client

	// Want lists the fields to keep of each request, beside its time, key and cost.
	Want []Field
	// Fields gives the column of a field, from the flag that [Field.Flag] names.
	Fields map[Field]string
}

// Format is a kind of file, named for people to read.
type Format string

// The formats that Read recognises, beside those of single gateways.
const (
	CSV        Format = "CSV"
	TSV        Format = "TSV"
	Semicolons Format = "semicolon-separated table"
	Bars       Format = "bar-separated table"
	JSONLines  Format = "JSON Lines"
	AccessLog  Format = "access log"
	W3C        Format = "W3C log"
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
	Wrappers []string // what stood around each line, the outermost first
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
	return read(r, opts, limits{lines: MaxLines, bytes: MaxBytes, text: MaxTextBytes})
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
	addresses, err := newAddresses(opts.Forwarded)
	if err != nil {
		return nil, err
	}
	size, err := countLines(r, bounds)
	if err != nil {
		return nil, err
	}
	in, err := openLines(r, bounds)
	if err != nil {
		return nil, err
	}
	b := builder{numbers: numbers, clock: clock, addresses: addresses}
	err = b.build(in, size, opts)
	// Input that was cut short explains whatever else went wrong.
	if err := cmp.Or(in.err, err); err != nil {
		return nil, err
	}
	trace := b.trace
	return &trace, nil
}

// quote makes text from the file short and safe enough for a message.
func quote(text string) string {
	const most = 60
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return fmt.Sprintf("%q", text)
}
