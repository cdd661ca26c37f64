package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/loadsim/report"
	"github.com/weir/weir/internal/loadsim/tuning"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// maxList bounds the values of one setting.
const maxList = 12

func usualSyncIntervals() []time.Duration {
	const ms = time.Millisecond
	return []time.Duration{20 * ms, 50 * ms, 100 * ms, 200 * ms, 500 * ms, 1000 * ms}
}

// workloadFlags describe a Poisson load or a trace.
type workloadFlags struct {
	File    string       `arg:"" optional:"" help:"A trace, as for replay, in place of the load."`
	Load    loadFlags    `embed:"" group:"Load"`
	Trace   traceFlags   `embed:"" group:"Trace"`
	Limit   limitFlags   `embed:"" group:"Limit"`
	Network networkFlags `embed:"" group:"Fleet"`
}

func (f *workloadFlags) setup(sh *shell, others ...section) (s report.Setup, err error) {
	sections := append([]section{&f.Limit, &f.Network}, others...)
	if f.File == "" {
		s.Config, err = configure(sh, append(sections, &f.Load)...)
		return s, cmp.Or(sh.refuse("needs a trace: name its file", traceFlagNames...), err)
	}
	s.Config, err = configure(sh, sections...)
	if err := cmp.Or(sh.refuse("contradicts the trace, which gives the traffic: use one of them", loadFlagNames...), err); err != nil {
		return s, err
	}
	s.Source, err = f.Trace.load(sh, f.File, &s.Config)
	return s, err
}

// newGrid checks lists of settings, and puts them in order.
func newGrid(nodes []int, tolerances []tolerance, intervals []time.Duration) (tuning.Grid, error) {
	g := tuning.Grid{Nodes: distinct(nodes), SyncIntervals: distinct(intervals)}
	for _, t := range distinct(tolerances) {
		g.Tolerances = append(g.Tolerances, policy.Tolerance(t))
	}
	err := cmp.Or(checkList("nodes", g.Nodes), checkList("tolerance", g.Tolerances), checkList("sync-interval", g.SyncIntervals))
	for _, n := range g.Nodes {
		err = cmp.Or(err, checkNodes(n))
	}
	for _, d := range g.SyncIntervals {
		err = cmp.Or(err, checkSyncInterval(d))
	}
	return g, err
}

func distinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func checkList[T cmp.Ordered](flag string, values []T) error {
	if len(values) < 1 || len(values) > maxList {
		return fmt.Errorf("--%s has %d values: want 1 to %d, with commas between them", flag, len(values), maxList)
	}
	return nil
}

// checkGrid refuses what would fail, or take too long, at any of a grid's points.
func checkGrid(workload sim.Config, g tuning.Grid, check func(sim.Config) error) (err error) {
	for _, workload.Nodes = range g.Nodes {
		err = cmp.Or(err, check(workload))
	}
	if total := requestsOf(workload) * float64(g.Size()); err == nil && total > maxGridRequests {
		return fmt.Errorf("%d runs make %.3g requests: want at most %.0e; shorten --duration, or list fewer settings",
			g.Size(), total, float64(maxGridRequests))
	}
	return err
}

type sweepCmd struct {
	Workload     workloadFlags   `embed:""`
	Nodes        []int           `group:"Fleet" default:"4,8,32" placeholder:"LIST" help:"The fleet's sizes (default: ${default})."`
	SyncInterval []time.Duration `group:"Fleet" placeholder:"LIST" help:"The sync intervals (default: 20ms,50ms,100ms,200ms,500ms,1s)."`
	Tolerance    []tolerance     `group:"Fleet" default:"0,5%,20%" placeholder:"LIST" help:"The tolerances (default: ${default})."`
	Store        storeFlags      `embed:"" group:"Fleet"`
	Output       outputFlags     `embed:"" group:"Output"`
	CSV          bool            `group:"Output" help:"Print CSV in place of the text."`
	SVG          string          `group:"Output" placeholder:"FILE" help:"Also write the trade-off chart alone."`
}

// Run plays one workload under every combination of the settings.
func (cmd *sweepCmd) Run(ctx context.Context, sh *shell) error {
	if !sh.given["sync-interval"] {
		cmd.SyncInterval = usualSyncIntervals()
	}
	grid, err := newGrid(cmd.Nodes, cmd.Tolerance, cmd.SyncInterval)
	if err := cmp.Or(err, cmd.checkOutputs(sh)); err != nil {
		return err
	}
	setup, err := cmd.Workload.setup(sh, &cmd.Store, &cmd.Output)
	if err != nil {
		return err
	}
	if err := checkGrid(setup.Config, grid, cmd.Store.check); err != nil {
		return err
	}
	setup.Live = cmd.Store.Redis != nil
	sweep := &report.Sweep{Setup: setup}
	erase := sh.showProgress("Sweeping", &setup.Config.Progress)
	sweep.Points, err = cmd.Store.runner(sh).Sweep(ctx, setup.Config, grid)
	erase()
	if err != nil {
		return err
	}
	if cmd.CSV {
		err = sweep.WriteCSV(sh.out)
	} else {
		err = cmd.Output.print(sh, sweep)
	}
	return cmp.Or(checkExcess(worstExcess(sweep.Points)), err, writeFile(cmd.Output.HTML, sweep.WriteHTML), writeFile(cmd.SVG, sweep.WriteSVG))
}

func (cmd *sweepCmd) checkOutputs(sh *shell) error {
	if cmd.Output.JSON {
		if err := sh.refuse("contradicts --json: use one of them", "csv"); err != nil {
			return err
		}
	}
	if cmd.SVG != "" && cmd.SVG == cmd.Output.HTML {
		return fmt.Errorf("--svg and --html are both %q: want two files", cmd.SVG)
	}
	inputs := []string{cmd.Workload.File, cmd.Workload.Limit.Policy}
	return cmp.Or(sh.checkOutput("svg", cmd.SVG), checkNotInput("svg", cmd.SVG, inputs...), checkNotInput("html", cmd.Output.HTML, inputs...))
}
