package journal

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

// A reader is a replica's exchanges with its journal. Calls of the methods in this file
// must not overlap.
type reader struct {
	cursor allocation.Cursor
	more   bool   // there is more to read or to write in this round
	readAt micros // when it last reached the journal's end
	budget int    // of entries that may still be given back in this round

	loaded atomic.Bool

	orders  []order
	serving bool // the first order's write has gone

	// reading counts the times that the journal has been read from its start, and
	// rereading is set during one. Entries that do not turn up were lost if restore is
	// set, and otherwise removed. The first is guarded by the replica's lock.
	reading            uint32
	rereading, restore bool
}

// An order is an operator's wish to have the replica up to date, after any writes.
type order struct {
	writes []entry
	done   func(error)
	err    error
}

// Update stores some entries, or none, and then reads the journal to its end. done is
// called once, with nil if both the ledger and the replica have the change. It must not block.
func (r *Replica) Update(done func(error), writes ...allocation.Entry) {
	r.orders = append(r.orders, order{writes: writes, done: done})
}

// Allow sets how many entries that the ledger lacks may go to it before the next poll.
func (r *Replica) Allow(entries int) { r.budget = entries }

// Loaded reports whether the replica has ever read its journal to the end.
func (r *Replica) Loaded() bool { return r.loaded.Load() }

// Journal implements Follower.
func (r *Replica) Journal() *allocation.Journal { return &r.journal }

// Urgent implements Follower.
func (r *Replica) Urgent() bool { return r.more || len(r.orders) > 0 }

// Next implements Follower.
func (r *Replica) Next(allocation.Micros) allocation.JournalSync {
	s := allocation.JournalSync{Journal: r.journal, After: r.cursor, Limit: PageSize}
	if len(r.orders) > 0 && !r.serving {
		s.Writes, r.serving = r.orders[0].writes, true
	} else if !r.rereading {
		s.Writes = r.someUnsent(min(r.budget, maxWrites))
		r.budget -= len(s.Writes)
	}
	return s
}

func (r *Replica) markUnsent(h *held) {
	if len(r.unsent) > 2*len(r.entries) {
		r.unsent = slices.DeleteFunc(r.unsent, func(h *held) bool { return !h.unsent })
	}
	if !h.unsent {
		h.unsent, r.unsent = true, append(r.unsent, h)
	}
}

// someUnsent chooses at random, so that nodes which restore a journal share the work.
func (r *Replica) someUnsent(n int) (writes []entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(writes) < min(n, len(r.unsent)) {
		rest := r.unsent[len(writes):]
		i, last := r.random.IntN(len(rest)), len(rest)-1
		if h := rest[i]; h.unsent {
			rest[0], rest[i], writes = h, rest[0], append(writes, h.entry)
		} else {
			rest[i], rest[last], r.unsent = rest[last], nil, r.unsent[:len(r.unsent)-1]
		}
	}
	return writes
}

// Complete implements Follower.
func (r *Replica) Complete(s *allocation.JournalSync, page *allocation.Page, now allocation.Micros) {
	r.mu.Lock()
	r.takePage(s, page, now)
	r.mu.Unlock()
	if r.serving && page.Refused > 0 {
		r.orders[0].err = ErrFull
	}
	if r.more {
		return
	}
	if r.serving {
		r.orders[0].done(r.orders[0].err)
		r.orders, r.serving = slices.Delete(r.orders, 0, 1), false
	}
	r.more = r.budget > 0 && len(s.Writes) == maxWrites
}

func (r *Replica) takePage(s *allocation.JournalSync, page *allocation.Page, now micros) {
	r.cursor, r.more = page.Next, page.More
	switch {
	case lost(s, page):
		r.reading, r.rereading, r.restore = r.reading+1, true, true
	case !r.rereading && r.Loaded() && now-r.readAt > r.journal.Keep/2:
		// The ledger forgets a removal after Keep, so a replica that has been away may never
		// hear of it. That can only be judged now that the ledger is known to have lost nothing.
		r.reading, r.rereading, r.restore = r.reading+1, true, false
		r.cursor.Seq, r.more = 0, true
	}
	for _, e := range s.Writes {
		r.confirm(e)
	}
	for _, e := range page.Entries {
		r.merge(e, now)
		r.confirm(e)
	}
	if !r.more {
		r.endRereading()
		r.readAt = now
		r.loaded.Store(true)
	}
}

// confirm notes that the ledger has an entry.
func (r *Replica) confirm(e entry) {
	if h := r.entries[e.ID]; h != nil && h.At == e.At {
		h.reading, h.unsent = r.reading, false
	}
}

func (r *Replica) endRereading() {
	if !r.rereading {
		return
	}
	r.rereading = false
	for _, h := range slices.AppendSeq(slices.Collect(r.inForce.All), r.ended.All) {
		switch {
		case h.reading == r.reading || h.unsent:
		case r.restore:
			r.markUnsent(h)
		default:
			if r.forget(h); h.inForce {
				r.notify(Event{Change: Removed, Entry: h.entry})
			}
		}
	}
}

// Fail implements Follower.
func (r *Replica) Fail() {
	for _, o := range r.orders {
		o.done(ErrUnanswered)
	}
	r.orders, r.serving, r.more = nil, false, false
}
