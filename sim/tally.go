package sim

import (
	"math"

	"github.com/weir/weir/internal/loadsim/exact"
	"github.com/weir/weir/policy"
)

// A scoredRule is one rule as each of the exact limiters has it, and its keys.
type scoredRule struct {
	name                 string
	bounded              bool
	whole, part, widened *exact.Rule
	keys                 map[string]*scoredKey

	// The audit keeps these.
	peak      float64 // in bursts
	deepest   float64 // overdraft, in tokens
	deepestAt micros
}

type scoredKey struct {
	central exact.Use // by the exact limiter
	split   split
	spent   exact.Use // by the fleet, against the limits
	audited exact.Use // by the fleet, fallbacks aside, against the widened limits
	era     int32     // of the audit, in which audited began

	limited          bool  // the exact limiter has denied it
	requests, denied int64 // denied by the fleet
	exact, admitted  int64 // tokens
}

func newScoredRule(spec *policy.Rule, nodes int) *scoredRule {
	return &scoredRule{
		name: spec.Name, bounded: spec.Mode != policy.Approximate, keys: make(map[string]*scoredKey),
		whole:   exact.NewRule(spec, exact.Whole()),
		part:    exact.NewRule(spec, exact.Part(nodes)),
		widened: exact.NewRule(spec, exact.WidenedBy(spec.EffectiveTolerance())),
	}
}

func (r *scoredRule) key(name string) *scoredKey {
	key := r.keys[name]
	if key == nil {
		key = new(scoredKey)
		r.keys[name] = key
	}
	return key
}

// offer counts a request, given what the exact limiter made of it and of this key's check.
func (k *scoredKey) offer(cost int64, allowed, over bool) {
	k.requests++
	k.limited = k.limited || over
	if allowed && !over {
		k.exact += cost
	}
}

func (r *scoredRule) result() RuleResult {
	out := RuleResult{Name: r.name, Keys: int64(len(r.keys)), Excess: int64(math.Ceil(r.deepest))}
	out.PeakBursts = r.peak
	for _, key := range r.keys {
		out.Denied += key.denied
		if key.limited {
			keyError := errorOf(key.admitted, key.exact)
			out.add(Fairness{LimitedKeys: 1, KeyErrorMin: keyError, KeyErrorMax: keyError})
		} else {
			out.add(Fairness{WithinLimit: key.requests, WronglyDenied: key.denied})
		}
	}
	return out
}
