// Package lease is a node's side of a lease: tokens that the ledger has set
// aside for it, and that it may spend until a deadline without asking.
package lease

import (
	"math"

	"github.com/weir/weir/allocation"
)

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

// DriftMargin is by how much a node's clock may run fast or slow beside Redis's.
const DriftMargin = 0.001

// maxTotal keeps the running total exact in Lua's doubles.
const maxTotal = 1 << 52

// A Lease is the right to spend up to a ceiling. Spending is one running total
// over all of a key's leases, so that reporting it twice charges nothing twice.
// The zero value is no lease.
type Lease struct {
	spent, ceiling tokens
	pinned         tokens // set aside for requests that several rules decide
	renewAt        tokens // the total at which to sync early
	until          micros

	answered tokens // the total that the ledger has acknowledged
	escrow   tokens // what the ledger holds for the node, as far as it knows
	unsure   bool   // an unanswered request may have been granted

	askedAt    micros // when the last request was made
	askedSpent tokens // the total then
	pace       pace
}

// A pace releases a lease evenly, so that scarce tokens do not pass in clumps.
type pace struct {
	from, until micros // until is zero when the lease is not paced
	base        tokens // the total released at from
	perMicro    float64
}

// Left returns what remains for requests that have nothing pinned.
func (l *Lease) Left(now micros) allocation.Tokens {
	if now >= l.until {
		return 0
	}
	return max(l.ceiling-l.spent-l.pinned, 0)
}

// Paced reports whether the lease is the node's whole part of scarce tokens.
func (l *Lease) Paced(now micros) bool { return now < l.pace.until }

// Released returns how much of what is left may be spent now.
func (l *Lease) Released(now micros) allocation.Tokens {
	left := l.Left(now)
	if l.Paced(now) {
		left = min(left, l.pace.base+tokens(float64(now-l.pace.from)*l.pace.perMicro)-l.spent)
	}
	return left
}

// Budget returns how much can be spent, and until when, without the lease running low.
func (l *Lease) Budget(now micros) (allocation.Tokens, allocation.Micros) {
	if l.spent < l.renewAt {
		return min(l.Released(now), l.renewAt-l.spent-1), l.until
	}
	return l.Released(now), l.until
}

// ReleaseTime returns when a paced lease will have released a cost that it has left.
func (l *Lease) ReleaseTime(cost tokens) allocation.Micros {
	return l.pace.from + micros(math.Ceil(float64(l.spent+cost-l.pace.base)/l.pace.perMicro)) + 1
}

// PaceEnd returns when a paced lease should have been replaced.
func (l *Lease) PaceEnd() allocation.Micros { return l.pace.until }

// Spend takes tokens, and reports whether the lease is running low.
func (l *Lease) Spend(cost tokens) (low bool) {
	l.spent += cost
	return l.spent >= l.renewAt
}

// Pin sets tokens aside for one request or, if negative, frees them.
func (l *Lease) Pin(cost tokens) { l.pinned += cost }

// Pinned returns what is set aside.
func (l *Lease) Pinned() allocation.Tokens { return l.pinned }

// Honours reports whether a pinned cost can still be spent.
func (l *Lease) Honours(cost tokens, now micros) bool {
	return now < l.until && l.ceiling-l.spent >= cost
}

// Surrender gives up all that is not pinned.
func (l *Lease) Surrender() {
	l.ceiling, l.pace.until = min(l.ceiling, l.spent+l.pinned), 0
}

// Detach ends the lease because its ledger is out of reach, and returns what is needed to
// account for it later. The running total goes on from all that the ledger may charge.
func (l *Lease) Detach() Lease {
	old, total := *l, max(l.spent, l.answered+l.escrow)
	*l = Lease{spent: total, ceiling: total, answered: total, askedSpent: total, pinned: l.pinned, askedAt: l.askedAt}
	old.pinned = 0
	old.Surrender()
	return old
}

// Attach takes the place of the lease with one that Detach returned.
func (l *Lease) Attach(old Lease) {
	old.pinned = l.pinned
	*l = old
}

// ChargedBy returns when the ledger is sure to have charged a lease for which it has no account.
func (l *Lease) ChargedBy() allocation.Micros {
	if !l.Open() {
		return 0
	}
	return max(l.until, l.askedAt+allocation.Second) + 2*allocation.Second
}

// Unanswered returns the spending that the ledger has yet to acknowledge.
func (l *Lease) Unanswered() allocation.Tokens { return l.spent - l.answered }

// Open reports whether the ledger is waiting for an account of the lease.
func (l *Lease) Open() bool { return l.escrow > 0 || l.unsure }

// Request accounts for the lease in r, which says what the node wants next. It
// reports false if there is nothing to tell the ledger. A sync with asks goes
// without the old lease, so that they can draw on its tokens.
func (l *Lease) Request(r *allocation.LeaseRequest, asks []allocation.Ask, now micros) bool {
	if l.spent >= maxTotal { // close the lease, and then count from zero
		if r.Want, r.Demand = 0, 0; !l.Open() && l.pinned == 0 && l.answered == l.spent {
			*l = Lease{}
		}
	}
	if r.Want == 0 || len(asks) > 0 {
		l.Surrender()
	}
	if r.Want == 0 && !l.Open() && !anyHold(asks) {
		return false
	}
	r.Spent, r.Unanswered, r.Paced, r.Age = l.spent, l.spent-l.answered, l.pace.perMicro > 0, now-l.askedAt
	if now < l.until {
		r.Keep = max(l.ceiling-l.spent, 0)
		r.Pinned = min(l.pinned, r.Keep)
	}
	l.askedAt, l.askedSpent = now, l.spent
	return true
}

func anyHold(asks []allocation.Ask) bool {
	for _, ask := range asks {
		if ask.Hold {
			return true
		}
	}
	return false
}

// Lost says that the last request got no answer.
func (l *Lease) Lost() { l.unsure = true }

// A Rhythm is how a key is used and synced, by which a lease is spread out.
type Rhythm struct {
	UsualCost tokens
	// Tick is the time from one sync to the next.
	Tick, RoundTrip micros
}

// Grant installs the answer to the last request, and reports whether the lease is
// running low already. Its life counts from the request, not from the answer, so
// the node stops spending before the ledger's clock ends the lease.
func (l *Lease) Grant(r *allocation.Result, rhythm Rhythm, now micros) (low bool) {
	l.answered, l.ceiling, l.escrow, l.unsure = l.askedSpent, l.askedSpent+r.Lease, r.Escrow, false
	l.until = l.askedAt + r.Life - micros(float64(r.Life)*DriftMargin) - min(r.Life-1, 1)
	l.renewAt, l.pace = math.MaxInt64, pace{}
	switch size := r.Lease - l.pinned; {
	case r.Paced:
		lateness := 2*rhythm.RoundTrip + rhythm.Tick/8
		l.pace = pace{
			from: now, until: min(l.askedAt+rhythm.Tick+lateness, l.until),
			base: l.askedSpent + l.pinned + rhythm.UsualCost, perMicro: float64(max(size, 1)) / float64(rhythm.Tick),
		}
	case size > 0:
		l.renewAt = l.ceiling - max(size/4, rhythm.UsualCost)
	}
	return l.spent > l.askedSpent && l.spent >= l.renewAt
}
