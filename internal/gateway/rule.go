package gateway

import (
	"errors"
	"fmt"
	"net/textproto"

	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// A Rule is a rule of the policy, with all that can be worked out before a request.
type Rule struct {
	*policy.Rule

	handle *node.Rule            // follows the overrides
	plans  map[string]*node.Rule // by name
	broken bool

	match      selector
	exceptions []selector
	overrides  *keymap.Map[string] // plans, by keys as requests spell them

	key                            []source
	planFrom, limitsFrom, costFrom source
}

// A source is a policy.Source with the name to look up.
type source struct {
	policy.Source
	lookup string
}

func newSource(s policy.Source) source {
	if s.Kind == policy.FromHeader {
		return source{s, textproto.CanonicalMIMEHeaderKey(s.Name)}
	}
	return source{s, s.Name}
}

func newRule(spec *policy.Rule) *Rule {
	r := &Rule{
		Rule: spec, planFrom: newSource(spec.PlanFrom), limitsFrom: newSource(spec.LimitsFrom), costFrom: newSource(spec.CostFrom),
	}
	r.match, r.overrides = newSelector(&spec.Match), overridesOf(spec)
	for _, e := range spec.Match.Except {
		r.exceptions = append(r.exceptions, newSelector(new(e.Match())))
	}
	for _, part := range spec.Key {
		r.key = append(r.key, newSource(part))
	}
	if len(r.key) == 0 {
		r.key = []source{newSource(policy.Source{Kind: policy.FromIP})}
	}
	return r
}

// attach gives the rule a node to decide with.
func (r *Rule) attach(handle *node.Rule) {
	r.handle, r.plans = handle, map[string]*node.Rule{}
	for name := range r.Plans {
		r.plans[name] = handle.Plan(name)
	}
}

// limiter returns the node's rule with a charge's plan or limits.
func (r *Rule) limiter(c *Charge) *node.Rule {
	switch {
	case len(c.Limits) > 0:
		return r.handle.WithLimits(c.Limits...)
	case c.Plan != "":
		return r.plans[c.Plan]
	}
	return r.handle
}

func (r *Rule) hasPlan(name string) bool {
	_, found := r.Plans[name]
	return found
}

// Shadow reports whether the rule only observes, by the policy or by a switch at run time.
func (r *Rule) Shadow() bool {
	return r.OnBreach == policy.Shadow || r.handle != nil && r.handle.InShadow()
}

// Overridden reports whether an override covers a key.
func (r *Rule) Overridden(key string) bool {
	_, found := r.overrides.Get(key)
	return found
}

// unit is what the rule's limits count, in a message.
func (r *Rule) unit() string {
	if r.Cost > 1 || r.CostFrom.Kind != "" || len(r.SettleFrom) > 0 {
		return "unit"
	}
	return "request"
}

// fault returns what a rule needs and the program has not supplied.
func (p *Protocol[R]) fault(rule *policy.Rule) error {
	var faults []error
	need := func(field string, s policy.Source, funcs string, supplied bool) {
		var lack string
		switch {
		case s.Kind == policy.FromFunc && !supplied:
			lack = fmt.Sprintf("a Go function %q in Options.%s", s.Name, funcs)
		case s.Kind == policy.FromBody && p.Body == nil:
			lack = "the HTTP request's body, which forward auth and gRPC interceptors never see; " +
				"apply the rule in the middleware or with weir serve --upstream"
		case s.Kind == policy.FromJWT && rule.Match.Domain != "":
			lack = "a token, and Envoy sends none; put the claim in a descriptor entry"
		case s.Kind == policy.FromJWT && p.VerifyJWT == nil:
			lack = "a JWT secret or public key to verify tokens with"
		default:
			return
		}
		faults = append(faults, fmt.Errorf("rule %q: %s: %s needs %s", rule.Name, field, s, lack))
	}
	for _, part := range rule.Key {
		need("key", part, "KeyFuncs", p.KeyFuncs[part.Name] != nil)
	}
	need("plan_from", rule.PlanFrom, "PlanFuncs", p.PlanFuncs[rule.PlanFrom.Name] != nil)
	need("limits_from", rule.LimitsFrom, "LimitFuncs", p.LimitFuncs[rule.LimitsFrom.Name] != nil)
	need("cost_from", rule.CostFrom, "CostFuncs", p.CostFuncs[rule.CostFrom.Name] != nil)
	if len(rule.SettleFrom) > 0 && !p.ReadsResponses {
		faults = append(faults, fmt.Errorf("rule %q: settle_from needs the HTTP response, which forward auth and gRPC interceptors never see; "+
			"apply the rule in the middleware or with weir serve --upstream", rule.Name))
	}
	if rule.CapsInFlight() && !p.SeesEnd {
		faults = append(faults, fmt.Errorf("rule %q: in_flight needs to see a request end, and forward auth never does; "+
			"apply the rule in the middleware or with weir serve --upstream", rule.Name))
	}
	return errors.Join(faults...)
}
