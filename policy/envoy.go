package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file has the fields that say what a configuration of envoyproxy/ratelimit says.

// readDescriptor sets a match's Descriptor and SharedEntries.
func readDescriptor(v value, m *Match) {
	index := -1
	m.Descriptor = list(v, func(v value) (e DescriptorEntry) {
		if index++; !v.isMapping() {
			return DescriptorEntry{Key: v.text()}
		}
		v.read("{key: remote_address}", fields{
			"key":   func(v value) { e.Key = v.text() },
			"value": func(v value) { e.Value = v.text() },
			"share_threshold": func(v value) {
				if readSwitch(v) {
					m.SharedEntries = append(m.SharedEntries, index)
				}
			},
		})
		return e
	})
}

func readSwitch(v value) bool { return choice(v, "value", []string{"true", "false"}) == "true" }

func (e DescriptorEntry) hasWildcard() bool { return strings.Contains(e.Value, "*") }

func (r *Rule) validateEnvoyFields() error {
	const needsDomain = "this is for Envoy's descriptors; add the domain to match, or remove it"
	switch m := &r.Match; {
	case m.Domain == "" && m.MostSpecific:
		return faultf("match.most_specific", needsDomain)
	case m.Domain == "" && len(r.Replaces) > 0:
		return faultf("replaces", needsDomain)
	case m.Domain == "" && r.QuotaMode:
		return faultf("quota_mode", needsDomain)
	}
	return within("match.descriptor", r.Match.validateSharedEntries())
}

func (m *Match) validateSharedEntries() error {
	for _, i := range m.SharedEntries {
		switch {
		case i < 0 || i >= len(m.Descriptor):
			return fmt.Errorf("there is no entry %d to share", i)
		case !m.MostSpecific || !m.Descriptor[i].hasWildcard():
			return faultf(indexField(i), "share_threshold pools the values of a wildcard; it needs a * in the value, and most_specific: true")
		}
	}
	return nil
}

// validateEnvoyRules checks what the rules for Envoy say about each other.
func (p *Policy) validateEnvoyRules() error {
	domains := make(map[string]string, len(p.Rules)) // by rule
	for i := range p.Rules {
		domains[p.Rules[i].Name] = p.Rules[i].Match.Domain
	}
	owners := map[string]string{} // by domain and descriptor
	for i := range p.Rules {
		r := &p.Rules[i]
		err := within("replaces", validateEach(r.Replaces, func(name string) error { return r.checkReplaces(name, domains) }))
		if r.Match.MostSpecific {
			place := fmt.Sprintf("%q %q", r.Match.Domain, r.Match.Descriptor)
			if owner, taken := owners[place]; taken {
				err = cmp.Or(err, faultf("match", "rule %s has the same descriptor, and only one can be the most specific; join their limits", quote(owner)))
			}
			owners[place] = r.Name
		}
		if err != nil {
			return within("rules"+indexField(i), err)
		}
	}
	return nil
}

func (r *Rule) checkReplaces(name string, domains map[string]string) error {
	switch {
	case name == r.Name:
		return errors.New("a rule cannot replace itself")
	case domains[name] != r.Match.Domain:
		return fmt.Errorf("the domain %s has no rule %s", quote(r.Match.Domain), quote(name))
	}
	return nil
}

func (f *facts) addEnvoyFields(r *Rule) {
	addUnlessDefault(f, "most_specific", r.Match.MostSpecific, false)
	addUnlessDefault(f, "quota_mode", r.QuotaMode, false)
	for _, i := range r.Match.SharedEntries {
		f.add("share_threshold", indexField(i))
	}
	for _, name := range r.Replaces {
		f.add("replaces", name)
	}
}

// wildcardOrder states the one order of rules that has a meaning: of two wildcards
// that match a value, the first wins.
func (p *Policy) wildcardOrder() []string {
	var lines []string
	latest := map[string]string{} // by domain
	for i := range p.Rules {
		if r := &p.Rules[i]; r.Match.MostSpecific && slices.ContainsFunc(r.Match.Descriptor, DescriptorEntry.hasWildcard) {
			lines = append(lines, fmt.Sprintf("%q follows %q", r.Name, latest[r.Match.Domain]))
			latest[r.Match.Domain] = r.Name
		}
	}
	return lines
}
