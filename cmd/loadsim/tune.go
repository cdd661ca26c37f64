package main

import (
	"cmp"
	"context"
	"time"

	"github.com/weir/weir/internal/loadsim/report"
	"github.com/weir/weir/internal/loadsim/tuning"
)

type tuneCmd struct {
	MaxError     percent         `group:"Goal" required:"" placeholder:"PERCENT" help:"The error that you accept, on either side, such as 0.5%."`
	MaxOps       perSecond       `group:"Goal" required:"" placeholder:"RATE" help:"Redis's budget in key operations, a second or as a rate."`
	Workload     workloadFlags   `embed:""`
	Nodes        int             `group:"Fleet" default:"8" placeholder:"N" help:"The fleet's size (default: ${default})."`
	SyncInterval []time.Duration `group:"Fleet" default:"10ms,20ms,50ms,100ms,200ms,500ms,1s,2s,5s" placeholder:"LIST" help:"The sync intervals to choose from (default: nine, from 10ms to 5s)."`
	Tolerance    []tolerance     `group:"Fleet" placeholder:"LIST" help:"The tolerances to choose from (default: 0 to 100%)."`
	JSON         bool            `group:"Output" help:"Print one JSON object in place of the text."`
}

// Run finds settings that meet the goal.
func (cmd *tuneCmd) Run(ctx context.Context, sh *shell) error {
	goal := tuning.Goal{Error: float64(cmd.MaxError), OpsPerSecond: float64(cmd.MaxOps)}
	if !sh.given["tolerance"] {
		for _, t := range goal.Tolerances() {
			cmd.Tolerance = append(cmd.Tolerance, tolerance(t))
		}
	}
	grid, err := newGrid([]int{cmd.Nodes}, cmd.Tolerance, cmd.SyncInterval)
	if err != nil {
		return err
	}
	setup, err := cmd.Workload.setup(sh)
	if err != nil {
		return err
	}
	setup.Config.Nodes = cmd.Nodes
	if err := checkGrid(setup.Config, grid, checkRun); err != nil {
		return err
	}
	advice := &report.Advice{Setup: setup, PolicyFile: cmd.Workload.Limit.Policy}
	erase := sh.showProgress("Searching", &setup.Config.Progress)
	advice.Advice, err = simulator().Tune(ctx, setup.Config, grid, goal)
	erase()
	if err != nil {
		return err
	}
	err = (&outputFlags{JSON: cmd.JSON}).print(sh, advice)
	if advice.Choice == nil {
		err = cmp.Or[error](err, findingError("no setting meets the goal"))
	}
	return cmp.Or(checkExcess(worstExcess(advice.Tried)), err)
}
