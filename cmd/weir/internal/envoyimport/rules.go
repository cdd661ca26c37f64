package envoyimport

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/policy"
)

const (
	maxEntries    = 32 // in a descriptor that the rate limit service accepts
	maxNameLength = 64 // of a rule
)

// A rule is a rule of the policy, as it is printed.
type rule struct {
	Name      string              `yaml:"name"`
	Match     match               `yaml:"match"`
	Limits    limit               `yaml:"limits,flow"`
	Charge    policy.Charging     `yaml:"charge,omitempty"`
	Tolerance *int                `yaml:"tolerance,omitempty"`
	OnBreach  policy.BreachAction `yaml:"on_breach,omitempty"`
	QuotaMode bool                `yaml:"quota_mode,omitempty"`
	Replaces  []string            `yaml:"replaces,omitempty,flow"`

	source rateLimit // zero if the descriptor had none
}

type match struct {
	Domain       string  `yaml:"domain"`
	Descriptor   []entry `yaml:"descriptor,omitempty,flow"`
	MostSpecific bool    `yaml:"most_specific"`
}

type entry struct {
	Key    string `yaml:"key"`
	Value  string `yaml:"value,omitempty"`
	Shared bool   `yaml:"share_threshold,omitempty"`
}

type limit struct {
	Rate      string           `yaml:"rate"`
	Algorithm policy.Algorithm `yaml:"algorithm,omitempty"`
}

type converter struct {
	rules []*rule
	notes notes
}

// addRule adds a rule that limits nothing. It still charges and counts as that service
// does, since a request can bring a limit of its own.
func (c *converter) addRule(domain string, path []entry) *rule {
	r := &rule{Match: match{domain, path, true}, Limits: limit{Rate: "unlimited"}, Charge: policy.ChargeAlways, Tolerance: new(0)}
	c.rules = append(c.rules, r)
	return r
}

func (c *converter) addDomain(d *domain) error {
	err := c.addDescriptors(d.name, nil, d.descriptors)
	c.addRule(d.name, nil) // for a request's own limit, which needs no matching descriptor
	return err
}

// addDescriptors keeps the order of the file, which decides among wildcards.
func (c *converter) addDescriptors(domain string, parent []entry, siblings []*descriptor) error {
	if err := refuseDuplicates(siblings); err != nil {
		return err
	}
	for _, d := range siblings {
		if len(parent) == maxEntries {
			return d.faultf("descriptors nest more than %d deep, and Weir refuses a request with more entries", maxEntries)
		}
		if !canBeWritten(d.key) || !canBeWritten(d.value) {
			c.notes.addf(d.place, "the descriptor is left out, with all below it: a policy cannot have spaces around a key or a value, or bytes that are not UTF-8")
			continue
		}
		path := append(slices.Clip(parent), entry{d.key, d.value, d.shared})
		before := len(c.rules)
		if d.limit != nil {
			c.addLimit(domain, path, d)
		}
		if err := c.addDescriptors(domain, path, d.descriptors); err != nil {
			return err
		}
		if len(c.rules) == before { // it has no limit, yet keeps its values from less specific siblings
			c.addExemption(domain, path)
		}
	}
	return nil
}

// refuseDuplicates compares as that service does, to which the key a_b is the key a
// with the value b.
func refuseDuplicates(siblings []*descriptor) error {
	seen := map[string]place{}
	for _, d := range siblings {
		name := d.key
		if d.value != "" {
			name += "_" + d.value
		}
		if first, taken := seen[name]; taken {
			return d.faultf("duplicate descriptor %.70q; the first is at %s", name, first)
		}
		seen[name] = d.place
	}
	return nil
}

func (c *converter) addExemption(domain string, path []entry) *rule {
	r := c.addRule(domain, path)
	r.Charge, r.Tolerance = "", nil
	return r
}

func (c *converter) addLimit(domain string, path []entry, d *descriptor) {
	if d.limit.unlimited {
		c.addExemption(domain, path).source = *d.limit
		return
	}
	r := c.addRule(domain, path)
	r.source, r.QuotaMode = *d.limit, d.quota
	r.Limits = limit{fmt.Sprintf("%d/%s", d.limit.count, d.limit.period), policy.FixedWindow}
	if d.shadow {
		r.OnBreach = policy.Shadow
	}
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// wantedName returns the limit's own name, or else one made of the domain and the
// descriptor, in the letters that a rule's name may have.
func (r *rule) wantedName() string {
	name := r.source.name
	if name == "" {
		name = r.Match.Domain
		for _, e := range r.Match.Descriptor {
			if name += "." + e.Key; e.Value != "" {
				name += "_" + strings.ReplaceAll(e.Value, "*", "any")
			}
		}
	}
	return strings.TrimLeft(notInName.ReplaceAllString(name, "-"), "._-")
}

// nameRules tells rules apart by a hash of what they match, never by their position.
// Redis knows a rule by its name, so a later import must give it the same one.
func (c *converter) nameRules() {
	uses := map[string]int{}
	for _, r := range c.rules {
		r.Name = r.wantedName()
		uses[r.Name]++
	}
	for _, r := range c.rules {
		if r.Name == "" || len(r.Name) > maxNameLength || uses[r.Name] > 1 {
			hash := sha256.Sum256(fmt.Appendf(nil, "%#v", r.Match))
			suffix := fmt.Sprintf("-%x", hash[:4])
			r.Name = strings.TrimPrefix(r.Name[:min(len(r.Name), maxNameLength-len(suffix))]+suffix, "-")
		}
		if r.source.name != "" && r.source.name != r.Name {
			c.notes.addf(r.source.place, "the limit %.70q is named %s now: a rule's name is unique, and has up to %d letters, digits, '.', '_' and '-'",
				r.source.name, r.Name, maxNameLength)
		}
	}
}

// linkReplaces turns the names of limits, which several may share, into those of rules.
func (c *converter) linkReplaces() {
	type limitName struct{ domain, name string }
	named := map[limitName][]string{}
	for _, r := range c.rules {
		key := limitName{r.Match.Domain, r.source.name}
		named[key] = append(named[key], r.Name)
	}
	for _, r := range c.rules {
		for _, target := range r.source.replaces {
			rules := named[limitName{r.Match.Domain, target.name}]
			if len(rules) == 0 {
				c.notes.addf(target.place, "replacing %.70q is left out: the domain has no limit of that name", target.name)
			}
			r.Replaces = append(r.Replaces, rules...)
		}
		slices.Sort(r.Replaces)
		r.Replaces = slices.Compact(r.Replaces)
	}
}
