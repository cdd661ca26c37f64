package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A Setup is what was run.
type Setup struct {
	Config sim.Config
	// Source is nil unless the traffic is a trace.
	Source *Source
	// Live says that the nodes and Redis were real.
	Live bool
	// ShowKeys lets a page have the text of a trace, which may be secret.
	ShowKeys bool
}

// A Source is a trace, and where it came from.
type Source struct {
	*trace.Trace
	// Name is that of the first file, and says how many more there are.
	Name  string
	files int
	Speed float64
	// Notes tell where a policy could not be applied to the trace as it is written.
	Notes []string
}

// NewSource describes a trace that was read from so many files.
func NewSource(t *trace.Trace, firstFile string, files int, speed float64) *Source {
	s := &Source{Trace: t, Name: firstFile, files: files, Speed: speed}
	if files > 1 {
		s.Name += " and " + plural(int64(files-1), "more file")
	}
	return s
}

// WriteAccount tells how the trace was read, and which rows were not.
func (s *Source) WriteAccount(w io.Writer) {
	name := fmt.Sprintf("%q", s.Name)
	if s.files > 1 {
		name = plural(int64(s.files), "file")
	}
	fmt.Fprintf(w, "Read %s of %s as %s\n", plural(int64(len(s.Requests)), "request"), name, s.reading())
	if s.Skipped > 0 {
		fmt.Fprintf(w, "Skipped %s:\n  %s\n", plural(int64(s.Skipped), "row"), strings.Join(s.problems(), "\n  "))
	}
}

func (s *Source) reading() string {
	when, key, cost := fmt.Sprintf("time %q", s.Columns.Time), "one key", "cost 1"
	if s.TimeUnit != 0 {
		when += " in " + unitName(s.TimeUnit)
	}
	if s.TimeAtEnd {
		when += " less the latency"
	}
	if s.Columns.Key != "" {
		key = fmt.Sprintf("key %q", s.Columns.Key)
	}
	if s.Columns.Cost != "" {
		cost = fmt.Sprintf("cost %q", s.Columns.Cost)
	}
	return fmt.Sprintf("%s: %s, %s, %s", s.Format, when, key, cost)
}

func (s *Source) problems() []string {
	var lines []string
	for _, p := range s.Problems {
		lines = append(lines, p.String())
	}
	if more := s.Skipped - len(s.Problems); more > 0 {
		lines = append(lines, fmt.Sprintf("and %s more", count(int64(more))))
	}
	return lines
}

// unitName spells a unit as --time-unit does. Zero has no name.
func unitName(unit time.Duration) string {
	return map[time.Duration]string{
		time.Nanosecond: "ns", time.Microsecond: "us", time.Millisecond: "ms",
		time.Second: "s", time.Minute: "m", time.Hour: "h", policy.Day: "d",
	}[unit]
}

func (s *Setup) limits() []policy.Limit {
	if limits, found := s.Config.Rule.Plans[s.Config.Plan]; found {
		return limits
	}
	return s.Config.Rule.Limits
}

func (s *Setup) tolerance() policy.Tolerance { return s.Config.Rule.EffectiveTolerance() }

func (s *Setup) mode() policy.Mode { return cmp.Or(s.Config.Rule.Mode, policy.Bounded) }

func (s *Setup) syncInterval() time.Duration {
	return cmp.Or(s.Config.SyncInterval, engine.DefaultSyncInterval.Duration())
}

func (s *Setup) maxWait() time.Duration {
	if s.mode() == policy.Approximate {
		return 0
	}
	return *cmp.Or(s.Config.Rule.MaxWait, new(engine.DefaultMaxWait.Duration()))
}

// workload describes all but the settings that a sweep varies.
func (s *Setup) workload() []fact {
	facts := []fact{{"Limit", s.describeLimits()}}
	if len(s.Config.MoreRules) > 0 {
		facts = s.describeRules()
	}
	facts = append(facts, fact{"Traffic", s.describeTraffic()})
	for _, f := range s.Config.Faults {
		facts = append(facts, fact{"Fault", describeFault(f)})
	}
	return facts
}

func (s *Setup) facts() []fact {
	return append(s.workload(), fact{"Fleet", s.describeSettings() + ", " + s.describeNetwork()})
}

func (s *Setup) describeSettings() string {
	text := plural(int64(s.Config.Nodes), "node")
	if len(s.Config.MoreRules) > 0 { // each has its own mode and tolerance
		return text + ", sync " + span(s.syncInterval())
	}
	if s.mode() == policy.Approximate {
		text += ", approximate"
	}
	return fmt.Sprintf("%s, sync %s, tolerance %v", text, span(s.syncInterval()), s.tolerance())
}

func (s *Setup) describeNetwork() string {
	if s.mode() == policy.Approximate || len(s.Config.MoreRules) > 0 {
		return s.describeStore()
	}
	return "max wait " + span(s.maxWait()) + ", " + s.describeStore()
}

func (s *Setup) describeStore() string {
	store := describeRTT(&s.Config)
	if s.Live {
		store = "real Redis"
	}
	if s.Config.NoRedis {
		store += ", no Redis"
	}
	if s.Config.NoGossip {
		store += ", no gossip"
	}
	if uptime := s.Config.Uptime; uptime != nil && *uptime == 0 {
		store += ", just deployed"
	} else if uptime != nil {
		store += ", up for " + span(*uptime)
	}
	return store
}

func (s *Setup) describeLimits() string {
	var tiers []string
	for _, l := range s.limits() {
		tiers = append(tiers, describeLimit(l))
	}
	text := strings.Join(tiers, "; ")
	if shared := s.Config.Rule.SharedLimit; shared != nil {
		text = describeLimit(*shared) + ", for all keys together; each is guaranteed " + text
	}
	if s.Config.Plan != "" {
		text += " (plan " + s.Config.Plan + ")"
	}
	return text
}

func (s *Setup) describeRules() (facts []fact) {
	for _, rule := range s.Config.Rules() {
		one := Setup{Config: sim.Config{Rule: rule, Plan: rule.Plan}}
		if _, found := rule.Plans[s.Config.Plan]; found {
			one.Config.Plan = s.Config.Plan
		}
		facts = append(facts, fact{Value: fmt.Sprintf("%s: %s; %s, tolerance %v", rule.Name, one.describeLimits(), one.mode(), one.tolerance())})
	}
	facts[0].Name = "Rules"
	return facts
}

func describeLimit(l policy.Limit) string {
	if l.Unlimited {
		return "unlimited"
	}
	if l.InFlight > 0 {
		return count(l.InFlight) + " in flight"
	}
	algorithm := cmp.Or(l.Algorithm, policy.TokenBucket)
	text := fmt.Sprintf("%v, %s", l.Rate, strings.ReplaceAll(string(algorithm), "-", " "))
	if algorithm == policy.TokenBucket || algorithm == policy.LeakyBucket {
		text += " of " + count(cmp.Or(l.Burst, l.Rate.Count))
	}
	return text
}

func (s *Setup) describeTraffic() string {
	t := &s.Config.Traffic
	text, keys := amount(t.Load)+" requests a second for "+span(t.Duration), t.Keys
	if s.Source != nil {
		text, keys = plural(int64(t.Recording.Len()), "recorded request")+" in "+naturalSpan(t.Duration), len(s.Source.Keys)
		if s.Config.Match != nil {
			keys = 0 // the rules make their own
		}
		if s.Source.Speed != 1 {
			text += fmt.Sprintf(" (at %v× speed)", s.Source.Speed)
		}
	}
	if keys > 1 {
		text += ", " + plural(int64(keys), "key")
	}
	if len(t.Teams) > 0 {
		return "up to " + text + ", from " + plural(int64(len(t.Teams)), "team") + describeVariety(t)
	}
	if t.Zipf > 0 {
		text += fmt.Sprintf(" (Zipf %v)", t.Zipf)
	}
	text += describeVariety(t)
	if t.Sticky > 0 {
		return text + ", each key at " + plural(int64(t.Sticky), "node")
	}
	if t.Skew == 0 {
		return text + ", spread evenly"
	}
	text += ", " + amount(100*t.Skew) + "% at one node"
	if t.Move > 0 {
		text += ", moving every " + span(t.Move)
	}
	return text
}

func describeFault(f sim.Fault) string {
	if f.To == 0 {
		return faultName(f) + " at " + span(f.From)
	}
	return faultName(f) + " from " + span(f.From) + " to " + span(f.To)
}

// faultName is a fault without its times, and without a long list of nodes.
func faultName(f sim.Fault) string {
	name, _, _ := strings.Cut(f.String(), "@")
	if len(f.Nodes) > 4 {
		name, _, _ = strings.Cut(name, ":")
		name += fmt.Sprintf(" of %d nodes", len(f.Nodes))
	}
	return name
}
