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

Now Redis goes down for a third of the run, and the nodes stand in for it. A request
is wrongly denied if its customer never went over the limit:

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

// Run plays many customers with a modest limit each, and then the same in an outage.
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

	customers.Faults = []sim.Fault{{Kind: sim.RedisDown, From: 10 * time.Second, To: 20 * time.Second}}
	result, err := sim.Run(ctx, customers)
	if err != nil {
		return err
	}
	outage := report.Run{Setup: report.Setup{Config: customers}, Result: result}
	_, err = fmt.Fprint(sh.out, demoMoral, outage.Incident(), demoClosing)
	return err
}
