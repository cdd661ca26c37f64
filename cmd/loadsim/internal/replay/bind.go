package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim/exact"
)

// A binder rewrites rules to read what a log has.
type binder struct {
	Options
	log     *trace.Trace
	request *requestReader

	alone bool // there is one rule
	// bare is set for one rule and a table without paths. That is a list of the rule's
	// own requests rather than a gateway's log, so what it lacks is only noted.
	bare bool

	rule  string // the name of the one being bound
	notes []string
	lacks []string
}

// Bind prepares valid rules for a log that was read with [Options.Fields].
func Bind(rules []policy.Rule, log *trace.Trace, opts Options) (*Policy, error) {
	b := &binder{Options: opts, log: log, request: newRequestReader(log), alone: len(rules) == 1}
	tables := []trace.Format{trace.CSV, trace.TSV, trace.Semicolons, trace.Bars, trace.JSONLines}
	b.bare = b.alone && (slices.Contains(tables, log.Format) && !log.Has(trace.Path) || !seesRequests(&rules[0]))
	for name, column := range opts.Sources {
		if !log.Has(trace.Column(column)) {
			return nil, fmt.Errorf("--source %s: the log has no column %.60q", name, column)
		}
	}
	p := &Policy{log: log, request: b.request, status: log.Values(trace.Status)}
	var rewritten []policy.Rule
	for _, rule := range rules {
		if b.rule = rule.Name; !seesRequests(&rule) && !b.alone {
			b.note("is left out, since it matches no HTTP or gRPC request: replay it alone with --rule %s", rule.Name)
			continue
		}
		b.bindAction(&rule)
		b.bindCaps(&rule)
		p.Rules = append(p.Rules, rule)
		p.terms = append(p.terms, b.bind(&rule))
		rewritten = append(rewritten, rule)
	}
	if err := b.err(p); err != nil {
		return nil, err
	}
	p.Notes, p.matcher = b.notes, gateway.NewMatcher(rewritten, b.request.protocol())
	return p, nil
}

func (b *binder) err(p *Policy) error {
	switch {
	case len(p.Rules) == 0:
		return errors.New("no rule matches HTTP or gRPC requests: choose one with --rule NAME")
	case len(b.lacks) == 0:
		return nil
	case b.alone:
		return errors.New(strings.Join(b.lacks, "\n  "))
	}
	return fmt.Errorf("%s\n  To leave a rule out, give --skip-rule NAME", strings.Join(b.lacks, "\n  "))
}

func (b *binder) note(format string, args ...any) {
	b.notes = append(b.notes, "rule "+b.rule+" "+fmt.Sprintf(format, args...))
}

// lack records something that a rule cannot do without, unless the table is bare.
func (b *binder) lack(what, flag, instead string) {
	if b.bare {
		b.note("%s, which the log lacks, so %s: supply it with %s", what, instead, flag)
	} else {
		b.lacks = append(b.lacks, fmt.Sprintf("rule %s %s, which the log lacks: supply it with %s", b.rule, what, b.log.Remedy(flag)))
	}
}

func (b *binder) bindAction(rule *policy.Rule) {
	rule.Replaces = nil // they may name rules that are left out
	switch {
	case exact.Soft(rule) && (b.Enforce || b.bare):
		b.note("has on_breach: %s, and is replayed as if it denied", rule.OnBreach)
		rule.OnBreach = policy.Reject
	case rule.OnBreach == policy.Delay:
		b.note("has on_breach: delay, and its queue is not replayed: a request that counts as denied would first wait for up to %v",
			cmp.Or(rule.Queue.Wait, policy.DefaultQueueWait))
	}
}

// bind rewrites a rule for the gateway, and returns what the gateway cannot apply.
func (b *binder) bind(rule *policy.Rule) (t terms) {
	t.keyName = b.bindKey(rule)
	b.bindMatch(&rule.Match)
	if _, found := rule.Plans[b.Plan]; found {
		t.plan, rule.PlanFrom, rule.LimitsFrom = b.Plan, policy.Source{}, policy.Source{}
	}
	b.bindTerm(&rule.PlanFrom, "plan", "only overrides change a key's plan", "")
	b.bindTerm(&rule.LimitsFrom, "limits", "its own limits and plans apply", "")
	t.cost = b.bindCost(rule)
	if countsStatuses(rule) && !b.log.Has(trace.Status) {
		b.note("counts only some statuses, which the log lacks, so every request stays charged: supply them with %s", b.log.Remedy(trace.Status.Flag()))
	}
	return t
}

func (b *binder) bindMatch(m *policy.Match) {
	if m.Direct || m.Domain != "" {
		b.note("matches no HTTP or gRPC request, and is applied to every row")
		*m = policy.Match{}
	}
	lacking := func(f trace.Field) bool { return !b.log.Has(f) }
	for _, f := range slices.Compact(slices.Sorted(slices.Values(matchFields(m)))) {
		if lacking(f) {
			b.lack("matches on the "+strings.Replace(string(f), ":", " ", 1), f.Flag(), "that condition is ignored")
		}
	}
	for f, conditions := range map[trace.Field]*[]string{trace.Path: &m.Paths, trace.Method: &m.Methods, trace.Host: &m.Hosts, trace.Client: &m.IPs} {
		if lacking(f) {
			*conditions = nil
		}
	}
	if lacking(trace.Path) {
		m.GRPCMethods = nil
	}
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h policy.HeaderMatch) bool { return lacking(trace.Header(h.Name)) })
	m.Except = slices.DeleteFunc(slices.Clone(m.Except), func(e policy.Exception) bool {
		return slices.ContainsFunc(matchFields(new(e.Match())), lacking)
	})
}

// bindKey returns the name of what the rule is then keyed by.
func (b *binder) bindKey(rule *policy.Rule) string {
	if !isGlobal(rule) && (b.Key && b.alone && (b.bare || len(rule.Key) == 0) || !seesRequests(rule) && b.log.Columns.Key != "") {
		rule.Key, rule.OnMissingKey = []policy.Source{b.request.keyFunc(b.request.rowKey)}, ""
		return b.log.Columns.Key
	}
	var names []string
	rule.Key = slices.Clone(keyOf(rule))
	for i, part := range rule.Key {
		names = append(names, part.String())
		switch f := b.field(part); {
		case part.Kind == policy.FromGlobal, b.log.Has(f) && f == nativeField(part):
		case b.log.Has(f):
			rule.Key[i] = b.request.keyFunc(b.log.Values(f).Of)
		case b.Key:
			b.note("is keyed by %s, for which --key stands in", part)
			rule.Key[i] = b.request.keyFunc(b.request.rowKey)
		default:
			b.lack("is keyed by "+part.String(), flagFor(part)+" or --key COLUMN", b.keyInstead())
			rule.Key[i] = b.request.keyFunc(b.request.rowKey)
		}
	}
	return strings.Join(names, "+")
}

func (b *binder) keyInstead() string {
	if b.log.Columns.Key == "" {
		return "all rows have one key"
	}
	return strconv.Quote(b.log.Columns.Key) + " stands in"
}

// bindTerm points the source of a plan, limits or a cost at the log, or else clears it.
func (b *binder) bindTerm(s *policy.Source, term, instead, otherFlag string) {
	switch f := b.field(*s); {
	case s.Kind == "", b.log.Has(f) && f == nativeField(*s):
	case b.log.Has(f):
		*s = b.request.asHeader(f)
	default:
		b.note("takes its %s from %s, which the log lacks, so %s: supply it with %s", term, s, instead, b.log.Remedy(flagFor(*s)+otherFlag))
		*s = policy.Source{}
	}
}

// bindCost gives --cost to a lone rule, or else to those that count more than requests.
func (b *binder) bindCost(rule *policy.Rule) costUse {
	settles, usual := len(rule.SettleFrom) > 0, "each request costs "+strconv.FormatInt(max(rule.Cost, 1), 10)
	switch {
	case settles:
		b.bindTerm(&rule.CostFrom, "estimate", usual+" at first", "")
		if b.Cost {
			return settledCost
		}
		b.note("settles its cost from the response, which the log lacks, so the estimate stays charged: supply the true cost with %s", b.log.Remedy("--cost COLUMN"))
	case b.Cost && (b.alone || rule.Cost > 1 || rule.CostFrom.Kind != "" && !b.log.Has(b.field(rule.CostFrom))):
		rule.CostFrom = policy.Source{}
		return wholeCost
	default:
		b.bindTerm(&rule.CostFrom, "cost", usual, " or --cost COLUMN")
	}
	return ruleCost
}
