package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/lease"
	"github.com/weir/weir/localbucket/internal/outbox"
	"github.com/weir/weir/localbucket/internal/syncstate"
)

// An activity is what a key has while it is busy, or has business with the ledger.
// Activities are reused from key to key.
type activity struct {
	gate gate // read without the lock, and so never cleared
	business
}

// business is the part of an activity that is guarded by the bucket's lock.
type business struct {
	id     allocation.KeyID
	lease  lease.Lease
	demand allocation.Demand
	tally  Tally

	others     tokens // what other nodes held, at the last answer
	trustUntil micros // until when that answer may deny requests
	overload   overload
	retry      retry
	// servedUntil is how far what the key has borrowed here would go at its own rate.
	servedUntil micros

	state  syncstate.State
	claims []*Claim // waiting for a sync
	outbox outbox.Outbox
	flight flight

	nextSync  micros
	keepUntil micros // when the activity may end
	alarm     micros // the earliest that the agenda has for the key
	requested bool   // a request has come since the last sync
	tentative bool   // the last claim that fell back was Tentative
	restoring bool   // the ledger is to be checked against the view
}

// An overload is a stretch in which the key's leases were paced, but for short breaks.
type overload struct{ first, last micros }

// A retry is the last denial's word that a cost would fit at some instant.
type retry struct {
	at   micros
	cost tokens
}

// A Tally counts a key's requests since they were last handed on.
type Tally struct {
	Allowed, Denied int64
	offered         tokens
	guaranteed      tokens // of those offered
}

// maxOffered keeps a flood of the largest costs from overflowing a tally.
const maxOffered = 1 << 60

func (a *activity) on(event syncstate.Event) { a.state = a.state.After(event) }

// hurry has the key sync as soon as it can.
func (a *activity) hurry() { a.on(syncstate.Hurry) }

// activate returns the key's activity, which it starts if need be.
func (t *Turn) activate() *activity {
	if t.a == nil {
		t.startActivity()
	}
	return t.a
}

func (t *Turn) startActivity() {
	b := t.b
	t.a = t.table.activities.Get().(*activity)
	t.a.business = business{
		id: allocation.NewKeyID(b.plan.space.name, b.key), demand: allocation.NewDemand(t.now),
		overload: overload{last: -never / 2}, nextSync: t.now, keepUntil: t.now, alarm: never,
	}
	if b.plan.method == estimating {
		t.a.nextSync += answerLife
	}
	b.activity.Store(t.a)
}

func (t *Turn) endActivity() {
	t.flushTally()
	t.b.activity.Store(nil)
	t.a.business = business{}
	t.table.activities.Put(t.a)
	t.a, t.b.streak = nil, 0
}

// offer counts requests, admitted or not, as demand.
func (t *Turn) offer(requests int64, cost tokens) {
	a := t.a
	a.demand.Add(requests, cost)
	a.tally.offered = min(a.tally.offered+cost, maxOffered)
	a.requested, a.keepUntil = true, t.now+max(answerLife, t.b.plan.interval)
	// A paced lease was sized for less, and would deny the difference until its end.
	if a.lease.Paced(t.now) && !a.state.Underway() && a.demand.Surging() {
		a.hurry()
	}
}

// record counts decided requests, if the key has an activity to count them in.
func (t *Turn) record(allowed, denied int64, cost tokens) {
	if a := t.a; a != nil {
		a.tally.Allowed, a.tally.Denied = a.tally.Allowed+allowed, a.tally.Denied+denied
		t.offer(allowed+denied, cost)
	}
}

func (t *Turn) flushTally() { t.a.tally = Tally{} }
