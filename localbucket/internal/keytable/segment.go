package keytable

import (
	"math/bits"
	"sync/atomic"
)

// A segment is an open-addressed table of the entries whose hashes end in the
// same depth bits. With the allocator's 8-byte header it takes 2 KiB, and each
// group is one cache line.
type segment[E any] struct {
	suffix uint64
	depth  uint
	size   int
	_      [32]byte
	groups [segmentGroups]group[E]
}

// In a group, byte i of tags is zero if slot i is free, and else marks its key's
// hash. The last byte counts the keys that found the group full and went on to
// the next, so a search stops where it is zero.
type group[E any] struct {
	tags  atomic.Uint64
	slots [groupSlots]atomic.Pointer[E]
}

const (
	segmentGroups = 31
	groupSlots    = 7
	maxSegment    = segmentGroups * groupSlots * 4 / 5 // which also fits the count's byte

	everySlot  = 0x0001010101010101
	onePassing = 1 << (8 * groupSlots)
)

// home returns the group at which the search for a hash begins.
func home(hash uint64) uint { return uint((hash >> 32 & 0xffffff) * segmentGroups >> 24) }

func tagOf(hash uint64) uint64 { return hash>>57 | 0x80 }

// matching has the top bit set in each byte of tags that is tag, and perhaps in
// some above one that is.
func matching(tags, tag uint64) uint64 {
	differences := tags ^ tag*everySlot
	return (differences - everySlot) &^ differences & (0x80 * everySlot)
}

func firstSlot(matches uint64) int { return bits.TrailingZeros64(matches) >> 3 }

func (s *segment[E]) search(key string, hash uint64) *E {
	for i, probes := home(hash), 0; probes < segmentGroups; i, probes = (i+1)%segmentGroups, probes+1 {
		g := &s.groups[i]
		tags := g.tags.Load()
		for m := matching(tags, tagOf(hash)); m != 0; m &= m - 1 {
			if e := g.slots[firstSlot(m)].Load(); e != nil && keyOf(e).is(key) {
				return e
			}
		}
		if tags < onePassing {
			break
		}
	}
	return nil
}

func (s *segment[E]) place(e *E, hash uint64) {
	s.size++
	for i := home(hash); ; i = (i + 1) % segmentGroups {
		g := &s.groups[i]
		tags := g.tags.Load()
		if free := matching(tags, 0); free != 0 {
			g.slots[firstSlot(free)].Store(e)
			g.tags.Store(tags | tagOf(hash)<<(8*firstSlot(free)))
			return
		}
		g.tags.Store(tags + onePassing)
	}
}

func (s *segment[E]) release(e *E, hash uint64) {
	s.size--
	for i := home(hash); ; i = (i + 1) % segmentGroups {
		g := &s.groups[i]
		tags := g.tags.Load()
		for j := range g.slots {
			if g.slots[j].Load() == e {
				g.tags.Store(tags &^ (0xff << (8 * j)))
				g.slots[j].Store(nil)
				return
			}
		}
		g.tags.Store(tags - onePassing)
	}
}

func (s *segment[E]) entries(yield func(*E) bool) {
	for i := range s.groups {
		for j := range s.groups[i].slots {
			if e := s.groups[i].slots[j].Load(); e != nil && !yield(e) {
				return
			}
		}
	}
}
