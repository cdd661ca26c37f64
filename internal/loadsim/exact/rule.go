package exact

import (
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

// A Check is one rule's part in a request.
type Check struct {
	// Rule is the rule's index, from 0.
	Rule int
	Key  string
	Cost int64
	// Plan names the plan that applies, and Rate, unless it is the zero Rate, is the
	// request's own limit. With neither, the key's override or the rule's limits apply.
	Plan string
	Rate policy.Rate
	// Refund gives the cost back as soon as the request is admitted, as a rule's
	// count does for a status that it leaves out.
	Refund bool
}

// A Rule has the limits of a rule of the policy, at one scale.
type Rule struct {
	spec      *policy.Rule
	scale     Scale
	overrides *keymap.Map[string]
	usual     *Limits
	others    map[terms]*Limits
}

type terms struct {
	plan string
	rate policy.Rate
}

// NewRule takes a valid rule.
func NewRule(spec *policy.Rule, scale Scale) *Rule {
	return &Rule{
		spec: spec, scale: scale, overrides: keymap.New(spec.Overrides, spec.KeyedByAddress()),
		usual: newLimits(spec.Limits, scale), others: make(map[terms]*Limits),
	}
}

// Limits returns the limits that apply to a check. The same terms give the same pointer.
func (r *Rule) Limits(c *Check) *Limits {
	t := terms{c.Plan, c.Rate}
	if t == (terms{}) {
		if t.plan, _ = r.overrides.Get(c.Key); t.plan == "" {
			return r.usual
		}
	}
	if r.others[t] == nil {
		tiers, found := r.spec.Plans[t.plan]
		if t.rate != (policy.Rate{}) {
			tiers = []policy.Limit{{Rate: t.rate}}
		} else if !found {
			tiers = r.spec.Limits
		}
		r.others[t] = newLimits(tiers, r.scale)
	}
	return r.others[t]
}

// Soft reports whether a rule lets a request that is over its limit go ahead.
func Soft(spec *policy.Rule) bool {
	return spec.OnBreach == policy.Shadow || spec.OnBreach == policy.Degrade
}

// A Claim is a check against the use of its key.
type Claim struct {
	// Over is set by Decide if the check does not fit. A soft rule is over only
	// for a request that the other rules admit, as in a node.
	Over bool

	use          *Use
	limits       *Limits
	cost         int64
	soft, refund bool
}

// Claim prepares a check for Decide.
func (r *Rule) Claim(c *Check, use *Use) Claim {
	return Claim{use: use, limits: r.Limits(c), cost: c.Cost, soft: Soft(r.spec), refund: c.Refund}
}

// Decide admits a request if every claim fits, soft ones aside. It then charges
// those that fit; a denied request is charged nowhere.
func Decide(claims []Claim, now int64) (allowed bool) {
	allowed = true
	for i := range claims {
		c := &claims[i]
		c.Over = !c.use.fits(c.limits, c.cost, now)
		allowed = allowed && (c.soft || !c.Over)
	}
	for i := range claims {
		switch c := &claims[i]; {
		case !allowed:
			c.Over = c.Over && !c.soft
		case !c.Over && !c.refund && c.cost > 0:
			c.use.add(c.limits, c.cost, now)
		}
	}
	return allowed
}
