package replay

import (
	"fmt"
	"slices"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/policy"
)

// Options mirror the flags of loadsim replay, and messages name them as flags.
type Options struct {
	// Key and Cost say that --key and --cost were given.
	Key, Cost bool
	// Sources gives the column of a value such as jwt:sub, as --source does.
	Sources map[string]string
	// Plan puts every key on a plan, in each rule that has it.
	Plan string
	// Enforce has rules deny what is over their limits, whatever their on_breach.
	Enforce bool
}

// Fields returns what to keep of each request of a log, to replay some rules.
func (o *Options) Fields(rules []policy.Rule) (fields []trace.Field) {
	for i := range rules {
		rule := &rules[i]
		fields = append(fields, matchFields(&rule.Match)...)
		for _, s := range sourcesOf(rule) {
			if f := o.field(s); f != "" {
				fields = append(fields, f)
			}
		}
		if rule.OnMissingKey == policy.MissingKeyIP {
			fields = append(fields, trace.Client)
		}
		if countsStatuses(rule) {
			fields = append(fields, trace.Status)
		}
		if rule.CapsInFlight() {
			fields = append(fields, trace.Latency)
		}
	}
	return fields
}

// CheckSources refuses a --source that no rule reads.
func (o *Options) CheckSources(rules []policy.Rule) error {
	for name := range o.Sources {
		reads := func(rule policy.Rule) bool {
			return slices.ContainsFunc(sourcesOf(&rule), func(s policy.Source) bool { return s.String() == name && o.field(s) != "" })
		}
		if !slices.ContainsFunc(rules, reads) {
			return fmt.Errorf("--source %.60q: no rule reads it: spell it as the policy does, as in jwt:sub=user", name)
		}
	}
	return nil
}

func matchFields(m *policy.Match) (fields []trace.Field) {
	need := func(f trace.Field, conditions int) {
		if conditions > 0 {
			fields = append(fields, f)
		}
	}
	need(trace.Path, len(m.Paths)+len(m.GRPCMethods))
	need(trace.Method, len(m.Methods))
	need(trace.Host, len(m.Hosts))
	need(trace.Client, len(m.IPs))
	for _, h := range m.Headers {
		fields = append(fields, trace.Header(h.Name))
	}
	for _, e := range m.Except {
		fields = append(fields, matchFields(new(e.Match()))...)
	}
	return fields
}

// keyOf returns the parts of a rule's key, the default among them.
func keyOf(rule *policy.Rule) []policy.Source {
	if len(rule.Key) == 0 {
		return []policy.Source{{Kind: policy.FromIP}}
	}
	return rule.Key
}

func sourcesOf(rule *policy.Rule) []policy.Source {
	return slices.Concat(keyOf(rule), []policy.Source{rule.PlanFrom, rule.LimitsFrom, rule.CostFrom})
}

func isGlobal(rule *policy.Rule) bool {
	return !slices.ContainsFunc(keyOf(rule), func(s policy.Source) bool { return s.Kind != policy.FromGlobal })
}

func countsStatuses(rule *policy.Rule) bool { return len(rule.Count.Only)+len(rule.Count.Except) > 0 }

// seesRequests reports whether a rule is for the requests that a log has.
func seesRequests(rule *policy.Rule) bool { return !rule.Match.Direct && rule.Match.Domain == "" }

// field returns the field of a log that has a source's value, if any could.
func (o *Options) field(s policy.Source) trace.Field {
	if column, given := o.Sources[s.String()]; given && s.Kind != "" && s.Kind != policy.FromGlobal {
		return trace.Column(column)
	}
	return nativeField(s)
}

// nativeField returns the part of a request from which the gateway reads a source.
func nativeField(s policy.Source) trace.Field {
	switch s.Kind {
	case policy.FromIP:
		return trace.Client
	case policy.FromHeader:
		return trace.Header(s.Name)
	case policy.FromBearer:
		return trace.Header("Authorization")
	case policy.FromCookie:
		return trace.Header("Cookie")
	case policy.FromQuery:
		return trace.Query
	case policy.FromPath:
		return trace.Path
	}
	return ""
}

// flagFor is what a user types to supply a source.
func flagFor(s policy.Source) string {
	switch s.Kind {
	case policy.FromIP, policy.FromQuery, policy.FromPath:
		return nativeField(s).Flag()
	case policy.FromHeader:
		return "--header " + s.Name + "=COLUMN"
	}
	return "--source " + s.String() + "=COLUMN"
}
