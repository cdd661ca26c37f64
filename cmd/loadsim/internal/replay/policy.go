package replay

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A Policy is some rules, applied to one log. It is safe for concurrent use.
type Policy struct {
	// Rules are those that are replayed.
	Rules []policy.Rule
	// Notes tell where the replay departs from what a gateway would do.
	Notes []string

	log     *trace.Trace
	request *requestReader
	status  *trace.Values
	matcher *gateway.Matcher[trace.Request] // nil for a plain limit
	terms   []terms                         // by rule
}

// terms are what the flags decide for a rule.
type terms struct {
	keyName string
	plan    string // of every key, if set
	cost    costUse
}

// A costUse is what the log's own cost is to a rule.
type costUse int

const (
	ruleCost    costUse = iota // nothing: the rule has its own
	wholeCost                  // the request's cost
	settledCost                // what the rule's estimate is settled at
)

// Plain applies a rule's limits to every row of a log, by the row's key and cost.
func Plain(rule policy.Rule, log *trace.Trace) *Policy {
	b := &binder{log: log, rule: rule.Name}
	b.bindCaps(&rule)
	return &Policy{Rules: []policy.Rule{rule}, Notes: b.notes, log: log, terms: []terms{{keyName: log.Columns.Key, cost: wholeCost}}}
}

// KeyName tells what a rule is keyed by. It is empty if all rows have one key.
func (p *Policy) KeyName(rule int) string { return p.terms[rule].keyName }

// TakesCost reports whether any rule has a use for the log's own cost.
func (p *Policy) TakesCost() bool {
	return slices.ContainsFunc(p.terms, func(t terms) bool { return t.cost != ruleCost })
}

// Match is for sim.Config. No limit decides a request that the gateway refuses first.
func (p *Policy) Match(checks []sim.Check, index int, _ sim.Request) []sim.Check {
	checks, _ = p.read(checks, p.log.Requests[index])
	return checks
}

// read appends a row's checks, or else tells why the gateway refuses it.
func (p *Policy) read(checks []sim.Check, row trace.Request) ([]sim.Check, *gateway.Denial) {
	if p.matcher == nil {
		return append(checks, sim.Check{Key: p.log.Keys[row.Key], Cost: row.Cost}), nil
	}
	before := len(checks)
	refusal := p.matcher.Charges(row, p.request.target(row), func(rule int, c gateway.Charge) {
		checks = append(checks, p.check(rule, c, row))
	})
	if refusal != nil {
		checks = checks[:before]
	}
	return checks, refusal
}

func (p *Policy) check(rule int, c gateway.Charge, row trace.Request) sim.Check {
	t := &p.terms[rule]
	check := sim.Check{Rule: rule, Key: c.Key, Cost: min(c.Cost, trace.MaxCost), Plan: cmp.Or(t.plan, c.Plan)}
	if len(c.Limits) > 0 {
		check.Rate = c.Limits[0].Rate // a header holds no more
	}
	switch t.cost {
	case wholeCost:
		check.Cost = row.Cost
	case settledCost:
		check.Correction = row.Cost - check.Cost
	}
	if spec := &p.Rules[rule]; countsStatuses(spec) {
		// As in the gateway, a request whose status was never seen stays charged.
		if status, err := strconv.Atoi(valueOf(p.status, row)); err == nil && status >= 100 && !spec.Count.Includes(status) {
			check.Correction = -check.Cost
		}
	}
	return check
}

// Matching returns the indexes of the rows that any rule checks.
func (p *Policy) Matching() (rows []int32) {
	var checks []sim.Check
	for i, row := range p.log.Requests {
		if checks, _ = p.read(checks[:0], row); len(checks) > 0 {
			rows = append(rows, int32(i))
		}
	}
	return rows
}
