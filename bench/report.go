package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
)

type row = []string

// A report writes Markdown, and keeps the targets for a table at the end.
type report struct {
	out     io.Writer
	targets []row
	pending []row    // the targets of the current section
	faults  []string // why the current section does not measure what it says
}

func (r *report) heading(title, method string, args ...any) {
	fmt.Fprintf(r.out, "\n### %s\n", title)
	if method != "" {
		fmt.Fprintf(r.out, "\n"+method+"\n", args...)
	}
}

func (r *report) table(columns row, rows []row) error {
	fmt.Fprintln(r.out)
	t := tablewriter.NewTable(r.out, tablewriter.WithRenderer(renderer.NewMarkdown()),
		tablewriter.WithHeaderAutoFormat(tw.Off), tablewriter.WithAlignment(tw.MakeAlign(len(columns), tw.AlignLeft)))
	t.Header(columns)
	return errors.Join(t.Bulk(rows), t.Render())
}

// require voids the section's targets unless ok.
func (r *report) require(ok bool, fault string, args ...any) {
	if !ok {
		r.faults = append(r.faults, fmt.Sprintf(fault, args...))
	}
}

func (r *report) atMost(measure string, value, bound float64, unit string) {
	r.target(measure, figure(value)+unit, fmt.Sprintf("at most %g%s", bound, unit), value <= bound)
}

func (r *report) atLeast(measure string, value, bound float64, unit string) {
	r.target(measure, figure(value)+unit, fmt.Sprintf("at least %g%s", bound, unit), value >= bound)
}

func (r *report) target(measure, value, goal string, met bool) {
	verdict := "**missed**"
	if met {
		verdict = "met"
	}
	r.pending = append(r.pending, row{measure, value, goal, verdict})
}

func (r *report) endSection() (err error) {
	for _, fault := range r.faults {
		fmt.Fprintf(r.out, "\n**Invalid:** %s.\n", fault)
		err = errors.Join(err, errors.New(fault))
	}
	for _, target := range r.pending {
		if err != nil {
			target[len(target)-1] = "**invalid**"
		}
		r.targets = append(r.targets, target)
	}
	r.pending, r.faults = nil, nil
	return err
}

// figure writes a number with three digits or so.
func figure(x float64) string {
	switch {
	case x >= 100:
		return fmt.Sprintf("%.0f", x)
	case x >= 10:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.2f", x)
}

func percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

// quantile returns the value below which a fraction q of the values lie.
func quantile[T ~float64 | ~int64](values []T, q float64) T {
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// interleave measures n things in turn, from another start in each round, and
// returns each one's results.
func interleave[T any](rounds, n int, measure func(i int) (T, error)) ([][]T, error) {
	results := make([][]T, n)
	for round := range rounds {
		for turn := range n {
			i := (round + turn) % n
			result, err := measure(i)
			if err != nil {
				return nil, err
			}
			results[i] = append(results[i], result)
		}
	}
	return results, nil
}
