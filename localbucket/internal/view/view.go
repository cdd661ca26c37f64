// Package view is a node's copy of one key's record: the ledger's last answer,
// plus what the node has spent since.
package view

import (
	"math"
	"slices"
	"unsafe"

	"github.com/weir/weir/allocation"
)

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

// A View has a state for each tier. Every key has one, so it does not keep the
// tiers or even their number: its methods are given them.
type View struct {
	// Clock is the ledger's clock less the node's.
	Clock micros
	// Revision is that of the record in the last answer.
	Revision micros

	first allocation.State
	rest  *allocation.State // an array of the others
}

// New returns the view of an unused key.
func New(tiers int, clock micros) View {
	v := View{Clock: clock}
	if tiers > 1 {
		v.rest = &make([]allocation.State, tiers-1)[0]
	}
	return v
}

// Of returns a view of an answer. It shares the answer's logs.
func Of(r *allocation.Result, now micros) View {
	v := New(len(r.States), 0)
	v.Take(r, now)
	return v
}

// State returns the state of a tier.
func (v *View) State(tier int) *allocation.State {
	if tier == 0 {
		return &v.first
	}
	return &unsafe.Slice(v.rest, tier)[tier-1]
}

// Take replaces the view with an answer for the same tiers, which came at now.
func (v *View) Take(r *allocation.Result, now micros) {
	v.Clock, v.Revision = r.Now-now, r.Revision
	for i := range r.States {
		*v.State(i) = r.States[i]
	}
}

// Convert makes the view one of other tiers. A tier keeps the state of the old one
// with its algorithm and period, and otherwise starts unused.
func (v *View) Convert(from, to []allocation.Tier) {
	old := *v
	*v = New(len(to), old.Clock)
	v.Revision = old.Revision
	for i := range to {
		if j := slices.IndexFunc(from, func(t allocation.Tier) bool { return t.ID() == to[i].ID() }); j >= 0 {
			*v.State(i) = *old.State(j)
			to[i].Inherit(v.State(i), from[j].Count)
		}
	}
}

// Current is a view with its tiers, at an instant of the ledger's clock. Advance
// brings the view to that instant, and the other methods expect it to be there.
type Current struct {
	*View
	Tiers []allocation.Tier
	Now   micros
}

// Advance brings the view to Now, and reports whether a window has ended.
func (c Current) Advance() (windowEnded bool) {
	for i := range c.Tiers {
		tier, state := &c.Tiers[i], c.State(i)
		windowEnded = windowEnded || (tier.HasEdges() && c.Now >= state.At)
		tier.Advance(state, c.Now)
	}
	return windowEnded
}

// QuotaEnds reports, before Advance, whether a quota's window has ended.
func (c Current) QuotaEnds() bool {
	for i := range c.Tiers {
		if tier := &c.Tiers[i]; tier.IsQuota() && tier.HasEdges() && c.Now >= c.State(i).At {
			return true
		}
	}
	return false
}

// LeastQuota returns the least that any quota has left.
func (c Current) LeastQuota() allocation.Tokens {
	left := tokens(math.MaxInt64)
	for i := range c.Tiers {
		if c.Tiers[i].IsQuota() {
			left = min(left, c.Available(i))
		}
	}
	return left
}

// Clone returns a copy that shares nothing with the view.
func (c Current) Clone() View {
	v := New(len(c.Tiers), c.Clock)
	for i := range c.Tiers {
		*v.State(i) = c.State(i).Clone()
	}
	v.Revision = c.Revision
	return v
}

// Moved returns the view for a ledger that is new to the key, and that rises to it. Each rate
// is without what the node has yet to report. That is negative if it has reported ahead, which
// counts only in a tier too full to have refilled it since. A rule that fails open leaves
// its rates' debt behind, since it does not pay for what it admitted without a ledger.
func (c Current) Moved(unreported tokens, failsOpen bool) []allocation.State {
	seen := make([]allocation.State, len(c.Tiers))
	for i := range seen {
		tier, s := &c.Tiers[i], &seen[i]
		if *s = c.State(i).Clone(); !tier.IsQuota() && (unreported > 0 || s.Used > tier.Capacity/2) {
			s.Used = max(s.Used-unreported, 0)
		}
		// What is over in a log would be dated anew, and later, at each move.
		if tier.Kind == allocation.SlidingLog || (failsOpen && !tier.Lasts()) {
			s.Used = min(s.Used, tier.Capacity)
		}
	}
	return seen
}

// Clear forgets the use of the tiers that a reset covers.
func (c Current) Clear(r allocation.Reset) {
	for i := range c.Tiers {
		if r.Covers(&c.Tiers[i]) {
			*c.State(i) = allocation.State{}
		}
	}
	c.Advance()
}

// Charge records the node's own spending, or a refund, at an instant up to Now.
func (c Current) Charge(cost tokens, at micros) {
	for i := range c.Tiers {
		c.Tiers[i].Charge(c.State(i), cost, at, c.Now)
	}
}

// Available returns what a tier has left. It is negative in debt.
func (c Current) Available(tier int) allocation.Tokens {
	return c.Tiers[tier].Available(c.State(tier), c.Now)
}

// Used returns how much of its capacity a tier lacks.
func (c Current) Used(tier int) allocation.Tokens { return c.Tiers[tier].Capacity - c.Available(tier) }

// Least returns the least that any tier has left, and that tier.
func (c Current) Least() (left allocation.Tokens, tier int) {
	left = math.MaxInt64
	for i := range c.Tiers {
		if available := c.Available(i); available < left {
			left, tier = available, i
		}
	}
	return left, tier
}

// AboveHalf returns how much can be spent before some tier has less than half left.
func (c Current) AboveHalf() allocation.Tokens {
	room := tokens(math.MaxInt64)
	for i := range c.Tiers {
		room = min(room, c.Available(i)-c.Tiers[i].Capacity/2)
	}
	return room
}

// MostUsed returns the most that any tier lacks or, with bucketsOnly, any bucket.
func (c Current) MostUsed(bucketsOnly bool) (used allocation.Tokens) {
	for i := range c.Tiers {
		if !bucketsOnly || c.Tiers[i].IsBucket() {
			used = max(used, c.Used(i))
		}
	}
	return used
}

// Fullness returns how much of its capacity the fullest tier lacks or, with
// windowsOnly, the fullest window.
func (c Current) Fullness(windowsOnly bool) (most allocation.Fraction) {
	for i := range c.Tiers {
		if !windowsOnly || !c.Tiers[i].IsBucket() {
			most = max(most, allocation.Fraction(c.Used(i))/allocation.Fraction(c.Tiers[i].Capacity))
		}
	}
	return most
}

// InWindow reports whether an instant is within the present window of every tier that has one.
func (c Current) InWindow(at micros) bool {
	for i := range c.Tiers {
		if tier := &c.Tiers[i]; tier.HasEdges() {
			if start, _ := tier.Window(c.Now); at < start {
				return false
			}
		}
	}
	return true
}

// UntilEdge returns how long until the next end of a window, or Never.
func (c Current) UntilEdge() allocation.Micros {
	until := allocation.Never
	for i := range c.Tiers {
		if c.Tiers[i].HasEdges() {
			until = min(until, c.State(i).At-c.Now)
		}
	}
	return until
}

// Until returns how long until a tier has so much available. A negative amount is a debt.
func (c Current) Until(tier int, available tokens) allocation.Micros {
	return c.Tiers[tier].ReadyAt(c.State(tier), available, c.Now) - c.Now
}

// UntilFull returns how long until a tier has its whole capacity again.
func (c Current) UntilFull(tier int) allocation.Micros { return c.Until(tier, c.Tiers[tier].Capacity) }

// Wait returns how long until every tier has cost, if held more tokens are spent
// now, and the tier that takes longest.
func (c Current) Wait(cost, held tokens) (wait allocation.Micros, tier int) {
	_, tier = c.Least()
	for i := range c.Tiers {
		t, state, want := &c.Tiers[i], *c.State(i), cost
		if t.Kind == allocation.SlidingLog { // whose copy shares its entries
			want = min(cost+held, t.Capacity)
		} else {
			t.Charge(&state, held, c.Now, c.Now)
		}
		if w := t.ReadyAt(&state, want, c.Now) - c.Now; w > wait {
			wait, tier = w, i
		}
	}
	return wait, tier
}

// Seen returns the view as a sync carries it, for the ledger to correct its record by:
// a window's use only upward, and a bucket's only downward. If the view may be off by
// unsure tokens, it is moved by as many the other way, so that noise corrects nothing.
//
// A window that carries its debt is left empty: its view has all that failing open admitted.
func (c Current) Seen(unsure tokens) []allocation.State {
	seen := make([]allocation.State, len(c.Tiers))
	for i := range seen {
		if c.Tiers[i].Carries {
			continue
		}
		s := &seen[i]
		*s = *c.State(i)
		if s.Log = nil; c.Tiers[i].IsQuota() { // which is counted exactly
			continue
		}
		if c.Tiers[i].IsBucket() {
			s.Used += unsure
			continue
		}
		if s.Used = max(s.Used-unsure, 0); c.Tiers[i].Kind == allocation.SlidingWindow {
			s.Aux = max(s.Aux-int64(unsure), 0)
		}
	}
	return seen
}
