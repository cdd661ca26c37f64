package grpclimit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
)

// A ruleIndex arranges the Envoy rules of one policy for look-up. It is immutable.
type ruleIndex struct {
	source  []*gateway.Rule
	domains map[string]*domainRules
}

type domainRules struct {
	// plain are the rules without most_specific. All that match apply.
	plain []*gateway.Rule
	// root's own rule has no descriptor, and takes what the others leave.
	root branch
}

// A branch holds the most_specific rules whose descriptors begin alike.
type branch struct {
	rule      *gateway.Rule // the one whose descriptor ends here
	next      map[policy.DescriptorEntry]*branch
	wildcards []wildcard // in the policy's order
}

type wildcard struct {
	key    string
	pieces []string // the value, split at each *
	next   *branch
}

func newRuleIndex(rules []*gateway.Rule) *ruleIndex {
	index := &ruleIndex{source: rules, domains: map[string]*domainRules{}}
	for _, rule := range rules {
		domain := index.domains[rule.Match.Domain]
		if domain == nil {
			domain = &domainRules{}
			index.domains[rule.Match.Domain] = domain
		}
		if !rule.Match.MostSpecific {
			domain.plain = append(domain.plain, rule)
			continue
		}
		at := &domain.root
		for _, e := range rule.Match.Descriptor {
			at = at.grow(e)
		}
		at.rule = rule
	}
	return index
}

// isOf reports whether the index was made of these rules. Each policy gets new ones,
// so the first tells.
func (x *ruleIndex) isOf(rules []*gateway.Rule) bool {
	return x != nil && len(x.source) == len(rules) && (len(rules) == 0 || x.source[0] == rules[0])
}

func (b *branch) grow(e policy.DescriptorEntry) *branch {
	if b.next[e] != nil {
		return b.next[e]
	}
	if b.next == nil {
		b.next = map[policy.DescriptorEntry]*branch{}
	}
	b.next[e] = &branch{}
	if pieces := strings.Split(e.Value, "*"); len(pieces) > 1 {
		b.wildcards = append(b.wildcards, wildcard{e.Key, pieces, b.next[e]})
	}
	return b.next[e]
}

// follow takes the exact value, or else the first wildcard, or else the key alone.
func (b *branch) follow(e *entry) *branch {
	key, value := e.GetKey(), e.GetValue()
	if exact := b.next[policy.DescriptorEntry{Key: key, Value: value}]; exact != nil && value != "" {
		return exact
	}
	for _, w := range b.wildcards {
		if w.key == key && w.matches(value) {
			return w.next
		}
	}
	return b.next[policy.DescriptorEntry{Key: key}]
}

func (w *wildcard) matches(value string) bool {
	last := len(w.pieces) - 1
	value, found := strings.CutPrefix(value, w.pieces[0])
	for i := 1; found && i < last; i++ {
		_, value, found = strings.Cut(value, w.pieces[i])
	}
	return found && strings.HasSuffix(value, w.pieces[last])
}

// find returns the rule at a descriptor's last entry, or nil. It never goes back to
// try a less specific branch, because envoyproxy/ratelimit does not.
func (b *branch) find(d *descriptor) *gateway.Rule {
	for _, e := range d.GetEntries() {
		if b = b.follow(e); b == nil {
			return nil
		}
	}
	return b.rule
}

// mostSpecific returns the one most_specific rule that applies to a descriptor, or nil.
func (r *domainRules) mostSpecific(d *descriptor) *gateway.Rule {
	found := r.root.find(d)
	if found == nil || (d.GetLimit() != nil && !canCountOwnLimit(found, d)) {
		return cmp.Or(r.root.rule, found)
	}
	return found
}

// canCountOwnLimit reports whether a descriptor's own limit can share the rule's count.
// An own limit is always enforced, for each value, and in its own window.
func canCountOwnLimit(rule *gateway.Rule, d *descriptor) bool {
	if rule.Overridden(keyOf(rule, d)) {
		return true
	}
	per := ownLimit(rule, d).Rate.Per
	return rule.OnBreach != policy.Shadow && len(rule.Match.SharedEntries) == 0 &&
		slices.ContainsFunc(rule.Limits, func(l policy.Limit) bool { return l.Rate.Per == per })
}

// apply pairs each descriptor with the rules that apply to it, in the descriptors' order.
func (x *ruleIndex) apply(domain string, descriptors []*descriptor) []part {
	rules := x.domains[domain]
	if rules == nil {
		return nil
	}
	parts := make([]part, 0, len(descriptors))
	for i, d := range descriptors {
		for _, rule := range rules.plain {
			if matches(rule, d) {
				parts = append(parts, part{rule: rule, index: i, descriptor: d})
			}
		}
		if rule := rules.mostSpecific(d); rule != nil {
			parts = append(parts, part{rule: rule, index: i, descriptor: d})
		}
	}
	return withoutReplaced(parts)
}

func matches(rule *gateway.Rule, d *descriptor) bool {
	return len(rule.Match.Descriptor) == 0 || slices.EqualFunc(rule.Match.Descriptor, d.GetEntries(),
		func(want policy.DescriptorEntry, got *entry) bool {
			return want.Key == got.GetKey() && (want.Value == "" || want.Value == got.GetValue())
		})
}

// withoutReplaced applies replaces. A rule that is replaced still replaces others,
// and a descriptor with its own limit does neither.
func withoutReplaced(parts []part) []part {
	replaced := map[string]bool{}
	for _, p := range parts {
		if p.descriptor.GetLimit() == nil {
			for _, name := range p.rule.Replaces {
				replaced[name] = true
			}
		}
	}
	return slices.DeleteFunc(parts, func(p part) bool { return replaced[p.rule.Name] && p.descriptor.GetLimit() == nil })
}
