package journal

import (
	"math/rand/v2"
	"sync"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/deadline"
	"github.com/weir/weir/internal/engine/link"
)

// early is how long before its Until an entry ends here, so that a client that waits
// until then does not race its end.
const early = allocation.Millisecond

// A Change is what became of an entry in a Replica.
type Change uint8

// The changes.
const (
	// Started puts an entry in force, in place of any with its ID.
	Started Change = iota
	// Removed ends it early, and Expired on time.
	Removed
	Expired
	// Evicted ends it to make room.
	Evicted
)

// An Event is a change to an entry.
type Event struct {
	Change Change
	Entry  allocation.Entry
	// Replaced is the entry that was in force until this one Started, or else zero.
	Replaced allocation.Entry
}

// A Replica is a node's copy of a journal. Its entries end on time without the ledger,
// and it gives back those that the ledger loses. The methods in this file are safe for
// concurrent use.
type Replica struct {
	journal allocation.Journal
	clock   *link.Clock
	notify  func(Event)
	reader

	mu      sync.Mutex // guards the rest, and is held during notify
	entries map[allocation.EntryID]*held
	inForce deadline.Queue[micros, *held] // by when they end
	ended   deadline.Queue[micros, *held] // by when they are forgotten
	unsent  []*held                       // with some that no longer are
	random  *rand.Rand
}

type held struct {
	entry
	timer           deadline.Timer[micros, *held] // on the node's clock
	reading         uint32                        // in which the ledger last showed it
	inForce, unsent bool
}

// NewReplica returns an empty copy. notify hears of one change at a time, and must not
// call the replica. Nodes need different seeds.
func NewReplica(j allocation.Journal, clock *link.Clock, seed uint64, notify func(Event)) *Replica {
	return &Replica{journal: j, clock: clock, notify: notify, entries: map[allocation.EntryID]*held{}, random: rand.New(rand.NewPCG(seed, 0))}
}

// Get returns the entry of an ID, which may have ended, or else the zero Entry.
func (r *Replica) Get(id allocation.EntryID) (_ allocation.Entry, inForce bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.entries[id]; h != nil {
		return h.entry, h.inForce
	}
	return entry{}, false
}

// Len returns the number of entries in force.
func (r *Replica) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inForce.Len()
}

// InForce returns the entries in force, in no order.
func (r *Replica) InForce() []allocation.Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := make([]entry, 0, r.inForce.Len())
	for h := range r.inForce.All {
		entries = append(entries, h.entry)
	}
	return entries
}

// Offer puts a dated entry in force here at once, and leaves it to a later poll to tell
// the ledger. It reports false if the replica has a later entry of that ID.
func (r *Replica) Offer(e allocation.Entry, now allocation.Micros) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.merge(e, now)
	if h != nil {
		r.markUnsent(h)
	}
	return h != nil
}

// Expire ends the entries that are due, and returns when the next is.
func (r *Replica) Expire(now allocation.Micros) (next allocation.Micros) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.inForce.Next() <= now {
		h := r.inForce.Pop()
		r.retire(h, h.timer.At())
		r.notify(Event{Change: Expired, Entry: h.entry})
	}
	for r.ended.Next() <= now {
		r.forget(r.ended.Pop())
	}
	return min(r.inForce.Next(), r.ended.Next())
}

// merge takes an entry, or returns nil if the replica's own is as late. The caller holds mu.
func (r *Replica) merge(e entry, now micros) *held {
	var replaced entry
	switch old := r.entries[e.ID]; {
	case old != nil && old.At >= e.At:
		return nil
	case old != nil:
		if r.forget(old); old.inForce {
			replaced = old.entry
		}
	case r.journal.Evict && len(r.entries) >= r.journal.Capacity:
		r.evict()
	}
	h, end := &held{entry: e, reading: r.reading}, e.Until-r.clock.Ahead()-early
	h.timer.Value, r.entries[e.ID] = h, h
	if h.inForce = e.Until > e.At && end > now; h.inForce {
		r.inForce.Set(&h.timer, end)
		r.notify(Event{Started, e, replaced})
	} else if r.retire(h, end); replaced.At != 0 {
		r.notify(Event{Change: Removed, Entry: replaced})
	}
	return h
}

func (r *Replica) retire(h *held, end micros) {
	h.inForce = false
	r.ended.Set(&h.timer, end+r.journal.Keep)
}

func (r *Replica) forget(h *held) {
	if h.unsent = false; h.inForce {
		r.inForce.Stop(&h.timer)
	} else {
		r.ended.Stop(&h.timer)
	}
	delete(r.entries, h.ID)
}

// evict forgets the first entry to end, as the ledger does.
func (r *Replica) evict() {
	if r.ended.Len() > 0 {
		r.forget(r.ended.Pop())
		return
	}
	first := r.inForce.Pop()
	r.forget(first)
	r.notify(Event{Change: Evicted, Entry: first.entry})
}
