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

// attendFollowers finds the lines that are needed before their next poll.
func (d *Driver) attendFollowers() {
	for _, f := range d.followers {
		switch l := d.routes[f.Journal().Tag]; {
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
	due := (l.Down() || b.Heartbeat != nil || b.sent >= l.polledAt+pollAfter) && !d.engine.config.InProcess
	if l.urgent = false; due {
		if l.polledAt = b.sent; l == d.routes[allocation.ControlTag] {
			d.shareBans()
		}
	}
	for _, f := range d.followers {
		if !f.waiting && d.routes[f.Journal().Tag] == l && ((due && !f.once) || f.Urgent()) {
			f.waiting = true
			b.followers, b.Journals = append(b.followers, f), append(b.Journals, f.Next(b.sent))
		}
	}
}
