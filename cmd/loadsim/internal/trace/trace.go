package trace

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// Bounds on what Read accepts, for all the files of a log together.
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

	LogFormat   string // --log-format: the lines of a text log, in nginx's notation
	TimeAt      string // --time-at: whether a time is of the request's start or of its end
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
	Described  Format = "custom log" // by --log-format
)

// Request is one row of a trace.
type Request struct {
	At   time.Duration // of its start, since that of the first request
	Cost int64
	Key  int32 // index into Trace.Keys

	row uint32 // its place in the files, among the rows that were read
}

// Problem says why a row was skipped. Reason quotes any text from the file.
type Problem struct {
	File   string // empty unless the log has several
	Line   int    // from 1
	Reason string
}

func (p Problem) String() string {
	if p.File != "" {
		return fmt.Sprintf("%s, line %d: %s", p.File, p.Line, p.Reason)
	}
	return fmt.Sprintf("line %d: %s", p.Line, p.Reason)
}

// Columns names the columns that were read, as the file spells them, with "+"
// between several. Key and Cost are empty where there is none.
type Columns struct{ Time, Key, Cost string }

// Reading tells how a file was read.
type Reading struct {
	Format   Format
	Wrappers []string // what stood around each line, the outermost first
	Columns  Columns
	TimeUnit time.Duration // of numeric times; zero for others
	// TimeAtEnd is set if the file gives the time at which each request ended. Its
	// latency has then been subtracted.
	TimeAtEnd bool
	// WholeSeconds is set if no time in the file has a fraction of a second.
	WholeSeconds bool

	positional bool // the columns are those of a template, and the lines may hold more
}

// Remedy completes advice to use a flag that names a column, such as "--path COLUMN".
func (r Reading) Remedy(flag string) string {
	if r.positional {
		return flag + " (for a value that has no column, describe the lines with --log-format)"
	}
	return flag
}

// Trace is recorded traffic and an account of how it was read.
type Trace struct {
	Requests []Request // at least one, by time; ties keep the file's order
	Keys     []string  // in the file's order
	Start    time.Time // of the first request, in UTC; zero if the file does not tell

	Reading // of the first file that has requests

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

// Read reads a whole trace from one file. It fails if the input is damaged, ambiguous or
// too large, or if no row can be read.
func Read(r io.Reader, opts Options) (*Trace, error) { return ReadFiles([]File{{Content: r}}, opts) }

// ReadFiles is Read for several files, in any order, whose requests it merges by time.
// Each has its own format, header and compression, and some may be empty.
func ReadFiles(files []File, opts Options) (*Trace, error) {
	return read(files, opts, limits{lines: MaxLines, bytes: MaxBytes, text: MaxTextBytes})
}

func read(files []File, opts Options, bounds limits) (*Trace, error) {
	b, err := newBuilder(opts, bounds, len(files) > 1)
	if err != nil {
		return nil, err
	}
	sizes, total, err := measure(files, bounds)
	if err != nil {
		return nil, err
	}
	b.trace.Requests = make([]Request, 0, total+len(files))
	for i, f := range files {
		// Rotation leaves an empty file until the next request comes.
		if err := b.addFile(f, sizes[i]); err != nil && (len(files) == 1 || !errors.Is(err, errNoRequests)) {
			return nil, f.explain(err)
		}
	}
	if len(b.parts) == 0 {
		return nil, errors.New("the files hold no requests")
	}
	if err := b.finish(); err != nil {
		return nil, files[0].explain(err)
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
