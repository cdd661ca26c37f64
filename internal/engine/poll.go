package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
)

// A node asks each ledger what is new in its journals at least every PollEvery, which leaves an
// idle one under two calls a second. If a batch goes anyway it asks sooner: from pollAfter or,
// of a stream, from streamAfter.
const (
	PollEvery   = 600 * allocation.Millisecond
	pollAfter   = 300 * allocation.Millisecond
	streamAfter = 50 * allocation.Millisecond
)

type follower struct {
	journal.Follower
	askedAt micros
	waiting bool // for an answer
	home    bool // it does not turn to a stand-in
	once    bool // it has nothing to do with polls, and ends when it is no longer urgent
}

// Follow gives a follower a turn in each poll of its journal's ledger.
func (d *Driver) Follow(f journal.Follower) {
	d.followers = append(d.followers, &follower{Follower: f})
}

// Call has one exchange with a journal go in the next batch.
func (d *Driver) Call(c *journal.Call) {
	d.followers = append(d.followers, &follower{Follower: c, once: true})
}

func (d *Driver) unfollow(feeds ...*journal.Feed) {
	for _, feed := range feeds {
		d.followers = slices.DeleteFunc(d.followers, func(f *follower) bool { return f.Follower == journal.Follower(feed) })
	}
}

func (d *Driver) lineOf(f *follower) *line {
	if f.home {
		return d.homeLine(f.Journal().Tag)
	}
	return d.routes[f.Journal().Tag]
}

// polls reports whether a line has journals or heartbeats to carry.
func (d *Driver) polls(l *line) bool {
	if l.shard != nil {
		return l == l.shard.line()
	}
	return !d.engine.config.alone() && (l == d.routes[allocation.ControlTag] || l == d.homeLine(0))
}

// attendFollowers finds the lines that are needed before their next poll.
func (d *Driver) attendFollowers() {
	for _, f := range d.followers {
		switch l := d.lineOf(f); {
		case f.waiting || !f.Urgent():
		case l.Down():
			f.Fail()
		default:
			l.urgent = true
		}
	}
	d.followers = slices.DeleteFunc(d.followers, func(f *follower) bool { return f.once && !f.Urgent() })
}

// poll gives the followers of a batch's line their turns, if it is time or they are urgent.
func (d *Driver) poll(b *Batch) {
	l := b.line
	due := (b.Heartbeat != nil || b.sent >= l.polledAt+pollAfter) && d.polls(l)
	if l.urgent = false; due {
		if l.polledAt = b.sent; l == d.routes[allocation.ControlTag] {
			d.shareBans()
		}
	}
	for _, f := range d.followers {
		eager := f.Journal().Stream && b.sent >= f.askedAt+streamAfter
		if !f.waiting && d.lineOf(f) == l && ((due && !f.once) || eager || f.Urgent()) {
			f.waiting, f.askedAt = true, b.sent
			next := f.Next(b.sent)
			next.Limit = min(next.Limit, l.pageSize)
			b.followers, b.Journals = append(b.followers, f), append(b.Journals, next)
		}
	}
}
