package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// Hash returns 12 hexadecimal digits that identify what p says. It does not
// depend on the order of rules, tiers or alternatives, nor on whether defaults
// are spelled out. Only the order of Envoy wildcards counts, as it decides among them.
func (p *Policy) Hash() string {
	all := p.wildcardOrder()
	for i := range p.Rules {
		f := facts{rule: p.Rules[i].Name}
		f.addLimiting(&p.Rules[i])
		f.addMatch(&p.Rules[i].Match)
		f.addRequestFields(&p.Rules[i])
		f.addEnvoyFields(&p.Rules[i])
		all = append(all, f.lines...)
	}
	slices.Sort(all)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(all), "\n")))
	return hex.EncodeToString(sum[:6])
}

// facts states a rule as lines whose order means nothing. A default makes no
// line, so a release that adds a field leaves existing policies' hashes alone.
type facts struct {
	rule  string
	lines []string
}

func (f *facts) add(field string, values ...string) {
	f.lines = append(f.lines, fmt.Sprintf("%q %s %q", f.rule, field, values))
}

func addUnlessDefault[T comparable](f *facts, field string, value, byDefault T) {
	if cmp.Or(value, byDefault) != byDefault {
		f.add(field, fmt.Sprint(value))
	}
}

func (f *facts) addLimiting(r *Rule) {
	f.addLimits("", r.Limits)
	if r.SharedLimit != nil {
		f.addLimits("(shared)", []Limit{*r.SharedLimit}) // which no plan can be named
	}
	for plan, limits := range r.Plans {
		f.addLimits(plan, limits)
	}
	for key, plan := range r.Overrides {
		f.add("override", r.CanonicalKey(key), plan)
	}
	addUnlessDefault(f, "mode", r.Mode, Bounded)
	if r.EffectiveTolerance() != r.Mode.defaultTolerance() {
		f.add("tolerance", fmt.Sprint(float64(*r.Tolerance)))
	}
	if r.MaxWait != nil {
		f.add("max_wait", r.MaxWait.String())
	}
	addUnlessDefault(f, "on_breach", r.OnBreach, Reject)
	addUnlessDefault(f, "charge", r.Charge, ChargeAdmitted)
	f.addBan(r.Ban)
	addUnlessDefault(f, "show_keys", r.ShowKeys, false)
	addUnlessDefault(f, "ignore_case", r.IgnoreCase, false)
	for _, level := range r.NotifyAt {
		f.add("notify_at", level.String())
	}
	addUnlessDefault(f, "on_outage", r.OnOutage, Local)
	addUnlessDefault(f, "queue.wait", r.Queue.Wait, DefaultQueueWait)
	addUnlessDefault(f, "queue.depth", r.Queue.Depth, DefaultQueueDepth)
}

func (f *facts) addLimits(plan string, limits []Limit) {
	for _, l := range limits {
		if l.Unlimited {
			f.add("unlimited", plan)
			continue
		}
		if capsInFlight(l) {
			f.add("in_flight", plan, fmt.Sprint(l.InFlight))
			continue
		}
		l = l.canonical()
		f.add("limit", plan, fmt.Sprint(l.Rate.Count, int64(l.Rate.Per), l.Burst), string(l.Algorithm), l.Zone)
		if l.StartsOn != 0 {
			f.add("starts_on", plan, fmt.Sprint(l.StartsOn))
		}
	}
}

func (f *facts) addMatch(m *Match) {
	for _, host := range m.Hosts {
		f.add("host", strings.ToLower(host))
	}
	for _, method := range m.Methods {
		f.add("method", method)
	}
	for _, path := range m.Paths {
		f.add("path", strings.TrimSuffix(path, "/"))
	}
	for _, method := range m.GRPCMethods {
		f.add("grpc_method", method)
	}
	f.addConditions(m)
	addUnlessDefault(f, "domain", m.Domain, "")
	for i, entry := range m.Descriptor {
		f.add("descriptor"+indexField(i), entry.Key, entry.Value)
	}
}

func (f *facts) addRequestFields(r *Rule) {
	if !slices.Equal(r.Key, []Source{{Kind: FromIP}}) {
		for i, source := range r.Key {
			f.add("key"+indexField(i), source.canonical().String())
		}
	}
	addUnlessDefault(f, "on_missing_key", r.OnMissingKey, MissingKeyReject)
	addUnlessDefault(f, "plan", r.Plan, "")
	addUnlessDefault(f, "plan_from", r.PlanFrom.canonical(), Source{})
	addUnlessDefault(f, "limits_from", r.LimitsFrom.canonical(), Source{})
	addUnlessDefault(f, "cost", r.Cost, 1)
	addUnlessDefault(f, "cost_from", r.CostFrom.canonical(), Source{})
	f.addSettleFrom(r.SettleFrom)
	// The statuses where counting stops or resumes are the same for every spelling.
	for status, counting := minStatus, true; status <= maxStatus; status++ {
		if r.Count.Includes(status) != counting {
			counting = !counting
			f.add("count", fmt.Sprint(status))
		}
	}
}

func (s Source) canonical() Source {
	if s.Kind == FromHeader {
		s.Name = strings.ToLower(s.Name)
	}
	return s
}
