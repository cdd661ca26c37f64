package node

import (
	"context"

	"github.com/weir/weir/internal/engine"
)

// Acquire decides a request whose end the caller will see, and must then call Release.
// Under an in_flight limit the request takes a slot and is charged 1, or neither.
// It queues if the rule says on_breach: delay, and serves a leaky bucket's Delay.
//
//	slot := exports.Acquire(ctx, customer)
//	defer slot.Release()
//	if !slot.Decision.Allowed { ... }
//
// The context bounds only the wait: its end does not free the slot. The methods that
// cannot see a request end, such as Allow, deny a key with an in_flight limit, with
// ReasonNeedsAcquire.
func (r *Rule) Acquire(ctx context.Context, key string) *Reservation {
	return r.state.node.AcquireAll(ctx, r.Check(key, 1))[0]
}

// AcquireWait is Acquire for any cost. Like WaitN, it also queues under on_breach: reject.
func (r *Rule) AcquireWait(ctx context.Context, key string, cost int64) *Reservation {
	return r.state.node.reserve(ctx, []Check{r.Check(key, cost)}, engine.AlwaysQueue, true)[0]
}

// AcquireAll is Acquire for any costs under any rules. The request gets every
// check's tokens and slot, or none.
func (n *Node) AcquireAll(ctx context.Context, checks ...Check) Reservations {
	return n.reserve(ctx, checks, engine.QueueByRule, true)
}

// Release frees the request's slot, if it has one. Its cost stays charged, and may
// still be settled. Only the first call counts, from any goroutine. It does not wait
// for Redis.
func (r *Reservation) Release() {
	if r.slot != nil {
		n := r.check.rule.state.node
		n.engine.Release(r.slot, n.now())
	}
}

// HoldsSlot reports whether the request was given a slot, and so needs its Release.
func (r *Reservation) HoldsSlot() bool { return r.slot != nil }

// Release releases every reservation.
func (all Reservations) Release() {
	for _, r := range all {
		r.Release()
	}
}
