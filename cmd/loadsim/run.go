package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// playFlags are what run and replay have in common.
type playFlags struct {
	Limit   limitFlags   `embed:"" group:"Limit"`
	Setting settingFlags `embed:"" group:"Fleet"`
	Network networkFlags `embed:"" group:"Fleet"`
	Store   storeFlags   `embed:"" group:"Fleet"`
	Output  outputFlags  `embed:"" group:"Output"`
}

type runCmd struct {
	Load   loadFlags `embed:"" group:"Load"`
	Common playFlags `embed:""`
}

// Run plays a Poisson load.
func (cmd *runCmd) Run(ctx context.Context, sh *shell) error {
	f := &cmd.Common
	config, err := configure(sh, &f.Limit, &f.Setting, &f.Network, &f.Store, &f.Output, &cmd.Load)
	if err != nil {
		return err
	}
	return f.play(ctx, sh, report.Setup{Config: config})
}

func (f *playFlags) play(ctx context.Context, sh *shell, setup report.Setup) error {
	if err := cmp.Or(f.Store.check(setup.Config), checkNotInput("html", f.Output.HTML, f.Limit.Policy)); err != nil {
		return err
	}
	run, err := f.score(ctx, sh, setup)
	if err != nil {
		return err
	}
	if err := f.Output.print(sh, run); err != nil {
		return err
	}
	if f.Output.HTML != "" {
		err = writeRunPage(ctx, sh, f.Output.HTML, run)
	}
	return cmp.Or(checkExcess(run.Result.Excess), err)
}

// score plays a setup that has been checked.
func (f *playFlags) score(ctx context.Context, sh *shell, setup report.Setup) (*report.Run, error) {
	setup.Live = f.Store.Redis != nil
	config := setup.Config
	defer sh.showProgress("Running", &config.Progress)()
	result, err := f.Store.runner(sh).Run(ctx, config)
	return &report.Run{Setup: setup, Result: result}, err
}

// gridAround varies the setting that matters most in a run's mode.
func gridAround(c *sim.Config) tuning.Grid {
	g := tuning.Grid{
		Mode: c.Rule.Mode, Nodes: []int{c.Nodes},
		Tolerances: []policy.Tolerance{c.Rule.EffectiveTolerance()}, SyncIntervals: []time.Duration{c.SyncInterval},
	}
	if g.Mode == policy.Approximate {
		g.Tolerances = distinct(append(g.Tolerances, 0.05, 0.1, 0.25, 0.5, 1))
	} else {
		g.SyncIntervals = distinct(append(g.SyncIntervals, usualSyncIntervals()...))
	}
	return g
}

// writeRunPage simulates the run again at other settings, for the trade-off chart.
func writeRunPage(ctx context.Context, sh *shell, path string, run *report.Run) error {
	config := run.Config
	erase := sh.showProgress("Charting the trade-off", &config.Progress)
	points, err := simulator().Sweep(ctx, config, gridAround(&config))
	erase()
	if err != nil {
		return err
	}
	return writeFile(path, func(w io.Writer) error { return run.WriteHTML(w, &report.Sweep{Setup: run.Setup, Points: points}) })
}

func checkExcess(tokens int64) error {
	if tokens > 0 {
		return findingError(fmt.Sprintf("the fleet broke its bound: the excess is %d, and must be 0", tokens))
	}
	return nil
}

func worstExcess(points []tuning.Point) (tokens int64) {
	for _, p := range points {
		tokens = max(tokens, p.Result.Excess)
	}
	return tokens
}
