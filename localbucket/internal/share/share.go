// Package share limits a key while its node has no answer from the ledger.
//
// A share runs the rule's own tiers at full size, as if every node were as busy as
// this one: with an eighth of the limit, each token admitted is charged as eight.
// It may overdraw by one request, so that a share smaller than one request still
// admits something. All instants are on the ledger's clock.
package share

import (
	"math"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/view"
	"github.com/weir/weir/policy"
)

type (
	micros   = allocation.Micros
	tokens   = allocation.Tokens
	fraction = allocation.Fraction
)

// maxLeft bounds the tiers of earlier plans that a share remembers, as a record does.
const maxLeft = 16

// A Share is one node's part of one key's limit. Its methods take the key's view
// for its tiers and its instant, and expect Advance to have had the same.
type Share struct {
	// Outage says that the ledger has been out of reach in the share's life, and not
	// merely slow.
	Outage bool

	outdated   bool // the view is newer than the levels
	converted  bool // the levels are from other tiers
	levels     []level
	left       map[allocation.TierID]level // of the tiers of earlier plans, for when the key returns to one
	fraction   fraction
	carry      float64 // the part of a token that is yet to be charged
	unreported tokens
}

// New returns a share that starts from what the view has left at the next Resize.
func New(tiers int, part fraction) *Share {
	return &Share{levels: make([]level, tiers), fraction: part, outdated: true}
}

// Advance brings the share to the view's instant.
func (s *Share) Advance(v view.Current) {
	for i := range v.Tiers {
		s.levels[i].advance(&v.Tiers[i], v.Now)
	}
}

// Outdate says that the view has had a new answer.
func (s *Share) Outdate() { s.outdated = true }

// Outdated reports whether the view has had an answer since the share was last used.
func (s *Share) Outdated() bool { return s.outdated }

// Fraction returns the share's part of the limit.
func (s *Share) Fraction() allocation.Fraction { return s.fraction }

// Resize gives the share another fraction. others is the tokens that the ledger has
// leased to other nodes.
//
// A new answer can lower the share but not raise it, so a Redis that comes and
// goes grants no fresh bursts.
func (s *Share) Resize(v view.Current, to fraction, others tokens) {
	for i := range v.Tiers {
		tier, seen := &v.Tiers[i], v.Available(i)
		if s.outdated {
			s.levels[i].lowerTo(tier, seen-others, v.Now)
		} else if s.converted { // the view's debt may be from failing open, which is not paid back
			s.levels[i].lowerTo(tier, max(seen-others, 0), v.Now)
		}
		if to != s.fraction {
			s.levels[i].resize(tier, s.fraction, to, float64(max(seen, 0)), v.Now)
		}
	}
	s.fraction, s.outdated, s.converted = to, false, false
}

// Wait returns how long until every tier has something left, and the slowest tier.
// However small the share is, it can admit cushion tokens in a row, as debt if need be.
// A whole limit has no need to overdraw, and waits until it has the cost.
func (s *Share) Wait(v view.Current, cost, cushion tokens) (wait allocation.Micros, tier int) {
	if s.fraction < 1 {
		cost = 1
	}
	for i := range v.Tiers {
		t, own := &v.Tiers[i], &s.levels[i]
		scaled := min(float64(min(cushion, t.Capacity))/float64(s.fraction), policy.MaxCount)
		overdraft := max(tokens(scaled)-t.Capacity, 0)
		if w := withoutCarry(t).ReadyAt(&own.state, min(own.debt+cost-overdraft, t.Capacity), v.Now) - v.Now; w > wait {
			wait, tier = w, i
		}
	}
	return wait, tier
}

// Record notes for the ledger a cost that was admitted at an instant or, if negative,
// takes the note back. It reports false if there is none left to take.
//
// A window that carries its debt is not told of what goes past an empty share, or a
// rule that fails open would pay for an outage long after it.
func (s *Share) Record(v view.Current, cost tokens, at micros) bool {
	if s.unreported+cost < 0 {
		return false
	}
	for i := range v.Tiers {
		if tier := &v.Tiers[i]; !tier.IsBucket() && (!tier.Carries || cost < 0 || !s.empty(v)) {
			tier.Charge(&s.levels[i].spent, cost, at, v.Now)
		}
	}
	s.unreported = min(s.unreported+cost, policy.MaxCount)
	return true
}

// empty reports whether some tier has nothing left.
func (s *Share) empty(v view.Current) bool {
	for i := range v.Tiers {
		if s.levels[i].left(&v.Tiers[i], v.Now) <= 0 {
			return true
		}
	}
	return false
}

// Draw charges the share a cost, or gives back one that was charged at an instant.
func (s *Share) Draw(v view.Current, cost tokens, at micros) {
	scaled := max(min(float64(cost)/float64(s.fraction)+s.carry, policy.MaxCount), -policy.MaxCount)
	whole := math.Floor(scaled)
	s.carry = scaled - whole
	for i := range v.Tiers {
		s.levels[i].draw(&v.Tiers[i], tokens(whole), at, v.Now)
	}
}

// Least returns the least that any tier has left, scaled to the whole fleet, that
// tier, and how long it takes to be whole again.
func (s *Share) Least(v view.Current) (left allocation.Tokens, tier int, untilFull allocation.Micros) {
	left = math.MaxInt64
	for i := range v.Tiers {
		if own := s.levels[i].left(&v.Tiers[i], v.Now); own < left {
			left, tier = own, i
		}
	}
	t := &v.Tiers[tier]
	return left, tier, withoutCarry(t).ReadyAt(&s.levels[tier].state, t.Capacity, v.Now) - v.Now
}

// State returns the share's state of a tier.
func (s *Share) State(tier int) allocation.State { return s.levels[tier].state }

// Fullness returns how much the share has used of its fullest tier.
func (s *Share) Fullness(v view.Current) (most allocation.Fraction) {
	for i := range v.Tiers {
		t := &v.Tiers[i]
		most = max(most, 1-fraction(t.Available(&s.levels[i].state, v.Now))/fraction(t.Capacity))
	}
	return most
}

// OwesWindow reports whether the share has overdrawn a window shorter than an hour.
// The ledger forgets such a debt when the window ends, and only the share keeps it.
func (s *Share) OwesWindow(v view.Current) bool {
	for i := range v.Tiers {
		if s.levels[i].debt > 0 && !v.Tiers[i].Lasts() {
			return true
		}
	}
	return false
}

// Unreported reports whether the ledger has yet to hear of some spending.
func (s *Share) Unreported() bool { return s.unreported > 0 }

// Report turns the share's spending into charges: in full to the windows that still
// remember it. After an outage a bucket is charged only as far as the share has not
// refilled, since the ledger's own bucket has meanwhile overflowed. A quota is charged in full.
func (s *Share) Report(v view.Current, add func(allocation.Charge)) {
	for i := range v.Tiers {
		tier, own := &v.Tiers[i], &s.levels[i]
		if !tier.IsBucket() {
			own.reportWindow(tier, add)
			continue
		}
		cost := s.unreported
		if s.Outage && !tier.IsQuota() {
			cost = min(cost, tokens(math.Ceil(float64(own.state.Used)*float64(s.fraction))))
		}
		if cost > 0 {
			add(allocation.Charge{Tier: tier.ID(), Tokens: cost, At: allocation.OnArrival})
		}
	}
	s.unreported = 0
}

// Convert carries the levels over to other tiers, by algorithm and period. A window that
// is left behind reports its spending now, and the rest stays for Report. A smaller window
// that carries its debt forgets the spending, which the ledger would take for debt.
func (s *Share) Convert(from, to []allocation.Tier, add func(allocation.Charge)) {
	levels := make([]level, len(to))
	for i := range from {
		if j := slices.IndexFunc(to, func(t allocation.Tier) bool { return t.ID() == from[i].ID() }); j >= 0 {
			if levels[j] = s.levels[i]; to[j].Carries && to[j].Capacity < from[i].Capacity {
				levels[j].spent = allocation.State{}
			}
			continue
		}
		if !from[i].IsBucket() {
			s.levels[i].reportWindow(&from[i], add)
		}
		if s.left == nil {
			s.left = make(map[allocation.TierID]level)
		}
		if len(s.left) < maxLeft {
			s.left[from[i].ID()] = s.levels[i]
		}
	}
	for j := range to {
		if old, found := s.left[to[j].ID()]; found {
			levels[j] = old
			delete(s.left, to[j].ID())
		}
	}
	s.levels, s.converted = levels, true
}
