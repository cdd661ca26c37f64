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
	// Correction is added to the cost as soon as the request is admitted, as
	// settle_from does, or count for a status that it leaves out. It is at least -Cost.
	Correction int64
}

// Vouched is the part of the cost that both had to fit and stays charged.
func (c *Check) Vouched() int64 { return c.Cost + min(c.Correction, 0) }

// A Rule has the limits of a rule of the policy, at one scale.
type Rule struct {
	spec      *policy.Rule
	scale     Scale
	overrides *keymap.Map[string]
	usual     *Limits
	others    map[terms]*Limits
	// Shared is the limit of all keys together, or nil.
	Shared    *Limits
	sharedUse Use
}

type terms struct {
	plan string
	rate policy.Rate
}

// NewRule takes a valid rule.
func NewRule(spec *policy.Rule, scale Scale) *Rule {
	overrides := make(map[string]string, len(spec.Overrides))
	for key, plan := range spec.Overrides {
		overrides[spec.CanonicalKey(key)] = plan
	}
	r := &Rule{
		spec: spec, scale: scale, overrides: keymap.New(overrides, spec.KeyedByAddress()),
		usual: newLimits(spec.Limits, scale), others: make(map[terms]*Limits),
	}
	if spec.SharedLimit != nil {
		r.Shared = newLimits([]policy.Limit{*spec.SharedLimit}, scale)
	}
	return r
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
	// Banned is set with Over if the key has a ban, or has just earned one.
	Banned bool
	// Lasts is how many microseconds the request stays in flight if it is admitted.
	Lasts int64
	// SharedUse is what all keys have spent of a shared limit. It starts as the Rule's own.
	SharedUse *Use

	use            *Use
	limits, shared *Limits
	borrows        bool
	cost, actual   int64
	soft, always   bool
	ban            policy.Ban
}

// Claim prepares a check for Decide.
func (r *Rule) Claim(c *Check, use *Use) Claim {
	return Claim{
		use: use, limits: r.Limits(c), shared: r.Shared, SharedUse: &r.sharedUse, cost: c.Cost, actual: c.Cost + c.Correction,
		soft: Soft(r.spec), always: r.spec.Charge == policy.ChargeAlways, ban: r.spec.Ban,
	}
}

// Decide admits a request if every claim fits, soft ones aside. It then charges
// those that fit; the others are charged only under charge: always, and then not during a ban.
func Decide(claims []Claim, now int64) (allowed bool) {
	allowed = true
	for i := range claims {
		c := &claims[i]
		c.Banned = c.cost > 0 && c.use.record.banned(now)
		c.Over = c.Banned || !c.fits(now) || !c.use.hasSlot(c.limits, now)
		allowed = allowed && (c.soft || !c.Over)
	}
	for i := range claims {
		c := &claims[i]
		if allowed && !c.Over {
			c.use.takeSlot(c.limits, now+c.Lasts)
		}
		switch {
		case !allowed:
			if c.Over = c.Over && !c.soft; c.always && !c.Banned {
				c.use.add(c.limits, c.cost, now)
			}
			if c.Over && c.countsTowardBan(now) {
				c.countDenial(now)
			}
		case !c.Over || c.always:
			c.charge(now)
		}
	}
	return allowed
}
