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

// A View has a state for each tier, as of one instant. Every key has one, so it does not keep the
// tiers or even their number: see [Current].
type View struct {
	// Now is that instant on the ledger's clock, and Clock is the ledger's clock less the node's.
	Now, Clock micros
	// Revision is that of the record in the last answer.
	Revision micros

	// Most plans begin with a bucket, whose state these two and Now are. That spares such a key
	// memory, and its decisions the search for an algorithm.
	used tokens
	aux  int64
	// rest is an array of the other states, from the last tier down.
	rest *allocation.State
}

// Outside returns how many of some tiers' states a view keeps outside itself.
func Outside(tiers []allocation.Tier) int {
	if tiers[0].IsBucket() {
		return len(tiers) - 1
	}
	return len(tiers)
}

// New returns the view of an unused key, at an instant of the node's. If the states outside it
// fit in room, it uses that.
func New(tiers []allocation.Tier, now, clock micros, room []allocation.State) View {
	v := View{Now: now + clock, Clock: clock}
	switch n := Outside(tiers); {
	case n > len(room):
		v.rest = &make([]allocation.State, n)[0]
	case n > 0:
		v.rest = &room[0]
	}
	return v
}

// Touched returns the view's instant on the node's clock.
func (v *View) Touched() allocation.Micros { return v.Now - v.Clock }

// Current is a view with its tiers. It is kept to four words, which the compiler passes in registers.
type Current struct {
	*View
	Tiers []allocation.Tier
}

// inside reports whether a tier's state is in the view itself.
func (c Current) inside(tier int) bool { return tier == 0 && c.Tiers[0].IsBucket() }

func (c Current) outside(tier int) *allocation.State {
	i := len(c.Tiers) - 1 - tier
	return &unsafe.Slice(c.rest, i+1)[i]
}

// State returns the state of a tier. It shares a log with the view.
func (c Current) State(tier int) allocation.State {
	if c.inside(tier) {
		return allocation.State{Used: c.used, Aux: c.aux, At: c.Now}
	}
	return *c.outside(tier)
}

// SetState gives a tier a state that is as of Now.
func (c Current) SetState(tier int, s allocation.State) {
	if c.inside(tier) {
		c.used, c.aux = s.Used, s.Aux
	} else {
		*c.outside(tier) = s
	}
}

// Take replaces the view with an answer for its tiers, which came at now. It shares the answer's logs.
func (c Current) Take(r *allocation.Result, now micros) {
	c.Now, c.Clock, c.Revision = r.Now, r.Now-now, r.Revision
	for i := range r.States {
		c.SetState(i, r.States[i])
	}
}

// Convert makes the view one of other tiers. A tier keeps the state of the old one with its
// algorithm and period, and otherwise starts unused.
func (c Current) Convert(to []allocation.Tier) {
	next := Current{new(New(to, c.Touched(), c.Clock, nil)), to}
	next.Revision = c.Revision
	for i := range to {
		if j := slices.IndexFunc(c.Tiers, func(t allocation.Tier) bool { return t.ID() == to[i].ID() }); j >= 0 {
			s := c.State(j)
			to[i].Inherit(&s, c.Tiers[j].Count)
			next.SetState(i, s)
		}
	}
	*c.View = *next.View
}

// Advance brings the view to an instant of the node's, and reports whether a window has ended.
func (c Current) Advance(now micros) (windowEnded bool) {
	now += c.Clock
	i := 0
	if c.inside(0) {
		c.used, c.aux = c.Tiers[0].Refilled(c.used, c.aux, now-c.Now)
		i++
	}
	for c.Now = now; i < len(c.Tiers); i++ {
		tier, state := &c.Tiers[i], c.outside(i)
		windowEnded = windowEnded || (tier.HasEdges() && now >= state.At)
		tier.Advance(state, now)
	}
	return windowEnded
}

// QuotaEndsBy reports whether a quota's window ends by an instant of the node's.
func (c Current) QuotaEndsBy(now micros) bool {
	for i := range c.Tiers {
		if tier := &c.Tiers[i]; tier.IsQuota() && tier.HasEdges() && now+c.Clock >= c.outside(i).At {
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
	v := New(c.Tiers, c.Touched(), c.Clock, nil)
	for i := range c.Tiers {
		Current{&v, c.Tiers}.SetState(i, c.State(i).Clone())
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
			c.SetState(i, allocation.State{})
		}
	}
	c.Advance(c.Touched())
}

// Charge records the node's own spending, or a refund, at an instant up to Now.
func (c Current) Charge(cost tokens, at micros) {
	for i := range c.Tiers {
		c.ChargeTier(i, cost, at)
	}
}

// ChargeTier is Charge for one tier.
func (c Current) ChargeTier(tier int, cost tokens, at micros) {
	if c.inside(tier) {
		c.used, c.aux = allocation.Drawn(c.used, c.aux, cost)
	} else {
		c.Tiers[tier].Charge(c.outside(tier), cost, at, c.Now)
	}
}

// Available returns what a tier has left. It is negative in debt.
func (c Current) Available(tier int) allocation.Tokens {
	if c.inside(tier) {
		return c.Tiers[0].Capacity - c.used
	}
	return c.Tiers[tier].Available(c.outside(tier), c.Now)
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
			until = min(until, c.outside(i).At-c.Now)
		}
	}
	return until
}

// Until returns how long until a tier has so much available. A negative amount is a debt.
func (c Current) Until(tier int, available tokens) allocation.Micros {
	if c.inside(tier) {
		return c.Tiers[0].UntilRefilled(c.used, c.aux, available)
	}
	return c.Tiers[tier].ReadyAt(c.outside(tier), available, c.Now) - c.Now
}

// UntilFull returns how long until a tier has its whole capacity again.
func (c Current) UntilFull(tier int) allocation.Micros { return c.Until(tier, c.Tiers[tier].Capacity) }

// Wait returns how long until every tier has cost, if held more tokens are spent
// now, and the tier that takes longest.
func (c Current) Wait(cost, held tokens) (wait allocation.Micros, tier int) {
	_, tier = c.Least()
	for i := range c.Tiers {
		t, state, want := &c.Tiers[i], c.State(i), cost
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
		*s = c.State(i)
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
