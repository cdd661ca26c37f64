package main

import (
	"cmp"
	"context"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
)

type goalFlags struct {
	MaxError        percent   `required:"" placeholder:"PERCENT" help:"The total error that you accept, on either side, such as 0.5%."`
	MaxOps          perSecond `required:"" placeholder:"RATE" help:"Redis's budget for its busiest 20 seconds, in key operations, heartbeats, messages of notices and their copies a second."`
	MaxStretchError *percent  `placeholder:"PERCENT" help:"The error that you accept in the worst 20 seconds (default: ten times --max-error, and at least 5%)."`
	MaxKeyError     *percent  `placeholder:"PERCENT" help:"The error that you accept for the worst key (default: likewise)."`
}

func (f *goalFlags) goal() tuning.Goal {
	g := tuning.NewGoal(float64(f.MaxError), float64(f.MaxOps))
	g.StretchError = *cmp.Or((*float64)(f.MaxStretchError), &g.StretchError)
	g.KeyError = *cmp.Or((*float64)(f.MaxKeyError), &g.KeyError)
	return g
}

type tuneCmd struct {
	Goal         goalFlags       `embed:"" group:"Goal"`
	Workload     workloadFlags   `embed:""`
	Nodes        int             `group:"Fleet" default:"8" placeholder:"N" help:"The fleet's size (default: ${default})."`
	SyncInterval []time.Duration `group:"Fleet" default:"10ms,20ms,50ms,100ms,200ms,500ms,1s,2s,5s" placeholder:"LIST" help:"The sync intervals to choose from (default: nine, from 10ms to 5s)."`
	Modes        modeFlags       `embed:"" group:"Fleet"`
	JSON         bool            `group:"Output" help:"Print one JSON object in place of the text."`
}

// Run finds settings that meet the goal.
func (cmd *tuneCmd) Run(ctx context.Context, sh *shell) error {
	base, err := newGrid([]int{cmd.Nodes}, cmd.SyncInterval)
	if err != nil {
		return err
	}
	setup, err := cmd.Workload.setup(sh, &cmd.Modes)
	if err := cmp.Or(sh.refuse("leaves tune no load on Redis to weigh: compare settings with sweep", "no-redis"), err); err != nil {
		return err
	}
	setup.Config.Nodes = cmd.Nodes
	goal := cmd.Goal.goal()
	grids := cmd.Modes.grids(sh, setup.Config.Rule, base, goal.Tolerances)
	if first := &grids[0]; first.Mode != policy.Approximate && !sh.given["max-wait"] {
		first.MaxWaits = tuning.MaxWaits(setup.Config)
	}
	if err := checkGrids(setup.Config, grids, checkRun); err != nil {
		return err
	}
	advice := &report.Advice{Setup: setup, PolicyFile: cmd.Workload.Limit.Policy}
	erase := sh.showProgress("Searching", &setup.Config.Progress)
	advice.Advice, err = simulator().Tune(ctx, setup.Config, goal, grids...)
	erase()
	if advice.Interrupted = err != nil; advice.Interrupted && (ctx.Err() == nil || len(advice.Tried) == 0) {
		return err
	}
	err = cmp.Or(err, checkExcess(worstExcess(advice.Tried)), (&outputFlags{JSON: cmd.JSON}).print(sh, advice))
	if err == nil && advice.Choice == nil {
		return findingError("no setting meets the goal")
	}
	return err
}
