package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/lease"
	"github.com/weir/weir/localbucket/internal/outbox"
	"github.com/weir/weir/localbucket/internal/view"
)

// A key's ledger can move: from Redis to a peer that stands in for it, from one peer to
// another, and back. The key's first sync in a new place brings its view along, and the
// record there rises to the highest view that it is shown.
//
// That is enough for rates. For a long tier, Redis must hear of every token once, whatever
// becomes of the stand-ins. So a stand-in's record only decides, and each node keeps its
// own account for Redis meanwhile.

// An away is that account.
type away struct {
	view   view.View     // Redis's last answer, plus what this node has spent since
	outbox outbox.Outbox // for Redis
	lease  lease.Lease   // from Redis, which waits for an account of it
}

func (b *Bucket) away() *away {
	if e := b.extra(); e != nil {
		return e.away
	}
	return nil
}

func (t *Turn) place() Place { return t.fleet.Places[t.b.prefix.Tag()] }

// cutOff reports whether the key has no ledger to turn to.
func (t *Turn) cutOff() bool { return t.fleet.Closing || !t.Reachable() }

// Reachable reports whether the key's ledger is answering. A rule that fails open or closed
// has none while a peer stands in.
func (t *Turn) Reachable() bool {
	p := t.place()
	return !p.Down && (!p.StandIn || t.b.plan.TakesStandIn())
}

// Serves reports whether a claim can have an answer. A stand-in knows enough to decide
// requests, but a read needs Redis's count, and a reset must reach it.
func (t *Turn) Serves(c *Claim) bool {
	p := t.place()
	return !p.Down && (!p.StandIn || (c.Plan.TakesStandIn() && c.Spends()))
}

// Place returns where the ledger of a tag is.
func (t *Table) Place(tag int) Place { return t.fleet.Load().Places[tag] }

// move follows the ledger to its present place. A sync that is on its way ends first.
func (t *Turn) move() {
	b, place := t.b, t.place()
	if t.a != nil && t.a.state.InFlight() {
		return
	}
	b.epoch = place.Epoch
	switch standIn := place.StandIn && b.plan.TakesStandIn(); {
	case standIn && b.away() == nil:
		t.leaveRedis()
	case !standIn && b.away() != nil:
		t.returnToRedis()
	case !standIn && (place.StandIn || !place.Peer):
		return
	default:
		t.changePeer()
	}
	b.flags |= moved
}

func (t *Turn) leaveRedis() {
	t.flush()
	account := &away{view: t.view().Clone(), lease: t.detachLease()}
	if t.a != nil {
		account.outbox, t.a.outbox = t.a.outbox, outbox.Outbox{}
	}
	t.b.withExtra().away = account
}

func (t *Turn) returnToRedis() {
	b, account := t.b, t.b.away()
	t.flush()
	if t.detachLease(); account.lease.Open() {
		t.startLeasing().Attach(account.lease)
	}
	if t.a != nil || !account.outbox.Empty() {
		t.activate().outbox = account.outbox
	}
	home := account.at(t)
	for i := range home.Tiers {
		if home.Tiers[i].Lasts() {
			t.view().SetState(i, home.State(i))
		}
	}
	b.view.Revision, b.extra().away = account.view.Revision, nil
}

// changePeer ends the lease, which a record does not take along to its next holder. What the
// node has spent of it goes as a charge: views merge by maximum, so only one node's would count.
func (t *Turn) changePeer() {
	if l := t.leasing(); l != nil && l.Unanswered() > 0 {
		t.a.outbox.Add(allocation.Charge{Tokens: l.Unanswered(), At: t.view().Now})
	}
	t.detachLease()
}

// detachLease ends the key's lease, if it has one, and returns it.
func (t *Turn) detachLease() lease.Lease {
	l := t.leasing()
	if l == nil {
		return lease.Lease{}
	}
	l.others, t.a.trustUntil = 0, 0
	t.a.holdUntil = l.ChargedBy() // a new lease's total would start at zero, and account for nothing
	return l.Detach()
}

// owes reports whether Redis has yet to hear something. a may be nil.
func (a *away) owes() bool { return a != nil && (!a.outbox.Empty() || a.lease.Open()) }

func (a *away) at(t *Turn) view.Current {
	v := view.Current{View: &a.view, Tiers: t.b.plan.tiers}
	v.Advance(t.now)
	return v
}

// record notes for Redis a cost, or a refund of one from an instant.
func (a *away) record(t *Turn, cost tokens, at micros) {
	if !t.b.plan.lasting {
		return
	}
	v := a.at(t)
	at = min(at, v.Now)
	v.Charge(cost, at)
	for i := range v.Tiers {
		if tier := &v.Tiers[i]; tier.Lasts() {
			a.outbox.Add(allocation.Charge{Tier: tier.ID(), Tokens: cost, At: tier.Coarsen(new(v.State(i)), at)})
		}
	}
}

// worthTelling reports whether a ledger that the key has moved to should see its view
// before any request comes.
func (t *Turn) worthTelling() bool {
	if t.b.flags&moved == 0 {
		return false
	}
	peer, v := t.place().Peer, t.view()
	for i := range v.Tiers {
		tier, used := &v.Tiers[i], v.Used(i)
		if (!tier.Lasts() && used > tier.Capacity/2) || (tier.Lasts() && peer && used > tier.Capacity/200) {
			return true
		}
	}
	return false
}

// Bequeath returns a sync with all that Redis has yet to hear of a key that is away from
// it, for a node that closes before Redis returns. It reports false if there is nothing.
func (t *Turn) Bequeath(seq int64) (allocation.Sync, bool) {
	if t.b.away() == nil && t.place().StandIn && t.unreported() { // its rule fails open
		t.leaveRedis()
	}
	a := t.b.away()
	if !a.owes() {
		return allocation.Sync{}, false
	}
	s := allocation.Sync{Key: t.ID(), Tiers: t.b.plan.tiers, Passive: true, Revision: a.view.Revision, Seen: a.at(t).Seen(0)}
	for i := range s.Tiers {
		if tier := &s.Tiers[i]; tier.IsBucket() || !tier.Lasts() {
			s.Seen[i] = allocation.State{} // a passive sync lowers no bucket
		}
	}
	if account := (allocation.LeaseRequest{Life: 1}); a.lease.Request(&account, nil, t.now) {
		s.Lease = account
	}
	s.Charges, _ = a.outbox.Send(seq)
	a.outbox, a.lease = outbox.Outbox{}, lease.Lease{}
	return s, true
}
