// Package denials counts how often the fleet has denied each key, in order to ban it.
//
// Every node counts for itself: its own denials as they happen, and the others' from
// their reports. So Redis keeps no count for any key, and bans go on without it. A count
// is never too high. It can be low by the denials of the oldest eighth of the period,
// and by those that found no room in a report or in the table.
package denials

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

const (
	// maxKeys bounds the keys that are counted, and maxUnreported those that wait for a report.
	maxKeys, maxUnreported = 1 << 16, 1 << 13
	// A period is counted in this many slices.
	slicesPerPeriod = 8
)

// A Key is a client under a rule.
type Key struct {
	Rule string
	ID   override.ID
}

// A Batch is some denials of a key in one slice of time. Last is on Redis's clock.
type Batch struct {
	Key
	Count int64
	Last  allocation.Micros
}

// A Denial is one by this node. Its instants are on the ledger's clock.
type Denial struct {
	Key
	// Text is as much of the key as may be shown.
	Text string
	// RoomAt is when the key's limits will have room again.
	At, RoomAt allocation.Micros
	Doubt      Doubt
}

// A Doubt is how many denials like it may be mistakes, and so do not count: some
// requests, and more for each microsecond over which they came.
type Doubt struct{ Requests, PerMicro float64 }

// A Counter is safe for concurrent use.
type Counter struct {
	mu         sync.Mutex
	counts     *simplelru.LRU[Key, *count]
	unreported map[sliceOfKey]Batch
}

type sliceOfKey struct {
	Key
	slice int64
}

// A count keeps two periods, since a report can come a period late when that is short.
type count struct {
	after       policy.Rate
	ring        [2 * slicesPerPeriod]int64
	newest      int64 // the latest slice in ring
	first, last allocation.Micros
	own         Denial // this node's latest, or zero
}

// NewCounter returns an empty counter.
func NewCounter() *Counter {
	counts, _ := simplelru.NewLRU[Key, *count](maxKeys, nil) // fails only for a size below 1
	return &Counter{counts: counts, unreported: map[sliceOfKey]Batch{}}
}

func sliceOf(at allocation.Micros, after policy.Rate) int64 {
	return int64(at / (allocation.ToMicros(after.Per) / slicesPerPeriod))
}

// Denied counts a denial by this node, and reports whether the key has reached the
// rate. If so, it returns the denial with the time of the fleet's last.
func (c *Counter) Denied(d Denial, after policy.Rate) (Denial, bool) {
	key, now := d.Key, d.At
	c.mu.Lock()
	defer c.mu.Unlock()
	slice := sliceOfKey{key, sliceOf(now, after)}
	if b, waiting := c.unreported[slice]; waiting || len(c.unreported) < maxUnreported {
		c.unreported[slice] = Batch{key, b.Count + 1, now}
	}
	n := c.countOf(key, after)
	n.own = d
	return c.add(n, Batch{key, 1, now})
}

// Reported is Denied for another node's batch. It leaves the verdict to the nodes that have
// denied the key themselves, so that not the whole fleet announces each ban.
func (c *Counter) Reported(b Batch, after policy.Rate) (Denial, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.add(c.countOf(b.Key, after), b)
}

func (c *Counter) countOf(key Key, after policy.Rate) *count {
	n, found := c.counts.Get(key)
	if !found || n.after.Per != after.Per {
		n = new(count)
		c.counts.Add(key, n)
	}
	n.after = after
	return n
}

func (c *Counter) add(n *count, b Batch) (Denial, bool) {
	const size = int64(len(n.ring))
	slice := sliceOf(b.Last, n.after)
	for i := range min(slice-n.newest, size) {
		n.ring[(n.newest+1+i)%size] = 0
	}
	if n.first == 0 || b.Last < n.first || slice-n.newest >= size {
		n.first = b.Last
	}
	n.newest, n.last = max(n.newest, slice), max(n.last, b.Last)
	if slice > n.newest-size {
		n.ring[slice%size] += b.Count
	}
	if n.own.At == 0 || !n.earned() {
		return Denial{}, false
	}
	c.counts.Remove(b.Key)
	n.own.At = n.last
	return n.own, true
}

// earned reports whether any run of slices within one period has enough denials that are beyond doubt.
func (n *count) earned() bool {
	const size = int64(len(n.ring))
	slice, doubt := allocation.ToMicros(n.after.Per)/slicesPerPeriod, n.own.Doubt
	for end := n.newest; end > n.newest-size; end-- {
		var sum int64
		for start := end; start > max(end-slicesPerPeriod, n.newest-size) && n.ring[end%size] > 0; start-- {
			sum += n.ring[start%size]
			span := min(allocation.Micros(end+1)*slice, n.last) - max(allocation.Micros(start)*slice, n.first)
			if sum-int64(doubt.Requests+doubt.PerMicro*float64(span)) >= n.after.Count {
				return true
			}
		}
	}
	return false
}

// Forget starts a key's count afresh.
func (c *Counter) Forget(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts.Remove(key)
}

// Report returns the largest batches of this node's denials since the last call, and drops the rest.
func (c *Counter) Report(limit int) []Batch {
	c.mu.Lock()
	batches := slices.Collect(maps.Values(c.unreported))
	clear(c.unreported)
	c.mu.Unlock()
	slices.SortFunc(batches, func(a, b Batch) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Last, b.Last), slices.Compare(a.ID[:], b.ID[:]), cmp.Compare(a.Rule, b.Rule))
	})
	return batches[:min(limit, len(batches))]
}
