package node

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// Wait is WaitN with a cost of 1.
func (r *Rule) Wait(ctx context.Context, key string) Decision { return r.WaitN(ctx, key, 1) }

// WaitN is AllowN for a caller that would rather be late than denied. The
// requests of a key wait in order, on this node, within the rule's queue bounds
// and the context's deadline. One that cannot be admitted in time is denied as soon as that is known, and
// one whose context ends costs nothing. A leaky bucket's Delay has been served
// when WaitN returns. Rules that degrade or shadow never queue.
func (r *Rule) WaitN(ctx context.Context, key string, cost int64) Decision {
	w := waiter{node: r.state.node, checks: []Check{r.Check(key, cost)}, always: true}
	return w.run(ctx).Decision()
}

// WaitAll is ReserveAll that does as each rule says: it queues like WaitN for
// those with on_breach: delay, and serves any leaky bucket's Delay.
func (n *Node) WaitAll(ctx context.Context, checks ...Check) Reservations {
	w := waiter{node: n, checks: checks}
	return w.run(ctx)
}

// slotPoll is how often the first in a line asks for a slot that another node may have freed.
const slotPoll = 50 * time.Millisecond

// A waiter is one request that may queue.
type waiter struct {
	node     *Node
	checks   []Check
	always   bool // queue also for rules that reject
	releases bool // the caller will, so the checks may take slots
	began    time.Time
	queued   bool
}

func (w *waiter) run(ctx context.Context) Reservations {
	w.began = time.Now()
	all, returned := w.decide(ctx), false
	defer func() {
		if !returned { // OnDecision has panicked, and the caller will never see the slots
			all.Release()
		}
	}()
	if all.Decision().Delay > 0 {
		all = w.serveDelay(ctx, all)
	}
	all.chargeAnyway()
	if w.queued {
		all.record(ctx, unsampled)
	} else {
		all.record(ctx, w.began.Sub(w.node.epoch))
	}
	returned = true
	return all
}

// serveDelay holds an admitted request until its leaky buckets release it. One that they
// would release too late is denied at once. A request that is not released costs nothing.
func (w *waiter) serveDelay(ctx context.Context, all Reservations) Reservations {
	for i, r := range all {
		denial := r.Decision
		if late := denial.Delay - time.Until(w.deadline(ctx, i)); denial.Delay > 0 && late > 0 && !r.check.rule.limiter.Terms().Soft {
			all.Cancel()
			all.Release()
			denial.Allowed, denial.OverLimit, denial.RetryAfter, denial.Delay = false, true, late, 0
			return w.refuse(i, denial, ReasonOverLimit)
		}
	}
	served := w.sleep(ctx, all.Decision().Delay, nil)
	for _, r := range all {
		if r.Decision.Delay = 0; !served {
			r.Cancel()
			r.Release()
			r.Decision.Allowed, r.Decision.Reason = false, ReasonCanceled
		}
	}
	return all
}

// deadline returns until when the request may wait for checks[i].
func (w *waiter) deadline(ctx context.Context, i int) time.Time {
	deadline := w.began.Add(w.checks[i].rule.limiter.Terms().Queue.Wait)
	if own, bounded := ctx.Deadline(); bounded && own.Before(deadline) {
		return own
	}
	return deadline
}

func (w *waiter) queuesFor(c Check) bool {
	terms := c.rule.limiter.Terms()
	return terms.OnBreach == policy.Delay || (w.always && !terms.Soft)
}

// attempt tries once. A request that may be cancelled while it queues asks for
// a hold, which costs nothing to give back. A leaky bucket needs the charge to
// know the request's place.
func (w *waiter) attempt(ctx context.Context) Reservations {
	purpose := localbucket.Spend
	if len(w.checks) == 1 && w.queuesFor(w.checks[0]) && ctx.Done() != nil {
		if c := w.checks[0]; !c.rule.limiter.PlanFor(c.key).Queues() {
			purpose = localbucket.Hold
		}
	}
	return w.node.attempt(ctx, w.checks, purpose, w.releases)
}

func (w *waiter) decide(ctx context.Context) Reservations {
	// A request does not overtake those that are already waiting.
	for i, c := range w.checks {
		if w.queuesFor(c) && c.cost > 0 {
			if denial, waiting := w.node.queues.denial(c); waiting {
				return w.queue(ctx, i, denial, nil)
			}
		}
	}
	all := w.attempt(ctx)
	if i := w.obstacle(all); i >= 0 {
		return w.queue(ctx, i, all[i].Decision, all)
	}
	return all
}

// obstacle returns the check to wait for, or -1 if waiting is needless or of no use.
func (w *waiter) obstacle(all Reservations) int {
	if all.Decision().Allowed {
		return -1
	}
	for _, r := range all {
		if reason := r.Decision.Reason; reason != ReasonOtherRule && (!reason.passes() || !w.queuesFor(r.check)) {
			return -1
		}
	}
	return slices.Index(all, all.binding())
}

// passes reports whether waiting can end a denial.
func (r Reason) passes() bool { return r == ReasonOverLimit || r == ReasonTooManyInFlight }

// hopeless reports whether a denial is sure to last past a deadline.
func (d *Decision) hopeless(deadline time.Time) bool {
	if d.Reason == ReasonTooManyInFlight {
		return time.Until(deadline) <= 0
	}
	return d.RetryAfter > time.Until(deadline)
}

// queue waits in the line of checks[i]. denied is this request's own last attempt, if any.
func (w *waiter) queue(ctx context.Context, i int, denial Decision, denied Reservations) Reservations {
	deadline := w.deadline(ctx, i)
	if denial.hopeless(deadline) {
		return w.refuse(i, denial, denial.Reason)
	}
	place := w.node.queues.join(w.checks[i], denial, w.checks[i].rule.limiter.Terms().Queue.Depth)
	if place == nil {
		return w.refuse(i, denial, ReasonQueueFull)
	}
	defer place.leave()
	w.queued = true

	select {
	case <-place.first:
	default:
		denied = nil // it will be stale on reaching the front
	}
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	select {
	case <-ctx.Done():
		return w.refuse(i, denial, ReasonCanceled)
	case <-timeout.C:
		denial, _ = w.node.queues.denial(w.checks[i])
		return w.refuse(i, denial, denial.Reason)
	case <-place.first:
		return w.lead(ctx, i, place, denied, deadline)
	}
}

// lead tries again and again, at the front of the line of checks[i].
func (w *waiter) lead(ctx context.Context, i int, place *place, denied Reservations, deadline time.Time) Reservations {
	for all := denied; ; all = w.attempt(ctx) {
		if all == nil {
			continue
		}
		j := w.obstacle(all)
		if j < 0 || all[j].Decision.hopeless(deadline) {
			return all
		}
		if j == i {
			place.note(all[j].Decision)
		}
		pause, freed := all[j].Decision.RetryAfter, (<-chan struct{})(nil)
		if all[j].Decision.Reason == ReasonTooManyInFlight {
			pause, freed = min(slotPoll, time.Until(deadline)), place.freed
		}
		if !w.sleep(ctx, pause, freed) {
			return w.refuse(j, all[j].Decision, ReasonCanceled)
		}
	}
}

// refuse denies the request on account of checks[i].
func (w *waiter) refuse(i int, denial Decision, reason Reason) Reservations {
	all := make(Reservations, len(w.checks))
	for j, c := range w.checks {
		all[j] = &Reservation{Decision: Decision{Rule: c.rule.state.name, Reason: ReasonOtherRule}, check: c}
	}
	if denial.Reason = reason; reason == ReasonCanceled {
		denial.OverLimit, denial.RetryAfter = false, 0
	}
	all[i].Decision, all[i].source = denial, localbucket.FromMemory
	return all
}

// sleep reports whether the time passed, or early was signalled, before ctx ended or
// the node closed.
func (w *waiter) sleep(ctx context.Context, d time.Duration, early <-chan struct{}) bool {
	w.queued = true
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-early:
		return true
	case <-ctx.Done():
	case <-w.node.driver.ctx.Done():
	}
	return false
}
