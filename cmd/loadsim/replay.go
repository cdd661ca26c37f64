package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/cmd/loadsim/internal/report"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

type replayCmd struct {
	Files    []string   `arg:"" optional:"" sep:"none" name:"file" help:"A gateway's log, a table or JSON Lines, in any number of files, each plain, gzip or zstd. With - or none, standard input."`
	Trace    traceFlags `embed:"" group:"Trace"`
	Common   playFlags  `embed:""`
	SkipRule []string   `group:"Limit" placeholder:"NAME" help:"Leave a rule of the policy out. May be repeated."`
	Baseline string     `group:"Limit" placeholder:"FILE" help:"The policy that is in force, to tell who is newly throttled and who no longer is."`
	Denials  string     `group:"Output" placeholder:"FILE" help:"Also write every denial as CSV."`
	ShowKeys bool       `group:"Output" help:"Show all keys in the page, which otherwise shows only addresses."`
}

// Run tells whom a policy throttles in a log, and then plays the log through a fleet.
func (cmd *replayCmd) Run(ctx context.Context, sh *shell) error {
	defer saveMemory()()
	f := &cmd.Common
	baseline, err := cmd.baselineRules(sh)
	if err != nil {
		return err
	}
	config, err := cmd.configure(sh, baseline)
	if err := cmp.Or(err, cmd.checkOutputs(sh)); err != nil {
		return err
	}
	choice := ruleChoice{plan: f.Limit.Plan, enforce: sh.given["rule"], baseline: cmd.withoutSkipped(baseline.Rules)}
	log, err := cmd.Trace.bind(sh, cmd.Files, &config, choice)
	if err != nil {
		return err
	}
	if err := f.Store.check(config); err != nil {
		return err
	}
	out := &report.Replay{Policy: log.policy, PolicyFile: f.Limit.Policy, BaselineFile: cmd.Baseline}
	if out.Impact, err = cmd.assess(ctx, sh, log, config); err != nil {
		return err
	}
	if out.Run, err = f.score(ctx, sh, report.Setup{Config: config, Source: log.source, ShowKeys: cmd.ShowKeys}); err != nil {
		return err
	}
	return cmp.Or(checkExcess(out.Result.Excess), f.Output.print(sh, out), writeFile(f.Output.HTML, out.WriteHTML))
}

// configure takes every rule of a policy, unless --rule chooses one, and applies the flags to each.
func (cmd *replayCmd) configure(sh *shell, baseline *policy.Policy) (config sim.Config, err error) {
	f := &cmd.Common
	with := func(limit *limitFlags) (sim.Config, error) {
		return configure(sh, limit, &f.Setting, &f.Network, &f.Store, &f.Output)
	}
	if !sh.given["policy"] || sh.given["rule"] {
		if config, err = with(&f.Limit); err != nil {
			return config, err
		}
		return config, sh.refuse("needs a whole policy: give --policy, and no --rule", "skip-rule")
	}
	rules, err := cmd.wholePolicy(baseline)
	if err != nil {
		return config, err
	}
	for i, rule := range rules {
		limit := f.Limit
		if limit.Rule = rule.Name; len(rules) > 1 && !hasPlan(rule, limit.Plan) {
			limit.Plan = ""
		}
		if config, err = with(&limit); err != nil {
			return config, err
		}
		rules[i] = config.Rule
	}
	config.Rule, config.MoreRules = rules[0], rules[1:]
	if len(rules) > 1 {
		config.Plan = f.Limit.Plan
	}
	return config, nil
}

func hasPlan(rule policy.Rule, plan string) bool {
	_, found := rule.Plans[plan]
	return found
}

// wholePolicy returns the rules of --policy that are not skipped.
func (cmd *replayCmd) wholePolicy(baseline *policy.Policy) ([]policy.Rule, error) {
	limit := &cmd.Common.Limit
	p, err := limit.loadPolicy()
	if err != nil {
		return nil, err
	}
	for _, name := range cmd.SkipRule {
		_, found := p.Rule(name)
		if _, inBaseline := baseline.Rule(name); !found && !inBaseline {
			return nil, fmt.Errorf("--skip-rule %q: %s has no such rule", name, limit.Policy)
		}
	}
	rules := cmd.withoutSkipped(p.Rules)
	switch {
	case len(rules) == 0:
		return nil, fmt.Errorf("%s has no rule to replay", limit.Policy)
	case len(rules) > 1 && limit.Plan != "" && !slices.ContainsFunc(rules, func(r policy.Rule) bool { return hasPlan(r, limit.Plan) }):
		return nil, fmt.Errorf("--plan %q: no rule of %s has it", limit.Plan, limit.Policy)
	}
	return rules, nil
}

func (cmd *replayCmd) withoutSkipped(rules []policy.Rule) []policy.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return slices.Contains(cmd.SkipRule, r.Name) })
}

// baselineRules returns --baseline, narrowed by --rule. It has no rules without the flag.
func (cmd *replayCmd) baselineRules(sh *shell) (*policy.Policy, error) {
	if !sh.given["baseline"] {
		return new(policy.Policy), nil
	}
	p, err := policy.Load(cmd.Baseline)
	if err != nil {
		return nil, fmt.Errorf("--baseline: %w", err)
	}
	if name := cmd.Common.Limit.Rule; name != "" {
		rule, found := p.Rule(name)
		if !found {
			return nil, fmt.Errorf("--baseline: %s has no rule %q, which --rule names", cmd.Baseline, name)
		}
		return &policy.Policy{Rules: []policy.Rule{rule}}, nil
	}
	if len(cmd.withoutSkipped(p.Rules)) == 0 {
		return nil, fmt.Errorf("--baseline: %s has no rule to replay", cmd.Baseline)
	}
	return p, nil
}

func (cmd *replayCmd) checkOutputs(sh *shell) error {
	page, inputs := cmd.Common.Output.HTML, append([]string{cmd.Common.Limit.Policy, cmd.Baseline}, cmd.Files...)
	switch {
	case page == "" && cmd.ShowKeys:
		return errors.New("--show-keys is for the page: add --html FILE; the other forms always have the keys")
	case page != "" && (filepath.Clean(page) == filepath.Clean(cmd.Denials) || sameFile(page, cmd.Denials)):
		return fmt.Errorf("--denials and --html are both %q: want two files", page)
	}
	return cmp.Or(sh.checkOutput("denials", cmd.Denials), checkNotInput("denials", cmd.Denials, inputs...), checkNotInput("html", page, inputs...))
}

// assess writes the denials as it finds them, since there may be millions.
func (cmd *replayCmd) assess(ctx context.Context, sh *shell, log *boundLog, config sim.Config) (*replay.Impact, error) {
	question := replay.Assessment{Policy: log.policy, Baseline: log.baseline, KeyGiven: sh.given["key"]}
	defer sh.showProgress("Finding who is throttled", &config.Progress)()
	if cmd.Denials == "" {
		return replay.Assess(ctx, question, &config)
	}
	file, err := os.Create(cmd.Denials)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	denials, err := report.NewDenials(file, log.source)
	if err != nil {
		return nil, err
	}
	question.Each = denials.Write
	impact, err := replay.Assess(ctx, question, &config)
	return impact, cmp.Or(err, denials.Flush(), file.Close())
}
