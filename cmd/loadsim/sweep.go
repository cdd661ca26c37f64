package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/policy"
)

func usualSyncIntervals() []time.Duration {
	const ms = time.Millisecond
	return []time.Duration{20 * ms, 50 * ms, 100 * ms, 200 * ms, 500 * ms, 1000 * ms}
}

// workloadFlags describe a Poisson load or a trace.
type workloadFlags struct {
	Files   []string     `arg:"" optional:"" sep:"none" name:"file" help:"The files of a log, as for replay, in place of the load."`
	Load    loadFlags    `embed:"" group:"Load"`
	Trace   traceFlags   `embed:"" group:"Trace"`
	Limit   limitFlags   `embed:"" group:"Limit"`
	Network networkFlags `embed:"" group:"Fleet"`
}

func (f *workloadFlags) setup(sh *shell, others ...section) (s report.Setup, err error) {
	sections := append([]section{&f.Limit, &f.Network}, others...)
	if len(f.Files) == 0 {
		s.Config, err = configure(sh, append(sections, &f.Load)...)
		return s, cmp.Or(sh.refuse("needs a trace: name its file", traceFlagNames...), err)
	}
	s.Config, err = configure(sh, sections...)
	if err := cmp.Or(sh.refuse("contradicts the trace, which gives the traffic: use one of them", loadFlagNames...), err); err != nil {
		return s, err
	}
	log, err := f.Trace.bind(sh, f.Files, &s.Config, ruleChoice{plan: f.Limit.Plan, enforce: true})
	if err != nil {
		return s, err
	}
	s.Source, err = log.source, log.narrow(&s.Config)
	return s, err
}

type sweepCmd struct {
	Workload     workloadFlags   `embed:""`
	Nodes        []int           `group:"Fleet" default:"4,8,32" placeholder:"LIST" help:"The fleet's sizes (default: ${default})."`
	SyncInterval []time.Duration `group:"Fleet" placeholder:"LIST" help:"The sync intervals (default: 20ms,50ms,100ms,200ms,500ms,1s)."`
	Modes        modeFlags       `embed:"" group:"Fleet"`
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
	base, err := newGrid(cmd.Nodes, cmd.SyncInterval)
	if err := cmp.Or(err, cmd.checkOutputs(sh)); err != nil {
		return err
	}
	setup, err := cmd.Workload.setup(sh, &cmd.Modes, &cmd.Store, &cmd.Output)
	if err != nil {
		return err
	}
	grids := cmd.Modes.grids(sh, setup.Config.Rule, base, sweptTolerances)
	if err := checkGrids(setup.Config, grids, cmd.Store.check); err != nil {
		return err
	}
	setup.Live = cmd.Store.Redis != nil
	sweep := &report.Sweep{Setup: setup}
	erase := sh.showProgress("Sweeping", &setup.Config.Progress)
	sweep.Points, err = cmd.Store.runner(sh).Sweep(ctx, setup.Config, grids...)
	erase()
	if sweep.Interrupted = err != nil; sweep.Interrupted && (ctx.Err() == nil || len(sweep.Points) == 0) {
		return err
	}
	return cmp.Or(err, checkExcess(worstExcess(sweep.Points)),
		cmd.print(sh, sweep), writeFile(cmd.Output.HTML, sweep.WriteHTML), writeFile(cmd.SVG, sweep.WriteSVG))
}

func (cmd *sweepCmd) print(sh *shell, sweep *report.Sweep) error {
	if cmd.CSV {
		return sweep.WriteCSV(sh.out)
	}
	return cmd.Output.print(sh, sweep)
}

func sweptTolerances(m policy.Mode) []policy.Tolerance {
	if m == policy.Approximate {
		return []policy.Tolerance{0.5, 1}
	}
	return []policy.Tolerance{0, 0.05, 0.2}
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
	inputs := append([]string{cmd.Workload.Limit.Policy}, cmd.Workload.Files...)
	return cmp.Or(sh.checkOutput("svg", cmd.SVG), checkNotInput("svg", cmd.SVG, inputs...), checkNotInput("html", cmd.Output.HTML, inputs...))
}
