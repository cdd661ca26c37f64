package engine

import (
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/denials"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// MaxOverrides and maxBans are the most that a fleet can have.
const MaxOverrides, maxBans = 250_000, 100_000

// overrides are what a rule has been given at run time. They outlast reloads.
type overrides struct {
	*override.Set[overridden]
	blocked, banned *localbucket.Plan
}

type overridden struct {
	limiter *Limiter          // nil for a block
	block   *localbucket.Plan // blocked or banned
	retryAt micros            // when a block's client may come back, or never
}

// openJournals gives bans a journal of their own, so no number of them can displace an override.
func (e *Engine) openJournals() {
	const day, minute = 24 * 3600 * allocation.Second, 60 * allocation.Second
	open := func(j allocation.Journal) *journal.Replica {
		j.Tag = allocation.ControlTag
		return journal.NewReplica(j, &e.clock, uint64(e.config.Node), e.apply)
	}
	e.Overrides = open(allocation.Journal{Name: "overrides", Capacity: MaxOverrides, Keep: day})
	e.Bans = open(allocation.Journal{Name: "bans", Capacity: maxBans, Evict: true, Keep: minute})
}

func (e *Engine) expireOverrides(now micros) (next micros) {
	return min(e.Overrides.Expire(now), e.Bans.Expire(now))
}

// apply puts a change to either journal in force.
func (e *Engine) apply(event journal.Event) {
	entry, known := override.Decode(event.Entry)
	switch {
	case known && event.Change == journal.Started:
		e.install(entry, event.Entry.Until)
	case known:
		e.uninstall(entry)
	}
	// Usually the new entry has taken the old one's place, so that no request finds neither.
	if old, had := override.Decode(event.Replaced); had && (!known || old.Target() != entry.Target()) {
		e.uninstall(old)
	}
	if known {
		e.config.OnOverride(event.Change, entry)
	}
}

// amended returns a rule that can take overrides, whether or not the policy has it yet.
func (e *Engine) amended(name string) *rule {
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	r := e.ruleNamed(name)
	if r.overrides == nil {
		r.overrides, e.pinned = &overrides{override.NewSet[overridden](), r.newBlock(), r.newBlock()}, append(e.pinned, r)
		r.republish()
	}
	return r
}

func (r *rule) newBlock() *localbucket.Plan {
	plan, _ := r.space.NewPlan([]policy.Limit{{Rate: policy.Rate{Per: time.Second}}}, localbucket.Settings{}) // cannot fail
	return plan
}

func (e *Engine) install(entry override.Entry, until micros) {
	r := e.amended(entry.Rule)
	to := overridden{block: r.overrides.blocked, retryAt: never}
	if until < allocation.Forever {
		to.retryAt = max(until, entry.RoomAt) - e.clock.Ahead()
	}
	switch entry.Kind {
	case override.Shadow:
		e.setShadow(r, true)
		return
	case override.Ban:
		to.block = r.overrides.banned
		e.denials.Forget(denials.Key{Rule: entry.Rule, ID: entry.ID})
	case override.Plan:
		to.limiter = r.standard.Plan(entry.Plan)
	case override.Limits:
		to.limiter = r.standard.WithLimits(entry.Limits)
	}
	r.overrides.Put(entry.Target(), to)
}

func (e *Engine) uninstall(entry override.Entry) {
	if r := e.amended(entry.Rule); entry.Kind == override.Shadow {
		e.setShadow(r, false)
	} else {
		r.overrides.Remove(entry.Target())
	}
}

func (e *Engine) setShadow(r *rule, on bool) {
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	r.shadow = on
	r.republish()
}

// amend adds to a version, before it is published, what was set at run time. The caller holds rulesMu.
func (r *rule) amend(v *version) {
	v.Terms, v.runTime = v.written, r.overrides
	if r.shadow {
		v.OnBreach, v.Soft = policy.Shadow, true
	}
	v.Shadow = v.OnBreach == policy.Shadow
	v.Consequences = v.ChargeAlways || v.Ban.For > 0 || v.Shadow
}

func (r *rule) republish() {
	if v := *r.version.Load(); !v.removed {
		r.amend(&v)
		r.version.Store(&v)
	}
}

// overrideFor returns the limits that a key was given at run time, or nil. An override
// that the policy cannot serve, as when its plan is gone, counts as none.
func (v *version) overrideFor(key string) (_ *localbucket.Plan, retryAt micros) {
	if v.runTime == nil {
		return nil, never
	}
	entry := v.runTime.Find(key, v.byAddress, v.Ban.For > 0)
	switch {
	case entry == nil:
		return nil, never
	case entry.limiter == nil:
		return entry.block, entry.retryAt
	}
	if b := entry.limiter.current(); b.overrides == nil && b.err == nil && b.plan != b.version.standard {
		return b.plan, entry.retryAt
	}
	return nil, never
}

// Overridden reports whether a key's limits were set at run time, by an operator or a ban.
func (l *Limiter) Overridden(key string) bool {
	plan, _ := l.rule.version.Load().overrideFor(key)
	return plan != nil
}

// explainBlock tells a limit of zero from a ban and from invalid limits. A block that has
// an end sends the client away until then, or until its limits have room if that is later.
func (l *Limiter) explainBlock(v *version, key string, cost tokens, r *Result, now micros) {
	plan, retryAt := v.overrideFor(key)
	switch r.OverLimit = true; {
	case v.runTime != nil && r.Plan == v.runTime.banned:
		r.Verdict, r.RetryAfter = localbucket.Banned, allocation.Millisecond
	case plan == nil && l.Err() != nil:
		r.Verdict, r.OverLimit = localbucket.InvalidLimits, false
	}
	if retryAt != never {
		r.RetryAfter = max(retryAt-now, l.accountFor(key).UntilRoom(shorten(key), cost, now), allocation.Millisecond)
		r.ResetAfter = r.RetryAfter
	}
}

// HasTier reports whether a key's use is counted in a tier of a period.
func (l *Limiter) HasTier(key string, period time.Duration) bool {
	return slices.ContainsFunc(l.accountFor(key).Limits, func(t policy.Limit) bool { return t.Rate.Count > 0 && t.Rate.Per == period })
}

// accountFor returns the limits that count a key's use. They are those that apply, unless
// those block: a block has no tiers, so what lies beneath it stands in.
func (l *Limiter) accountFor(key string) *localbucket.Plan {
	plan, b := l.PlanFor(key), l.current()
	if plan.Counts() || len(plan.Limits) == 0 {
		return plan
	}
	for _, beneath := range []*localbucket.Plan{b.planFor(key), b.plan, b.version.standard} {
		if beneath.Counts() || beneath.InFlight != nil || (beneath.Shared != nil && len(beneath.Limits) == 0) {
			return beneath
		}
	}
	return plan
}
