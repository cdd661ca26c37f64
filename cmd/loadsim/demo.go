package main

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const (
	demoOpening = `Weir gives each customer one rate limit over a whole fleet, without asking Redis
about each request. Here is its real engine, in virtual time, beside the two usual
ways to do that.

`
	demoMoral = `
A central limiter is exact, but every request waits for Redis. An even split
never waits, but throttles customers whose requests do not spread evenly.

Now one hot key under a hard bound: 1000/s, offered three times that, mostly on
one node. Redis goes down for half a minute:

`
	demoClosing = `
Try next:
  loadsim run --mode approximate --limit 5/s --keys 1000   your own fleet
  loadsim run --fault crash:2,3@10s --html report.html     an incident, with charts
  loadsim replay access.log --limit 10/min                 whom a limit would throttle
  loadsim tune --max-error 0.5% --max-ops 200              the settings to use
  loadsim --help
`
)

type demoCmd struct{}

// Run plays many customers with a modest limit each, and then a hot key in an outage.
func (demoCmd) Run(ctx context.Context, sh *shell) error {
	customers := sim.Config{
		Rule:    policy.Rule{Mode: policy.Approximate, Limits: []policy.Limit{{Rate: policy.Rate{Count: 20, Per: time.Second}, Burst: 40}}},
		Traffic: sim.Traffic{Load: 10000, Duration: 30 * time.Second, Keys: 20000, Zipf: 1.1, Sticky: 3},
		Nodes:   12,
		Seed:    1,
	}
	fmt.Fprint(sh.out, demoOpening)
	if err := new(playFlags).play(ctx, sh, report.Setup{Config: customers}); err != nil {
		return err
	}

	hotKey := sim.Config{
		Rule:    policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 1000, Per: time.Second}}}},
		Traffic: sim.Traffic{Load: 3000, Duration: time.Minute, Skew: 0.9},
		Faults:  []sim.Fault{{Kind: sim.RedisDown, From: 15 * time.Second, To: 45 * time.Second}},
		Nodes:   8,
		Seed:    1,
	}
	result, err := sim.Run(ctx, hotKey)
	if err != nil {
		return err
	}
	outage := report.Run{Setup: report.Setup{Config: hotKey}, Result: result}
	if _, err := fmt.Fprint(sh.out, demoMoral, outage.Phases(), demoClosing); err != nil {
		return err
	}
	return checkExcess(result.Excess)
}
