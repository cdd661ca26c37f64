package policy

import (
	"errors"
	"strings"
	"time"
)

// This file is the grammar of a policy file; schema.json mirrors it. Whatever
// can also go wrong in a policy built in code is left to Validate.

func readPolicy(v value) *Policy {
	var p Policy
	v.read("rules: [{name: api, limits: 100/s}]", fields{
		"rules": func(v value) { p.Rules = list(v, readRule) },
	})
	return &p
}

func readRule(v value) Rule {
	var r Rule
	var overrides []entry
	v.read("{name: api, limits: 100/s}", fields{
		"name":           func(v value) { r.Name = v.text() },
		"mode":           func(v value) { r.Mode = choice(v, "mode", modes()) },
		"limits":         func(v value) { r.Limits = list(v, readLimit) },
		"shared_limit":   func(v value) { r.SharedLimit = new(readLimit(v)) },
		"plans":          func(v value) { r.Plans = readPlans(v) },
		"overrides":      func(v value) { overrides = v.table("{customer-42: pro}") },
		"tolerance":      func(v value) { r.Tolerance = new(scalar(v, ParseTolerance)) },
		"max_wait":       func(v value) { r.MaxWait = new(scalar(v, parseDuration)) },
		"on_breach":      func(v value) { r.OnBreach = choice(v, "action", breachActions()) },
		"on_outage":      func(v value) { r.OnOutage = choice(v, "action", outageActions()) },
		"queue":          func(v value) { r.Queue = readQueue(v) },
		"charge":         func(v value) { r.Charge = choice(v, "choice", chargings()) },
		"ban":            func(v value) { r.Ban = readBan(v) },
		"show_keys":      func(v value) { r.ShowKeys = readSwitch(v) },
		"ignore_case":    func(v value) { r.IgnoreCase = readSwitch(v) },
		"notify_at":      func(v value) { r.NotifyAt = list(v, func(v value) Percent { return scalar(v, parsePercent) }) },
		"match":          func(v value) { r.Match = readMatch(v) },
		"key":            func(v value) { r.Key = list(v, readSource) },
		"on_missing_key": func(v value) { r.OnMissingKey = choice(v, "action", missingKeyActions()) },
		"plan":           func(v value) { r.Plan = v.text() },
		"plan_from":      func(v value) { r.PlanFrom = readSource(v) },
		"limits_from":    func(v value) { r.LimitsFrom = readSource(v) },
		"cost":           func(v value) { r.Cost = positive(v, parseCount, "to exempt requests, narrow the match") },
		"cost_from":      func(v value) { r.CostFrom = readSource(v) },
		"settle_from":    func(v value) { r.SettleFrom = list(v, readCostTerm) },
		"count":          func(v value) { r.Count = readStatusFilter(v) },
		"replaces":       func(v value) { r.Replaces = list(v, value.text) },
		"quota_mode":     func(v value) { r.QuotaMode = readSwitch(v) },
	})
	r.Overrides = readOverrides(overrides, &r)
	return r
}

// positive refuses a zero, which in the Go types would mean "not set".
func positive[T int64 | time.Duration](v value, parse func(string) (T, error), fix string) T {
	n := scalar(v, parse)
	if n == 0 {
		v.check(errors.New("this cannot be 0; " + fix))
	}
	return n
}

func readLimit(v value) Limit {
	var l Limit
	readRate := func(v value) {
		if l.Unlimited = strings.EqualFold(v.text(), "unlimited"); !l.Unlimited {
			l.Rate = scalar(v, ParseRate)
		}
	}
	if !v.isMapping() {
		readRate(v)
		return l
	}
	v.read("{rate: 100/s}", fields{
		"rate":      readRate,
		"burst":     func(v value) { l.Burst = positive(v, parseCount, "write 1 for no bursts, or a rate of 0 to block") },
		"algorithm": func(v value) { l.Algorithm = scalar(v, ParseAlgorithm) },
		"zone":      func(v value) { l.Zone = v.text() },
		"starts_on": func(v value) { l.StartsOn = scalar(v, parseDay) },
		"in_flight": func(v value) { l.InFlight = positive(v, parseCount, "to block, write a rate of 0") },
	})
	return l
}

func readPlans(v value) map[string][]Limit {
	plans := map[string][]Limit{}
	for _, e := range v.table("{pro: 200/s}") {
		e.value.check(validateName(e.key))
		plans[e.key] = list(e.value.named(e.key), readLimit)
	}
	return plans
}

// readOverrides checks each plan itself, since Validate keeps keys out of its
// faults and so cannot lead back to their lines.
func readOverrides(entries []entry, r *Rule) map[string]string {
	if len(entries) == 0 {
		return nil
	}
	overrides := make(map[string]string, len(entries))
	for _, e := range entries {
		if e.value.doc.fault != nil {
			break
		}
		overrides[e.key] = scalar(e.value, func(plan string) (string, error) { return plan, r.checkPlan(plan) })
	}
	return overrides
}

func readQueue(v value) Queue {
	const fix = "to queue nothing, use on_breach: reject"
	var q Queue
	v.read("{wait: 2s, depth: 50}", fields{
		"wait": func(v value) { q.Wait = positive(v, parseDuration, fix) },
		"depth": func(v value) {
			depth := positive(v, parseCount, fix)
			v.check(validateDepth(depth)) // before an int can truncate it
			q.Depth = int(depth)
		},
	})
	return q
}

// readSource also takes "header: X-API-Key", which YAML sees as a mapping.
func readSource(v value) Source {
	if !v.isMapping() {
		return scalar(v, parseSource)
	}
	entries := v.entries("header:X-API-Key", verbatim)
	if len(entries) != 1 {
		v.check(errors.New("expected one source, such as header:X-API-Key; write several as a list"))
		return Source{}
	}
	source, err := parseSource(entries[0].key + ":" + entries[0].value.text())
	v.check(err)
	return source
}

func readStatusFilter(v value) StatusFilter {
	var f StatusFilter
	status := func(v value) StatusRange { return scalar(v, parseStatusRange) }
	v.read("{except: [304, 5xx]} or {only: 401}", fields{
		"only":   func(v value) { f.Only = list(v, status) },
		"except": func(v value) { f.Except = list(v, status) },
	})
	return f
}
