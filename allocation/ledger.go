package allocation

import (
	"slices"

	"github.com/weir/weir/policy"
)

// evictionSample is how many records compete to be dropped from a full Ledger.
const evictionSample = 16

// A Ledger is the fleet's accounts in memory: in a node that has no Redis or stands
// in for it, and in the simulator. The zero value is empty and unbounded.
type Ledger struct {
	// MaxRecords, if positive, bounds the records. A new key then displaces one
	// that is under half used, or else is taken to have nothing left.
	MaxRecords int
	// Shards, if set, has the ledger stand for a Cluster, whose primaries each keep their own receipts.
	Shards *Shards

	records  map[KeyID]*stored
	order    []KeyID // the records' keys, for sweeping
	hand     int
	roster   roster
	slots    slotBook
	journals journals
	receipts receipts
	tx       transaction

	displaced map[string]tally // by rule: the latest end and keep of those that made way
}

type stored struct {
	record
	expires Micros
}

// Apply runs a batch atomically at the instant now.
func (l *Ledger) Apply(b *Batch, now Micros) Reply {
	reply := Reply{
		Now: now, Results: make([]Result, len(b.Syncs)), Grants: make([]SlotGrant, len(b.Slots)), Pages: make([]Page, len(b.Journals)),
	}
	if b.Heartbeat != nil {
		reply.Membership = l.roster.beat(b.Node, b.Seq, b.Heartbeat, now)
	}
	l.tx.repeated = b.Receipt != 0 && !l.receipts.take(b, l.Shards, now)
	for i := range b.Syncs {
		reply.Results[i] = l.sync(b, &b.Syncs[i], now)
	}
	l.slots.sweep(now)
	for i := range b.Slots {
		reply.Grants[i] = l.slots.apply(slotHolder{node: b.Node, seq: b.Seq, written: now}, &b.Slots[i])
	}
	for i := range b.Journals {
		reply.Pages[i] = l.journals.sync(&b.Journals[i], now)
	}
	l.sweep(now, 2*len(b.Syncs)+evictionSample)
	return reply
}

// Len returns the number of keys with a record of tokens, some of which may have expired.
func (l *Ledger) Len() int { return len(l.records) }

// SlotsLen is Len for slots.
func (l *Ledger) SlotsLen() int { return len(l.slots.records) }

func (l *Ledger) sync(b *Batch, s *Sync, now Micros) Result {
	tx, slot := &l.tx, l.records[s.Key]
	if slot != nil && now < slot.expires {
		tx.copyFrom(&slot.record)
	} else {
		tx.copyFrom(&record{})
	}
	tx.sync, tx.node, tx.now, tx.changed = s, b.Node, now, false
	if slot == nil && !s.Look && !l.makeRoom(now) {
		tx.catchUp()
		for i := range s.Tiers {
			tx.charge(s.Tiers[i].ID(), s.Tiers[i].Capacity, now)
		}
		raised := len(tx.crossings)
		result := tx.apply(b.Seq)
		result.Full, tx.crossings = true, tx.crossings[:raised]
		return result
	}
	result := tx.apply(b.Seq)
	if tx.changed {
		if slot == nil {
			slot = l.insert(s.Key)
		}
		slot.expires = tx.expiry()
		slot.record, tx.record = tx.record, slot.record
	}
	return result
}

// DropJournals forgets every journal.
func (l *Ledger) DropJournals() { l.journals = journals{} }

// Keys returns the keys that have a record of tokens.
func (l *Ledger) Keys() []KeyID { return slices.Clone(l.order) }

// Take removes a key's record, and returns it as a sync that raises another ledger to it. It
// reports false if there is nothing to raise.
func (l *Ledger) Take(key KeyID, now Micros) (Sync, bool) {
	slot := l.records[key]
	if slot == nil || now >= slot.expires {
		return Sync{}, false
	}
	s := Sync{Key: key, Revision: slot.revision, Moved: true, Passive: true}
	for _, a := range slot.accounts[max(len(slot.accounts)-policy.MaxTiers, 0):] {
		if a.Advance(&a.State, now); a.Available(&a.State, now) < a.Capacity {
			s.Tiers, s.Seen = append(s.Tiers, a.Tier), append(s.Seen, a.State)
		}
	}
	slot.expires = 0 // for sweep
	return s, len(s.Tiers) > 0
}

func (l *Ledger) insert(key KeyID) *stored {
	if l.records == nil {
		l.records = make(map[KeyID]*stored)
	}
	slot := new(stored)
	l.records[key], l.order = slot, append(l.order, key)
	return slot
}

// sweep looks at up to n records and drops those that have expired.
func (l *Ledger) sweep(now Micros, n int) {
	for n = min(n, len(l.order)); n > 0; n-- {
		if i := l.turn(); now >= l.records[l.order[i]].expires {
			l.remove(i)
		}
	}
}

// makeRoom reports whether there is room for another record, once the least
// used of a few has made way.
func (l *Ledger) makeRoom(now Micros) bool {
	if l.MaxRecords <= 0 || len(l.order) < l.MaxRecords {
		return true
	}
	best, least := -1, Fraction(0.5)
	for range evictionSample {
		i := l.turn()
		if use := l.records[l.order[i]].use(now); use < least {
			best, least = i, use
		}
	}
	if best >= 0 {
		l.displace(&l.records[l.order[best]].record)
		l.remove(best)
	}
	return best >= 0
}

// use returns how much of its fullest tier the record has used.
func (s *stored) use(now Micros) Fraction {
	var most Fraction
	for i := range s.accounts {
		a := &s.accounts[i]
		state := a.Clone()
		a.Advance(&state, now)
		most = max(most, 1-Fraction(a.Available(&state, now))/Fraction(a.Capacity))
	}
	return most
}

func (l *Ledger) turn() int {
	l.hand = (l.hand + 1) % len(l.order)
	return l.hand
}

func (l *Ledger) remove(i int) {
	last := len(l.order) - 1
	delete(l.records, l.order[i])
	l.order[i], l.order = l.order[last], l.order[:last]
}
