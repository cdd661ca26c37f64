package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
)

// A node asks each ledger what is new in its journals at least every PollEvery. It does
// so sooner, from pollAfter, if a batch goes anyway.
const (
	PollEvery = 500 * allocation.Millisecond
	pollAfter = 300 * allocation.Millisecond
)

type follower struct {
	journal.Follower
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

func (d *Driver) unfollow(feed *journal.Feed) {
	d.followers = slices.DeleteFunc(d.followers, func(f *follower) bool { return f.Follower == journal.Follower(feed) })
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
	return !d.engine.alone() && (l == d.routes[allocation.ControlTag] || l == d.homeLine(0))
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
		if !f.waiting && d.lineOf(f) == l && ((due && !f.once) || f.Urgent()) {
			f.waiting = true
			next := f.Next(b.sent)
			next.Limit = min(next.Limit, l.pageSize)
			b.followers, b.Journals = append(b.followers, f), append(b.Journals, next)
		}
	}
}
