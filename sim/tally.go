package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim/exact"
)

const (
	// topKeys is how many of its most denied keys a rule lists.
	topKeys = 10
	// leastSweep is how many keys must be active before it pays to look for idle ones.
	leastSweep = 1 << 12
)

// A scoredRule is one rule as each of the exact limiters has it, and its keys.
type scoredRule struct {
	name                 string
	bounded              bool
	whole, part, widened *exact.Rule
	keys                 map[string]*scoredKey
	denials              map[*scoredKey]*Denials // of the keys that the exact limiter has denied
	harm                 map[harm]int64          // the fleet's denials of keys that it had not, by then

	// shared stands for all keys together, under a shared limit.
	shared scoredKey

	active  []*scoredKey // those that have a usage
	sweepAt int          // the length of active at which idle keys are next forgotten

	// The audit keeps these.
	peak      float64 // in bursts
	deepest   float64 // overdraft, in tokens
	deepestAt micros
	// These count requests in flight.
	overCap, peakInFlight int64
	meanInFlight          float64
}

// A harm is a key that the fleet denied in some slot of the timeline.
type harm struct {
	key  *scoredKey
	slot *Slot
}

// A scoredKey is kept for the whole run, so it is small: a log may have millions.
type scoredKey struct {
	*usage // nil while the key is idle

	requests, denied int64 // denied by the fleet
	exact, admitted  int64 // tokens
}

// A usage is what a key has spent that still counts against its limits.
type usage struct {
	central exact.Use // by the exact limiter
	split   split
	spent   exact.Use // by the fleet, against the limits
	audited exact.Use // by the fleet, fallbacks aside, against the widened limits
	era     int32     // of the audit, in which audited began
	open    int32     // checks that are undecided, or that the audit has yet to replay
}

// idle reports whether a new usage would do as well. It leaves an open one alone,
// since the audit may yet look at it as of an earlier time.
func (u *usage) idle(now int64) bool {
	return u.open == 0 && u.central.Idle(now) && u.spent.Idle(now) && u.audited.Idle(now) && u.split.idle(now)
}

func newScoredRule(spec *policy.Rule, nodes int) *scoredRule {
	return &scoredRule{
		name: spec.Name, bounded: spec.Mode != policy.Approximate,
		keys: make(map[string]*scoredKey), denials: make(map[*scoredKey]*Denials), harm: make(map[harm]int64), sweepAt: leastSweep,
		shared:  scoredKey{usage: new(usage)},
		whole:   exact.NewRule(spec, exact.Whole()),
		part:    exact.NewRule(spec, exact.Part(nodes)),
		widened: exact.NewRule(spec, exact.WidenedBy(spec.EffectiveTolerance())),
	}
}

// open returns a key with a usage, which it keeps until the check is closed.
func (r *scoredRule) open(name string, now int64) *scoredKey {
	key := r.keys[name]
	if key == nil {
		key = new(scoredKey)
		r.keys[name] = key
	}
	if key.usage == nil {
		if len(r.active) >= r.sweepAt {
			r.forgetIdle(now)
		}
		key.usage, r.active = new(usage), append(r.active, key)
	}
	key.open++
	return key
}

func (r *scoredRule) forgetIdle(now int64) {
	r.active = slices.DeleteFunc(r.active, func(key *scoredKey) bool {
		if key.idle(now) {
			key.usage = nil
		}
		return key.usage == nil
	})
	r.sweepAt = max(2*len(r.active), leastSweep)
}

// offer counts a check, given what the exact limiter made of it and of its request.
func (c *charge) offer(at time.Duration, allowed, over bool) {
	c.key.requests++
	switch {
	case over:
		d := c.rule.denials[c.key]
		if d == nil {
			d = new(Denials)
			c.rule.denials[c.key] = d
		}
		d.add(Denials{Count: 1, First: at, Last: at})
	case allowed:
		c.key.exact += c.cost
	}
}

// deny counts a check that the fleet refused.
func (c *charge) deny(slot *Slot) {
	if c.key.denied++; c.rule.denials[c.key] == nil {
		c.rule.harm[harm{c.key, slot}]++
	}
}

// placeHarm tells the timeline when the keys that proved to be within their limit were denied.
func (r *scoredRule) placeHarm() {
	for h, requests := range r.harm {
		if r.denials[h.key] == nil {
			h.slot.WronglyDenied += requests
		}
	}
	clear(r.harm)
}

func (r *scoredRule) result() RuleResult {
	out := RuleResult{Name: r.name, Keys: int64(len(r.keys)), Excess: int64(math.Ceil(r.deepest))}
	out.PeakBursts, out.SlotExcess, out.Excess = r.peak, r.overCap, max(out.Excess, r.overCap)
	out.PeakInFlight, out.MeanInFlight = r.peakInFlight, r.meanInFlight
	for name, key := range r.keys {
		out.Matched, out.Denied = out.Matched+key.requests, out.Denied+key.denied
		denials := r.denials[key]
		if denials == nil {
			out.add(Fairness{
				WithinLimit: key.requests, WronglyDenied: key.denied,
				HarmedKeys: min(key.denied, 1), WorstHarm: float64(key.denied) / float64(max(key.requests, 1)),
			})
			continue
		}
		keyError := errorOf(key.admitted, key.exact)
		out.add(Fairness{LimitedKeys: 1, KeyErrorMin: keyError, KeyErrorMax: keyError})
		out.ExactDenials.add(*denials)
		out.rank(KeyResult{Key: name, Requests: key.requests, ExactDenials: *denials})
	}
	return out
}

// rank puts a key among TopKeys, if it belongs there.
func (r *RuleResult) rank(key KeyResult) {
	place, _ := slices.BinarySearchFunc(r.TopKeys, key, func(a, b KeyResult) int {
		return cmp.Or(cmp.Compare(b.ExactDenials.Count, a.ExactDenials.Count), cmp.Compare(a.Key, b.Key))
	})
	if place < topKeys {
		r.TopKeys = slices.Insert(r.TopKeys[:min(len(r.TopKeys), topKeys-1)], place, key)
	}
}
