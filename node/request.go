package node

import (
	"context"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

// A call is a request of one check, in one allocation.
type call struct {
	request engine.Request
	check   [1]engine.Check
}

// call takes a request of one check to its end.
func (r *Rule) call(ctx context.Context, key string, cost int64, request engine.Request) *engine.Check {
	c := &call{request, [1]engine.Check{{Limiter: r.limiter, Key: key, Cost: allocation.Tokens(cost)}}}
	c.request.Checks = c.check[:]
	if r.state.node.await(ctx, &c.request); request.Purpose == engine.Admit {
		r.state.countWait(&c.check[0])
	}
	return &c.check[0]
}

// await takes a request to its end.
func (n *Node) await(ctx context.Context, request *engine.Request) {
	woken := make(chan struct{}, 1)
	request.Wake, request.Cancellable = func() { signal(woken) }, ctx.Done() != nil
	if deadline, bounded := ctx.Deadline(); bounded {
		request.GiveUp = max(allocation.ToMicros(deadline.Sub(n.epoch)), 1)
	}
	if n.engine.Advance(request, n.now()) {
		return
	}
	timer := time.NewTimer((request.Deadline - n.now()).Duration())
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			n.engine.Cancel(request, n.now())
			return
		case <-woken:
		case <-timer.C:
		case <-n.driver.ctx.Done():
		}
		if n.engine.Advance(request, n.now()) {
			return
		}
		timer.Reset((request.Deadline - n.now()).Duration())
	}
}

// reserve decides some checks together, and records each decision.
func (n *Node) reserve(ctx context.Context, checks []Check, queueing engine.Queueing, releases bool) Reservations {
	began, all := time.Since(n.epoch), newReservations(checks)
	if len(checks) != 1 || !all[0].try(queueing, allocation.ToMicros(began)) {
		request := &engine.Request{Checks: make([]engine.Check, len(checks)), Queueing: queueing, Releases: releases}
		for i, c := range checks {
			request.Checks[i] = engine.Check{Limiter: c.rule.limiter, Key: c.key, Cost: allocation.Tokens(c.cost)}
		}
		if n.await(ctx, request); request.Queued {
			began = unsampled
		}
		for i, r := range all {
			r.result, r.slot = request.Checks[i].Result, request.Checks[i].Slot
			r.check.rule.state.countWait(&request.Checks[i])
		}
	}
	all.record(ctx, began)
	return all
}

// newReservations makes a single one, the usual case, in one allocation.
func newReservations(checks []Check) Reservations {
	if len(checks) == 1 {
		one := new(struct {
			Reservation
			list [1]*Reservation
		})
		one.check, one.list[0] = checks[0], &one.Reservation
		return one.list[:]
	}
	all, backing := make(Reservations, len(checks)), make([]Reservation, len(checks))
	for i := range all {
		all[i], backing[i].check = &backing[i], checks[i]
	}
	return all
}

func (r *Reservation) try(queueing engine.Queueing, now allocation.Micros) (decided bool) {
	c := &r.check
	return !c.rule.limiter.Holds(c.key, queueing) && c.rule.limiter.Try(c.key, allocation.Tokens(c.cost), now, &r.result)
}

func (all Reservations) record(ctx context.Context, began time.Duration) {
	recorded := false
	defer func() {
		if !recorded { // OnDecision has panicked, and the caller will never see the slots
			all.Release()
		}
	}()
	for _, r := range all {
		c := &r.check
		c.rule.explain(&r.Decision, &r.result)
		r.Decision.describeTiers(&r.result, c.key, nil)
		if r.pending.Store(true); r.Decision.Reason != ReasonOtherRule {
			c.rule.record(ctx, &r.Decision, sourceOf(&r.result), c.key, c.cost, began)
		}
	}
	recorded = true
}
