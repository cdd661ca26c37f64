// Package lint finds what is valid in a policy, but surely a mistake.
//
// To warn of something new, write a Check and add it to Checks. One that needs more than
// the policy, such as the size of the fleet, is a closure that the caller appends.
package lint

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/policy"
)

// A Warning is one likely mistake, with its fix.
type Warning struct {
	Rule    string `json:"rule"`
	Field   string `json:"field"` // within the rule, such as "plans.pro"
	Message string `json:"message"`
}

func (w Warning) String() string { return fmt.Sprintf("rule %s: %s: %s", w.Rule, w.Field, w.Message) }

// A Check calls warn for each mistake of one kind in a rule.
type Check func(rule *policy.Rule, warn Warn)

// A Warn reports a mistake in a field, worded as by fmt.Sprintf.
type Warn func(field, format string, args ...any)

// Checks returns the checks that need only the policy.
func Checks() []Check {
	return []Check{costNeverFits, unlimitedExemptsNothing, overrideMatchesNoKey, literalStar, literalPlaceholder, bucketForQuota}
}

// Run returns the warnings for a valid policy, in the order of its rules.
func Run(p *policy.Policy, checks ...Check) (warnings []Warning) {
	for i := range p.Rules {
		rule := &p.Rules[i]
		for _, check := range checks {
			check(rule, func(field, format string, args ...any) {
				warnings = append(warnings, Warning{rule.Name, field, fmt.Sprintf(format, args...)})
			})
		}
	}
	return warnings
}

// tiers yields each limit of a rule and of its plans, with the field that holds it.
func tiers(rule *policy.Rule) iter.Seq2[string, policy.Limit] {
	return func(yield func(string, policy.Limit) bool) {
		each := func(field string, limits []policy.Limit) bool {
			return !slices.ContainsFunc(limits, func(l policy.Limit) bool { return !yield(field, l) })
		}
		more := each("limits", rule.Limits)
		for _, name := range slices.Sorted(maps.Keys(rule.Plans)) {
			more = more && each("plans."+name, rule.Plans[name])
		}
	}
}

func costNeverFits(rule *policy.Rule, warn Warn) {
	limits := tiers(rule)
	if rule.SharedLimit != nil { // from which a key can borrow any cost
		limits = maps.All(map[string]policy.Limit{"shared_limit": *rule.SharedLimit})
	}
	for field, l := range limits {
		// A rate of 0 is meant to block.
		if capacity := cmp.Or(l.Burst, l.Rate.Count); capacity > 0 && rule.Cost > capacity {
			warn(field, "a cost of %d can never fit in %v, which holds at most %d; lower the cost, or raise the limit or its burst",
				rule.Cost, l.Rate, capacity)
		}
	}
}

func unlimitedExemptsNothing(rule *policy.Rule, warn Warn) {
	if rule.Match.Direct || rule.Match.MostSpecific || len(rule.Replaces) > 0 || rule.LimitsFrom.Kind != "" {
		return // code brings its own limits, or the rule does displace others
	}
	for _, l := range tiers(rule) {
		if !l.Unlimited {
			return
		}
	}
	fix := "list them under match.except in the rules that limit them"
	if rule.Match.Domain != "" {
		fix = "name the rules that limit them in replaces"
	}
	warn("limits", "an unlimited rule exempts nothing, because every rule that matches a request applies; to exempt requests, %s", fix)
}

func literalStar(rule *policy.Rule, warn Warn) {
	check := func(field, text, fix string) {
		if strings.Contains(text, "*") && !strings.Contains(text, "*/*") { // as in Accept
			warn(field, "the * in %s is no wildcard, and matches only a *; %s", show(text), fix)
		}
	}
	headers := func(field string, headers []policy.HeaderMatch) {
		for _, h := range headers {
			check(field, h.Name, "name the header")
			for _, value := range h.Values {
				check(field, value, "list the values")
			}
		}
	}
	m := &rule.Match
	headers("match.header", m.Headers)
	for _, e := range m.Except {
		headers("match.except", e.Headers)
	}
	check("match.domain", m.Domain, "write a rule for each domain")
	for _, e := range m.Descriptor {
		check("match.descriptor", e.Key, "name the entry")
		if !m.MostSpecific {
			check("match.descriptor", e.Value, "leave the value out to match any, or add most_specific: true")
		}
	}
	for _, source := range rule.Key {
		check("key", source.Name, "name one source")
	}
	if len(m.SharedEntries) == 0 { // whose keys do hold the wildcard
		for _, key := range slices.Sorted(maps.Keys(rule.Overrides)) {
			check("overrides", key, "list the keys, write a network such as 10.0.0.0/8, or use plan for all keys")
		}
	}
}

// otherPlaceholder matches a segment as Flask and Next.js write a placeholder.
var otherPlaceholder = regexp.MustCompile(`<[^/]+>|\[[^/]+\]`)

func literalPlaceholder(rule *policy.Rule, warn Warn) {
	check := func(field string, paths []string) {
		for _, path := range paths {
			if found := otherPlaceholder.FindString(path); found != "" {
				warn(field, "%q is no placeholder, and matches only that text; write {name} for one whole segment", found)
			}
		}
	}
	check("match.path", rule.Match.Paths)
	for _, e := range rule.Match.Except {
		check("match.except", e.Paths)
	}
}

// bucketForQuota takes an algorithm or a burst that is spelled out as a sign that a bucket was meant.
func bucketForQuota(rule *policy.Rule, warn Warn) {
	for field, l := range tiers(rule) {
		if l.Algorithm == "" && l.Burst == 0 && l.Rate.Count > 0 && l.Rate.Per >= policy.Week {
			warn(field, "%v is a token bucket, which never resets, and lets a client that was idle use %d in one period; "+
				"for a quota add algorithm: fixed-window, or else write algorithm: token-bucket", l.Rate, 2*l.Rate.Count)
		}
	}
}
