// Command figures runs the simulations behind docs/accuracy.md, and prints its
// tables as Markdown.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

type options struct {
	Tables  []string `default:"customers,customer-outages,bucket,algorithms,small,outages,fleet,in-flight,shared" enum:"customers,customer-outages,bucket,algorithms,small,outages,fleet,in-flight,shared,traces" help:"The tables to print."`
	Seeds   uint64   `default:"3" help:"Runs behind each figure. The worst is printed."`
	NoRedis bool     `help:"Have the nodes hold the ledger, in the tables that have no faults."`
	Traces  string   `type:"existingdir" help:"The directory of the public traces, for the table of traces."`
}

func main() {
	var o options
	cli := kong.Parse(&o)
	tables := map[string]func(*page){
		"customers": customerTable, "customer-outages": customerOutageTable,
		"bucket": bucketTable, "algorithms": algorithmTable, "small": smallLimitTable,
		"outages": outageTable, "fleet": fleetTable, "traces": traceTable,
		"in-flight": inFlightTable, "shared": sharedLimitTable,
	}
	for _, name := range o.Tables {
		p := &page{options: o}
		tables[name](p)
		cli.FatalIfErrorf(p.err)
		fmt.Fprintln(os.Stdout)
	}
}

// A page is one table. After its first error it runs nothing more.
type page struct {
	options
	err error
}

func (p *page) header(cells ...string) {
	p.row(cells...)
	fmt.Fprintln(os.Stdout, strings.Repeat("|---", len(cells))+"|")
}

// row prints at once, since a table can take minutes.
func (p *page) row(cells ...string) {
	if p.err == nil {
		fmt.Fprintln(os.Stdout, "| "+strings.Join(cells, " | ")+" |")
	}
}

// A setup is a run, with its rule and faults as a user would write them.
type setup struct {
	limit, rule       string // YAML fields
	nodes             int
	traffic           sim.Traffic
	faults            []string
	noGossip, noRedis bool
	rtts              []time.Duration
}

func (s setup) on(nodes int, tolerance string) setup {
	s.nodes, s.rule = nodes, s.rule+"tolerance: "+tolerance
	return s
}

func (s setup) config() (sim.Config, error) {
	p, err := policy.Parse(fmt.Appendf(nil, "rules: [{name: r, limits: [{%s}], %s}]", s.limit, s.rule))
	if err != nil {
		return sim.Config{}, err
	}
	config := sim.Config{Rule: p.Rules[0], Nodes: s.nodes, Traffic: s.traffic, NoGossip: s.noGossip, NoRedis: s.noRedis, NodeRTTs: s.rtts}
	for _, text := range s.faults {
		fault, err := sim.ParseFault(text)
		if err != nil {
			return config, err
		}
		config.Faults, config.Slot = append(config.Faults, fault), time.Second
	}
	return config, nil
}

// run plays each setup with each seed. An excess is an error, and so is a
// fallback that neither a fault nor the rule accounts for.
func (p *page) run(setups ...setup) results {
	all := make(results, len(setups)*int(p.Seeds))
	var group errgroup.Group
	for i := range all {
		all[i] = new(sim.Result)
		if s := setups[i/int(p.Seeds)]; p.err == nil {
			s.noRedis = p.NoRedis && len(s.faults) == 0
			group.Go(func() error { return s.play(1+uint64(i)%p.Seeds, all[i]) })
		}
	}
	if err := group.Wait(); err != nil {
		p.err = err
	}
	return all
}

func (s setup) play(seed uint64, into *sim.Result) error {
	config, err := s.config()
	if err != nil {
		return err
	}
	config.Seed = seed
	r, err := sim.Run(context.Background(), config)
	if err != nil {
		return err
	}
	if r.Excess > 0 || (r.Fallbacks > 0 && len(s.faults) == 0 && config.Rule.MaxWait == nil) {
		return fmt.Errorf("%s on %d nodes, seed %d: an excess of %d and %d fallbacks", s.limit, s.nodes, seed, r.Excess, r.Fallbacks)
	}
	*into = *r
	return nil
}

type results []*sim.Result

func (all results) each(figure func(*sim.Result) float64) []float64 {
	figures := make([]float64, len(all))
	for i, r := range all {
		figures[i] = figure(r)
	}
	return figures
}

func (all results) worstError() string {
	errors := all.each(func(r *sim.Result) float64 { return 100 * r.Error })
	worst := slices.Max(errors)
	if least := slices.Min(errors); -least > worst {
		worst = least
	}
	if worst == 0 {
		return "0"
	}
	return strings.Replace(fmt.Sprintf("%+.2f%%", worst), "-", "−", 1)
}

func (all results) ops() string {
	return fmt.Sprintf("%.2g", slices.Max(all.each(func(r *sim.Result) float64 { return float64(r.StoreOps) / float64(r.Requests) })))
}

func (all results) waited() string {
	return fmt.Sprintf("%.2f%%", slices.Max(all.each(func(r *sim.Result) float64 { return percent(r.Waited, r.Requests) })))
}

// span prints the least and the most of a figure.
func (all results) span(format string, figure func(*sim.Result) float64) string {
	figures := all.each(figure)
	least, most := fmt.Sprintf(format, slices.Min(figures)), fmt.Sprintf(format, slices.Max(figures))
	if least == most {
		return least
	}
	return least + " to " + most
}

func percent(part, whole int64) float64 { return 100 * float64(part) / float64(whole) }
