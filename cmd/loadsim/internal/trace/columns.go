package trace

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	wordBreak = regexp.MustCompile(`(\p{Ll})(\p{Lu})|[^\pL\pN]+`)

	// These match the words of a name.
	plainTimeName = regexp.MustCompile(`^(time ?stamp|time|ts|t)( \pL?s| \w*sec\w*| millis)?$`)
	timeWord      = regexp.MustCompile(`\b(\w*time|\w*stamp|date|ts|t|at|epoch|unix|created|start|arrival|arrived|offset|msec|seconds)\b`)
	durationWord  = regexp.MustCompile(`\b(response|request time|upstream|latency|duration|processing|service|taken|wait|run ?time|uptime)\b`)
)

// words spells "startTime (ms)" as "start time ms".
func words(name string) string {
	name = name[:min(len(name), maxNameBytes)]
	return strings.ToLower(strings.TrimSpace(wordBreak.ReplaceAllString(name, "$1 $2")))
}

// fold gives the same text for all spellings of a name.
func fold(name string) string { return strings.ReplaceAll(words(name), " ", "") }

func namesTime(name string) bool { return timeWord.MatchString(words(name)) }

type column struct {
	name  string
	index int
}

// text is empty where a row has no value.
func (c column) text(r row) string {
	if c.index >= len(r.cells) {
		return ""
	}
	return r.cells[c.index]
}

func (c column) in(r row) (string, error) {
	if text := c.text(r); text != "" {
		return text, nil
	}
	return "", c.missing()
}

func (c column) missing() error { return fmt.Errorf("no value for %s", quote(c.name)) }

// selection is the columns that one flag names.
type selection []column

func (s selection) String() string {
	names := make([]string, len(s))
	for i, c := range s {
		names[i] = c.name
	}
	return strings.Join(names, "+")
}

// list names the columns in a message.
func (s selection) list() string {
	const most = 20
	var names []string
	for _, c := range s[:min(len(s), most)] {
		names = append(names, quote(c.name))
	}
	if len(s) > most {
		names = append(names, "…")
	}
	return strings.Join(names, ", ")
}

func (s selection) join(r row) (string, error) {
	var joined string
	for i, c := range s {
		cell, err := c.in(r)
		if err != nil {
			return "", err
		}
		if i > 0 {
			cell = joined + " " + cell
		}
		joined = cell
	}
	return joined, nil
}

func (s selection) values(rows []row) []string {
	var values []string
	for _, r := range rows {
		for _, c := range s {
			if cell, err := c.in(r); err == nil {
				values = append(values, cell)
			}
		}
	}
	return values
}

// kindIn returns what most of the joined cells hold.
func (s selection) kindIn(rows []row) kind {
	var counts [kinds]int
	for _, r := range rows {
		if text, err := s.join(r); err == nil {
			counts[kindOf(text)]++
		}
	}
	counts[other] /= 4 // footers and damage must not hide a column in a short file
	return kind(slices.Index(counts[:], slices.Max(counts[:])))
}

func (s *source) where(keep func(column) bool) selection {
	var found selection
	for i, name := range s.columns {
		if c := (column{name: name, index: i}); keep(c) {
			found = append(found, c)
		}
	}
	return found
}

func (s *source) listColumns() string {
	return s.where(func(column) bool { return true }).list()
}

// selectColumns resolves a flag's value, such as "a+b".
func (s *source) selectColumns(flag, value string) (chosen selection, err error) {
	if value == "" {
		return nil, nil
	}
	for _, name := range s.terms(value) {
		c, err := s.one(flag, name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, c)
	}
	return chosen, nil
}

// terms splits "a+b", unless that is a column's name.
func (s *source) terms(value string) []string {
	if slices.Contains(s.columns, value) {
		return []string{value}
	}
	return strings.Split(value, "+")
}

// one resolves the name of one column.
func (s *source) one(flag, name string) (column, error) {
	found := s.named(strings.TrimSpace(name))
	if len(found) == 0 {
		err := fmt.Errorf("%s: no column %s in this %s, which has %s", flag, quote(name), s.format, s.listColumns())
		if s.positional {
			return column{}, fmt.Errorf("%w; to read another value, describe the lines with --log-format", err)
		}
		return column{}, err
	}
	if len(found) > 1 {
		first, second := found[0].index+1, found[1].index+1
		return column{}, fmt.Errorf("columns %d and %d are both named %s: choose by number, as in %s %[1]d", first, second, quote(name), flag)
	}
	return found[0], nil
}

// first finds the first of some names that is the name of exactly one column.
func (s *source) first(names ...string) selection {
	for _, name := range names {
		if found := s.named(name); len(found) == 1 {
			return found
		}
	}
	return nil
}

// named finds columns by exact name, by folded name, or else by number.
func (s *source) named(name string) selection {
	if name == "" {
		return nil
	}
	if found := s.where(func(c column) bool { return c.name == name }); found != nil {
		return found
	}
	for _, name := range s.columns[len(s.folded):] {
		s.folded = append(s.folded, fold(name))
	}
	folded := fold(name)
	if found := s.where(func(c column) bool { return s.folded[c.index] == folded }); found != nil {
		return found
	}
	return s.where(func(c column) bool { return strconv.Itoa(c.index+1) == name })
}

// timeColumns resolves --time, or finds the obvious choice without it.
func (s *source) timeColumns(value string) (selection, error) {
	if err := s.checkRecognised(value); err != nil {
		return nil, err
	}
	if value = cmp.Or(value, s.gateway.time); value != "" {
		return s.selectColumns("--time", value)
	}
	if len(s.sample) == 0 {
		return nil, errNoRequests
	}
	if first := s.sample[0]; len(s.columns) == 0 && first.err != nil {
		return nil, fmt.Errorf("line %d: %w", first.line, first.err)
	}
	var sure, likely, dates, clocks selection
	for i, name := range s.columns {
		c := column{name: name, index: i}
		switch kind := (selection{c}).kindIn(s.sample); {
		case kind == dateAndTime, kind == number && s.surelyTime(c):
			sure = append(sure, c)
		case kind == number && namesTime(name) && !durationWord.MatchString(words(name)):
			likely = append(likely, c)
		case kind == dateOnly:
			dates = append(dates, c)
		case kind == timeOnly:
			clocks = append(clocks, c)
		}
	}
	if (len(sure) == 0 || s.format == W3C) && len(dates) == 1 && len(clocks) == 1 {
		return append(dates, clocks...), nil
	}
	if len(sure) == 0 {
		sure = slices.Concat(likely, dates, clocks)
	}
	if len(sure) > 1 && s.gateway.client != nil { // whose times are all of one request
		if usual := s.first("start_time", "msec", "timestamp_ms", "time_iso8601"); usual != nil {
			return usual, nil
		}
	}
	switch len(sure) {
	case 0:
		return s.withoutClearTime()
	case 1:
		return sure, nil
	}
	return nil, fmt.Errorf("%d columns could be the time: choose from %s with --time", len(sure), sure.list())
}

// surelyTime tells a numeric time from a duration or an identifier.
func (s *source) surelyTime(c column) bool {
	if len(s.columns) == 1 || plainTimeName.MatchString(words(c.name)) {
		return true
	}
	return namesTime(c.name) && slices.ContainsFunc(selection{c}.values(s.sample), func(text string) bool {
		n, _, err := (&numbers{mark: point}).scaled(text, 1)
		return err == nil && unixUnit(n) != 0
	})
}
