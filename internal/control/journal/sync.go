package journal

import (
	"context"
	"errors"

	"github.com/weir/weir/allocation"
)

// maxWrites keeps a script call to a few milliseconds of Redis's time.
const maxWrites = 128

// ErrFull is the error of a write to a journal that is at its capacity.
var ErrFull = errors.New("the journal is full")

// A reader is a replica's place in its journal.
type reader struct {
	cursor Cursor
	// upToDate says that the last page was the last there was, at readAt on the node's clock.
	upToDate bool
	readAt   allocation.Micros
	// unseen is not nil while the journal is read again from its start. It has the entries that
	// have not turned up yet. Those left at the end were lost if restore is set, and else removed.
	unseen  map[[16]byte]struct{}
	restore bool
}

func (r *Replica) takeTurn(ctx context.Context) error {
	select {
	case r.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Replica) endTurn() { <-r.turn }

// Write stores an entry that lasts for a time, or Forever. A time of zero ends any entry with
// its ID. When Write returns nil, both Redis and this replica have the change.
func (r *Replica) Write(ctx context.Context, id [16]byte, lasts allocation.Micros, body string) error {
	if r.store == nil {
		return r.writeHere(id, lasts, body)
	}
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	defer r.endTurn()
	return r.exchange(ctx, Entry{ID: id, Until: lasts, Body: body})
}

// writeHere does as the script would.
func (r *Replica) writeHere(id [16]byte, lasts allocation.Micros, body string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	e := Entry{ID: id, At: now, Until: min(now+lasts, Forever), Body: body}
	if old := r.entries[id]; old != nil {
		e.At = max(now, old.At+1)
	} else if len(r.entries) >= r.journal.Capacity && !r.journal.Evict {
		return ErrFull
	}
	r.merge(e)
	return nil
}

// Refresh reads what has changed.
func (r *Replica) Refresh(ctx context.Context) error {
	if r.store == nil {
		return nil
	}
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	defer r.endTurn()
	return r.exchange(ctx)
}

// Sync reads what has changed, unless the replica is at the head that Store.Heads gave. It
// then sends up to budget of the entries that Redis lacks.
func (r *Replica) Sync(ctx context.Context, head Cursor, budget int) error {
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	defer r.endTurn()
	if r.upToDate && r.cursor == head {
		r.readAt = r.clock.Local()
	} else if err := r.exchange(ctx); err != nil {
		return err
	}
	for ; budget > 0; budget -= maxWrites {
		writes := r.someUnsent(min(budget, maxWrites))
		if len(writes) == 0 {
			break
		}
		if err := r.exchange(ctx, writes...); err != nil {
			return err
		}
	}
	return nil
}

// someUnsent chooses at random, so that nodes which restore a journal share the work.
func (r *Replica) someUnsent(n int) (writes []Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.unsent {
		if writes = append(writes, r.entries[id].Entry); len(writes) == n {
			break
		}
	}
	return writes
}

// exchange writes, and reads to the journal's end. The caller has the turn.
func (r *Replica) exchange(ctx context.Context, writes ...Entry) error {
	// Redis forgets a removal after Keep, so a replica that has been away may never hear of it.
	if r.unseen == nil && r.readAt > 0 && r.clock.Local()-r.readAt > allocation.ToMicros(r.journal.Keep/2) {
		r.cursor.seq = 0
		r.reread(false)
	}
	var full error
	for r.upToDate = false; !r.upToDate; writes = nil {
		page, err := r.store.Exchange(ctx, r.journal, r.cursor, writes...)
		if err != nil {
			return err
		}
		r.markSent(writes)
		if page.Lost {
			r.reread(true)
		}
		if page.Refused > 0 {
			full = ErrFull
		}
		for _, e := range page.Entries {
			r.receive(e)
		}
		r.cursor, r.upToDate = page.Next, !page.More
	}
	r.endRereading()
	r.readAt = r.clock.Local()
	return full
}

func (r *Replica) markSent(writes []Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range writes {
		if h := r.entries[e.ID]; h != nil && h.At == e.At {
			delete(r.unsent, e.ID)
		}
	}
}

func (r *Replica) receive(e Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.entries[e.ID]; h == nil || h.At <= e.At {
		delete(r.unseen, e.ID)
		delete(r.unsent, e.ID)
		r.merge(e)
	}
}

func (r *Replica) reread(restore bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unseen, r.restore = make(map[[16]byte]struct{}, len(r.entries)), restore
	for id := range r.entries {
		r.unseen[id] = struct{}{}
	}
}

func (r *Replica) endRereading() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.unseen {
		_, unsent := r.unsent[id]
		switch h := r.entries[id]; {
		case h == nil || unsent:
		case r.restore:
			r.unsent[id] = struct{}{}
		default:
			if r.forget(h); h.inForce {
				r.notify(Event{Change: Removed, Entry: h.Entry})
			}
		}
	}
	r.unseen = nil
}
