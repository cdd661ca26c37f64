package override

import "sync/atomic"

// A table is a hash table that anyone may read without a lock, while one goroutine
// at a time writes. Most keys have no entry, so it is built to say so quickly: each
// chain has a word that sums up its fingerprints, and a miss reads only that word.
//
// That word is why this is not an xsync.Map. With one, a decision for a key that has
// no entry takes about a tenth longer: 1.29 times as long as under a rule with no
// overrides, against 1.16 (node's BenchmarkOverrides, "50k other keys", best of three
// interleaved runs). Keys that have an entry gain less, or nothing.
type table[V any] struct {
	chains atomic.Pointer[chains[V]] // nil while the table is empty
	size   int
}

// chains are a power of two in number, and no fewer than the entries.
type chains[V any] struct {
	summaries []atomic.Uint32
	heads     []atomic.Pointer[entry[V]]
}

// A name tells entries apart: a key's ID, or a network's address and length.
type name struct {
	bytes       [16]byte
	fingerprint uint32
	length      uint8
}

type entry[V any] struct {
	name
	// confirmed is a private hash of the key, once a request has shown that it has the ID.
	confirmed atomic.Uint64
	next      atomic.Pointer[entry[V]]
	value     V
}

func newChains[V any](n int) *chains[V] {
	return &chains[V]{make([]atomic.Uint32, n), make([]atomic.Pointer[entry[V]], n)}
}

// marks returns the two bits that a fingerprint sets in its chain's summary.
func marks(fingerprint uint32) uint32 { return 1<<(fingerprint>>27) | 1<<(fingerprint>>22&31) }

func (c *chains[V]) index(fingerprint uint32) int { return int(fingerprint) & (len(c.summaries) - 1) }

// candidates returns the chain that may hold a fingerprint, or nil.
func (c *chains[V]) candidates(fingerprint uint32) *entry[V] {
	i, want := c.index(fingerprint), marks(fingerprint)
	if c.summaries[i].Load()&want != want {
		return nil
	}
	return c.heads[i].Load()
}

func (t *table[V]) get(n name) *V {
	if c := t.chains.Load(); c != nil {
		for e := c.candidates(n.fingerprint); e != nil; e = e.next.Load() {
			if e.name == n {
				return &e.value
			}
		}
	}
	return nil
}

// put adds or replaces an entry. A reader finds the old one or the new, never neither.
func (t *table[V]) put(n name, value V) (added bool) {
	c := t.chains.Load()
	if c == nil || t.size == len(c.heads) {
		c = t.rebuild(max(2*t.size, 64))
	}
	e := &entry[V]{name: n, value: value}
	if link := c.linkTo(n); link != nil {
		e.next.Store(link.Load().next.Load())
		link.Store(e)
		return false
	}
	c.push(e)
	t.size++
	return true
}

func (t *table[V]) remove(n name) (found bool) {
	c := t.chains.Load()
	if c == nil {
		return false
	}
	link := c.linkTo(n)
	if link == nil {
		return false
	}
	link.Store(link.Load().next.Load())
	i, summary := c.index(n.fingerprint), uint32(0)
	for e := c.heads[i].Load(); e != nil; e = e.next.Load() {
		summary |= marks(e.fingerprint)
	}
	c.summaries[i].Store(summary)
	if t.size--; t.size == 0 {
		t.chains.Store(nil)
	}
	return true
}

// chainLength returns how many entries a search for a fingerprint may pass.
func (t *table[V]) chainLength(fingerprint uint32) (n int) {
	if c := t.chains.Load(); c != nil {
		for e := c.candidates(fingerprint); e != nil; e = e.next.Load() {
			n++
		}
	}
	return n
}

// linkTo returns the pointer to the entry of a name, or nil.
func (c *chains[V]) linkTo(n name) *atomic.Pointer[entry[V]] {
	for link := &c.heads[c.index(n.fingerprint)]; link.Load() != nil; link = &link.Load().next {
		if link.Load().name == n {
			return link
		}
	}
	return nil
}

func (c *chains[V]) push(e *entry[V]) {
	i := c.index(e.fingerprint)
	e.next.Store(c.heads[i].Load())
	c.heads[i].Store(e)
	c.summaries[i].Or(marks(e.fingerprint))
}

// rebuild copies the entries, since readers may still be following the old links.
func (t *table[V]) rebuild(n int) *chains[V] {
	c := newChains[V](n)
	if old := t.chains.Load(); old != nil {
		for i := range old.heads {
			for e := old.heads[i].Load(); e != nil; e = e.next.Load() {
				twin := &entry[V]{name: e.name, value: e.value}
				twin.confirmed.Store(e.confirmed.Load())
				c.push(twin)
			}
		}
	}
	t.chains.Store(c)
	return c
}
