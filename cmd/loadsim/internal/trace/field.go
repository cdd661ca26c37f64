package trace

import (
	"net/textproto"
	"strings"
	"time"
)

// A Field is something that a log may tell of each request.
type Field string

// The fields that most logs have. See also [Header] and [Column].
const (
	Client  Field = "client" // an address, without its port
	Method  Field = "method"
	Host    Field = "host"
	Path    Field = "path"  // escaped as it was sent, without the query
	Query   Field = "query" // escaped as it was sent, without the "?"
	Status  Field = "status"
	Latency Field = "latency" // read with [Trace.Latency], not with [Trace.Values]
)

const (
	headerPrefix = "header:"
	columnPrefix = "column:"
)

// Header is the field of a request header, whatever the case of its name.
func Header(name string) Field { return Field(headerPrefix + textproto.CanonicalMIMEHeaderKey(name)) }

// Column is the field of any column, by its name or its number from 1.
func Column(name string) Field { return Field(columnPrefix + name) }

func (f Field) header() (name string, ok bool) { return strings.CutPrefix(string(f), headerPrefix) }
func (f Field) column() (name string, ok bool) { return strings.CutPrefix(string(f), columnPrefix) }

// Flag is what a user types to supply the field, such as "--path COLUMN".
// A [Column] has none.
func (f Field) Flag() string {
	if name, ok := f.header(); ok {
		return "--header " + name + "=COLUMN"
	}
	if _, ok := f.column(); ok {
		return ""
	}
	return "--" + string(f) + " COLUMN"
}

// Values holds one field of every request, in four bytes a request and one
// copy of each distinct text.
type Values struct {
	// Column names the column that was read, as the file spells it.
	Column string

	texts dictionary
	ids   []uint32 // by Request.row
}

// Of returns a request's value, which is empty if its line has none.
func (v *Values) Of(r Request) string { return v.texts.text(v.ids[r.row]) }

// ID numbers a request's value, from 0 to Len()-1, so that work on a value can be cached.
func (v *Values) ID(r Request) int { return int(v.ids[r.row]) }

// Len is the number of distinct values.
func (v *Values) Len() int { return v.texts.len() }

// pad gives the empty value to the requests of files that lack the field, up to row n.
func (v *Values) pad(n int) {
	for len(v.ids) < n {
		v.texts.enqueue("")
		v.ids = v.texts.flush(v.ids)
	}
}

// padLatencies gives no latency to the requests of files that have none.
func (t *Trace) padLatencies() {
	t.latencies = append(t.latencies, make([]time.Duration, len(t.Requests)-len(t.latencies))...)
}

// Has reports whether a field is in Options.Want and in a file of the log.
func (t *Trace) Has(f Field) bool { return t.values[f] != nil || f == Latency && t.latencies != nil }

// Values returns a field of every request, or nil unless the trace has it.
func (t *Trace) Values(f Field) *Values { return t.values[f] }

// Latency is how long a request lasted. It is zero if the trace does not tell.
func (t *Trace) Latency(r Request) time.Duration {
	if t.latencies == nil {
		return 0
	}
	return t.latencies[r.row]
}
