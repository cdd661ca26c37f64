package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// none stands in a table for a figure that does not apply.
const none = "-"

func count(n int64) string { return humanize.Comma(n) }

func plural(n int64, noun string) string {
	return count(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// amount keeps three digits of a small number, and rounds a large one to a whole.
func amount(x float64) string {
	if math.Abs(x) < 100 {
		x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return humanize.Commaf(math.Round(x))
}

// percent never rounds something to nothing.
func percent(part float64) string {
	switch {
	case part == 0:
		return "0%"
	case part == 1:
		return "100%"
	case part < 0.0001:
		return "<0.01%"
	default:
		return fmt.Sprintf("%.2f%%", 100*part)
	}
}

func signedPercent(part float64) string {
	switch {
	case part == 0:
		return "0%"
	case math.Abs(part) < 0.0001:
		return fmt.Sprintf("%+.4f%%", 100*part)
	default:
		return fmt.Sprintf("%+.2f%%", 100*part)
	}
}

func ratio(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

func errorOf(admitted, exact int64) float64 { return ratio(admitted-exact, exact) }

// span writes a duration as Go reads it, without needless digits.
func span(d time.Duration) string {
	unit := time.Nanosecond
	for unit < time.Second && d >= 1000*unit {
		unit *= 10
	}
	text := d.Round(unit).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// A table is figures for people, in text or in a page.
type table struct {
	Header []string
	Rows   [][]string
	// Labels is how many columns come before the figures.
	Labels int
	// Notes, if any, follow each row in text.
	Notes []string
	// Marked has the rows that stand out in a page.
	Marked map[int]bool
}

func (t *table) add(cells ...string) { t.Rows = append(t.Rows, cells) }

func (t *table) markedRows() *table {
	part := &table{Header: t.Header, Labels: t.Labels}
	for i, cells := range t.Rows {
		if t.Marked[i] {
			part.add(cells...)
		}
	}
	return part
}

// String sets labels to the left and figures to the right.
func (t *table) String() string {
	lines := append([][]string{t.Header}, t.Rows...)
	widths := make([]int, len(t.Header))
	for _, cells := range lines {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var text strings.Builder
	for row, cells := range lines {
		var line strings.Builder
		for i, cell := range cells {
			if i < t.Labels {
				fmt.Fprintf(&line, "  %-*s", widths[i], cell)
			} else {
				fmt.Fprintf(&line, "  %*s", widths[i], cell)
			}
		}
		if row > 0 && row <= len(t.Notes) {
			line.WriteString("  " + t.Notes[row-1])
		}
		text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	return text.String()
}

// A fact is one line of a list.
type fact struct{ Name, Value string }

func listFacts(facts []fact) string {
	width := 10
	for _, f := range facts {
		width = max(width, len(f.Name)+1)
	}
	var text strings.Builder
	for _, f := range facts {
		fmt.Fprintf(&text, "  %-*s %s\n", width, f.Name, f.Value)
	}
	return text.String()
}
