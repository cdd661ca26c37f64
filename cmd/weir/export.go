package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/weir/weir/internal/gateway/adminapi"
)

// A rowWriter prints an export as it arrives.
type rowWriter interface {
	// write is given the number of rows before this one.
	write(n int, row *adminapi.UsageRow) error
	finish(n int) error
}

// export prints nothing if it fails at once. JSON that fails later is left open, so that it cannot pass for whole.
func (c *usageCmd) export(ctx context.Context) error {
	out := bufio.NewWriter(os.Stdout)
	var rows rowWriter = tableRows{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	if c.CSV {
		rows = csvRows{csv.NewWriter(out)}
	} else if c.JSON {
		rows = jsonRows{out}
	}
	n := 0
	err := c.client().Export(ctx, c.Rule, c.Previous, func(row *adminapi.UsageRow) error {
		n++
		return rows.write(n-1, row)
	})
	if err == nil {
		err = rows.finish(n)
	}
	return errors.Join(err, out.Flush())
}

func columns() []string {
	return []string{"key", "id", "period_start", "period_end", "used", "limit"}
}

func cells(key string, row *adminapi.UsageRow) []string {
	limit := "unlimited"
	if row.Limit != nil {
		limit = strconv.FormatInt(*row.Limit, 10)
	}
	return []string{key, row.ID, row.PeriodStart.Format(time.RFC3339), row.PeriodEnd.Format(time.RFC3339), strconv.FormatInt(row.Used, 10), limit}
}

type tableRows struct{ *tabwriter.Writer }

// tablePage is how many rows are held back to line up their columns.
const tablePage = 1000

func (t tableRows) write(n int, row *adminapi.UsageRow) error {
	if n == 0 {
		fmt.Fprintln(t, strings.ToUpper(strings.Join(columns(), "\t")))
	}
	fmt.Fprintln(t, strings.Join(cells(printable(cmp.Or(row.Key, "(hidden)")), row), "\t"))
	if (n+1)%tablePage == 0 {
		return t.Flush()
	}
	return nil
}

func (t tableRows) finish(n int) error {
	if n == 0 {
		fmt.Fprintln(t, "No key has used a calendar quota in that period.")
	}
	return t.Flush()
}

type csvRows struct{ *csv.Writer }

func (c csvRows) write(n int, row *adminapi.UsageRow) error {
	if n == 0 {
		_ = c.Write(columns()) // an error stays for the next
	}
	return c.Write(cells(spreadsheetText(row.Key), row))
}

func (c csvRows) finish(n int) error {
	if n == 0 {
		_ = c.Write(columns())
	}
	c.Flush()
	return c.Error()
}

// spreadsheetText puts an apostrophe before a key that a spreadsheet would run as a formula.
// So that it can be undone, a key that starts with an apostrophe gets one too.
func spreadsheetText(key string) string {
	if strings.IndexFunc(key, func(r rune) bool {
		return strings.ContainsRune("=+-@'＝＋－＠", r) || unicode.IsSpace(r) || unicode.IsControl(r)
	}) == 0 {
		return "'" + key
	}
	return key
}

type jsonRows struct{ io.Writer }

func (j jsonRows) write(n int, row *adminapi.UsageRow) error {
	text, err := json.Marshal(row)
	if err != nil {
		return err
	}
	lead := ",\n"
	if n == 0 {
		lead = "[\n"
	}
	_, err = io.WriteString(j, lead+printableJSON(string(text)))
	return err
}

func (j jsonRows) finish(n int) error {
	end := "\n]\n"
	if n == 0 {
		end = "[]\n"
	}
	_, err := io.WriteString(j, end)
	return err
}
