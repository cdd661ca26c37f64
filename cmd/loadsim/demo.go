package main

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/loadsim/report"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const (
	demoOpening = `Weir lets a fleet share one rate limit without asking Redis about each request.
Here is its real engine, in virtual time, beside the two usual ways to do that.

`
	demoMoral = `
A central limiter is exact, but every request waits for Redis. An even split
never waits, but leaves the limit unused wherever the traffic is not.

Now the same again, and Redis goes down for half a minute:

`
	demoClosing = `
Try next:
  loadsim run --nodes 64 --limit 50000/s --load 40000    your own fleet
  loadsim run --fault crash:2,3@10s --html report.html   an incident, with charts
  loadsim replay access.log --limit 10/min               your own traffic
  loadsim tune --max-error 0.5% --max-ops 200            the settings to use
  loadsim --help
`
)

type demoCmd struct{}

// Run plays a skewed overload, with Redis up and then with an outage.
func (demoCmd) Run(ctx context.Context, sh *shell) error {
	config := sim.Config{
		Rule:    policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 1000, Per: time.Second}}}},
		Traffic: sim.Traffic{Load: 3000, Duration: time.Minute, Skew: 0.9},
		Nodes:   8,
		Seed:    1,
	}
	fmt.Fprint(sh.out, demoOpening)
	if err := new(playFlags).play(ctx, sh, report.Setup{Config: config}); err != nil {
		return err
	}

	config.Faults = []sim.Fault{{Kind: sim.RedisDown, From: 15 * time.Second, To: 45 * time.Second}}
	result, err := sim.Run(ctx, config)
	if err != nil {
		return err
	}
	outage := report.Run{Setup: report.Setup{Config: config}, Result: result}
	if _, err := fmt.Fprint(sh.out, demoMoral, outage.Phases(), demoClosing); err != nil {
		return err
	}
	return checkExcess(result.Excess)
}
