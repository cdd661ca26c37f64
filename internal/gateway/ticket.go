package gateway

import (
	"slices"

	"github.com/weir/weir/node"
)

// A Ticket is one request's standing under its rules. It must not be copied.
type Ticket struct {
	// Decision is the one that binds, of the rules that are not shadows.
	Decision node.Decision

	rules        []*Rule
	reservations node.Reservations // one for each rule
	tokens       *tokens           // nil if the program verifies none
	few          [2]*Rule          // backs rules, to save most requests an allocation
}

// Add notes the rule of the request's next check.
func (t *Ticket) Add(rule *Rule) {
	if t.rules == nil {
		t.rules = t.few[:0]
	}
	t.rules = append(t.rules, rule)
}

// Close takes the answers to the checks, and returns nil unless they refuse the request.
func (t *Ticket) Close(all node.Reservations) *Denial {
	t.reservations = all
	t.Decision = t.DecisionOf(0, len(all))
	if t.Decision.Allowed {
		return nil
	}
	i := slices.IndexFunc(t.rules, func(r *Rule) bool { return r.Name == t.Decision.Rule })
	return denialOf(t.Decision, t.rules[i])
}

// DecisionOf returns the decision that binds among checks from up to to, shadows aside.
func (t *Ticket) DecisionOf(from, to int) node.Decision {
	binding := make(node.Reservations, 0, 8)
	for i := from; i < to; i++ {
		if !t.rules[i].Shadow() {
			binding = append(binding, t.reservations[i])
		}
	}
	return binding.Decision()
}

// settle replaces the cost charged under a rule, and reports whether that rule applied.
func (t *Ticket) settle(rule string, cost int64) bool {
	i := slices.IndexFunc(t.rules, func(r *Rule) bool { return r.Name == rule })
	if i >= 0 {
		t.reservations[i].Settle(cost)
	}
	return i >= 0
}

// NeedsStatus reports whether any rule leaves some statuses uncounted.
func (t *Ticket) NeedsStatus() bool {
	return slices.ContainsFunc(t.rules, func(r *Rule) bool { return len(r.Count.Only)+len(r.Count.Except) > 0 })
}

// Finish gives the cost back to the rules that do not count an HTTP status.
func (t *Ticket) Finish(status int) {
	for i, rule := range t.rules {
		if !rule.Count.Includes(status) {
			t.reservations[i].Cancel()
		}
	}
}

// NeedsUsage reports whether any rule takes its cost from the response.
func (t *Ticket) NeedsUsage() bool {
	return slices.ContainsFunc(t.rules, func(r *Rule) bool { return len(r.SettleFrom) > 0 })
}

// Metered yields each rule that takes its cost from the response, with its reservation.
func (t *Ticket) Metered(yield func(*Rule, *node.Reservation) bool) {
	for i, rule := range t.rules {
		if len(rule.SettleFrom) > 0 && !yield(rule, t.reservations[i]) {
			return
		}
	}
}

// Abandon gives back every cost of an admitted request that will not be served, because
// its client has gone. It returns the denial of a request that is cancelled in a queue.
func (t *Ticket) Abandon() *Denial {
	t.reservations.Cancel()
	return denialOf(node.Decision{Rule: t.Decision.Rule, Reason: node.ReasonCanceled}, t.rules[0])
}

// HoldsSlots reports whether Release has anything to free.
func (t *Ticket) HoldsSlots() bool {
	return slices.ContainsFunc(t.reservations, (*node.Reservation).HoldsSlot)
}

// Release frees the slots of a request that has ended.
func (t *Ticket) Release() { t.reservations.Release() }

// Empty reports whether no rule applied.
func (t *Ticket) Empty() bool { return len(t.rules) == 0 }
