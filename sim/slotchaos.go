package sim

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

const (
	// slotError is how far under an exact limiter a healed fleet may be with a cap that it leases.
	slotError = 0.10
	// slotsFreeAfter is how long after its last request ends a key may hold a slot.
	slotsFreeAfter = allocation.Second
)

// withSlots returns the scenario's fleet and faults under a cap on requests in flight,
// half the time beside a rate. Some requests outlast every fault.
func (s scenario) withSlots(d dice) *scenario {
	const ms = time.Millisecond
	limit, overload := pick[int64](d, 1, 3, 3, 20, 200), pick(d, 0.5, 2, 2, 5)
	lasts := time.Duration(overload * float64(limit*int64(s.keys)) / s.load * float64(time.Second))
	lasts = min(max(lasts, 5*ms), time.Second)
	s.second, s.Rule.Mode, s.Rule.MaxWait = nil, policy.Bounded, nil
	s.Rule.Limits = []policy.Limit{{InFlight: limit}}
	if d.oneIn(2) {
		s.Rule.Limits = append(s.Rule.Limits, policy.Limit{Rate: policy.Rate{Count: int64(s.load)*s.maxCost/2 + s.maxCost, Per: time.Second}})
	}
	s.Traffic.Requests = slices.Clone(s.Traffic.Requests)
	for i := range s.Traffic.Requests {
		r := &s.Traffic.Requests[i]
		if r.Duration = d.span(lasts/2, 3*lasts/2); r.At < s.healed && d.oneIn(int(s.load)+1) {
			r.Duration = s.healed + recoveryTime/2 - r.At
		}
	}
	return &s
}

// checkSlots demands that a healed fleet uses its cap, and has leaked no slot.
func (s *scenario) checkSlots(ctx context.Context, t *Trial, w *world) {
	p := s.spellBetween(s.healed+recoveryTime, s.Traffic.Duration)
	got, limit := t.Result.Timeline.Sum(p.from, p.to), s.Rule.Limits[0].InFlight
	if got.Fallbacks > 0 {
		t.violate("from %v, with every fault healed, %d requests fell back", p.from, got.Fallbacks)
	}
	// The two admit different requests, so chance parts them. And a slot is taken a
	// round trip before its request starts, which an exact limiter's is not.
	admitted, exact := float64(got.Requests-got.Denied), float64(got.Requests-got.ExactDenied)
	lasts := s.Traffic.Requests[len(s.Traffic.Requests)-1].Duration / 2 // at most the mean
	least := (1-slotError)*exact*float64(lasts)/float64(lasts+s.RTT) - 3*math.Sqrt(exact) - float64(limit)
	if admitted < least {
		t.violate("from %v, with every fault healed, the fleet admitted %.0f requests where an exact limiter admits %.0f; want at least %.0f",
			p.from, admitted, exact, least)
	}
	w.runUntil(ctx, max(w.now, w.slotsUntil)+slotsFreeAfter)
	for key := 1; key <= s.keys; key++ {
		look := allocation.Batch{Seq: 1, Slots: []allocation.SlotReport{{Key: allocation.NewKeyID(s.Rule.Name, fmt.Sprint(key))}}}
		if held := w.redis.ledger.Apply(&look, w.redis.epoch+w.now).Grants[0].Others; held > 0 {
			t.violate("key %d still holds %d slots a second after the last request ended", key, held)
		}
	}
}
