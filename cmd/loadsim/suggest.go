package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

type suggestCmd struct {
	Files       []string   `arg:"" optional:"" sep:"none" name:"file" help:"The files of a log, as for replay."`
	Per         period     `group:"Goal" default:"min" placeholder:"PERIOD" help:"The limit's period, such as s, min, 15m or day (default: ${default})."`
	MaxAffected percent    `group:"Goal" default:"1%" placeholder:"PERCENT" help:"The most clients that may have a request denied, such as 0.1% (default: ${default})."`
	Algorithm   algorithm  `group:"Limit" placeholder:"NAME" help:"token-bucket (the default), fixed-window, sliding-window, sliding-log or leaky-bucket."`
	Burst       *int64     `group:"Limit" placeholder:"N" help:"A bucket's capacity, whatever the count (default: the count)."`
	Policy      string     `group:"Limit" placeholder:"FILE" help:"Find the limit for a rule of this file, with its match, key and costs."`
	Rule        string     `group:"Limit" placeholder:"NAME" help:"That rule, if the file has several."`
	Trace       traceFlags `embed:"" group:"Trace"`
	JSON        bool       `group:"Output" help:"Print one JSON object in place of the text."`
}

// A period is what follows the slash in a rate.
type period time.Duration

func (p *period) UnmarshalText(text []byte) error {
	rate, err := policy.ParseRate("1/" + strings.TrimPrefix(strings.TrimSpace(string(text)), "/"))
	if err != nil {
		return fmt.Errorf("%.40q: want a period from 1ms to 366 days, such as s, min, 15m or day", text)
	}
	*p = period(rate.Per)
	return nil
}

// Run finds the lowest limit that throttles few enough of a log's clients.
func (cmd *suggestCmd) Run(ctx context.Context, sh *shell) error {
	defer saveMemory()()
	config, limit, err := cmd.configure(sh)
	if err != nil {
		return err
	}
	notes := keepToRates(&config.Rule)
	log, err := cmd.Trace.bind(sh, cmd.Files, &config, ruleChoice{enforce: true})
	if err != nil {
		return err
	}
	log.warn(sh, "rule "+config.Rule.Name+" ", notes...)
	found, err := replay.Suggest(ctx, log.policy, &config, replay.Goal{Limit: limit, MaxAffected: float64(cmd.MaxAffected)})
	if err != nil {
		return err
	}
	if found.Keys == 0 {
		return fmt.Errorf("the usual limits of rule %s apply to no request in %s", config.Rule.Name, log.source.Name)
	}
	err = (&outputFlags{JSON: cmd.JSON}).print(sh, &report.Suggestion{Suggestion: found, Source: log.source})
	if err == nil && found.Choice == nil {
		return findingError("no limit meets the goal: raise --burst or --max-affected")
	}
	return err
}

// keepToRates takes from a rule what a search for one rate cannot weigh, and says what that was.
func keepToRates(rule *policy.Rule) (notes []string) {
	if rule.CapsInFlight() {
		notes = append(notes, "has in_flight, which suggest leaves out: replay the policy to see what the cap denies")
		replay.RemoveCaps(rule)
	}
	if rule.SharedLimit != nil {
		notes = append(notes, "has a shared_limit, which suggest leaves out: it finds the guarantee within which clients need not borrow")
		rule.SharedLimit = nil
	}
	return notes
}

// configure returns the rule that reads the log, and the limit but for its count.
func (cmd *suggestCmd) configure(sh *shell) (c sim.Config, limit policy.Limit, err error) {
	limit = policy.Limit{Rate: policy.Rate{Count: 1, Per: time.Duration(cmd.Per)}, Algorithm: policy.Algorithm(cmd.Algorithm)}
	if cmd.Burst != nil {
		limit.Burst, limit.Rate.Count = *cmd.Burst, *cmd.Burst
		if err := within("burst", limit.Burst, 1, policy.MaxCount); err != nil {
			return c, limit, err
		}
	}
	if bad, found := errors.AsType[*policy.Error](policy.ValidateLimits([]policy.Limit{limit})); found {
		return c, limit, errors.New(bad.Message)
	}
	if !sh.given["policy"] {
		return c, limit, sh.refuse("needs --policy FILE", "rule")
	}
	flags := limitFlags{Policy: cmd.Policy, Rule: cmd.Rule}
	p, err := flags.loadPolicy()
	if err == nil {
		c.Rule, err = flags.chooseRule(p)
	}
	return c, limit, err
}
