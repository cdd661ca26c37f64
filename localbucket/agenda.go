package localbucket

import (
	"container/heap"
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

// An agenda knows when each key next needs attention, so that idle keys cost
// nothing. Any goroutine may post; the rest belongs to whoever calls Table.Attend.
type agenda struct {
	inbox   atomic.Pointer[Bucket] // a stack, linked through Bucket.next
	asleep  atomic.Int64           // the instant of the next planned Attend
	alarms  alarms
	reviews []alarm // in order, since each is reviewAfter from its start
}

type alarm struct {
	at     micros
	bucket *Bucket
}

func (a *agenda) post(b *Bucket) {
	for {
		b.next = a.inbox.Load()
		if a.inbox.CompareAndSwap(b.next, b) {
			return
		}
	}
}

// collectPosts empties the inbox, and returns its buckets linked oldest first.
func (a *agenda) collectPosts() (first *Bucket) {
	for b := a.inbox.Swap(nil); b != nil; {
		b.next, first, b = first, b, b.next
	}
	return first
}

func (t *Table) wakeBy(due micros) {
	if int64(due) < t.agenda.asleep.Load() {
		t.hooks.Wake()
	}
}

// Attend calls sync, within a turn, for each key whose sync is due; sync must
// Enqueue or Stall it. It returns when to call again, at latest by horizon,
// unless Hooks.Wake comes first. Calls must not overlap.
func (t *Table) Attend(now, horizon allocation.Micros, sync func(*Turn)) allocation.Micros {
	a := &t.agenda
	a.asleep.Store(int64(never))
	turn := &t.attending
	for b := a.collectPosts(); b != nil; {
		next := b.next
		b.next = nil
		if t.Lock(b, now, turn) {
			b.flags &^= posted
			turn.attend(sync)
		}
		b = next
	}
	for ; len(a.reviews) > 0 && a.reviews[0].at <= now; a.reviews = a.reviews[1:] {
		if t.Lock(a.reviews[0].bucket, now, turn) {
			turn.review()
			turn.attend(sync)
		}
		a.reviews[0].bucket = nil
	}
	for len(a.alarms) > 0 && a.alarms[0].at <= now {
		rung := a.alarms.take()
		if t.Lock(rung.bucket, now, turn) {
			if turn.a != nil && turn.a.timer == rung.at {
				turn.a.timer = never
			}
			turn.attend(sync)
		}
	}
	// Reviews can be late: they wait for the horizon, and so share a wake-up.
	if len(a.alarms) > 0 {
		horizon = min(horizon, a.alarms[0].at)
	}
	a.asleep.Store(int64(horizon))
	return horizon
}

// attend does what is due for one key, sets its next alarm, and ends the turn.
func (t *Turn) attend(sync func(*Turn)) {
	agenda, b := &t.table.agenda, t.b
	if t.a != nil && t.due() <= t.now {
		if t.a.stalled || t.a.wantsSync() {
			sync(t)
		} else {
			t.rest()
		}
	}
	if t.a != nil {
		if due := t.due(); due < t.a.timer {
			t.a.timer = due
			agenda.alarms.add(alarm{due, b})
		}
	}
	if b.owed > 0 && b.flags&underReview == 0 {
		b.flags = b.flags&^paidBack | underReview
		agenda.reviews = append(agenda.reviews, alarm{t.now + reviewAfter, b})
	}
	b.mu.Unlock()
}

// rest makes a key quiet again, unless a request holds part of its lease or its
// share has yet to refill.
func (t *Turn) rest() {
	t.flushTally()
	if t.a.lease.pinned > 0 || t.shareUsed(false) > 0 {
		t.a.lastUsed = t.now + reviewAfter
		return
	}
	t.a, t.b.streak = nil, 0
	t.b.plan.space.rank(t.b, 0)
	t.b.activity.Store(nil)
}

// alarms is a heap, earliest first. add and take bypass Push and Pop, which
// would allocate for each alarm.
type alarms []alarm

func (h *alarms) add(a alarm) {
	*h = append(*h, a)
	heap.Fix(h, len(*h)-1)
}

func (h *alarms) take() alarm {
	old, last := *h, len(*h)-1
	first := old[0]
	old[0], old[last] = old[last], alarm{}
	if *h = old[:last]; last > 0 {
		heap.Fix(h, 0)
	}
	return first
}

func (h *alarms) Len() int           { return len(*h) }
func (h *alarms) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (h *alarms) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *alarms) Push(a any)         { *h = append(*h, a.(alarm)) }
func (h *alarms) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
