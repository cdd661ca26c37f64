package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/outbox"
	"github.com/weir/weir/localbucket/internal/syncstate"
)

// An activity holds a busy key's gate and its syncWork. A quiet key has none, which keeps
// it small. Activities are reused from key to key.
type activity struct {
	gate gate // read without the lock, and so never cleared
	syncWork
}

// syncWork holds a key's waiting requests and unsent reports. The bucket's lock guards it.
// The fields that each request touches come first, to share cache lines.
type syncWork struct {
	state     syncstate.State
	requested bool // a request has come since the last sync
	denied    bool // and one was denied
	pressing  bool // its next report cannot wait for others
	restoring bool // the ledger is to be checked against the view

	nextSync  micros
	keepUntil micros // when the activity may end, as far as requests go
	alarm     micros // the earliest that the agenda has for the key

	// An approximate key has admitted so much since its last sync, and since its last second without a request.
	admitted, rush tokens
	cost           tokens // of the request that brought on its last report

	claims     []*Claim // waiting for a sync
	leasing    *leasing // nil for an approximate key
	trustUntil micros   // until when the last answer may deny requests
	holdUntil  micros   // when the activity may end, as far as a lease that was written off goes
	retry      retry

	id       allocation.KeyID
	leftover leftover
	outbox   outbox.Outbox
	flight   flight
}

// A retry is the last denial's word that a cost would fit at some instant.
type retry struct {
	at   micros
	cost tokens
}

// kept reports whether a request may be the client that was last denied, back
// at the time it was told. Pacing does not turn that one away again.
func (r retry) kept(cost tokens, now micros) bool { return cost <= r.cost && now >= r.at }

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
	t.a.syncWork = syncWork{id: allocation.NewKeyID(b.plan.space.name, b.key.String()), nextSync: t.now, keepUntil: t.now, alarm: never}
	if b.plan.estimates() {
		t.a.nextSync += answerLife
	}
	b.activity.Store(t.a)
}

func (t *Turn) endActivity() {
	t.b.activity.Store(nil)
	t.a.syncWork = syncWork{}
	t.table.activities.Put(t.a)
	t.a = nil
}

// offer counts requests, admitted or not, if the key has an activity to count them in.
func (t *Turn) offer(requests int64, cost tokens) {
	a := t.a
	if a == nil {
		return
	}
	a.requested, a.keepUntil = true, t.now+max(answerLife, t.b.plan.interval)
	if !t.b.plan.estimates() {
		t.startLeasing().offer(t, requests, cost)
	}
}
