package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/view"
)

// A Turn is exclusive use of a bucket at one instant. It ends with Unlock.
type Turn struct {
	b      *Bucket
	a      *activity // nil while the key is quiet
	table  *Table
	fleet  *Fleet
	now    micros
	gap    micros           // since the key's last turn
	closed *closure.Closure // what approximate.weigh found
}

// Lock starts a turn. It reports false, and holds nothing, if the bucket has
// been evicted.
func (t *Table) Lock(b *Bucket, now allocation.Micros, turn *Turn) bool {
	b.mu.Lock()
	return t.begin(b, now, turn)
}

// begin starts a turn on a bucket that is already locked.
func (t *Table) begin(b *Bucket, now micros, turn *Turn) bool {
	if b.flags&evicted != 0 {
		b.mu.Unlock()
		return false
	}
	// Callers read the clock before they lock, so they can arrive out of order.
	touched := b.view.Touched()
	now = max(now, touched)
	turn.b, turn.a, turn.table, turn.fleet, turn.gap = b, b.activity.Load(), t, t.fleet.Load(), now-touched
	if turn.a != nil && turn.a.gate.armed {
		turn.shutGate(now)
	}
	if turn.advance(now); b.epoch != turn.place().Epoch {
		turn.move()
	}
	return true
}

// Unlock ends the turn, and tells the agenda if the key needs it sooner than it knew.
func (t *Turn) Unlock() {
	if b := t.b; t.a == nil && (b.flags&(underReview|posted) != 0 || !b.owes()) {
		b.mu.Unlock()
		return
	}
	t.unlockAndPost()
}

// Bucket returns the bucket in hand.
func (t *Turn) Bucket() *Bucket { return t.b }

// Plan returns the plan of the key's last request.
func (t *Turn) Plan() *Plan { return t.b.plan }

// ID returns the key's name outside the process.
func (t *Turn) ID() allocation.KeyID { return t.activate().id }

func (t *Turn) view() view.Current {
	return view.Current{View: &t.b.view, Tiers: t.b.plan.tiers}
}

// interval returns how often the key syncs while it has something to say.
func (t *Turn) interval() micros {
	return max(t.b.plan.interval, 2*t.fleet.RoundTrip, allocation.Millisecond)
}

// follow puts the bucket under the plan of the request in hand. The key's use
// carries over; its lease and allowance were sized for other limits, and do not.
func (t *Turn) follow(p *Plan) {
	b, old := t.b, t.b.plan
	if !old.sameLimits(p) {
		t.convert(p)
	}
	if b.plan = p; old.TakesStandIn() != p.TakesStandIn() {
		b.epoch-- // so that it moves with its next turn, if it cannot now
		t.move()
	}
}

func (t *Turn) convert(p *Plan) {
	b, old := t.b, t.b.plan
	t.leavePlan(p)
	if s := b.share(); s != nil {
		s.Advance(t.view())
		s.Convert(old.tiers, p.tiers, t.activate().outbox.Add)
	}
	if a := b.away(); a != nil {
		view.Current{View: &a.view, Tiers: old.tiers}.Convert(p.tiers)
	}
	if l := t.leasing(); l != nil {
		l.Surrender()
	}
	if t.a != nil {
		t.a.trustUntil, t.a.rush = 0, 0
	}
	if b.extra() != nil {
		b.extra().pressure = pressure{}
	}
	t.view().Convert(p.tiers)
	b.plan, b.flags = p, b.flags|unsure
	b.enterMode()
	p.space.ledgerKnowsMore.Store(true)
	t.advance(t.now)
}
