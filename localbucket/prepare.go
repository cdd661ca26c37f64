package localbucket

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/allowance"
	"github.com/weir/weir/localbucket/internal/syncstate"
	"github.com/weir/weir/policy"
)

// maxAsks bounds one sync, and so the time that the ledger spends on one key.
const maxAsks = 256

// A flight is what a sync on its way took along. A key has one at a time.
type flight struct {
	plan                        *Plan
	sent                        micros
	claims                      []*Claim
	owed                        allowance.Report
	charged                     tokens // by the charges that went for the first time
	spentSince                  tokens // by the node, since the sync was sent
	reported, counted, admitted tokens // as an approximate key had them

	period                   micros // of the reset
	readOnly, leasing, reset bool
	requested, restoring     bool // as the activity had them
}

// Prepare fills in the key's sync, for the batch with the given Seq.
func (t *Turn) Prepare(s *allocation.Sync, seq int64) {
	a, b := t.a, t.b
	a.on(syncstate.Send)
	resets := t.resets()
	claims, readOnly := t.board()
	if readOnly {
		a.flight = flight{plan: claims[0].Plan, sent: t.now, claims: claims, readOnly: true}
		*s = allocation.Sync{Key: a.id, Tiers: a.flight.plan.tiers, Resets: resets, Passive: true, Look: true}
		return
	}
	if len(claims) == 0 && a.leftover.plan != nil {
		defer t.follow(b.plan)
		t.resumeLeftover()
	}
	*s = allocation.Sync{Key: a.id, Tiers: b.plan.tiers, Revision: b.view.Revision, Resets: resets}
	for _, c := range claims {
		if c.Purpose == Reset {
			s.Reset, s.ResetPeriod = true, c.Period
		} else if c.Spends() {
			s.Asks = append(s.Asks, allocation.Ask{Cost: c.Cost, Hold: c.Purpose == Hold})
		}
	}
	if a.leasing != nil {
		s.Lease = a.leasing.request(t, s.Asks)
	}
	a.flight = flight{
		plan: b.plan, sent: t.now, claims: claims, admitted: a.admitted, leasing: s.Lease.Life > 0, reset: s.Reset, period: s.ResetPeriod,
	}
	t.reportShare()
	a.nextSync = t.prepareOwn(s)
	s.Charges, a.flight.charged = a.outbox.Send(seq)
	if s.Moved = b.flags&moved != 0; s.Moved {
		s.Seen = t.view().Moved(b.approximate.rates.Tokens(), b.plan.OnOutage == policy.Open)
	} else if b.flags&unsure != 0 {
		s.Seen = nil
	}
	// A reset may have moved the key to a plan that no request has used.
	s.Passive = len(s.Asks) == 0 && (s.Reset || (!a.requested && s.Report <= 0 && s.Count <= 0))

	a.flight.requested, a.flight.restoring = a.requested, a.restoring
	a.requested, a.restoring, a.pressing, a.admitted = false, false, false, 0
}

// board takes the first claim for the sync, and all that have the same limits.
//
// A read must change nothing, least of all the plan that the ledger counts by, so it
// goes in a sync of its own unless the key's reports are under the same limits.
func (t *Turn) board() (claims []*Claim, readOnly bool) {
	a, b := t.a, t.b
	if a.claims = slices.DeleteFunc(a.claims, t.turnAway); len(a.claims) == 0 {
		return nil, false
	}
	first, unreported := a.claims[0], b.owes() || t.hasNews()
	same := first.Plan.sameLimits(b.plan)
	if !same && unreported && !first.yielded && (first.Purpose == Look || t.needsSyncBefore(first.Plan)) {
		first.yielded = true
		return a.takeClaims(func(c *Claim) bool { return c.Spends() && c.Plan.sameLimits(b.plan) }), false
	}
	if readOnly = first.Purpose == Look && (!same || (!unreported && b.flags&moved == 0 && (b.plan.estimates() || !b.bounded().exact))); !readOnly {
		t.follow(first.Plan)
	}
	return a.takeClaims(func(c *Claim) bool { return c.Plan.sameLimits(first.Plan) && (!readOnly || c.Purpose == Look) }), readOnly
}

// turnAway fails a claim that the key's ledger cannot serve, as when a stand-in has taken over
// since the claim was made. It reports whether it did.
func (t *Turn) turnAway(c *Claim) bool {
	if t.Serves(c) {
		return false
	}
	c.stage = unanswered
	c.Wake()
	return true
}

// takeClaims takes those claims out of the queue that can go together, in their order.
// A sync has room for one reset, which ends it.
func (a *activity) takeClaims(goes func(*Claim) bool) []*Claim {
	n := 0
	for i := 0; i < len(a.claims) && n < maxAsks && (n == 0 || a.claims[n-1].Purpose != Reset); i++ {
		if c := a.claims[i]; goes(c) {
			copy(a.claims[n+1:], a.claims[n:i])
			a.claims[n], c.stage = c, sent
			n++
		}
	}
	claims := a.claims[:n:n]
	if a.claims = a.claims[n:]; len(a.claims) == 0 {
		a.claims = nil
	}
	return claims
}

// giveUp takes back the sync in flight, if any, and puts its claims first in line again.
func (t *Turn) giveUp() {
	a := t.a
	if !a.state.InFlight() {
		return
	}
	f := &a.flight
	waiting := slices.DeleteFunc(f.claims, func(c *Claim) bool { return c.stage != sent })
	for _, c := range waiting {
		c.stage = queued
	}
	a.claims, f.claims = append(waiting, a.claims...), nil
	a.requested, a.restoring = a.requested || f.requested, a.restoring || f.restoring
	a.outbox.Lost()
	if f.leasing {
		a.leasing.Lost()
	}
	if f.counted != 0 { // which the driver sends again
		t.b.flags, f.counted = t.b.flags|unsure, 0
	}
	// A report may have arrived. But if the ledger is gone it likely has not, and one that comes
	// and goes would forgive a lump on each node each time.
	if place := t.place(); (place.Down || place.Epoch != t.b.epoch) && f.plan == t.b.plan {
		t.b.approximate.rates.Add(f.reported)
	}
	f.reported, f.admitted = 0, 0
}

// Stall tells the key that its sync, sent or not, will get no answer. Its claims fall
// back, and what it has to report waits for a Nudge.
func (t *Turn) Stall() {
	a := t.a
	t.giveUp()
	for _, c := range a.claims {
		c.stage = unanswered
		c.Wake()
	}
	a.claims = nil
	a.on(syncstate.Stall)
}

// Retry takes back a sync that got no answer, for another ledger or another way to the same.
// Its claims wait on.
func (t *Turn) Retry() {
	t.giveUp()
	t.a.on(syncstate.Stall)
	t.a.on(syncstate.Resume)
	t.a.hurry()
}
