package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"weak"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// inProcessWait stands for "as long as it takes".
const inProcessWait = 3600 * allocation.Second

// A rule is all that outlasts a reload: its keys, and its limiters.
type rule struct {
	engine   *Engine
	name     string
	space    *localbucket.Space
	shared   *localbucket.Space // has one key, which is empty
	version  atomic.Pointer[version]
	standard *Limiter
	overflow *Limiter
	custom   *xsync.Map[uint64, *Limiter] // by the hash of their limits
	waiters  atomic.Int64

	// What was set at run time, under the engine's rulesMu.
	overrides *overrides // nil until the first
	shadow    bool
}

// A version is a rule as one policy has it. It is immutable.
type version struct {
	Terms
	spec      *policy.Rule
	settings  localbucket.Settings
	standard  *localbucket.Plan
	plans     map[string]*localbucket.Plan
	limiters  map[string]*Limiter // by plan
	overrides *keymap.Map[*localbucket.Plan]
	removed   bool

	written   Terms // as the policy has them
	runTime   *overrides
	byAddress bool
}

// Terms are what a rule says about requests that are over its limit, with the
// defaults filled in.
type Terms struct {
	OnBreach policy.BreachAction
	// Soft says that such a request goes ahead all the same, and Shadow that nothing else acts on it.
	Soft, Shadow bool
	Queue        policy.Queue
	// ChargeAlways says that such a request is charged all the same.
	ChargeAlways bool
	// Approximate says that the rule is in that mode, and has other nodes to estimate.
	Approximate bool
	Ban         policy.Ban
	IgnoreCase  bool
	// Consequences says that there is more to do for such a request than to answer it.
	Consequences bool
}

// SetPolicy puts a valid policy in force, whole or not at all. Keys keep their use.
// A rule that the policy no longer has admits everything.
func (e *Engine) SetPolicy(p *policy.Policy) error {
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	versions := make(map[*rule]*version)
	for i := range p.Rules {
		r := e.ruleNamed(p.Rules[i].Name)
		v, err := r.compile(&p.Rules[i], e.settingsFor(&p.Rules[i]))
		if err != nil {
			return fmt.Errorf("rule %q: %w", p.Rules[i].Name, err)
		}
		versions[r] = v
	}
	for r := range e.versions {
		if versions[r] == nil {
			r.version.Store(r.absent())
		}
	}
	for r, v := range versions {
		r.version.Store(v)
	}
	e.versions = versions
	maps.DeleteFunc(e.rules, func(_ string, r weak.Pointer[rule]) bool { return r.Value() == nil })
	e.measureWaits()
	e.banning.Store(slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return r.Ban.For > 0 }))
	return nil
}

// measureWaits finds for how long the policy's rules will wait, at least and at most.
func (e *Engine) measureWaits() {
	shortest, longest := never, e.config.MaxWait
	for _, v := range e.versions {
		if wait := v.settings.MaxWait; wait > 0 {
			shortest, longest = min(shortest, wait), max(longest, wait)
		}
	}
	e.patience.Store(int64(shortest))
	e.timeout.Store(int64(max(minTimeout, longest+timeoutSlack)))
}

func (e *Engine) ruleNamed(name string) *rule {
	r := e.rules[name].Value()
	if r == nil {
		r = &rule{engine: e, name: name, space: e.table.NewSpace(name), shared: e.table.NewSpace(name + sharedSuffix), custom: xsync.NewMap[uint64, *Limiter]()}
		r.standard, r.overflow = &Limiter{rule: r}, e.newOverflow(name)
		r.version.Store(r.absent())
		e.rules[name] = weak.Make(r)
	}
	return r
}

func (e *Engine) settingsFor(r *policy.Rule) localbucket.Settings {
	s := localbucket.Settings{
		Tolerance: r.EffectiveTolerance(), SyncInterval: e.config.SyncInterval, Mode: r.Mode,
		MaxWait: e.config.MaxWait, OnOutage: cmp.Or(r.OnOutage, policy.Local),
	}
	switch {
	case e.config.alone():
		s.MaxWait = inProcessWait
	case r.Mode == policy.Approximate:
		s.MaxWait = 0
	case r.MaxWait != nil:
		s.MaxWait = allocation.ToMicros(*r.MaxWait)
	}
	return s
}

func (r *rule) compile(from *policy.Rule, settings localbucket.Settings) (v *version, err error) {
	if from.SharedLimit != nil {
		if settings.Shared, err = r.shared.NewPlan([]policy.Limit{*from.SharedLimit}, settings); err != nil {
			return nil, err
		}
	}
	if settings.Metering, err = r.newMetering(from, settings); err != nil {
		return nil, err
	}
	v = &version{
		Terms: Terms{
			OnBreach: cmp.Or(from.OnBreach, policy.Reject),
			Soft:     from.OnBreach == policy.Degrade || from.OnBreach == policy.Shadow,
			Queue: policy.Queue{
				Wait:  cmp.Or(from.Queue.Wait, policy.DefaultQueueWait),
				Depth: cmp.Or(from.Queue.Depth, policy.DefaultQueueDepth),
			},
			ChargeAlways: from.Charge == policy.ChargeAlways,
			Approximate:  settings.Mode == policy.Approximate && settings.MaxWait == 0,
			Ban:          from.Ban,
			IgnoreCase:   from.IgnoreCase,
		},
		spec:     new(*from),
		settings: settings,
		plans:    make(map[string]*localbucket.Plan, len(from.Plans)),
		limiters: make(map[string]*Limiter, len(from.Plans)),
	}
	if v.standard, err = r.space.NewPlan(from.Limits, settings); err != nil {
		return nil, err
	}
	for name, limits := range from.Plans {
		if v.plans[name], err = r.space.NewPlan(limits, settings); err != nil {
			return nil, err
		}
		v.limiters[name] = &Limiter{rule: r, planName: name}
	}
	overrides := make(map[string]*localbucket.Plan, len(from.Overrides))
	for key, name := range from.Overrides {
		overrides[from.CanonicalKey(key)] = v.plans[name]
	}
	v.overrides = keymap.New(overrides, from.KeyedByAddress())
	v.written, v.byAddress = v.Terms, from.KeyedByAddress()
	r.amend(v)
	return v, nil
}

func (r *rule) absent() *version {
	exempt, _ := r.space.NewPlan(nil, localbucket.Settings{}) // only a limit can be at fault
	return &version{Terms: Terms{OnBreach: policy.Reject}, standard: exempt, removed: true}
}

// Limiter returns a rule's own limiter, or nil if the policy has no such rule.
func (e *Engine) Limiter(name string) *Limiter {
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	if r := e.rules[name].Value(); r != nil && !r.version.Load().removed {
		return r.standard
	}
	return nil
}
