package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A ruleChoice says how a Config's rules are to be applied to a log.
type ruleChoice struct {
	plan     string
	enforce  bool // a lone rule denies, whatever its on_breach
	baseline []policy.Rule
}

// A boundLog is a log, and the rules that read it.
type boundLog struct {
	source           *report.Source
	policy, baseline *replay.Policy // the second may be nil
}

// bind makes a log a Config's traffic. Rules from --policy then match and key it as a gateway does.
func (f *traceFlags) bind(sh *shell, paths []string, c *sim.Config, choice ruleChoice) (log *boundLog, err error) {
	opts := replay.Options{Key: sh.given["key"], Cost: sh.given["cost"], Sources: f.Source, Plan: choice.plan, Enforce: choice.enforce}
	var rules []policy.Rule
	if sh.given["policy"] {
		rules = c.Rules()
	}
	both := slices.Concat(rules, choice.baseline)
	if err := opts.CheckSources(both); err != nil {
		return nil, err
	}
	log = new(boundLog)
	fields := opts.Fields(both)
	if sh.given["in-flight"] {
		fields = append(fields, trace.Latency)
	}
	if log.source, err = f.load(sh, paths, c, fields...); err != nil {
		return nil, err
	}
	if rules == nil {
		if sh.given["in-flight"] && !log.source.Has(trace.Latency) {
			return nil, fmt.Errorf("--in-flight needs latencies, which the log lacks: supply them with %s", log.source.Remedy(trace.Latency.Flag()))
		}
		log.policy = replay.Plain(c.Rule, log.source.Trace)
		log.warn(sh, "", log.policy.Notes...)
	} else {
		if log.policy, err = log.bind(sh, "", rules, opts); err != nil {
			return nil, err
		}
		c.Rule, c.MoreRules, c.Match = log.policy.Rules[0], log.policy.Rules[1:], log.policy.Match
	}
	if len(choice.baseline) > 0 {
		if log.baseline, err = log.bind(sh, "in the baseline, ", choice.baseline, opts); err != nil {
			return nil, err
		}
	}
	if opts.Cost && !log.policy.TakesCost() && (log.baseline == nil || !log.baseline.TakesCost()) {
		return nil, errors.New("--cost would apply to no rule, since none lacks a cost: remove it, or choose a rule with --rule NAME")
	}
	return log, nil
}

// bind tells the user of each note, after some words that say whose it is.
func (log *boundLog) bind(sh *shell, whose string, rules []policy.Rule, opts replay.Options) (*replay.Policy, error) {
	p, err := replay.Bind(rules, log.source.Trace, opts)
	if err != nil {
		return nil, fmt.Errorf("%s%w", whose, err)
	}
	log.warn(sh, whose, p.Notes...)
	return p, nil
}

func (log *boundLog) warn(sh *shell, whose string, notes ...string) {
	for _, note := range notes {
		fmt.Fprintf(sh.log, "Warning: %s%s\n", whose, note)
		log.source.Notes = append(log.source.Notes, whose+note)
	}
}

// narrow leaves a Config with only the requests that its rule applies to, so that the
// others do not water down the errors by which settings are judged.
func (log *boundLog) narrow(c *sim.Config) error {
	if c.Match == nil {
		return nil
	}
	part := excerpt{c.Traffic.Recording, log.policy.Matching()}
	if part.Len() == 0 {
		return fmt.Errorf("rule %s applies to no request in %s", c.Rule.Name, log.source.Name)
	}
	c.Traffic.Recording = part
	c.Match = func(checks []sim.Check, i int, r sim.Request) []sim.Check {
		return log.policy.Match(checks, int(part.rows[i]), r)
	}
	return nil
}

// An excerpt is some rows of a recording.
type excerpt struct {
	whole sim.Recording
	rows  []int32
}

func (e excerpt) Len() int                  { return len(e.rows) }
func (e excerpt) Request(i int) sim.Request { return e.whole.Request(int(e.rows[i])) }
