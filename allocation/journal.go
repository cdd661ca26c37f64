package allocation

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/deadline"
)

// Forever is the Until of an entry that does not expire.
const Forever Micros = 1 << 52

// A Journal is a set of expiring entries, which the ledger keeps in the order of their
// changes, so that a reader fetches only what is new to it. Of two entries with one
// ID, the one made later wins.
type Journal struct {
	Name string
	// Tag says which shard has it: ControlTag, or a tag of keys.
	Tag      int
	Capacity int
	// Evict has a new entry in a full journal displace the first to end. Without it, it is refused.
	Evict bool
	// Keep is how long an entry stays after its end, to outvote older copies of itself.
	Keep Micros
	// Stream makes it a stream. That has only the last Capacity bytes, which one page holds
	// whatever the Limit, and may forget any that are older than Keep.
	Stream bool
}

// An EntryID names an entry within its journal.
type EntryID [16]byte

// An Entry was made at At, and is in force before Until. Both are on the ledger's clock. An
// entry that is written with a zero At is dated by the ledger, and its Until counts from then.
type Entry struct {
	ID        EntryID
	At, Until Micros
	Body      string
}

// A Cursor is how far a reader has come. The zero Cursor is before everything. Each change
// has a higher Seq, and the Epoch changes when the ledger is found to have lost data.
type Cursor struct{ Epoch, Seq Micros }

// A JournalSync stores some entries, and then reads up to Limit changes after a cursor.
type JournalSync struct {
	Journal
	Writes []Entry
	After  Cursor
	Limit  int
}

// A Page answers a JournalSync. If its epoch is not the reader's, it starts from the beginning.
type Page struct {
	Entries []Entry
	Next    Cursor
	// More says that changes may remain after Next.
	More bool
	// Refused counts the writes for which there was no room.
	Refused int
	// Failed says that the journal was out of reach, as while Redis moves its slot. No other
	// field is then set.
	Failed bool
}

type journalName struct {
	name string
	tag  int
}

// journals is the twin of syncer/lua/journal.lua.
type journals struct {
	byName   map[journalName]*journal
	expiries deadline.Queue[Micros, journalName]
	streams  map[journalName]stream
}

type journal struct {
	head    Cursor
	entries map[EntryID]*change
	changes []*change // by seq, with some that have been removed
	ends    deadline.Queue[Micros, *change]
	latest  Micros // of all Untils
	expiry  deadline.Timer[Micros, journalName]
}

type change struct {
	Entry
	seq Micros
	end deadline.Timer[Micros, *change] // runs while the entry is in its journal
}

func (all *journals) sync(s *JournalSync, now Micros) Page {
	if s.Stream {
		return all.syncStream(s, now)
	}
	for all.expiries.Next() <= now {
		delete(all.byName, all.expiries.Pop())
	}
	name := journalName{s.Name, s.Tag}
	j := all.byName[name]
	if j == nil {
		if len(s.Writes) == 0 {
			return Page{}
		}
		if all.byName == nil {
			all.byName = make(map[journalName]*journal)
		}
		j = &journal{head: Cursor{Epoch: now}, entries: make(map[EntryID]*change)}
		j.expiry.Value, all.byName[name] = name, j
	}
	before := j.head
	if s.After.Epoch == j.head.Epoch && s.After.Seq > j.head.Seq { // the reader has seen more than there is
		j.head.Epoch = max(j.head.Epoch+1, now)
	}
	refused := j.write(s, now)
	if j.head != before || !j.expiry.Running() {
		all.expiries.Set(&j.expiry, max(j.latest, now)+s.Keep+Second)
	}
	page := j.read(s)
	page.Refused = refused
	return page
}

func (j *journal) write(s *JournalSync, now Micros) (refused int) {
	if len(s.Writes) == 0 {
		return 0
	}
	// Each write clears away more than it adds.
	for n := len(s.Writes) + 16; n > 0 && j.ends.Next() < now-s.Keep; n-- {
		j.remove(j.ends.Pop())
	}
	for _, e := range s.Writes {
		if !j.store(e, &s.Journal, now) {
			refused++
		}
	}
	return refused
}

// store reports whether there was room for the entry.
func (j *journal) store(e Entry, terms *Journal, now Micros) bool {
	var oldAt Micros
	old := j.entries[e.ID]
	if old != nil {
		oldAt = old.At
	}
	if e.At == 0 {
		e.At, e.Until = max(now, oldAt+1), min(now+e.Until, Forever)
	} else if e.At <= oldAt {
		return true
	}
	switch full := len(j.entries) >= terms.Capacity; {
	case old != nil:
		j.remove(old)
	case full && terms.Evict:
		j.remove(j.ends.Pop())
	case full:
		return false
	}
	j.head.Seq, j.latest = max(j.head.Seq+1, now), max(j.latest, e.Until)
	c := &change{Entry: e, seq: j.head.Seq}
	c.end.Value, j.entries[e.ID], j.changes = c, c, append(j.changes, c)
	j.ends.Set(&c.end, e.Until)
	return true
}

func (j *journal) remove(c *change) {
	j.ends.Stop(&c.end)
	delete(j.entries, c.ID)
	if len(j.changes) > 2*len(j.entries) {
		j.changes = slices.DeleteFunc(j.changes, func(c *change) bool { return !c.end.Running() })
	}
}

func (j *journal) read(s *JournalSync) Page {
	page, after := Page{Next: j.head}, s.After.Seq
	if s.After.Epoch != j.head.Epoch {
		after = 0
	}
	first, _ := slices.BinarySearchFunc(j.changes, after+1, func(c *change, seq Micros) int { return cmp.Compare(c.seq, seq) })
	for i := first; i < len(j.changes) && len(page.Entries) < s.Limit; i++ {
		if c := j.changes[i]; c.end.Running() {
			if page.Entries = append(page.Entries, c.Entry); len(page.Entries) == s.Limit {
				page.Next.Seq, page.More = c.seq, true
			}
		}
	}
	return page
}
