package localbucket

import (
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/allocation"
)

// A Bucket is one node's state for one rule and key. A million quiet keys
// matter, so it is kept to 128 bytes, and what only a key in touch with the
// ledger needs is in its activity.
type Bucket struct {
	mu       sync.Mutex
	activity atomic.Pointer[activity] // written under mu
	plan     *Plan
	touched  micros // the instant to which the view and the allowance are advanced

	allowance float64
	owed      uint32 // spent from the allowance, and neither reported nor paid back
	flags     flags
	streak    uint8 // decisions in quick succession

	// The view: the ledger's last answer, plus what this node has spent since.
	clock    micros // the ledger's clock less the node's
	first    allocation.State
	rest     *[]allocation.State
	revision micros

	key  string
	next *Bucket // in the agenda's inbox
}

// newBucket returns a bucket with its own copy of the key, since the caller's may
// be a slice of a whole request. A key of usual length shares the bucket's
// allocation, so that comparing it brings the bucket into the cache as well.
func newBucket(key string) *Bucket {
	switch {
	case len(key) <= 16:
		return withText[[16]byte](key)
	case len(key) <= 32:
		return withText[[32]byte](key)
	case len(key) <= 48:
		return withText[[48]byte](key)
	default:
		return &Bucket{key: strings.Clone(key)}
	}
}

func withText[Text [16]byte | [32]byte | [48]byte](key string) *Bucket {
	both := new(struct {
		text Text
		Bucket
	})
	text := (*byte)(unsafe.Pointer(&both.text))
	copy(unsafe.Slice(text, len(both.text)), key)
	both.key = unsafe.String(text, len(key))
	return &both.Bucket
}

type flags uint8

const (
	evicted     flags = 1 << iota
	posted            // in the agenda's inbox
	underReview       // in the agenda's list of allowances to check
	paidBack          // the allowance has been whole since the last review
	replanned         // the view was carried over from another plan
)

// activity is the state of a key that is busy, or has business with the ledger.
type activity struct {
	gate gate

	id     allocation.KeyID
	lease  lease
	share  *share
	demand allocation.Demand

	others     tokens // what other nodes held, at the last answer
	trustUntil micros // until when that answer may deny requests
	promise    promise

	claims  []*Claim            // waiting for a sync
	charges []allocation.Charge // not yet acknowledged
	flight  flight

	lastUsed micros
	nextSync micros
	timer    micros // the earliest alarm that the agenda has for it
	urgent   bool   // sync now
	restless bool   // sync at nextSync, even with nothing to report
	enqueued bool   // a sync is queued or on its way
	stalled  bool   // the last sync was due while the ledger was out of reach

	tally Tally
}

// A Tally counts a key's requests since they were last handed on.
type Tally struct {
	Allowed, Denied int64
	offered         tokens
}

// A Turn is exclusive use of a bucket at one instant. It ends with Unlock.
type Turn struct {
	b      *Bucket
	a      *activity // nil while the key is quiet
	table  *Table
	fleet  *Fleet
	now    micros
	recent bool // the key has just been used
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
	now = max(now, b.touched)
	*turn = Turn{b: b, a: b.activity.Load(), table: t, fleet: t.fleet.Load(), recent: now-b.touched < hotGap}
	if turn.a != nil && turn.a.gate.armed {
		turn.collect(now)
	}
	turn.advance(now)
	return true
}

// Unlock ends the turn, and tells the agenda if the key needs it sooner than it knew.
func (t *Turn) Unlock() {
	due := never
	if t.a != nil {
		if due = t.due(); due >= t.a.timer {
			due = never
		}
	}
	if t.b.owed > 0 && t.b.flags&(underReview|posted) == 0 {
		due = min(due, t.now+reviewAfter)
	}
	if due != never && t.b.flags&posted == 0 {
		t.b.flags |= posted
		t.table.agenda.post(t.b)
	}
	t.b.mu.Unlock()
	if due != never {
		t.table.wakeBy(due)
	}
}

// Bucket returns the bucket in hand.
func (t *Turn) Bucket() *Bucket { return t.b }

// ID returns the key's name outside the process.
func (t *Turn) ID() allocation.KeyID { return t.activate().id }

func (t *Turn) activate() *activity {
	if t.a == nil {
		t.a = &activity{
			id:       allocation.NewKeyID(t.b.plan.space.name, t.b.key),
			demand:   allocation.NewDemand(t.now),
			lastUsed: t.now,
			nextSync: t.now,
			timer:    never,
		}
		t.b.activity.Store(t.a)
	}
	return t.a
}

func (t *Turn) advance(now micros) {
	b := t.b
	t.now = now
	t.refillAllowance()
	windowEnded := false
	for i := range b.plan.tiers {
		tier, view := &b.plan.tiers[i], b.view(i)
		windowEnded = windowEnded || (tier.HasEdges() && now+b.clock >= view.At)
		tier.Advance(view, now+b.clock)
	}
	if b.owed > 0 {
		t.forgive()
	}
	if b.owed > 0 && windowEnded {
		t.dateAllowance()
	}
	b.touched = now
}

// interval returns how often the key syncs while it has something to say.
func (t *Turn) interval() micros {
	return max(t.b.plan.interval, 2*t.fleet.RoundTrip, allocation.Millisecond)
}

// follow puts the bucket under the plan of the request in hand. The key's use
// carries over; its lease and allowance were sized for other limits, and do not.
func (t *Turn) follow(p *Plan) {
	b, old := t.b, t.b.plan
	if old.sameLimits(p) {
		b.plan = p
		return
	}
	views := make([]allocation.State, len(p.tiers))
	for i := range p.tiers {
		if j := old.tierLike(&p.tiers[i]); j >= 0 {
			views[i] = *b.view(j)
		}
	}
	t.reportAllowance()
	if a := t.a; a != nil {
		t.reportShare()
		a.share.follow(old, p)
		a.lease.surrender()
		a.trustUntil = 0
	}
	b.plan, b.allowance, b.flags = p, 0, b.flags|replanned
	b.setView(views)
	t.advance(t.now)
}

// count notes requests for the demand estimate and the tally.
func (t *Turn) count(allowed, denied int64, cost tokens) {
	if a := t.a; a != nil {
		a.tally.Allowed, a.tally.Denied = a.tally.Allowed+allowed, a.tally.Denied+denied
		a.offer(allowed+denied, cost, t.now)
	}
}

func (a *activity) offer(requests int64, cost tokens, now micros) {
	a.demand.Add(requests, cost)
	a.tally.offered = min(a.tally.offered+cost, maxOffered)
	a.lastUsed = now
	// A paced lease was sized for less, and would deny the difference all interval.
	a.urgent = a.urgent || (a.lease.paced(now) && !a.enqueued && a.demand.Surging())
}

// maxOffered keeps a flood of the largest costs from overflowing a tally.
const maxOffered = 1 << 60

// flushTally hands on the counts of a key that has been denied.
func (t *Turn) flushTally() {
	if tally := t.a.tally; tally.Denied > 0 && t.table.hooks.Offender != nil {
		t.table.hooks.Offender(t.b.plan.space.name, t.b.key, tally)
		t.a.tally.Allowed = 0
	}
	t.a.tally.Denied, t.a.tally.offered = 0, 0
}
