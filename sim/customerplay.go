package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// cancelTime is the longest that a customer takes to cancel an admission.
const cancelTime = 5 * time.Second

// try runs the scenario in a world that tamper has seen first, and checks each customer.
func (s *customerScenario) try(ctx context.Context, tamper func(*world)) (trial *Trial, err error) {
	trial = &Trial{Scenario: s.String()}
	defer trial.catchPanic()
	byKey := make(map[string]*customer)
	for _, c := range s.customers {
		byKey[c.key] = c
	}
	s.Match = func(checks []Check, _ int, r Request) []Check {
		return append(checks, Check{Rule: byKey[r.Key].rule(), Key: r.Key, Cost: r.Cost})
	}
	if s.Config, err = s.complete(); err != nil {
		return nil, fmt.Errorf("seed %d drew invalid customers: %w", s.Seed, err)
	}
	w := newWorld(s.Config)
	w.maxDrift, w.maxSkew = s.drift, s.skew
	w.decided = func(p *process, check *engine.Check, d Decision) {
		if c := byKey[check.Key]; c != nil {
			s.note(c, p, check, d)
		}
	}
	s.scriptChanges(w)
	s.scriptPeeks(w, byKey)
	tamper(w)
	if trial.Result, err = w.run(ctx); err == nil {
		s.readQuotas(ctx, w)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		trial.violate("%v", err)
	default:
		s.check(trial)
	}
	return trial, nil
}

// rule returns the index of a customer's rule. A nil customer is a passer-by.
func (c *customer) rule() int {
	if c != nil && c.habit == prepaid {
		return prepaidRule
	}
	return 0
}

func (s *customerScenario) scriptChanges(w *world) {
	at := func(at time.Duration, action func()) { w.at(allocation.ToMicros(at), action) }
	for _, r := range s.reloads {
		at(r.at, func() { w.reload(s.limitsOf(r.plan), allocation.ToMicros(reloadTime)) })
	}
	for _, c := range s.customers {
		for _, ch := range c.changes {
			entry := override.Entry{Kind: ch.kind, Choice: override.Choice{Plan: ch.plan}}
			if ch.kind == override.Limits {
				entry.Choice = override.Choice{Limits: s.limitsOf(ch.plan)}
			}
			at(ch.at, func() { w.route(1).setOverride(c.key, entry) })
		}
		if c.habit == prepaid {
			at(s.resetAt, func() { c.reset(w.route(1)) })
		}
	}
}

func (c *customer) reset(p *process) {
	c.served, c.doubtful = 0, 0
	p.query(engine.Reset, Check{Rule: c.rule(), Key: c.key}, func(check *engine.Check) {
		if !answered(check) {
			p.world.fail(fmt.Errorf("the reset of %v got no answer", c))
		}
	})
}

// scriptPeeks has each of those requests that Peek lets through charged at once.
func (s *customerScenario) scriptPeeks(w *world, byKey map[string]*customer) {
	for _, r := range s.peeks {
		w.at(allocation.ToMicros(r.At), func() {
			p := w.route(r.Node)
			p.query(engine.Peek, Check{Key: r.Key}, func(check *engine.Check) {
				if check.Cost = allocation.Tokens(r.Cost); check.Allowed {
					check.Limiter.Charge(check.Key, check.Cost, p.clock())
				}
				s.note(byKey[r.Key], p, check, w.decision(check, check.Allowed))
			})
		})
	}
}

// note keeps what a customer was told, and counts what its quota should show for that.
func (s *customerScenario) note(c *customer, p *process, check *engine.Check, d Decision) {
	cost := int64(check.Cost)
	c.answers = append(c.answers, answer{at: d.Started, retryAfter: d.RetryAfter, cost: cost, allowed: d.Allowed, queued: d.Queued, banned: d.Banned})
	switch {
	case d.Allowed:
		if c.served += cost; c.cancels && !c.peeks {
			s.cancelLater(c, p, check)
		}
	case s.Rule.Charge != policy.ChargeAlways || c.habit == prepaid || c.peeks || check.Verdict == localbucket.Blocked:
	case check.Verdict == localbucket.Denied:
		c.served += cost
	case !d.Banned || d.RetryAfter >= s.Rule.Ban.For: // such as the denial that earns a ban
		c.doubtful += cost
	}
}

// cancelLater may cancel an admission. A prepaid customer cancels those from before its
// reset, after it, and so is owed nothing for them.
func (s *customerScenario) cancelLater(c *customer, p *process, check *engine.Check) {
	now, result, cost := p.world.now.Duration(), check.Result, check.Cost
	delay, refund := s.dice.span(0, cancelTime), int64(cost)
	if c.habit == prepaid {
		if delay, refund = s.resetAt-now+s.dice.span(time.Second/5, cancelTime), 0; now >= s.resetAt {
			return
		}
	} else if !s.dice.oneIn(4) || now+delay > s.Traffic.Duration {
		return
	}
	p.after(allocation.ToMicros(delay), func() {
		if !p.leaving {
			result.Settle(c.key, -cost, p.clock())
			c.served -= refund
		}
	})
}

// readQuotas waits for the nodes to report, and then reads each customer's quota, if it has one.
func (s *customerScenario) readQuotas(ctx context.Context, w *world) {
	w.runUntil(ctx, w.now+allocation.ToMicros(reportTime))
	for i, c := range s.customers {
		if s.hasQuota(c) {
			w.route(1+i%s.Nodes).query(engine.Read, Check{Rule: c.rule(), Key: c.key}, func(check *engine.Check) {
				if c.wasRead = len(check.Usage) > 0; c.wasRead {
					c.recorded = int64(check.Usage[len(check.Usage)-1].Used)
				}
			})
		}
	}
	w.runUntil(ctx, w.now+allocation.Second)
}

func (s *customerScenario) hasQuota(c *customer) bool {
	return c.habit == prepaid || len(s.Rule.Limits) > 1
}
