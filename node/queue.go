package node

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

// maxQueued bounds the requests that wait in all of a node's lines together.
const maxQueued = 1 << 16

// queues is the lines of the keys that have requests waiting.
type queues struct {
	waiting atomic.Int64 // written under mu
	mu      sync.Mutex
	lines   map[lineID]*line
}

type lineID struct {
	rule *ruleState
	key  string
}

type line struct {
	places   list.List // of chan struct{}, closed on reaching the front
	denial   Decision  // the latest, which stands for the whole line
	deniedAt time.Time
	freed    chan struct{} // signalled when this node releases one of the key's slots
}

// A place is one request's place in a line.
type place struct {
	first chan struct{} // closed when no other is ahead
	freed chan struct{} // the line's

	queues  *queues
	id      lineID
	element *list.Element
}

// denial returns what the key's line is waiting for, if it has one.
func (q *queues) denial(c Check) (Decision, bool) {
	if q.waiting.Load() == 0 {
		return Decision{}, false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[lineID{c.rule.state, c.key}]
	if l == nil {
		return Decision{}, false
	}
	d := l.denial
	d.RetryAfter = max(d.RetryAfter-time.Since(l.deniedAt), time.Millisecond)
	return d, true
}

// nudge tells the key's line, if it has one, that a slot has been released.
func (q *queues) nudge(c Check) {
	if q.waiting.Load() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[lineID{c.rule.state, c.key}]; l != nil {
		signal(l.freed)
	}
}

// join returns a place at the end of the key's line, or nil if that is full.
func (q *queues) join(c Check, denial Decision, depth int) *place {
	q.mu.Lock()
	defer q.mu.Unlock()
	id := lineID{c.rule.state, c.key}
	l := q.lines[id]
	if q.waiting.Load() >= maxQueued || (l != nil && l.places.Len() >= depth) {
		return nil
	}
	p := &place{first: make(chan struct{}), queues: q, id: id}
	if l == nil {
		if q.lines == nil {
			q.lines = make(map[lineID]*line)
		}
		l = &line{denial: denial, deniedAt: time.Now(), freed: make(chan struct{}, 1)}
		q.lines[id] = l
		close(p.first)
	}
	p.element, p.freed = l.places.PushBack(p.first), l.freed
	q.waiting.Add(1)
	return p
}

func (p *place) note(denial Decision) {
	p.queues.mu.Lock()
	defer p.queues.mu.Unlock()
	l := p.queues.lines[p.id]
	l.denial, l.deniedAt = denial, time.Now()
}

func (p *place) leave() {
	q := p.queues
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[p.id]
	wasFirst := l.places.Front() == p.element
	l.places.Remove(p.element)
	q.waiting.Add(-1)
	if next := l.places.Front(); next == nil {
		delete(q.lines, p.id)
	} else if wasFirst {
		close(next.Value.(chan struct{}))
	}
}
