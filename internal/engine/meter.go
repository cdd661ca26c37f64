package engine

import (
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// newMetering returns how a rule's quotas are kept for the export and the thresholds.
func (r *rule) newMetering(from *policy.Rule, settings localbucket.Settings) (_ *localbucket.Metering, err error) {
	m := &localbucket.Metering{ShowKeys: from.ShowKeys}
	for _, level := range slices.Sorted(slices.Values(from.NotifyAt)) {
		m.Levels = append(m.Levels, int(level))
	}
	if windows := boundlessQuotas(from); len(windows) > 0 {
		// No request need wait for a limit that cannot be reached.
		settings.Mode, settings.Tolerance, settings.Shared, settings.Metering = policy.Approximate, 1, nil, m
		m.Unlimited, err = r.space.NewPlan(windows, settings)
	}
	return m, err
}

// boundlessQuotas returns a window that never fills for each period in which a rule has a
// calendar quota. The calendar is that of its own limits, or else of its first plan by name.
func boundlessQuotas(r *policy.Rule) (windows []policy.Limit) {
	limits := slices.Clone(r.Limits)
	for _, name := range slices.Sorted(maps.Keys(r.Plans)) {
		limits = append(limits, r.Plans[name]...)
	}
	for _, l := range limits {
		if l.FollowsCalendar() && !slices.ContainsFunc(windows, func(w policy.Limit) bool { return w.Rate.Per == l.Rate.Per }) {
			l.Rate.Count = policy.MaxCount
			windows = append(windows, l)
		}
	}
	return windows
}

// countUnlimited counts a request that went ahead under a plan without tiers, for the export.
func (l *Limiter) countUnlimited(key string, cost tokens, r *Result, now micros) {
	counter := r.Plan.Counter()
	if counter == nil || !r.Verdict.Allows() {
		return
	}
	if charge(counter, key, cost, allocation.OnArrival, now); r.Verdict == localbucket.Free {
		r.charged, r.At = r.Plan, l.rule.engine.LedgerTime(now)
	}
}

// KeyID returns what stands for a key in its meter.
func KeyID(key string) override.ID { return override.NewID(shorten(key)) }

// meterOf returns the meter for a sync of a key, or nil if it needs none.
func meterOf(turn *localbucket.Turn, s *allocation.Sync) *allocation.Meter {
	plan, key := turn.Plan(), turn.Key()
	terms := plan.Metering
	if terms == nil || s.Look || !slices.ContainsFunc(s.Tiers, func(t allocation.Tier) bool { return t.Meters(terms.Levels) }) {
		return nil
	}
	m := &allocation.Meter{Rule: plan.Rule(), ID: override.NewID(key), Levels: terms.Levels}
	switch {
	case !terms.ShowKeys:
	case len(key) > override.MaxKeyLength: // it ends in a digest; see shorten
		m.Name = key[:len(key)-sha256.Size] + "…"
	default:
		m.Name = key
	}
	return m
}

// TakeCrossings returns the thresholds that keys have reached in the node's own ledger.
// Those of a stand-in are dropped: Redis raises them when it hears of the spending.
func (d *Driver) TakeCrossings() []allocation.Crossing {
	if crossings := d.ledger.TakeCrossings(); d.engine.config.NoRedis {
		return crossings
	}
	return nil
}

// OwnLedger returns the ledger of a node that is alone, to be read until the Driver's next call.
func (d *Driver) OwnLedger() *allocation.Ledger { return &d.ledger }

// ReportAll has some keys report all that they owe, in the next Step.
func (d *Driver) ReportAll(buckets []*localbucket.Bucket, now allocation.Micros) {
	for _, b := range buckets {
		d.visit(b, now, (*localbucket.Turn).ReportNow)
	}
}

// Buckets returns the node's keys, for ReportAll.
func (e *Engine) Buckets() []*localbucket.Bucket { return e.table.Buckets() }

// Syncing reports whether any key is waiting for its turn with a ledger that answers.
func (d *Driver) Syncing() bool { return d.syncing() }
