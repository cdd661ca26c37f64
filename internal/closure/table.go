package closure

import (
	"math/bits"
	"sync/atomic"
)

// A table has at most one closure for each prefix. Reads need no lock, and writes must not overlap.
//
// Every request under an approximate rule looks here. A general concurrent map would hash
// the prefix, which is a hash already, and then take three cache misses where this takes one
// for a key that is open, and two for one that is closed.
type table struct {
	// Each slot is a chain of closures. A change copies those before it, so readers see none.
	slots atomic.Pointer[[]atomic.Pointer[Closure]]
	size  int
	// scatter is odd and differs between nodes, so that no client can choose keys for one chain.
	scatter uint32
}

// There are sparseness slots or more for each closure, so that most are empty.
const sparseness = 4

func (t *table) slot(slots []atomic.Pointer[Closure], prefix Prefix) *atomic.Pointer[Closure] {
	i, _ := bits.Mul32(uint32(prefix)*t.scatter, uint32(len(slots)))
	return &slots[i]
}

func (t *table) chain(prefix Prefix) *Closure {
	if slots := t.slots.Load(); slots != nil {
		return t.slot(*slots, prefix).Load()
	}
	return nil
}

// Get returns the closure of a key with the prefix, which may have ended, or nil.
func (t *table) Get(prefix Prefix) *Closure {
	c := t.chain(prefix)
	for c != nil && PrefixOf(c.Key) != prefix {
		c = c.next
	}
	return c
}

// Unchanged reports whether Get would still return a closure. It seldom has to read that.
func (t *table) Unchanged(prefix Prefix, c *Closure) bool {
	found := t.chain(prefix)
	for found != nil && found != c {
		found = found.next
	}
	return found != nil
}

// put stores a closure that no reader has yet, in the place of any with its prefix.
func (t *table) put(c *Closure) {
	prefix := PrefixOf(c.Key)
	if t.Get(prefix) == nil {
		t.resize(t.size + 1)
	}
	slot := t.slot(*t.slots.Load(), prefix)
	c.next = without(slot.Load(), prefix)
	slot.Store(c)
}

// remove drops the closure of a prefix, which must have one.
func (t *table) remove(prefix Prefix) {
	slot := t.slot(*t.slots.Load(), prefix)
	slot.Store(without(slot.Load(), prefix))
	t.resize(t.size - 1)
}

func without(chain *Closure, prefix Prefix) *Closure {
	switch {
	case chain == nil:
		return nil
	case PrefixOf(chain.Key) == prefix:
		return chain.next
	}
	rest := without(chain.next, prefix)
	if rest == chain.next {
		return chain
	}
	c := *chain
	c.next = rest
	return &c
}

// resize makes the slots anew if they are too few for a number of closures, or far too many.
func (t *table) resize(size int) {
	var old []atomic.Pointer[Closure]
	if t.size = size; t.slots.Load() != nil {
		old = *t.slots.Load()
	}
	if least := sparseness * (size + 1); len(old) >= least && len(old) <= 8*least {
		return
	}
	slots := make([]atomic.Pointer[Closure], 2*sparseness*(size+1))
	for i := range old {
		for from := old[i].Load(); from != nil; from = from.next {
			c, slot := *from, t.slot(slots, PrefixOf(from.Key))
			c.next = slot.Load()
			slot.Store(&c)
		}
	}
	t.slots.Store(&slots)
}
