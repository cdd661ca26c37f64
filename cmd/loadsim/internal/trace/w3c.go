package trace

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

const w3cFields = "#Fields:"

func isW3CFields(text string) bool { return strings.HasPrefix(text, w3cFields) }

func w3cNames(text string) []string {
	names := strings.Fields(strings.TrimPrefix(text, w3cFields))
	return names[:min(len(names), maxColumns)]
}

// describeW3C reads the extended log format of IIS and CloudFront, in which a
// "#Fields:" line names the columns of the lines below it.
func describeW3C(head []line) (*source, splitter) {
	src := &source{format: W3C, gateway: gateway{client: []string{"c-ip"}, latency: "time-taken", latencyUnit: time.Second, stampsEnd: true}}
	for _, l := range head {
		if strings.HasPrefix(l.text, "#Software: Microsoft") {
			src.gateway.latencyUnit = time.Millisecond
		}
		if !isW3CFields(l.text) {
			continue
		}
		src.headerLine = min(l.number, sampleLines)
		for _, name := range w3cNames(l.text) {
			if len(src.columns) < maxColumns && !slices.Contains(src.columns, name) {
				src.columns = append(src.columns, name)
			}
		}
	}
	if slices.Contains(src.columns, "s-ip") { // IIS, without its first lines
		src.gateway.latencyUnit = time.Millisecond
	}
	return src, (&w3cSplitter{columns: src.columns}).split
}

type w3cSplitter struct {
	columns []string
	places  []int // the column of each value under the latest "#Fields:", or -1
}

func (w *w3cSplitter) split(text string, cells []string) error {
	switch {
	case isW3CFields(text):
		w.places = w.places[:0]
		for _, name := range w3cNames(text) {
			w.places = append(w.places, slices.Index(w.columns, name))
		}
		return errNoRow
	case text[0] == '#':
		return errNoRow
	case len(w.places) == 0:
		return errors.New("stands above the #Fields line")
	}
	separator := " "
	if text = strings.TrimSpace(text); strings.Contains(text, "\t") {
		separator = "\t"
	}
	n := 0
	for ; text != ""; n++ {
		var value string
		if separator == " " && text[0] == '"' {
			value, text = cutQuoted(text[1:])
		} else {
			value, text, _ = strings.Cut(text, separator)
		}
		if text = strings.TrimLeft(text, " "); n < len(w.places) && w.places[n] >= 0 {
			cells[w.places[n]] = value
		}
	}
	if n != len(w.places) {
		return fmt.Errorf("has %d values for %d fields", n, len(w.places))
	}
	return nil
}

// unescapeW3C restores the spaces of a header: CloudFront writes %20, and IIS a plus sign.
func unescapeW3C(f Field, value string) string {
	if f == Header("User-Agent") && !strings.Contains(value, "%20") {
		return strings.ReplaceAll(value, "+", " ")
	}
	if plain, err := url.PathUnescape(value); err == nil {
		return plain
	}
	return value
}
