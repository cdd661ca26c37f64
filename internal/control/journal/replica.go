package journal

import (
	"container/heap"
	"sync"
	"time"

	"github.com/weir/weir/allocation"
)

// early is how long before its Until an entry ends here, so that a client that waits
// until then does not race the timer.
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
	Entry  Entry
	// Replaced is the entry that was in force until this one Started, or else zero.
	Replaced Entry
}

// A Replica is a node's copy of a journal. Its entries end on time without Redis, and
// it gives back those that Redis loses. It is safe for concurrent use.
type Replica struct {
	journal Journal
	store   *Store // nil for a node without Redis
	clock   *Clock
	notify  func(Event)

	// turn is held during an exchange with Redis, and guards the reader. Take it before mu.
	turn chan struct{}
	reader

	mu      sync.Mutex // guards the rest, and is held during notify
	entries map[[16]byte]*held
	inForce queue // by when they end
	ended   queue // by when they are forgotten
	unsent  map[[16]byte]struct{}
	timer   *time.Timer
	closed  bool
}

// held is an entry in one of the two queues.
type held struct {
	Entry
	due     allocation.Micros // when it leaves its queue, on the node's clock
	index   int32
	inForce bool
}

// NewReplica returns an empty copy. notify hears of one change at a time, and must not call the replica.
func NewReplica(j Journal, store *Store, clock *Clock, notify func(Event)) *Replica {
	return &Replica{
		journal: j, store: store, clock: clock, notify: notify, turn: make(chan struct{}, 1),
		entries: map[[16]byte]*held{}, unsent: map[[16]byte]struct{}{},
	}
}

// Close stops the timer.
func (r *Replica) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; r.timer != nil {
		r.timer.Stop()
	}
}

// Get returns the entry of an ID, which may have ended, or else the zero Entry.
func (r *Replica) Get(id [16]byte) (_ Entry, inForce bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.entries[id]; h != nil {
		return h.Entry, h.inForce
	}
	return Entry{}, false
}

// Len returns the number of entries in force.
func (r *Replica) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.inForce)
}

// InForce returns the entries in force, in no order.
func (r *Replica) InForce() []Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := make([]Entry, len(r.inForce))
	for i, h := range r.inForce {
		entries[i] = h.Entry
	}
	return entries
}

// Offer puts a dated entry in force here at once, and leaves it to Sync to tell Redis.
// It reports false if the replica has a later one.
func (r *Replica) Offer(e Entry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.merge(e)
	if taken && r.store != nil {
		r.unsent[e.ID] = struct{}{}
	}
	return taken
}

// merge takes an entry unless the replica's own is as late. The caller holds mu.
func (r *Replica) merge(e Entry) (taken bool) {
	old := r.entries[e.ID]
	if old != nil && old.At >= e.At {
		return false
	}
	var replaced Entry
	if old != nil && old.inForce {
		replaced = old.Entry
	}
	if old != nil {
		r.forget(old)
	} else if r.journal.Evict && len(r.entries) >= r.journal.Capacity {
		r.evict()
	}
	h := &held{Entry: e, due: r.clock.ToLocal(e.Until) - early}
	r.entries[e.ID] = h
	if h.inForce = e.Until > e.At && h.due > r.clock.Local(); h.inForce {
		heap.Push(&r.inForce, h)
		r.notify(Event{Started, e, replaced})
	} else {
		r.retire(h)
		if old != nil && old.inForce {
			r.notify(Event{Change: Removed, Entry: old.Entry})
		}
	}
	if h.index == 0 {
		r.arm()
	}
	return true
}

func (r *Replica) retire(h *held) {
	h.inForce, h.due = false, h.due+allocation.ToMicros(r.journal.Keep)
	heap.Push(&r.ended, h)
}

func (r *Replica) forget(h *held) {
	if h.inForce {
		heap.Remove(&r.inForce, int(h.index))
	} else {
		heap.Remove(&r.ended, int(h.index))
	}
	delete(r.entries, h.ID)
	delete(r.unsent, h.ID)
}

// evict forgets the first entry to end, as the script does.
func (r *Replica) evict() {
	if len(r.ended) > 0 {
		r.forget(r.ended[0])
		return
	}
	first := r.inForce[0]
	r.forget(first)
	r.notify(Event{Change: Evicted, Entry: first.Entry})
}

func (r *Replica) arm() {
	next := min(r.inForce.due(), r.ended.due())
	switch wait := (next - r.clock.Local()).Duration(); {
	case r.closed || next == Forever:
	case r.timer == nil:
		r.timer = time.AfterFunc(wait, r.expire)
	default:
		r.timer.Reset(wait)
	}
}

func (r *Replica) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Local()
	for r.inForce.due() <= now {
		h := r.inForce[0]
		heap.Pop(&r.inForce)
		r.retire(h)
		r.notify(Event{Change: Expired, Entry: h.Entry})
	}
	for r.ended.due() <= now {
		r.forget(r.ended[0])
	}
	r.arm()
}

// A queue is a heap, with the first that is due on top.
type queue []*held

func (q queue) due() allocation.Micros {
	if len(q) == 0 {
		return Forever
	}
	return q[0].due
}

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].due < q[j].due }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = int32(i), int32(j)
}

func (q *queue) Push(x any) {
	h := x.(*held)
	h.index, *q = int32(len(*q)), append(*q, h)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	h := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return h
}
