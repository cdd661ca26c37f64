// Package agenda remembers when each key next needs attention, so that keys
// which need none cost nothing.
package agenda

import (
	"container/heap"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

type micros = allocation.Micros

// An Inbox is where any goroutine can leave a key for the one that keeps the agenda.
type Inbox[K any] struct {
	sleepsUntil atomic.Int64

	mu     sync.Mutex // guards posted; no other lock is taken under it
	posted []*K
	spare  []*K // the reader's
}

// Post leaves a key, and reports whether the reader should be woken to make room.
func (in *Inbox[K]) Post(key *K) (full bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.posted = append(in.posted, key)
	return len(in.posted) == maxSpare/2
}

// WouldMiss reports whether the reader has to be woken to see a key by an instant.
func (in *Inbox[K]) WouldMiss(due micros) bool { return int64(due) < in.sleepsUntil.Load() }

// SleepUntil says when the reader will next call Drain by itself.
func (in *Inbox[K]) SleepUntil(at micros) { in.sleepsUntil.Store(int64(at)) }

// maxSpare bounds the memory that an inbox or a heap keeps after a flood.
const maxSpare = 4096

// Drain visits the keys that have been posted, oldest first.
func (in *Inbox[K]) Drain(visit func(*K)) {
	in.SleepUntil(allocation.Never)
	in.mu.Lock()
	keys := in.posted
	in.posted, in.spare = in.spare, nil
	in.mu.Unlock()
	for _, key := range keys {
		visit(key)
	}
	if cap(keys) <= maxSpare {
		clear(keys)
		in.spare = keys[:0]
	}
}

// Alarms is keys by the instants at which they are due. It is not safe for concurrent use.
type Alarms[K any] struct{ heap alarmHeap[K] }

// Set adds an alarm. A key may have several.
func (a *Alarms[K]) Set(key *K, at micros) {
	a.heap = append(a.heap, alarm[K]{at, key}) // heap.Push would allocate
	heap.Fix(&a.heap, len(a.heap)-1)
}

// Next returns the instant of the earliest alarm, or Never.
func (a *Alarms[K]) Next() allocation.Micros {
	if len(a.heap) == 0 {
		return allocation.Never
	}
	return a.heap[0].at
}

// Take removes the earliest alarm, and returns its key.
func (a *Alarms[K]) Take() *K {
	old, last := a.heap, len(a.heap)-1
	key := old[0].key
	old[0], old[last] = old[last], alarm[K]{}
	if a.heap = old[:last]; last > 0 {
		heap.Fix(&a.heap, 0)
	}
	if cap(old) > maxSpare && last < cap(old)/8 {
		a.heap = append(alarmHeap[K](nil), a.heap...)
	}
	return key
}

type alarm[K any] struct {
	at  micros
	key *K
}

type alarmHeap[K any] []alarm[K]

func (h *alarmHeap[K]) Len() int           { return len(*h) }
func (h *alarmHeap[K]) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (h *alarmHeap[K]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *alarmHeap[K]) Push(a any)         { *h = append(*h, a.(alarm[K])) }
func (h *alarmHeap[K]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
