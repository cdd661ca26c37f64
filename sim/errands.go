package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

// The plans of a scenario with errands. All but the last have the same tiers, at other sizes.
const (
	smallPlan    = "small"
	standardPlan = "" // the rule's own limits
	largePlan    = "large"
	otherPlan    = "other"
)

// allPlans is in rising order of size, and then otherPlan.
func allPlans() []string { return []string{smallPlan, standardPlan, largePlan, otherPlan} }

// errandTime is for how long errands go on at least.
const errandTime = 10 * time.Second

// errands are what an application does with a rule besides asking it. Reads go on
// throughout. The others change what a key may spend, and end with the faults.
type errands struct {
	dice
	// readEvery and resetEvery are mean gaps, or zero for never. Each read and reset is
	// of any key, on any node, under any plan.
	readEvery, resetEvery time.Duration
	// settleAfter, if not zero, has a quarter of the admissions settled within it, at
	// up to mostSettled times their cost.
	settleAfter time.Duration
	mostSettled int64
	phases      []phase

	unanswered []time.Duration // when each read or reset began that got no answer
}

// A phase is a stretch in which requests come under one plan, or under two in turn,
// as while a new policy spreads. It lasts until the next.
type phase struct {
	from  time.Duration
	plans []string
}

// withErrands returns the scenario with reads, and maybe resets, settlements and changes of plan.
func (s scenario) withErrands(d dice) *scenario {
	const ms = time.Millisecond
	e := &errands{dice: d, readEvery: pick(d, 20*ms, 300*ms), phases: []phase{{plans: []string{standardPlan}}}}
	s.errands, s.healed = e, max(s.healed, errandTime)
	s.Rule.Plans = map[string][]policy.Limit{
		smallPlan: s.scaledLimits(0.25), largePlan: s.scaledLimits(pick(d, 3.0, 100)),
		otherPlan: {s.drawLimit(d, pick[int64](d, 10, 300), pick(d, time.Second, 3*time.Second))},
	}
	if d.oneIn(3) {
		e.resetEvery = pick(d, 300*ms, 3*time.Second)
	}
	if d.oneIn(3) {
		e.settleAfter, e.mostSettled = pick(d, 5*ms, 2*time.Second), pick[int64](d, 1, 2, 8)
	}
	if d.oneIn(3) {
		for from := d.span(0, 3*time.Second); from < s.healed; from += d.span(100*ms, 6*time.Second) {
			e.phases = append(e.phases, phase{from, []string{pick(d, allPlans()...), pick(d, allPlans()...)}[:pick(d, 1, 1, 2)]})
		}
		e.phases = append(e.phases, phase{s.healed, []string{standardPlan}})
	}
	s.drawTraffic(d)
	return &s
}

func (s *scenario) scaledLimits(factor float64) []policy.Limit {
	limits := slices.Clone(s.Rule.Limits)
	for i := range limits {
		l := &limits[i]
		if l.Rate.Count = max(int64(factor*float64(l.Rate.Count)), 1); l.Burst > 0 {
			l.Burst = max(int64(factor*float64(l.Burst)), 1)
		}
	}
	return limits
}

// changeLimits reports whether any errand changes what a key may spend.
func (e *errands) changeLimits() bool {
	return e != nil && (e.resetEvery > 0 || e.settleAfter > 0 || len(e.phases) > 1)
}

// plansBetween returns the plans under which requests come in a span.
func (e *errands) plansBetween(from, to time.Duration) (plans []string) {
	for i, p := range e.phases {
		if p.from <= to && (i == len(e.phases)-1 || e.phases[i+1].from > from) {
			plans = append(plans, p.plans...)
		}
	}
	return plans
}

// planOf returns the plan of the request with an index in the traffic.
func (e *errands) planOf(index int, r Request) string {
	if e == nil {
		return standardPlan
	}
	plans := e.plansBetween(r.At, r.At)
	return plans[index%len(plans)]
}

func (e *errands) String() string {
	parts := []string{fmt.Sprint("a read every ", e.readEvery)}
	if e.resetEvery > 0 {
		parts = append(parts, fmt.Sprint("a reset every ", e.resetEvery))
	}
	if e.settleAfter > 0 {
		parts = append(parts, fmt.Sprintf("settled within %v at up to %d times the cost", e.settleAfter, e.mostSettled))
	}
	for _, p := range e.phases[1:] {
		parts = append(parts, fmt.Sprintf("plans %q from %v", p.plans, p.from))
	}
	return strings.Join(parts, ", ")
}

// scriptQueries schedules the scenario's reads and resets.
func (s *scenario) scriptQueries(w *world) {
	e := s.errands
	if e == nil {
		return
	}
	script := func(purpose engine.Purpose, every, until time.Duration) {
		for at := time.Duration(0); every > 0; {
			if at += e.span(0, 2*every); at >= until {
				return
			}
			node, check := 1+e.IntN(s.Nodes), Check{Key: strconv.Itoa(1 + e.IntN(s.keys)), Plan: pick(e.dice, allPlans()...)}
			began := at
			w.at(allocation.ToMicros(at), func() {
				if p := w.route(node); p != nil {
					p.query(purpose, check, func(c *engine.Check) {
						if !answered(c) {
							e.unanswered = append(e.unanswered, began)
						}
					})
				}
			})
		}
	}
	script(engine.Read, e.readEvery, s.Traffic.Duration)
	script(engine.Reset, e.resetEvery, s.healed)
}

// settleLater may have an admitted check settled at another cost, and returns any refund.
func (s *scenario) settleLater(p *process, c *engine.Check) (refund int64) {
	e := s.errands
	if e == nil || e.settleAfter == 0 || p.world.now.Duration()+e.settleAfter > s.healed || !e.oneIn(4) {
		return 0
	}
	cost, key, result := int64(c.Cost), c.Key, c.Result
	correction := e.Int64N(e.mostSettled*cost+1) - cost
	p.after(allocation.ToMicros(e.span(0, e.settleAfter)), func() { result.Settle(key, allocation.Tokens(correction), p.clock()) })
	return max(-correction, 0)
}

// checkQueries demands that a healed fleet answers its reads.
func (s *scenario) checkQueries(t *Trial) {
	if s.errands == nil {
		return
	}
	if i := slices.IndexFunc(s.errands.unanswered, func(at time.Duration) bool { return at >= s.healed+recoveryTime }); i >= 0 {
		t.violate("at %v, with every fault healed, a read got no answer", s.errands.unanswered[i])
	}
}
