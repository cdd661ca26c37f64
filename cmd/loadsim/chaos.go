package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/sim"
)

const maxSeeds = 10_000_000

type chaosCmd struct {
	Seeds int    `default:"100" placeholder:"N" help:"How many scenarios to try (default: ${default}). A single one is described."`
	Seed  uint64 `default:"1" placeholder:"FIRST" help:"The seed of the first (default: ${default})."`
}

// Run tries the seeds on all cores.
func (cmd *chaosCmd) Run(ctx context.Context, sh *shell) error {
	return cmd.check(ctx, sh, sim.Chaos)
}

// check prints each failure as it is found, so that an interrupted search loses none.
func (cmd *chaosCmd) check(ctx context.Context, sh *shell, try func(context.Context, uint64) (*sim.Trial, error)) error {
	if err := cmp.Or(within("seeds", cmd.Seeds, 1, maxSeeds), within("seed", cmd.Seed, 0, math.MaxUint64-maxSeeds)); err != nil {
		return err
	}
	var (
		mu            sync.Mutex
		tried, failed int
		requests      int64
	)
	draw := func(float64) {}
	erase := sh.showProgress("Trying seeds", &draw)
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for seed := cmd.Seed; seed < cmd.Seed+uint64(cmd.Seeds) && running.Err() == nil; seed++ {
		group.Go(func() error {
			trial, err := try(running, seed)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			tried, failed = tried+1, failed+min(len(trial.Violations), 1)
			if trial.Result != nil {
				requests += trial.Result.Requests
			}
			cmd.describe(sh, seed, trial)
			draw(float64(tried) / float64(cmd.Seeds))
			return nil
		})
	}
	err := cmp.Or(group.Wait(), ctx.Err())
	erase()
	seeds := english.Plural(tried, "seed", "")
	switch {
	case err != nil:
		return err
	case failed > 0:
		return findingError(fmt.Sprintf("%d of %s broke the promise", failed, seeds))
	}
	_, err = fmt.Fprintf(sh.out, "%s from %d, %s requests: no violation.\n", seeds, cmd.Seed, humanize.Comma(requests))
	return err
}

func (cmd *chaosCmd) describe(sh *shell, seed uint64, trial *sim.Trial) {
	if len(trial.Violations) == 0 && cmd.Seeds > 1 {
		return
	}
	if cmd.Seeds > 1 && isTerminal(sh.log) {
		fmt.Fprintln(sh.log) // leave the bar's line
	}
	fmt.Fprintf(sh.out, "Seed %d: %s\n", seed, trial.Scenario)
	for _, violation := range trial.Violations {
		fmt.Fprintf(sh.out, "  violation: %s\n", violation)
	}
	if len(trial.Violations) > 0 {
		fmt.Fprintf(sh.out, "  repeat with: loadsim chaos --seeds 1 --seed %d\n\n", seed)
	}
}
