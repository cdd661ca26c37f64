package sim

import (
	"fmt"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// query makes a request that is no part of the traffic, such as a read or a reset, and
// passes on its outcome unless the process ends first.
func (p *process) query(purpose engine.Purpose, check Check, then func(*engine.Check)) {
	r := &engine.Request{Checks: []engine.Check{p.checkOf(&check)}, Purpose: purpose}
	var (
		advance func()
		done    bool
	)
	advance = func() {
		if done {
			return
		}
		if done = p.engine.Advance(r, p.clock()); !done {
			p.world.at(p.when(r.Deadline), func() { p.do(advance) })
			return
		}
		p.stepSoon()
		then(&r.Checks[0])
	}
	r.Wake = func() { p.after(0, advance) }
	advance()
}

// answered reports whether a read or a reset has had its answer.
func answered(c *engine.Check) bool {
	return c.Verdict == localbucket.Free || c.Verdict == localbucket.Blocked || c.Verdict == localbucket.Banned
}

// setOverride gives a key of the first rule an override or, if that has no Kind, removes
// the one that it has. The run fails if Redis does not confirm it.
func (p *process) setOverride(key string, e override.Entry) {
	rule := &p.world.policy.Rules[0]
	e.Rule, e.Subject = rule.Name, override.SubjectOf(rule, key)
	write := allocation.Entry{ID: e.EntryID(), Until: allocation.Forever, Body: e.Encode()}
	if e.Kind == "" {
		now := p.engine.LedgerTime(p.clock())
		write = allocation.Entry{ID: e.EntryID(), At: now, Until: now}
	}
	p.engine.Overrides.Update(func(err error) {
		if err != nil {
			p.world.fail(fmt.Errorf("the override of key %s failed: %w", key, err))
		}
	}, write)
	p.stepSoon()
}

// reload gives the first rule other limits. The new policy reaches each running node
// within a time, and any node that starts from now on has it.
func (w *world) reload(limits []policy.Limit, within micros) {
	next := &policy.Policy{Rules: w.config.Rules()}
	next.Rules[0].Limits, w.policy = limits, next
	for _, p := range w.running {
		p.after(w.between(0, within), func() { w.fail(p.engine.SetPolicy(next)) })
	}
}
