// Package deadline keeps things in the order in which they fall due. Unlike
// time.Timer it reads no clock: the caller asks what is due.
package deadline

import (
	"container/heap"
	"math"
)

// A Timer is one thing's place in a Queue. It is usually a field of that thing.
type Timer[At ~int64, T any] struct {
	Value T

	at    At
	place int // its index in the heap, plus one; zero while it is in no queue
}

// At returns the instant for which the timer was last set.
func (t *Timer[At, T]) At() At { return t.at }

// Running reports whether the timer is in a queue.
func (t *Timer[At, T]) Running() bool { return t.place > 0 }

// A Queue holds timers. The zero value is empty. It is not safe for concurrent use.
type Queue[At ~int64, T any] struct{ timers timers[At, T] }

// Len returns the number of timers.
func (q *Queue[At, T]) Len() int { return len(q.timers) }

// Set adds a timer, or moves one that is in this queue.
func (q *Queue[At, T]) Set(t *Timer[At, T], at At) {
	if t.at = at; t.Running() {
		heap.Fix(&q.timers, t.place-1)
	} else {
		heap.Push(&q.timers, t)
	}
}

// Stop takes a timer out of this queue, if it is running.
func (q *Queue[At, T]) Stop(t *Timer[At, T]) {
	if t.Running() {
		heap.Remove(&q.timers, t.place-1)
	}
}

// Next returns when the first timer is due, or the largest instant if there is none.
func (q *Queue[At, T]) Next() At {
	if len(q.timers) == 0 {
		return math.MaxInt64
	}
	return q.timers[0].at
}

// Pop takes out the first timer, and returns its value.
func (q *Queue[At, T]) Pop() T { return heap.Pop(&q.timers).(*Timer[At, T]).Value }

// All yields every timer's value, in no useful order.
func (q *Queue[At, T]) All(yield func(T) bool) {
	for _, t := range q.timers {
		if !yield(t.Value) {
			return
		}
	}
}

type timers[At ~int64, T any] []*Timer[At, T]

func (h timers[At, T]) Len() int           { return len(h) }
func (h timers[At, T]) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timers[At, T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timers[At, T]) Push(x any) {
	t := x.(*Timer[At, T])
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timers[At, T]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.place = nil, (*h)[:last], 0
	return t
}
