package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/sim/exact"
)

// A journal is what happened to each key of a scenario's first rule. Unlike the audit
// it keeps the whole run, so that a check can go by what came before and after.
type journal map[string][]event

// An event is an admission, or a reset that reached Redis.
type event struct {
	at           time.Duration
	cost, refund int64
	fallback     bool
	reset        bool
}

// keepJournal returns a journal that fills as the world runs.
func (s *scenario) keepJournal(w *world) journal {
	j, keys := make(journal), make(map[allocation.KeyID]string)
	for i := range s.keys {
		keys[allocation.NewKeyID(s.Rule.Name, strconv.Itoa(i+1))] = strconv.Itoa(i + 1)
	}
	w.decided = func(p *process, c *engine.Check, d Decision) {
		if c.Key != secondKey && d.Allowed {
			j[c.Key] = append(j[c.Key], event{at: d.At, cost: int64(c.Cost), refund: s.settleLater(p, c), fallback: d.Fallback})
		}
	}
	observe := w.redis.observe
	w.redis.observe = func(b *allocation.Batch, r *allocation.Reply) {
		observe(b, r)
		for i := range b.Syncs {
			if key, found := keys[b.Syncs[i].Key]; found && b.Syncs[i].Reset && !r.Results[i].Stale {
				j[key] = append(j[key], event{at: w.now.Duration(), reset: true})
			}
		}
	}
	return j
}

// inOrder yields each key with its events, by time.
func (j journal) inOrder(yield func(string, []event) bool) {
	for _, key := range slices.Sorted(maps.Keys(j)) {
		slices.SortStableFunc(j[key], func(a, b event) int { return cmp.Compare(a.at, b.at) })
		if !yield(key, j[key]) {
			return
		}
	}
}

// An era is a stretch in which the bound is that of one plan.
type era struct {
	from   time.Duration
	limits *exact.Limits // nil if there is no bound
	calm   bool          // the errands are over, and all their refunds have arrived
}

// eras follows the promise. While plans change, and for a lease's life after, the larger
// one is the limit. There is none if they have different tiers, or Redis has just lost data.
func (s *scenario) eras() (eras []era) {
	widened, a := exact.NewRule(&s.Rule, exact.WidenedBy(s.Rule.EffectiveTolerance())), newAudit(&s.Config)
	leaseLife := 3*s.SyncInterval + s.patience()
	for from := time.Duration(0); from < s.Traffic.Duration; from += chaosSlot {
		plans := s.errands.plansBetween(from-leaseLife, from+chaosSlot)
		largest := slices.MaxFunc(plans, func(a, b string) int { return slices.Index(allPlans(), a) - slices.Index(allPlans(), b) })
		unlike := largest == otherPlan && slices.Min(plans) != slices.Max(plans)
		lost := slices.ContainsFunc(a.losses, func(at micros) bool {
			return at.Duration() < from+chaosSlot && from < (at+a.aftermath).Duration()
		})
		next := era{from: from, calm: from >= s.healed+recoveryTime}
		if !unlike && !lost {
			next.limits = widened.Limits(&Check{Plan: largest})
		}
		if last := len(eras) - 1; last < 0 || eras[last].limits != next.limits || eras[last].calm != next.calm {
			eras = append(eras, next)
		}
	}
	return eras
}

// checkBound is the audit for errands that change what a key may spend. A key starts
// afresh with each era and each reset, and may be overdrawn by what it was refunded.
func (s *scenario) checkBound(t *Trial, j journal) {
	allEras := s.eras()
	for key, events := range j.inOrder {
		var (
			eras     = allEras
			use      exact.Use
			refunded int64
		)
		for _, e := range events {
			for len(eras) > 1 && eras[1].from <= e.at {
				if eras, use = eras[1:], (exact.Use{}); eras[0].calm {
					refunded = 0
				}
			}
			if e.reset {
				use = exact.Use{}
			} else if limits := eras[0].limits; limits != nil && !e.fallback {
				if overdraft, _ := use.Force(limits, e.cost, s.Start.Add(e.at).UnixMicro()); overdraft > float64(refunded) {
					t.violate("key %s has an excess of %.1f tokens at %v", key, overdraft-float64(refunded), e.at)
					return
				}
			}
			refunded += e.refund
		}
	}
}
