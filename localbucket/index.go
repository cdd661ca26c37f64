package localbucket

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

// An index finds a rule's buckets by key. Anyone may read it without a lock;
// writers hold the table's. A reader can miss a bucket that is being added, or
// find one that has just been evicted.
//
// A general concurrent map puts an entry between the slot and the value. With
// many keys that is one more cache miss, a quarter of a decision's time. A
// bucket holds its own key, so here the slot points straight at it.
type index struct {
	groups atomic.Pointer[[]group] // a power of two of them
	seed   maphash.Seed
	size   int
}

// A group is one cache line. Byte i of tags is zero if slot i is free, and else
// marks its key's hash. The last byte counts the keys that found the group full
// and went on to the next, so a search stops where it is zero.
type group struct {
	tags  atomic.Uint64
	slots [groupSlots]atomic.Pointer[Bucket]
}

const (
	groupSlots = 7
	maxPerSlot = 0.75

	everySlot  = 0x0001010101010101
	onePassing = 1 << (8 * groupSlots)
	maxPassing = 0xff // at which the count sticks
)

func (x *index) init() {
	x.seed = maphash.MakeSeed()
	x.groups.Store(new(make([]group, 1)))
}

func tagOf(hash uint64) uint64 { return hash>>57 | 0x80 }

// matching has the top bit set in each byte of tags that is tag, and perhaps in
// some above one that is.
func matching(tags, tag uint64) uint64 {
	differences := tags ^ tag*everySlot
	return (differences - everySlot) &^ differences & (0x80 * everySlot)
}

func firstSlot(matches uint64) int { return bits.TrailingZeros64(matches) / 8 % groupSlots }

func (x *index) find(key string) *Bucket {
	groups, hash := *x.groups.Load(), maphash.String(x.seed, key)
	for probe := range uint64(len(groups)) {
		g := &groups[(hash+probe)&uint64(len(groups)-1)]
		tags := g.tags.Load()
		for m := matching(tags, tagOf(hash)); m != 0; m &= m - 1 {
			if b := g.slots[firstSlot(m)].Load(); b != nil && b.key == key {
				return b
			}
		}
		if tags < onePassing {
			break
		}
	}
	return nil
}

// add inserts a bucket whose key is absent.
func (x *index) add(b *Bucket) {
	groups := *x.groups.Load()
	if x.size++; float64(x.size) > maxPerSlot*groupSlots*float64(len(groups)) {
		groups = x.rebuild(2 * len(groups))
	}
	x.place(groups, b)
}

func (x *index) place(groups []group, b *Bucket) {
	hash := maphash.String(x.seed, b.key)
	for at := hash; ; at++ {
		g := &groups[at&uint64(len(groups)-1)]
		tags := g.tags.Load()
		if free := matching(tags, 0); free != 0 {
			g.slots[firstSlot(free)].Store(b)
			g.tags.Store(tags | tagOf(hash)<<(8*firstSlot(free)))
			return
		}
		if tags/onePassing < maxPassing {
			g.tags.Store(tags + onePassing)
		}
	}
}

// remove deletes a bucket that is present.
func (x *index) remove(b *Bucket) {
	groups := *x.groups.Load()
	for at := maphash.String(x.seed, b.key); !groups[at&uint64(len(groups)-1)].release(b); {
		at++
	}
	if x.size--; x.size < len(groups)/4 {
		x.rebuild(len(groups) / 4)
	}
}

// release frees b's slot, or else notes that b no longer passes the group.
func (g *group) release(b *Bucket) (found bool) {
	tags := g.tags.Load()
	for i := range g.slots {
		if g.slots[i].Load() == b {
			g.tags.Store(tags &^ (0xff << (8 * i)))
			g.slots[i].Store(nil)
			return true
		}
	}
	if tags/onePassing < maxPassing {
		g.tags.Store(tags - onePassing)
	}
	return false
}

func (x *index) rebuild(n int) []group {
	old, groups := *x.groups.Load(), make([]group, n)
	for i := range old {
		for j := range old[i].slots {
			if b := old[i].slots[j].Load(); b != nil {
				x.place(groups, b)
			}
		}
	}
	x.groups.Store(&groups)
	return groups
}
