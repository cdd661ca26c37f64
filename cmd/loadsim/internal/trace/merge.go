package trace

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"
)

// A part is what one file has added to a trace.
type part struct {
	name     string
	firstRow uint32
	earliest time.Duration
	reading  Reading
	// origin says what the file's times count from.
	origin     string
	fields     []string
	keyIsGuess bool
}

// addPart checks that the file which was just read can be merged with the first.
func (b *builder) addPart(p part) error {
	if b.parts = append(b.parts, p); len(b.parts) == 1 {
		b.trace.Reading = p.reading
		return nil
	}
	switch first := b.parts[0]; {
	case p.origin == originMidnight:
		return fmt.Errorf("its times have no date, so it cannot be merged with %s: replay each file by itself", first.name)
	case p.origin != first.origin:
		return fmt.Errorf("its times count from %s, and those of %s from %s: replay each file by itself", p.origin, first.name, first.origin)
	case (p.reading.Columns.Key == "") != (first.reading.Columns.Key == ""):
		return fmt.Errorf("only one of this file and %s names its clients: name a column of both with --key, or give --key all", first.name)
	case p.reading.Format != first.reading.Format || !slices.Equal(p.fields, first.fields):
		b.warn("the file is %s, but %s is %s", p.describe(), first.name, first.describe())
	}
	return nil
}

func (p part) describe() string {
	if len(p.fields) == 0 {
		return string(p.reading.Format)
	}
	return fmt.Sprintf("%s with %s", p.reading.Format, strings.Join(p.fields, ", "))
}

// sortRequests orders the requests by time. Ties keep their file's order, and the file that
// starts earlier goes first, so the order in which the files were named does not matter.
func (b *builder) sortRequests() {
	partOf := func(r Request) *part {
		return &b.parts[sort.Search(len(b.parts), func(i int) bool { return b.parts[i].firstRow > r.row })-1]
	}
	slices.SortFunc(b.trace.Requests, func(x, y Request) int {
		switch {
		case x.At != y.At:
			return cmp.Compare(x.At, y.At)
		case len(b.parts) > 1 && partOf(x).earliest != partOf(y).earliest:
			return cmp.Compare(partOf(x).earliest, partOf(y).earliest)
		}
		return cmp.Compare(x.row, y.row)
	})
}
