package engine

import (
	"slices"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// A shadow rule decides as it would in force, so it cannot charge a key for what does not
// fit. That goes to the key's overflow: a second record, whose windows never fill.

const (
	// overflowSuffix makes the name of those records one that no rule can have.
	overflowSuffix = "/overflow"
	// overflowSync is rare, since no request waits for an overflow.
	overflowSync = allocation.Second
)

// newAside returns a limiter for records that a rule keeps beside those of its keys.
// It does not follow the policy.
func (e *Engine) newAside(space *localbucket.Space, plan *localbucket.Plan) *Limiter {
	r := &rule{engine: e, space: space, custom: xsync.NewMap[uint64, *Limiter]()}
	r.version.Store(&version{Terms: Terms{OnBreach: policy.Reject}, settings: plan.Settings, standard: plan})
	r.standard = &Limiter{rule: r}
	return r.standard
}

func (e *Engine) newOverflow(rule string) *Limiter {
	space, settings := e.table.NewSpace(rule+overflowSuffix), e.settingsFor(&policy.Rule{})
	settings.SyncInterval, settings.Tolerance = overflowSync, 0
	exempt, _ := space.NewPlan(nil, settings) // only a limit can be at fault
	return e.newAside(space, exempt)
}

// OverflowTier returns the window that holds a tier's overflow. A tier shorter than
// a minute has none: it would be over before anyone could read it.
func OverflowTier(l policy.Limit) (_ policy.Limit, exists bool) {
	if l.Algorithm != policy.FixedWindow {
		l = policy.Limit{Rate: l.Rate, Algorithm: policy.SlidingWindow}
	}
	l.Rate.Count = min(l.Rate.Per.Nanoseconds(), policy.MaxCount)
	return l, l.Rate.Per >= time.Minute
}

// Overflow returns the limiter of a key's overflow, or nil if the rule keeps none for it now.
func (l *Limiter) Overflow(key string) *Limiter {
	if terms := l.Terms(); !terms.Shadow || terms.ChargeAlways {
		return nil
	}
	windows := make([]policy.Limit, 0, policy.MaxTiers)
	for _, limit := range l.accountFor(key).Limits {
		if window, exists := OverflowTier(limit); exists && !slices.Contains(windows, window) {
			windows = append(windows, window)
		}
	}
	if len(windows) == 0 {
		return nil
	}
	return l.rule.overflow.WithLimits(windows)
}

// Shared returns a limiter by which to read the rule's shared limit under the empty key, or nil.
func (l *Limiter) Shared() *Limiter {
	if plan := l.rule.version.Load().settings.Shared; plan != nil {
		return l.rule.engine.newAside(l.rule.shared, plan)
	}
	return nil
}
