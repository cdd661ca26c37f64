package engine

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

// maxQueued bounds the requests that wait in all of a node's queues together.
const maxQueued = 1 << 16

// queues has one queue for each key that has requests waiting for room.
type queues struct {
	waiting atomic.Int64 // written under mu
	mu      sync.Mutex
	byKey   map[queueID]*queue
}

type queueID struct{ rule, key string }

func queueOf(c *Check) queueID { return queueID{c.Limiter.rule.name, shorten(c.Key)} }

type queue struct {
	places   list.List // of *place
	denial   Result    // the latest, which stands for the whole queue
	deniedAt micros
}

// A place is one request's place in a queue.
type place struct {
	id        queueID
	check     int    // the one whose queue it is
	denial    Result // for which it joined
	until     micros
	wantsSlot bool

	// wake is called when first or freed is set: when no other request is ahead, and
	// when this node then releases one of the key's slots.
	wake         func()
	first, freed atomic.Bool
	element      *list.Element
}

// denial returns what a key's queue is waiting for, if it has one.
func (qs *queues) denial(id queueID, now micros) (denial Result, waiting bool) {
	qs.with(id, func(q *queue) {
		denial, waiting = q.denial, true
		denial.RetryAfter = max(denial.RetryAfter-(now-q.deniedAt), allocation.Millisecond)
	})
	return denial, waiting
}

// nudge tells a key's queue, if it has one, that a slot has been released.
func (qs *queues) nudge(id queueID) {
	qs.with(id, func(q *queue) {
		q.first().freed.Store(true)
		q.first().wake()
	})
}

func (qs *queues) note(p *place, denial Result, now micros) {
	qs.with(p.id, func(q *queue) { q.denial, q.deniedAt = denial, now })
}

func (qs *queues) leave(p *place) {
	qs.with(p.id, func(q *queue) {
		q.places.Remove(p.element)
		if qs.waiting.Add(-1); q.places.Len() == 0 {
			delete(qs.byKey, p.id)
		} else if !q.first().first.Swap(true) {
			q.first().wake()
		}
	})
}

func (qs *queues) with(id queueID, do func(*queue)) {
	if qs.waiting.Load() == 0 {
		return
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q := qs.byKey[id]; q != nil {
		do(q)
	}
}

func (q *queue) first() *place { return q.places.Front().Value.(*place) }

// join adds a place at the end of its queue, and reports false if that is full.
func (qs *queues) join(p *place, depth int, now micros) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byKey[p.id]
	if qs.waiting.Load() >= maxQueued || (q != nil && q.places.Len() >= depth) {
		return false
	}
	if q == nil {
		q = &queue{denial: p.denial, deniedAt: now}
		qs.byKey[p.id] = q
		p.first.Store(true)
	}
	p.element = q.places.PushBack(p)
	qs.waiting.Add(1)
	return true
}
