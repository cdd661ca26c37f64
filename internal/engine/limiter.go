package engine

import (
	"crypto/sha256"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// maxCustomLimiters bounds a rule's cache of its callers' own limits.
const maxCustomLimiters = 1 << 16

// A Limiter is a rule and a choice of limits: its own, a plan's or the
// caller's. It follows the policy through reloads.
type Limiter struct {
	binding  atomic.Pointer[binding]
	rule     *rule
	planName string
	limits   []policy.Limit // the caller's, if not nil
}

// A binding is what a limiter means under one version of its rule.
type binding struct {
	version   *version
	plan      *localbucket.Plan
	overrides *keymap.Map[*localbucket.Plan]
	err       error
	// simple says that plan applies to every key, and that the key's bucket is enough to decide by.
	simple bool
}

func (l *Limiter) isCurrent(b *binding) bool { return b != nil && b.version == l.rule.version.Load() }

func (l *Limiter) current() *binding {
	if b := l.binding.Load(); l.isCurrent(b) {
		return b
	}
	return l.bind()
}

func (l *Limiter) bind() *binding {
	v := l.rule.version.Load()
	b := &binding{version: v, plan: v.standard, overrides: v.overrides}
	if plan := v.plans[l.planName]; plan != nil {
		b.plan, b.overrides = plan, nil
	} else if l.limits != nil && !v.removed {
		b.overrides = nil
		if b.err = policy.ValidateLimits(l.limits); b.err == nil {
			b.plan, b.err = l.rule.space.NewPlan(l.limits, v.settings)
		}
		if b.err == nil && b.plan.InFlight != nil && b.plan.MaxWait == 0 {
			b.err = errors.New("only Redis knows whether an in_flight slot is free, and this rule never waits for Redis")
		}
		if b.err != nil {
			b.plan, _ = l.rule.space.NewPlan([]policy.Limit{{}}, v.settings) // blocks
		}
	}
	b.simple = b.overrides == nil && v.runTime == nil && !needsMore(b.plan)
	l.binding.Store(b)
	return b
}

// Choice returns what Plan or WithLimits was given. Its limits must not be changed.
func (l *Limiter) Choice() override.Choice {
	return override.Choice{Plan: l.planName, Limits: l.limits}
}

// Err says why the caller's limits are invalid. Such a limiter blocks.
func (l *Limiter) Err() error { return l.current().err }

// Terms returns the rule's terms under the current policy.
func (l *Limiter) Terms() *Terms { return &l.rule.version.Load().Terms }

// Overdraft returns the tokens that this node admitted under the rule, and that
// the ledger could not cover when it heard of them.
func (l *Limiter) Overdraft() allocation.Tokens {
	return l.rule.space.Overdraft() + l.rule.shared.Overdraft()
}

// Plan returns the limiter for a named plan. While the rule has no such plan,
// it acts as the rule's own.
func (l *Limiter) Plan(name string) *Limiter {
	if known := l.rule.version.Load().limiters[name]; known != nil {
		return known
	}
	if name == "" {
		return l.rule.standard
	}
	return &Limiter{rule: l.rule, planName: name}
}

// WithLimits returns the limiter for the caller's own limits. It does not keep the slice.
func (l *Limiter) WithLimits(limits []policy.Limit) *Limiter {
	cache, hash := l.rule.custom, hashLimits(limits)
	if cached, found := cache.Load(hash); found && slices.Equal(cached.limits, limits) {
		return cached
	}
	if cache.Size() >= maxCustomLimiters {
		cache.Clear()
	}
	custom := &Limiter{rule: l.rule, limits: append([]policy.Limit{}, limits...)}
	cache.Store(hash, custom)
	return custom
}

// hashLimits is FNV-1a over words rather than bytes. A collision costs only time.
func hashLimits(limits []policy.Limit) (hash uint64) {
	mix := func(word uint64) { hash = (hash ^ word) * 0x100000001b3 }
	for i := range limits {
		l := &limits[i]
		mix(uint64(l.Rate.Count))
		mix(uint64(l.Rate.Per))
		mix(uint64(l.Burst))
		mix(uint64(l.StartsOn))
		mix(uint64(l.InFlight))
		if n := len(l.Algorithm); n > 0 {
			mix(uint64(n)<<8 | uint64(l.Algorithm[0]))
		}
		for j := range len(l.Zone) {
			mix(uint64(l.Zone[j]))
		}
	}
	return hash
}

// PlanFor returns the limits that apply to a key now.
func (l *Limiter) PlanFor(key string) *localbucket.Plan {
	b := l.current()
	if b.version.runTime != nil {
		if plan, _ := b.version.overrideFor(key); plan != nil {
			return plan
		}
	}
	if b.overrides == nil {
		return b.plan
	}
	return b.planFor(key)
}

// planFor leaves out what was set at run time.
func (b *binding) planFor(key string) *localbucket.Plan {
	if plan, found := b.overrides.Get(key); found {
		return plan
	}
	return b.plan
}

// Try decides a request of one check from what the node has. If it reports false, the
// request needs Engine.Advance.
func (l *Limiter) Try(key string, cost allocation.Tokens, now allocation.Micros, r *Result) bool {
	plan, bucket := l.Find(key)
	return l.Decide(plan, bucket, key, cost, now, r)
}

// Find is the first step of Try, which needs no clock. It returns the limits that apply
// to a key, and its bucket if that is at hand and enough to decide by.
func (l *Limiter) Find(key string) (plan *localbucket.Plan, _ *localbucket.Bucket) {
	if b := l.binding.Load(); l.isCurrent(b) && b.simple {
		plan = b.plan
	} else if plan = l.PlanFor(key); needsMore(plan) {
		return plan, nil
	}
	if len(key) > override.MaxKeyLength {
		return plan, nil
	}
	return plan, plan.Find(key)
}

// needsMore reports whether a plan has limits that a key's own bucket knows nothing of.
func needsMore(plan *localbucket.Plan) bool { return plan.InFlight != nil || plan.Shared != nil }

// Decide is the second step of Try. r must be zero.
func (l *Limiter) Decide(plan *localbucket.Plan, bucket *localbucket.Bucket, key string, cost allocation.Tokens, now allocation.Micros, r *Result) bool {
	out := &r.Outcome
	if !bucket.Repeat(plan, cost, now, out) && (needsMore(plan) || (!plan.Screen(cost, out) && !plan.Decide(bucket, shorten(key), cost, now, out))) {
		return false
	}
	if r.Plan, r.Allowed = plan, true; out.Verdict != localbucket.Admitted || out.Delay > 0 {
		if l.judge(key, cost, r, now); l.Terms().Consequences {
			l.follow(key, cost, r, now)
		}
		l.countUnlimited(key, cost, r, now)
	}
	return true
}

// shorten bounds a key. The result of a long one is one byte over the bound,
// so that no short key can pose as it.
func shorten(key string) string {
	if len(key) <= override.MaxKeyLength {
		return key
	}
	return digest(key)
}

func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return key[:override.MaxKeyLength+1-len(sum)] + string(sum[:])
}
