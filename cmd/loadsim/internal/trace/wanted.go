package trace

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// wanted is a field that the caller asked for, and how to get it from a row.
type wanted struct {
	field  Field
	column column
	// extract takes the field from a cell, which may hold more.
	extract func(cell string) string
	values  *Values
}

func (b *builder) chooseFields(src *source, opts Options) error {
	for _, f := range slices.Sorted(maps.Keys(opts.Fields)) {
		if name := opts.Fields[f]; name != "" && f != Latency {
			if _, err := src.selectColumn(f, name); err != nil {
				return err
			}
		}
	}
	for _, f := range opts.Want {
		if f == Latency || slices.ContainsFunc(b.wanted, func(w wanted) bool { return w.field == f }) {
			continue
		}
		if found, extract := b.find(src, f, opts); len(found) == 1 {
			values := cmp.Or(b.trace.values[f], &Values{Column: found[0].name})
			values.pad(len(b.trace.Requests))
			b.trace.values[f], b.wanted = values, append(b.wanted, wanted{f, found[0], extract, values})
		}
	}
	return b.chooseLatency(src, opts)
}

func (s *source) selectColumn(f Field, name string) (selection, error) {
	flag, _, _ := strings.Cut(f.Flag(), " ")
	c, err := s.one(flag, name)
	return selection{c}, err
}

// find returns the column that has a field. The flags in opts have been checked.
func (b *builder) find(src *source, f Field, opts Options) (selection, func(string) string) {
	given := src.named(opts.Fields[f])
	if name, ok := f.column(); ok {
		return src.named(name), withoutDash
	}
	if _, ok := f.header(); ok && f != Header("Host") {
		if given == nil {
			given = src.headerColumn(f)
		}
		return given, func(cell string) string { return src.headerValue(f, cell) }
	}
	switch f {
	case Client:
		client, _, _ := src.clientColumn(opts)
		return client, b.addresses.clean
	case Header("Host"):
		if given == nil {
			return b.find(src, Host, opts)
		}
	case Method:
		found, extract := src.requestPart(f, opts)
		return found, func(cell string) string { return strings.ToUpper(extract(cell)) }
	case Host, Path, Query:
		return src.requestPart(f, opts)
	}
	if given == nil {
		given = src.first(usualNames[f]...)
	}
	if f == Status { // which a data frame with gaps writes as 200.0
		return given, func(cell string) string { return strings.TrimSuffix(withoutDash(cell), ".0") }
	}
	return given, withoutDash
}

// requestPart finds a part of the request in a column of its own, or else in
// the URL or the request line that another column holds.
func (s *source) requestPart(f Field, opts Options) (selection, func(string) string) {
	own := func(f Field) selection {
		if name := opts.Fields[f]; name != "" {
			return s.named(name)
		}
		return s.first(usualNames[f]...)
	}
	part := slices.Index([]Field{Method, Path, Query, Host}, f) // as splitRequest orders them
	extract := func(cell string) string {
		if isRequestLine(cell) {
			return splitRequest(cell)[part]
		}
		host, path, query := splitTarget(withoutDash(cell))
		return parts{"", path, query, host}[part]
	}
	has := func(found selection, extract func(string) string) bool {
		return slices.ContainsFunc(found.values(s.sample), func(cell string) bool { return extract(cell) != "" })
	}
	// A log has no hosts if only the odd request, meant for a proxy, names one.
	isHost := func(c column) bool { return opts.Fields[f] != "" || s.filled(c) }
	if found := own(f); found != nil && f != Path && (f != Host || isHost(found[0])) {
		return found, func(cell string) string { return strings.TrimPrefix(withoutDash(cell), "?") }
	}
	whole := own(Path)
	if line := s.first("request", "request_line", "http_request"); line != nil && s.mostly(line[0], isRequestLine) && (whole == nil || f == Method) {
		whole = line
	}
	if (f == Method || f == Host) && !has(whole, extract) {
		return nil, nil
	}
	return whole, extract
}

// filled reports whether over half of the sample's rows have a value in a column.
func (s *source) filled(c column) bool {
	return 2*len(selection{c}.values(s.sample)) > len(s.sample)
}

func isRequestLine(text string) bool {
	method, _, found := strings.Cut(text, " ")
	return found && method != "" && strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}

// withoutDash reads the "-" that logs write for a missing value.
func withoutDash(cell string) string {
	if cell == "-" {
		return ""
	}
	return cell
}

// headerColumn finds a request header under any of the names that logs give it.
func (s *source) headerColumn(f Field) selection {
	name, _ := f.header()
	var names []string
	if s.gateway.headers != "" {
		// The other columns of such a log are not headers, whatever their names.
		if names = []string{s.gateway.headers + name}; s.first(names...) == nil {
			s.columns = append(s.columns, names[0]) // it may first be sent below the sample
		}
		return s.first(names...)
	}
	for _, prefix := range headerPrefixes {
		names = append(names, prefix+name)
	}
	return s.first(append(names, usualNames[f]...)...)
}

func (s *source) headerValue(f Field, cell string) string {
	switch {
	case cell == "-" || cell == redacted:
		return ""
	case s.format == W3C:
		return unescapeW3C(f, cell)
	}
	return cell
}

// redacted is what Caddy, Traefik and Kong log in place of credentials.
const redacted = "REDACTED"

func (w *wanted) add(r row) {
	w.values.texts.enqueue(w.extract(w.column.text(r)))
}

// fieldNames lists the wanted fields that the latest file has.
func (b *builder) fieldNames() (names []string) {
	for _, w := range b.wanted {
		names = append(names, string(w.field))
	}
	if b.latency.wanted {
		names = append(names, string(Latency))
	}
	return names
}

// finishFields forgets a header that no request has, since the log may well have left it out.
func (b *builder) finishFields() {
	t := &b.trace
	for f, values := range t.values {
		values.pad(len(t.Requests))
		values.texts.seal()
		if _, isHeader := f.header(); isHeader && cmp.Or(values.texts.texts...) == "" {
			delete(t.values, f)
		}
	}
	if t.latencies != nil {
		t.padLatencies()
	}
}
