package trace

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	logFormatExample  = `--log-format '$remote_addr $_ $_ [$time_local] "$request" $status'`
	maxLogFormatBytes = 4096
	// ignoredVariable stands for a value of no use.
	ignoredVariable = "_"
)

var (
	variable = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)
	blanks   = regexp.MustCompile(` +`)
	// nginxEscapes are those that nginx reads in its configuration.
	nginxEscapes = strings.NewReplacer(`\t`, "\t", `\"`, `"`, `\'`, `'`, `\\`, `\`)
)

// A logFormat splits the lines of a log that --log-format describes in nginx's notation:
// text that each line has, with a $variable in place of each value.
type logFormat struct {
	pieces  []piece
	columns []string // the variables that are kept, in the order of the pattern's groups
	pattern *regexp.Regexp
}

// A piece is a variable, or the text between two.
type piece struct {
	text    string // as the user wrote it
	name    string // of a variable
	pattern string
}

// newLogFormat returns nil for empty text.
func newLogFormat(text string) (*logFormat, error) {
	if text == "" {
		return nil, nil
	}
	if len(text) > maxLogFormatBytes {
		return nil, fmt.Errorf("--log-format is longer than %d bytes", maxLogFormatBytes)
	}
	f := &logFormat{pieces: cutPieces(plainSpaces(strings.TrimSpace(nginxEscapes.Replace(text))))}
	for i := range f.pieces {
		if err := f.describePiece(i); err != nil {
			return nil, err
		}
	}
	if f.columns == nil {
		return nil, fmt.Errorf("--log-format %s has no $variable: write it in nginx's notation, and in single quotes so that the shell leaves it alone, as in %s",
			quote(text), logFormatExample)
	}
	var err error
	if f.pattern, err = regexp.Compile(f.prefix(len(f.pieces))); err != nil {
		return nil, fmt.Errorf("--log-format: %w", err)
	}
	return f, nil
}

func cutPieces(text string) (pieces []piece) {
	for text != "" {
		at := variable.FindStringIndex(text)
		switch {
		case at == nil:
			return append(pieces, piece{text: text})
		case at[0] > 0:
			pieces = append(pieces, piece{text: text[:at[0]]})
		}
		written := text[at[0]:at[1]]
		pieces, text = append(pieces, piece{text: written, name: strings.Trim(written, "${}")}), text[at[1]:]
	}
	return pieces
}

// describePiece gives a piece its pattern, and a variable its column.
func (f *logFormat) describePiece(i int) error {
	p := &f.pieces[i]
	if p.name == "" {
		p.pattern = blanks.ReplaceAllString(regexp.QuoteMeta(p.text), `[ \t]+`) // since columns may be padded
		return nil
	}
	next := piece{text: " "}
	if i+1 < len(f.pieces) {
		next = f.pieces[i+1]
	}
	value := valuePattern(p.name, next)
	if value == "" {
		return fmt.Errorf("--log-format: nothing stands between %s and %s, so they cannot be told apart: write one variable for both", p.text, next.text)
	}
	if p.name == ignoredVariable || slices.Contains(f.columns, p.name) {
		p.pattern = "(?:" + value + ")"
	} else {
		p.pattern, f.columns = "("+value+")", append(f.columns, p.name)
	}
	if i == len(f.pieces)-1 {
		p.pattern += `(?:\s|$)`
	}
	return nil
}

// valuePattern says how far a variable reaches. It is empty if that cannot be told.
func valuePattern(name string, next piece) string {
	const (
		// wordOrList also takes nginx's lists of forwarded addresses and of upstreams.
		wordOrList = `\S+(?:(?:, | : )\S+)*`
		unixTime   = `\d{9,}(?:\.\d+)?`
		asctime    = `\w{3} \w{3} +\d+ [\d:.]+ \d{4}`
		anyTime    = unixTime + `|` + asctime + `|(?:\S+ +){0,4}?\S*\d:\d\d\S*(?: [AP]M)?(?: [-+]\d{4})?|\S+`
	)
	switch {
	case name == "status" || strings.HasSuffix(name, "_port"):
		return `\d+|-`
	case next.name != "":
		return map[string]string{"host": `[^/\s]*`, "http_host": `[^/\s]*`, "server_name": `[^/\s]*`, "uri": `[^?\s]*`, "is_args": `\??`}[name]
	case next.text[0] == '"':
		return `(?:[^"\\]|\\.)*`
	case next.text[0] == '\t':
		return `[^\t]*`
	case next.text[0] != ' ' || name == "http_user_agent" && next.text != " ":
		return `.*?`
	case name == "http_user_agent":
		return `.*`
	case name == "request":
		return `[A-Z]+ \S+(?: HTTP/\S+)?|\S+`
	case name == "args" || name == "query_string":
		return `\S*`
	case isTimeVariable(name):
		return anyTime
	}
	return wordOrList
}

// prefix is the pattern of the first n pieces.
func (f *logFormat) prefix(n int) string {
	var pattern strings.Builder
	pattern.WriteString(`^\s*`)
	for _, p := range f.pieces[:n] {
		pattern.WriteString(p.pattern)
	}
	return pattern.String()
}

// recognise returns nil unless the lines fit. Inside a wrapper they must also show a time in the
// right place, since a format of bare words fits any line, and its own time may pass for a wrapper.
func (f *logFormat) recognise(window []line, wrapped bool) *lineFormat {
	when := slices.IndexFunc(f.columns, isTimeVariable)
	fits := func(text string) bool {
		values := f.pattern.FindStringSubmatch(plainSpaces(text))
		return values != nil && (!wrapped || when < 0 || isMoment(values[1+when]))
	}
	if !common(window, fits) {
		return nil
	}
	return &lineFormat{describe: f.describe}
}

func isTimeVariable(name string) bool {
	return name == "msec" || name == "time" || name == "timestamp" || strings.HasPrefix(name, "time_")
}

// isMoment reports whether text is a date, a time of day or a Unix time.
func isMoment(text string) bool {
	n, _ := leadingDigits(text)
	return unixUnit(n) != 0 || parseDate(text).kind != other
}

func (f *logFormat) describe([]line) (*source, splitter) {
	src := &source{format: Described, positional: true, columns: slices.Clone(f.columns), gateway: gateway{
		client:  []string{"remote_addr", "proxy_protocol_addr", "http_x_real_ip", "http_x_forwarded_for"},
		latency: "request_time", latencyUnit: time.Second,
	}}
	for _, usual := range src.first("msec", "time_iso8601", "time_local") {
		src.gateway.time = usual.name
	}
	unfit := errors.New("does not fit --log-format")
	return src, func(text string, cells []string) error {
		values := f.pattern.FindStringSubmatch(plainSpaces(text))
		if values == nil {
			return unfit
		}
		for i, value := range values[1:] {
			cells[i] = strings.TrimSpace(value)
		}
		return nil
	}
}

// misfit shows where the format parts from the line that follows it furthest.
func (f *logFormat) misfit(sample []line) error {
	best, n, end := sample[0], 0, 0
	for ; n < len(f.pieces); n++ {
		longer := regexp.MustCompile(f.prefix(n + 1))
		i := slices.IndexFunc(sample, func(l line) bool { return longer.MatchString(l.text) })
		if i < 0 {
			break
		}
		best, end = sample[i], longer.FindStringIndex(sample[i].text)[1]
	}
	if n == len(f.pieces) {
		return fmt.Errorf("--log-format fits under a quarter of the first %d lines: take the others out, as with grep", len(sample))
	}
	var fitting strings.Builder
	for _, p := range f.pieces[:n] {
		fitting.WriteString(p.text)
	}
	return fmt.Errorf("--log-format does not fit line %d: after %s it wants %s, but the line has %s",
		best.number, cmp.Or(strings.TrimSpace(fitting.String()), "the line's start"), quote(f.pieces[n].text), quote(best.text[end:]))
}
