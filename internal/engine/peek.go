package engine

import (
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// startPeek asks the ledger, since what other nodes have charged would otherwise never
// reach this one. An approximate rule never asks, and only a request can tell whether a
// key may borrow from a shared limit, so those are weighed like a request for one token.
func (r *Request) startPeek(now micros) {
	c := &r.Checks[0]
	if plan := c.Limiter.PlanFor(c.Key); !plan.Counts() || needsMore(plan) || c.Limiter.Terms().Approximate {
		r.try(localbucket.Hold, now)
		return
	}
	r.try(localbucket.Look, now)
	r.stage = looking
}

// look waits for the ledger for as long as a request would, and then weighs the request without it.
func (r *Request) look(now micros) bool {
	c, deadline := &r.Checks[0], r.began+r.attempt.trials[0].own.Plan.MaxWait
	switch answered := r.attempt.advance(now); {
	case answered && len(c.Usage) > 0:
		c.Outcome = standing(c.Plan, c.Usage, c.Limiter.Terms().ChargeAlways)
		r.attempted(now)
		return true
	case !answered && now < deadline:
		r.Deadline = deadline
		return false
	case !answered:
		r.attempt.abandon() // a late answer still corrects the node's view
	}
	r.try(localbucket.Hold, now)
	r.attempt.began = now - c.Limiter.PlanFor(c.Key).MaxWait // it has had its wait
	r.attempt.advance(now)
	c.Source = localbucket.FromFallback
	r.attempted(now)
	return true
}

// standing denies a key that has nothing left in some tier or, if its denials are
// charged, one that is in debt.
func standing(plan *localbucket.Plan, usage []localbucket.Usage, chargeAlways bool) localbucket.Outcome {
	need := tokens(1)
	if chargeAlways {
		need = 0
	}
	out := localbucket.Outcome{Verdict: localbucket.Free, Source: localbucket.FromAsk, KnowsQuotas: true}
	for i, u := range usage {
		var wait micros
		if room := plan.Capacity(uint8(i)) - need; u.Used > room {
			out.Verdict, wait = localbucket.Denied, untilUseFallsTo(room, u, plan.Limits[i])
		}
		if i == 0 || wait > out.RetryAfter || (out.RetryAfter == 0 && u.Remaining < out.Remaining) {
			out.Tier, out.Remaining, out.RetryAfter, out.ResetAfter = uint8(i), u.Remaining, wait, u.ResetAfter
		}
	}
	return out
}

// untilUseFallsTo is exact for buckets and fixed windows, and errs late for the others.
func untilUseFallsTo(target tokens, u localbucket.Usage, limit policy.Limit) micros {
	switch limit.Algorithm {
	case policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog:
		return max(u.ResetAfter, 1)
	default:
		refill := micros(float64(target) * float64(limit.Rate.Per.Microseconds()) / float64(limit.Rate.Count))
		return max(u.ResetAfter-refill, 1)
	}
}
