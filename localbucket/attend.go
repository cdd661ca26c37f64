package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/agenda"
	"github.com/weir/weir/localbucket/internal/syncstate"
)

// reviewAfter is how long a key may owe the ledger. With the wait for a batch, the
// ledger hears within 5 s.
const reviewAfter = 4500 * allocation.Millisecond

// An attendant is the state of whoever calls Table.Attend.
type attendant struct {
	dispatcher Dispatcher
	horizon    micros // when Attend must next be called
	turn       Turn
	alarms     agenda.Alarms[Bucket]
	reviews    []review // in order, since each is reviewAfter from its start
}

type review struct {
	at     micros
	bucket *Bucket
}

// syncBy has the key sync at its next tick, or at an instant if that is sooner.
func (a *activity) syncBy(at micros) {
	a.nextSync = min(a.nextSync, at)
	a.on(syncstate.Schedule)
}

// unfinished reports whether the activity holds something that the ledger must hear.
func (a *activity) unfinished() bool {
	return a.leasing.open() || !a.outbox.Empty() || a.restoring || a.leftover.plan != nil
}

// hasNews reports whether the key has anything to tell the ledger by its next tick.
func (t *Turn) hasNews() bool {
	return (t.a != nil && t.a.unfinished()) || (t.b.share() != nil && t.b.share().Unreported()) || t.reportDue()
}

// due returns when the agenda should next look at the key, and whether that is to
// sync it. If not, it is to end its activity.
func (t *Turn) due() (at micros, sync bool) {
	switch a := t.a; {
	case a.state.Underway() && (a.state != syncstate.QueuedReport || !t.Urgent()):
		return never, false
	case len(a.claims) > 0 || a.state == syncstate.Due || a.state == syncstate.QueuedReport:
		return t.now, true
	case a.state == syncstate.Stalled && a.unfinished():
		return never, false
	case a.state == syncstate.Stalled || (a.state != syncstate.Scheduled && !t.hasNews()):
		return max(a.keepUntil, a.trustUntil, a.holdUntil), false
	case t.fleet.Closing && a.leasing.pinned() == 0:
		return t.now, true
	default:
		return a.nextSync, true
	}
}

func (t *Turn) unlockAndPost() {
	b, inbox, due := t.b, &t.table.inbox, never
	if t.a != nil {
		if due, _ = t.due(); due >= t.a.alarm {
			due = never
		}
	}
	if b.owes() && b.flags&(underReview|posted) == 0 {
		due = min(due, t.now+reviewAfter)
	}
	full := false
	if due != never && b.flags&posted == 0 {
		b.flags |= posted
		full = inbox.Post(b)
	}
	b.mu.Unlock()
	if full || inbox.WouldMiss(due) {
		t.table.wake()
	}
}

// A Dispatcher takes the keys that have something to tell the ledger, each within a turn.
type Dispatcher interface {
	// Enqueue takes a key whose sync is due, and must Enqueue or Stall it.
	Enqueue(*Turn)
	// Piggyback takes one whose report may go with any batch until a deadline. It must call
	// StopWaiting by then.
	Piggyback(turn *Turn, deadline allocation.Micros)
}

// Attend hands keys to a dispatcher. It returns when to call again, at latest by horizon,
// unless the table's wake comes first. Calls must not overlap.
func (t *Table) Attend(now, horizon allocation.Micros, to Dispatcher) allocation.Micros {
	at := &t.attendant
	turn := &at.turn
	at.dispatcher, at.horizon = to, horizon
	t.inbox.Drain(func(b *Bucket) {
		if t.Lock(b, now, turn) {
			b.flags &^= posted
			turn.attend()
		}
	})
	for ; len(at.reviews) > 0 && at.reviews[0].at <= now; at.reviews = at.reviews[1:] {
		if t.Lock(at.reviews[0].bucket, now, turn) {
			turn.review()
			turn.attend()
		}
		at.reviews[0].bucket = nil
	}
	for rung := at.alarms.Next(); rung <= now; rung = at.alarms.Next() {
		if t.Lock(at.alarms.Take(), now, turn) {
			if turn.a != nil && turn.a.alarm == rung {
				turn.a.alarm = never
			}
			turn.attend()
		}
	}
	// Reviews can be late: they wait for the horizon, and so share a wake-up.
	horizon = min(at.horizon, at.alarms.Next())
	t.inbox.SleepUntil(horizon)
	return horizon
}

// attend does what is due for one key, sets its next alarm, and ends the turn.
func (t *Turn) attend() {
	at, b := &t.table.attendant, t.b
	for t.a != nil {
		due, syncs := t.due()
		switch {
		case due <= t.now && syncs:
			at.dispatcher.Enqueue(t)
			continue
		case due <= t.now:
			t.rest()
			continue
		case due < t.a.alarm:
			t.awaitDue(due, syncs)
		}
		break
	}
	if b.owes() && b.flags&underReview == 0 {
		b.review()
		b.flags |= underReview
		at.reviews = append(at.reviews, review{t.now + reviewAfter, b})
	}
	b.mu.Unlock()
}

// awaitDue sees to it that the key is attended to again by an instant. An approximate key's
// sync may go a little sooner, with a batch that goes anyway. That does not hold just
// after its last one, or a busy key would be in every batch.
func (t *Turn) awaitDue(due micros, syncs bool) {
	at, plan := &t.table.attendant, t.b.plan
	from := due
	if syncs && plan.estimates() && t.Reachable() {
		from = min(max(due-plan.longestWait, t.a.flight.sent+plan.SyncInterval/2), due)
	}
	if from > t.now {
		t.a.alarm = from
		at.alarms.Set(t.b, from)
		return
	}
	t.a.alarm, at.horizon = due, min(at.horizon, due)
	at.dispatcher.Piggyback(t, due)
}

// StopWaiting ends the wait of a key that went to Dispatcher.Piggyback, and reports whether
// it still has a sync to send.
func (t *Turn) StopWaiting() bool {
	if t.a == nil {
		return false
	}
	t.a.alarm = never
	due, syncs := t.due()
	return syncs && due <= t.now+t.b.plan.longestWait
}

// review has a key report what it has owed since the last review, within an interval. Bounded keys
// do not piggyback, so theirs fall on the interval's grid, to share a batch.
func (t *Turn) review() {
	switch interval := t.b.plan.SyncInterval; {
	case !t.b.review():
	case t.b.plan.estimates():
		t.activate().syncBy(t.now + interval)
	default:
		t.activate().syncBy(t.now - t.now%interval + interval)
	}
	t.b.flags &^= underReview
}

// rest makes a key quiet again, unless a request holds part of its lease.
func (t *Turn) rest() {
	if t.a.leasing.pinned() > 0 {
		t.a.keepUntil = t.now + answerLife
	} else {
		t.endActivity()
		t.dropIdleExtra()
	}
}

// Urgent reports whether requests depend on the key's next sync: some wait for it, or
// the key is busy. Any other sync is a report, which can go behind those.
func (t *Turn) Urgent() bool {
	a, l := t.a, t.leasing()
	return a != nil && (len(a.claims) > 0 || a.pressing || (l != nil && (l.Open() || l.demand.Busy() || l.demand.Rising())))
}

// Enqueue notes that the key is waiting for its place in a batch. If it is not Urgent
// and becomes so, Attend offers it again.
func (t *Turn) Enqueue() {
	if t.Urgent() {
		t.a.on(syncstate.QueueUrgent)
	} else {
		t.a.on(syncstate.QueueReport)
	}
}

// Queued reports whether the key is waiting for its place in a batch.
func (t *Turn) Queued() bool { return t.a != nil && t.a.state.Queued() }

// Nudge has the key sync now if it has anything to report or, with restore,
// if it remembers use that the ledger may have lost. It reports whether it does.
// The key also gives up an outage share that it no longer needs.
func (t *Turn) Nudge(restore bool) bool {
	b := t.b
	t.dropObsoleteShare()
	t.dropIdleExtra()
	if t.a != nil && t.a.state == syncstate.Stalled {
		t.a.on(syncstate.Resume)
		t.a.requested = false // it may have changed plan since, on other nodes
	}
	if (restore && t.remembersWindow()) || t.worthTelling() {
		t.activate().restoring = true
	}
	due := t.hasNews() || (b.share() != nil && !b.share().Outdated()) || (b.owes() && t.fleet.Closing)
	if due {
		t.activate().hurry()
	}
	return due && t.Reachable()
}

// remembersWindow reports whether the view holds use that only a node could
// restore, were Redis to lose it.
func (t *Turn) remembersWindow() bool { return t.b.view.Revision != 0 && t.view().Fullness(true) > 0 }
