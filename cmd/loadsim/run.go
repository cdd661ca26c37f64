package main

import (
	"context"
	"fmt"

	"github.com/weir/weir/internal/report"
	"github.com/weir/weir/sim"
)

type runCmd struct {
	Load    loadFlags    `embed:"" group:"Load"`
	Limit   limitFlags   `embed:"" group:"Limit"`
	Setting settingFlags `embed:"" group:"Fleet"`
	Network networkFlags `embed:"" group:"Fleet"`
	Output  outputFlags  `embed:"" group:"Output"`
}

// Run plays a Poisson load.
func (cmd *runCmd) Run(ctx context.Context, sh *shell) error {
	config, err := configure(sh, &cmd.Limit, &cmd.Setting, &cmd.Network, &cmd.Load)
	if err != nil {
		return err
	}
	return play(ctx, sh, report.Setup{Config: config}, &cmd.Output)
}

type replayCmd struct {
	File    string       `arg:"" optional:"" help:"CSV, TSV, JSON Lines or an access log, gzipped or not. With - or none, standard input."`
	Trace   traceFlags   `embed:"" group:"Trace"`
	Limit   limitFlags   `embed:"" group:"Limit"`
	Setting settingFlags `embed:"" group:"Fleet"`
	Network networkFlags `embed:"" group:"Fleet"`
	Output  outputFlags  `embed:"" group:"Output"`
}

// Run plays a trace.
func (cmd *replayCmd) Run(ctx context.Context, sh *shell) error {
	config, err := configure(sh, &cmd.Limit, &cmd.Setting, &cmd.Network)
	if err != nil {
		return err
	}
	source, err := cmd.Trace.load(sh, cmd.File, &config)
	if err != nil {
		return err
	}
	return play(ctx, sh, report.Setup{Config: config, Source: source}, &cmd.Output)
}

type outputFlags struct {
	JSON bool `help:"Print one JSON object in place of the text."`
}

func play(ctx context.Context, sh *shell, setup report.Setup, output *outputFlags) error {
	if err := checkRun(setup.Config); err != nil {
		return err
	}
	draw, erase := sh.progress("Running")
	setup.Config.Progress = draw
	result, err := sim.Run(ctx, setup.Config)
	erase()
	if err != nil {
		return err
	}
	run := &report.Run{Setup: setup, Result: result}
	write := run.WriteText
	if output.JSON {
		write = run.WriteJSON
	}
	if err := write(sh.out); err != nil {
		return err
	}
	return checkExcess(result.Excess)
}

func checkExcess(tokens int64) error {
	if tokens > 0 {
		return findingError(fmt.Sprintf("the fleet broke its bound: the excess is %d, and must be 0", tokens))
	}
	return nil
}
