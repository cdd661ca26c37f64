package journal

import (
	"slices"

	"github.com/weir/weir/allocation"
)

// maxPosted bounds the entries that wait for a ledger that does not answer.
const maxPosted = 1 << 14

// A Feed hands on each entry of a journal once, and adds this node's own. It keeps
// none, so it cannot give back what the ledger loses.
type Feed struct {
	journal allocation.Journal
	take    func(e allocation.Entry, now allocation.Micros)

	cursor allocation.Cursor
	seen   micros // entries made until then were handed on before the ledger lost data
	more   bool
	hurry  bool

	posted  []entry
	sending int // of posted, from the first
}

// NewFeed returns a feed that starts at the beginning of the journal.
func NewFeed(j allocation.Journal, take func(e allocation.Entry, now allocation.Micros)) *Feed {
	return &Feed{journal: j, take: take}
}

// Post has an entry go with the next exchange. If that fails, only a dated entry goes
// again, since the ledger can tell that it has had that one.
func (f *Feed) Post(e allocation.Entry) {
	if len(f.posted) < maxPosted {
		f.posted = append(f.posted, e)
	}
}

// PostNow is Post for an entry that does not wait for a poll.
func (f *Feed) PostNow(e allocation.Entry) {
	f.Post(e)
	f.hurry = true
}

// Journal implements Follower.
func (f *Feed) Journal() *allocation.Journal { return &f.journal }

// Urgent implements Follower.
func (f *Feed) Urgent() bool { return f.more || f.hurry }

// Next implements Follower.
func (f *Feed) Next(allocation.Micros) allocation.JournalSync {
	f.sending, f.hurry = min(len(f.posted), maxWrites), false
	return allocation.JournalSync{Journal: f.journal, After: f.cursor, Limit: PageSize, Writes: slices.Clone(f.posted[:f.sending])}
}

// Complete implements Follower.
func (f *Feed) Complete(s *allocation.JournalSync, page *allocation.Page, now allocation.Micros) {
	if lost(s, page) {
		f.seen = max(f.seen, s.After.Seq)
	}
	f.posted = slices.Delete(f.posted, 0, f.sending)
	f.cursor, f.more, f.sending = page.Next, page.More || len(f.posted) >= maxWrites, 0
	for _, e := range page.Entries {
		if e.At > f.seen {
			f.take(e, now)
		}
	}
}

// Fail implements Follower.
func (f *Feed) Fail() {
	f.posted = slices.DeleteFunc(f.posted, func(e entry) bool { return e.At == 0 })
	f.more, f.hurry, f.sending = false, false, 0
}
