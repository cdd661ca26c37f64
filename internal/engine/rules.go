package engine

import (
	"cmp"
	"fmt"
	"sync/atomic"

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
	space    *localbucket.Space
	version  atomic.Pointer[version]
	standard *Limiter
	custom   *xsync.Map[uint64, *Limiter] // by the hash of their limits
}

// A version is a rule as one policy has it. It is immutable.
type version struct {
	Terms
	settings  localbucket.Settings
	standard  *localbucket.Plan
	plans     map[string]*localbucket.Plan
	limiters  map[string]*Limiter // by plan
	overrides *keymap.Map[*localbucket.Plan]
	removed   bool
}

// Terms are what a rule says about requests that are over its limit, with the
// defaults filled in.
type Terms struct {
	OnBreach policy.BreachAction
	// Soft says that such a request goes ahead all the same.
	Soft  bool
	Queue policy.Queue
	// ChargeAlways says that such a request is charged all the same.
	ChargeAlways bool
}

// SetPolicy puts a valid policy in force, whole or not at all. Keys keep their use.
// A rule that the policy no longer has admits everything.
func (e *Engine) SetPolicy(p *policy.Policy) error {
	e.rulesMu.Lock()
	defer e.rulesMu.Unlock()
	versions, longestWait := make(map[*rule]*version), e.config.MaxWait
	for i := range p.Rules {
		r := e.ruleNamed(p.Rules[i].Name)
		v, err := r.compile(&p.Rules[i], e.settingsFor(&p.Rules[i]))
		if err != nil {
			return fmt.Errorf("rule %q: %w", p.Rules[i].Name, err)
		}
		versions[r], longestWait = v, max(longestWait, v.settings.MaxWait)
	}
	for _, r := range e.rules {
		r.version.Store(cmp.Or(versions[r], r.absent()))
	}
	e.timeout.Store(int64(max(minTimeout, longestWait+timeoutSlack)))
	return nil
}

func (e *Engine) ruleNamed(name string) *rule {
	if e.rules[name] == nil {
		r := &rule{space: e.table.NewSpace(name), custom: xsync.NewMap[uint64, *Limiter]()}
		r.standard = &Limiter{rule: r}
		r.version.Store(r.absent())
		e.rules[name] = r
	}
	return e.rules[name]
}

func (e *Engine) settingsFor(r *policy.Rule) localbucket.Settings {
	s := localbucket.Settings{
		Tolerance: policy.DefaultTolerance, SyncInterval: e.config.SyncInterval,
		MaxWait: e.config.MaxWait, OnOutage: cmp.Or(r.OnOutage, policy.Share),
	}
	if r.Tolerance != nil {
		s.Tolerance = *r.Tolerance
	}
	if r.MaxWait != nil {
		s.MaxWait = allocation.ToMicros(*r.MaxWait)
	}
	if e.config.InProcess {
		s.MaxWait = inProcessWait
	}
	return s
}

func (r *rule) compile(from *policy.Rule, settings localbucket.Settings) (v *version, err error) {
	v = &version{
		Terms: Terms{
			OnBreach: cmp.Or(from.OnBreach, policy.Reject),
			Soft:     from.OnBreach == policy.Degrade || from.OnBreach == policy.Shadow,
			Queue: policy.Queue{
				Wait:  cmp.Or(from.Queue.Wait, policy.DefaultQueueWait),
				Depth: cmp.Or(from.Queue.Depth, policy.DefaultQueueDepth),
			},
			ChargeAlways: from.Charge == policy.ChargeAlways,
		},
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
		overrides[key] = v.plans[name]
	}
	v.overrides = keymap.New(overrides, from.KeyedByAddress())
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
	if r := e.rules[name]; r != nil && !r.version.Load().removed {
		return r.standard
	}
	return nil
}
