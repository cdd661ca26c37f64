package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
)

// Denials writes a replay's denials as CSV, as they come.
type Denials struct {
	source *Source
	rows   *csv.Writer
}

// NewDenials starts with the header.
func NewDenials(w io.Writer, source *Source) (*Denials, error) {
	d := &Denials{source, csv.NewWriter(w)}
	return d, d.rows.Write([]string{"time", "offset_ms", "client", "rule", "key", "cost", "outcome"})
}

// Write adds a row. Its time is empty if the log has no dates.
func (d *Denials) Write(one replay.Denial) error {
	var when string
	if d.source.dated() {
		when = d.source.Start.Add(one.At).Format(time.RFC3339Nano)
	}
	return d.rows.Write([]string{
		when, strconv.FormatFloat(milliseconds(one.At), 'f', -1, 64), asText(one.Client), one.Rule, asText(one.Key),
		strconv.FormatInt(one.Cost, 10), one.Outcome,
	})
}

// Flush ends the rows.
func (d *Denials) Flush() error {
	d.rows.Flush()
	return d.rows.Error()
}

// asText keeps a spreadsheet from taking a cell for a formula. A cell that starts
// with an apostrophe gets one too, so that taking one off always gives the key.
func asText(cell string) string {
	if start := strings.TrimLeft(cell, " "); start != "" && strings.ContainsRune("=+-@\t\r\n'", rune(start[0])) {
		return "'" + cell
	}
	return cell
}
