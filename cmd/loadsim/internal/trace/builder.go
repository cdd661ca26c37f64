package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/unicode/norm"
)

// builder turns the rows of some files into a Trace.
type builder struct {
	opts      Options
	logFormat *logFormat // nil unless the user gave one
	bounds    limits
	several   bool // there is more than one file

	trace     Trace
	parts     []part
	clock     *clock
	shifts    []time.Duration // each request's instant.shift; empty while all are zero
	keys      dictionary
	addresses *addresses
	numbers   *numbers
	warned    []string // the formats of the warnings

	budget    io.LimitedReader
	linesRead int

	fileState
}

// fileState is what a builder knows of the file that it is reading.
type fileState struct {
	name    string
	reading Reading

	time         selection
	key          selection
	keyIsAddress []bool // for each of its columns
	keyIsGuess   bool   // the format chose it, and not the user
	cost         formula
	latency      latency
	wanted       []wanted

	// A row is a request only if this column, if any, starts with kindPrefix.
	kind       selection
	kindPrefix string

	firstProblem *Problem
}

func newBuilder(opts Options, bounds limits, several bool) (b *builder, err error) {
	b = &builder{opts: opts, bounds: bounds, several: several, budget: io.LimitedReader{N: bounds.bytes + 1}}
	b.trace.values = map[Field]*Values{}
	if b.numbers, err = newNumbers(opts.Decimal); err != nil {
		return nil, err
	}
	if b.clock, err = newClock(opts, b.numbers); err != nil {
		return nil, err
	}
	if b.addresses, err = newAddresses(opts.Forwarded); err != nil {
		return nil, err
	}
	b.logFormat, err = newLogFormat(opts.LogFormat)
	return b, err
}

// addFile reads a file that has at least size lines.
func (b *builder) addFile(f File, size int) error {
	in, err := openLines(f.Content, b.bounds, &b.budget, b.linesRead)
	if err != nil {
		return err
	}
	b.fileState = fileState{name: f.Name}
	firstRow := len(b.trace.Requests)
	err = b.addRows(in, size)
	// Input that was cut short explains whatever else went wrong.
	if err := cmp.Or(in.err, err); err != nil {
		return err
	}
	b.linesRead += max(0, in.scanned-in.headerLine)
	return b.finishFile(firstRow)
}

func (b *builder) addRows(in *lines, size int) error {
	src, err := detect(in, b.opts, b.logFormat)
	if err != nil {
		return err
	}
	if in.headerLine = src.headerLine; in.exceeds(max(size, in.scanned)) {
		return in.limits.tooManyLines()
	}
	if err := b.choose(src, b.opts); err != nil {
		return err
	}
	for _, title := range src.titles {
		if len(title.cells) == len(src.columns) && b.time.kindIn([]row{title}) == b.clock.kind {
			b.skip(title.line, errors.New("stands above the header"))
		}
	}
	for r := range src.rows {
		if err := b.add(r); err != nil {
			if _, fatal := errors.AsType[*ambiguityError](err); fatal {
				return fmt.Errorf("line %d: %w", r.line, err)
			}
			b.skip(r.line, err)
		}
		if len(b.keys.queue) < batchRows {
			continue
		}
		if err := b.flush(in.limits); err != nil {
			return fmt.Errorf("line %d: %w", r.line, err)
		}
	}
	return b.flush(in.limits)
}

// choose picks the columns, and learns from the sample how they are written.
func (b *builder) choose(src *source, opts Options) (err error) {
	if b.time, err = src.timeColumns(opts.Time); err != nil {
		return err
	}
	if err = b.chooseKey(src, opts); err != nil {
		return err
	}
	if b.cost, err = src.parseCost(opts.Cost); err != nil {
		return err
	}
	if err = b.chooseFields(src, opts); err != nil {
		return err
	}
	b.kind, b.kindPrefix = src.first(src.gateway.kindColumn), src.gateway.kindPrefix
	b.clock.prepare(b.time.String(), b.time.kindIn(src.sample))
	b.numbers.learn(src.format, slices.Concat(b.time.values(src.sample), b.latency.numbersIn(src.sample)), b.cost.columns.values(src.sample))
	b.reading = Reading{
		Format: src.format, Wrappers: src.wrappers, positional: src.positional,
		Columns:   Columns{Time: b.time.String(), Key: b.key.String(), Cost: b.cost.text},
		TimeAtEnd: b.latency.precedesTime, WholeSeconds: true,
	}

	src.used = make([]bool, len(src.columns))
	for _, c := range slices.Concat(b.time, b.key, b.cost.columns, b.latency.columns, b.kind) {
		src.used[c.index] = true
	}
	for _, w := range b.wanted {
		src.used[w.column.index] = true
	}
	return nil
}

func (b *builder) add(r row) error {
	if r.err != nil {
		return r.err
	}
	for _, c := range b.kind {
		if kind := c.text(r); kind != "" && !strings.HasPrefix(kind, b.kindPrefix) {
			return fmt.Errorf("not a request: its %s is %s", c.name, quote(kind))
		}
	}
	text, err := b.time.join(r)
	if err != nil {
		return err
	}
	at, err := b.clock.read(text)
	if err != nil {
		return err
	}
	cost, err := b.cost.of(r, b.numbers)
	if err != nil {
		return err
	}
	lasted, err := b.latency.of(r, b.numbers)
	if _, ambiguous := errors.AsType[*ambiguityError](err); ambiguous || err != nil && b.latency.wanted {
		return err
	} else if err != nil {
		b.warn("line %d: %v, so such requests are played at their end", r.line, err)
	}
	key, err := b.keyOf(r)
	if err != nil {
		return err
	}
	b.keys.enqueue(key)
	b.keep(r, at, Request{At: at.sinceEpoch, Cost: cost}, lasted)
	return nil
}

func (b *builder) keep(r row, at instant, request Request, lasted time.Duration) {
	t := &b.trace
	if at.shift != 0 || len(b.shifts) > 0 {
		b.shifts = push(append(b.shifts, make([]time.Duration, len(t.Requests)-len(b.shifts))...), at.shift)
	}
	b.reading.WholeSeconds = b.reading.WholeSeconds && request.At%time.Second == 0
	if b.latency.precedesTime {
		request.At -= lasted
	}
	request.row = uint32(len(t.Requests))
	t.Requests = push(t.Requests, request)
	if b.latency.wanted {
		t.latencies = push(t.latencies, lasted)
	}
	for i := range b.wanted {
		b.wanted[i].add(r)
	}
}

func (b *builder) keyOf(r row) (string, error) {
	key := SingleKey
	for i, c := range b.key {
		cell := c.text(r)
		if b.keyIsAddress[i] {
			cell = b.addresses.clean(cell)
		}
		switch {
		case cell == "":
			return "", c.missing()
		case cell == redacted:
			return "", fmt.Errorf("the log hides %s", quote(c.name))
		case i > 0:
			cell = key + " " + cell
		}
		key = cell
	}
	return norm.NFC.String(key), nil
}

// flush numbers the keys and values of the latest requests.
func (b *builder) flush(bounds limits) error {
	var ids [batchRows]uint32
	latest := b.trace.Requests[len(b.trace.Requests)-len(b.keys.queue):]
	for i, id := range b.keys.flush(ids[:0]) {
		latest[i].Key = int32(id)
	}
	for _, w := range b.wanted {
		w.values.ids = w.values.texts.flush(w.values.ids)
	}
	return b.checkMemory(bounds)
}

func (b *builder) checkMemory(bounds limits) error {
	total := b.keys.bytes
	for _, values := range b.trace.values {
		total += values.texts.bytes
	}
	if total <= bounds.text {
		return nil
	}
	name, most := b.key.String(), b.keys.bytes
	for _, w := range b.wanted {
		if w.values.texts.bytes > most {
			name, most = w.column.name, w.values.texts.bytes
		}
	}
	return fmt.Errorf("the distinct values, mostly of %s, take more than %s: replay a part of the log", quote(name), humanize.IBytes(uint64(bounds.text)))
}

// warn gives each kind of warning once, however many files have cause for it.
func (b *builder) warn(format string, args ...any) {
	if slices.Contains(b.warned, format) {
		return
	}
	warning := fmt.Sprintf(format, args...)
	if b.several && b.name != "" {
		warning = b.name + ": " + warning
	}
	b.warned, b.trace.Warnings = append(b.warned, format), append(b.trace.Warnings, warning)
}

func (b *builder) skip(line int, why error) {
	b.trace.Skipped++
	if b.firstProblem == nil {
		b.firstProblem = &Problem{Line: line, Reason: why.Error()}
	}
	if len(b.trace.Problems) < maxProblems {
		p := Problem{Line: line, Reason: why.Error()}
		if b.several {
			p.File = b.name
		}
		b.trace.Problems = append(b.trace.Problems, p)
	}
}

// finishFile checks the requests from firstRow on, which the latest file has added.
func (b *builder) finishFile(firstRow int) error {
	added := b.trace.Requests[firstRow:]
	switch err := b.clock.checkUnit(len(added)); {
	case err != nil:
		return err
	case len(added) > 0:
	case b.firstProblem == nil:
		return errNoRequests
	case b.keyIsGuess && strings.Contains(b.firstProblem.Reason, quote(b.key.String())):
		return fmt.Errorf("no row can be read: %s; if the log lacks its clients, name another --key, or give --key all", b.firstProblem)
	default:
		return fmt.Errorf("no row can be read: %s", b.firstProblem)
	}
	b.reading.TimeUnit = b.clock.unit
	earliest := slices.MinFunc(added, func(x, y Request) int { return cmp.Compare(x.At, y.At) }).At
	return b.addPart(part{
		name: b.name, firstRow: uint32(firstRow), earliest: earliest, origin: b.clock.origin(earliest),
		reading: b.reading, fields: b.fieldNames(), keyIsGuess: b.keyIsGuess,
	})
}

// finish sorts the requests and counts their times from the first.
func (b *builder) finish() error {
	t := &b.trace
	b.fileState, t.Keys = fileState{}, b.keys.texts
	if err := b.clock.settleOrder(t.Requests, b.shifts); err != nil {
		return err
	}
	b.finishFields()
	b.doubtKeys()
	b.sortRequests()
	first := t.Requests[0].At
	for i := range t.Requests {
		t.Requests[i].At -= first
	}
	if b.parts[0].origin == originEpoch && b.clock.knowsOrder() {
		t.Start = time.Unix(0, int64(first)).UTC()
	}
	return nil
}
