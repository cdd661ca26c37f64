package trace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/unicode/norm"
)

// builder turns rows into a Trace.
type builder struct {
	trace Trace

	time   selection
	clock  *clock
	shifts []time.Duration // each request's instant.shift; empty while all are zero

	key          selection
	keyIsAddress []bool // for each of its columns
	keyIsGuess   bool   // the format chose it, and not the user
	keys         dictionary
	addresses    *addresses

	cost    formula
	numbers *numbers
	latency latency
	wanted  []wanted

	// A row is a request only if this column, if any, starts with kindPrefix.
	kind       selection
	kindPrefix string
}

// build reads a file that has at least size lines.
func (b *builder) build(in *lines, size int, opts Options) error {
	src, err := detect(in, opts)
	if err != nil {
		return err
	}
	if in.headerLine = src.headerLine; max(size, in.scanned) > in.limits.lines+src.headerLine {
		return in.limits.tooManyLines()
	}
	if err := b.choose(src, opts); err != nil {
		return err
	}
	b.trace.Requests = make([]Request, 0, size+1)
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
	if err := b.flush(in.limits); err != nil {
		return err
	}
	return b.finish()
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
	b.numbers.learn(src.format, slices.Concat(b.time, b.latency.columns).values(src.sample), b.cost.columns.values(src.sample))
	b.trace.Format, b.trace.Wrappers = src.format, src.wrappers
	b.trace.Columns = Columns{Time: b.time.String(), Key: b.key.String(), Cost: b.cost.text}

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
	if err != nil {
		return err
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
	request.row = uint32(len(t.Requests))
	t.Requests = push(t.Requests, request)
	if b.latency.columns != nil {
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
	for i := range b.wanted {
		total += b.wanted[i].values.texts.bytes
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
	return fmt.Errorf("the distinct values, mostly of %s, take more than %s: replay a part of the file", quote(name), humanize.IBytes(uint64(bounds.text)))
}

func (b *builder) warn(format string, args ...any) {
	b.trace.Warnings = append(b.trace.Warnings, fmt.Sprintf(format, args...))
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
	t.Keys = b.keys.texts
	if err := b.clock.settle(t.Requests, b.shifts); err != nil {
		return err
	}
	if len(t.Requests) == 0 {
		if t.Skipped == 0 {
			return errNoRequests
		}
		if b.keyIsGuess {
			return fmt.Errorf("no row can be read: %s; if the log lacks its clients, name another --key, or give --key all", t.Problems[0])
		}
		return fmt.Errorf("no row can be read: %s", t.Problems[0])
	}
	b.finishFields()
	b.doubtKeys()
	slices.SortFunc(t.Requests, func(x, y Request) int {
		if x.At != y.At {
			return cmp.Compare(x.At, y.At)
		}
		return cmp.Compare(x.row, y.row)
	})
	first := t.Requests[0].At
	for i := range t.Requests {
		t.Requests[i].At -= first
	}
	t.Start, t.TimeUnit = b.clock.wallTime(first), b.clock.unit
	return nil
}
