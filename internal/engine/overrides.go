package engine

import (
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A Choice is a rule's named plan, or limits of the chooser's own, or neither.
type Choice struct {
	Plan   string         `json:"plan,omitempty"`
	Limits []policy.Limit `json:"limits,omitempty"`
}

// Choice returns what Plan or WithLimits was given. Its limits must not be changed.
func (l *Limiter) Choice() Choice { return Choice{l.planName, l.limits} }

// An Override is a choice of limits for some keys, or a block if the choice is empty.
type Override struct {
	Choice
	// Until is for the RetryAfter of a block, or Never. The engine does not remove an
	// override by itself.
	Until allocation.Micros
}

// overrides are what a rule has been given at run time. They outlast reloads.
type overrides struct {
	*override.Set[overridden]
	blocked, banned *localbucket.Plan
}

type overridden struct {
	limiter *Limiter          // nil for a block
	block   *localbucket.Plan // blocked or banned
	until   micros
}

// Overrides changes one rule at run time, whether or not the policy has that rule yet.
// Changes to bans must be made one at a time, and so must all others.
type Overrides struct {
	engine *Engine
	rule   *rule
}

// Overrides returns the way to change a rule. The caller keeps it for as long as the changes should last.
func (e *Engine) Overrides(name string) Overrides {
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	r := e.ruleNamed(name)
	if r.overrides == nil {
		r.overrides = &overrides{override.NewSet[overridden](), r.newBlock(), r.newBlock()}
		r.republish()
	}
	return Overrides{e, r}
}

func (r *rule) newBlock() *localbucket.Plan {
	plan, _ := r.space.NewPlan([]policy.Limit{{Rate: policy.Rate{Per: time.Second}}}, localbucket.Settings{}) // cannot fail
	return plan
}

// Put sets an override, or a ban.
func (o Overrides) Put(target override.Target, to Override) {
	entry := overridden{block: o.rule.overrides.blocked, until: to.Until}
	switch {
	case target.Ban:
		entry.block = o.rule.overrides.banned
	case to.Plan != "":
		entry.limiter = o.rule.standard.Plan(to.Plan)
	case to.Limits != nil:
		entry.limiter = o.rule.standard.WithLimits(to.Limits)
	}
	o.rule.overrides.Put(target, entry)
}

// Remove undoes Put.
func (o Overrides) Remove(target override.Target) { o.rule.overrides.Remove(target) }

// SetShadow makes the rule a shadow, or puts it back as the policy has it.
func (o Overrides) SetShadow(on bool) {
	o.engine.rulesMu.Lock()
	defer o.engine.rulesMu.Unlock()
	o.rule.shadow = on
	o.rule.republish()
}

// amend adds to a version, before it is published, what was set at run time. The caller holds rulesMu.
func (r *rule) amend(v *version) {
	v.Terms, v.runTime = v.written, r.overrides
	if r.shadow {
		v.OnBreach, v.Soft = policy.Shadow, true
	}
	v.Consequences = v.ChargeAlways || v.Ban.For > 0 || v.OnBreach == policy.Shadow
}

func (r *rule) republish() {
	if v := *r.version.Load(); !v.removed {
		r.amend(&v)
		r.version.Store(&v)
	}
}

// overrideFor returns the limits that a key was given at run time, or nil. An override
// that the policy cannot serve, as when its plan is gone, counts as none.
func (v *version) overrideFor(key string) (_ *localbucket.Plan, until micros) {
	entry := v.runTime.Find(key, v.byAddress, v.Ban.For > 0)
	switch {
	case entry == nil:
		return nil, 0
	case entry.limiter == nil:
		return entry.block, entry.until
	}
	if b := entry.limiter.current(); b.overrides == nil && b.err == nil && b.plan != b.version.standard {
		return b.plan, entry.until
	}
	return nil, 0
}

// Overridden reports whether a key's limits were set at run time, by an operator or a ban.
func (l *Limiter) Overridden(key string) bool {
	v := l.rule.version.Load()
	if v.runTime == nil {
		return false
	}
	plan, _ := v.overrideFor(key)
	return plan != nil
}

// Bans reports whether a plan is that of the rule's banned keys.
func (l *Limiter) Bans(plan *localbucket.Plan) bool {
	o := l.rule.version.Load().runTime
	return o != nil && plan == o.banned
}

// TimeBlock completes the outcome of a request that a block with an end has denied.
func (l *Limiter) TimeBlock(key string, now allocation.Micros, out *localbucket.Outcome) {
	if v := l.rule.version.Load(); v.runTime != nil && out.Verdict == localbucket.Blocked {
		if plan, until := v.overrideFor(key); plan != nil && until != never {
			out.RetryAfter = max(until-now, allocation.Millisecond)
			out.ResetAfter = out.RetryAfter
		}
	}
}

// HasTier reports whether a key's use is counted in a tier of a period.
func (l *Limiter) HasTier(key string, period time.Duration) bool {
	return slices.ContainsFunc(l.accountFor(key).Limits, func(t policy.Limit) bool { return t.Rate.Count > 0 && t.Rate.Per == period })
}

// accountFor returns the limits by which to read or reset a key's use. They are those that
// apply, unless those block: a block has no tiers, so what lies beneath it stands in.
func (l *Limiter) accountFor(key string) *localbucket.Plan {
	plan, b := l.PlanFor(key), l.current()
	if plan.Counts() || len(plan.Limits) == 0 {
		return plan
	}
	for _, beneath := range []*localbucket.Plan{b.planFor(key), b.plan, b.version.standard} {
		if beneath.Counts() || beneath.InFlight != nil {
			return beneath
		}
	}
	return plan
}
