// Package keytable stores one rule's entries: an [Index] finds them by key, and
// a [Ring] visits them in an order that is the same in every run. No operation
// of either takes longer as the entries grow in number.
package keytable

import (
	"hash/maphash"
	"reflect"
	"sync/atomic"
)

// An Index finds entries by key. The first field of E is a [Key].
// Find needs no lock; calls of Add and Remove must not overlap. Find can miss an
// entry that is being added, or return one that has just been removed.
//
// A general concurrent map puts a node between the slot and the value. With many
// keys that is one more cache miss, a quarter of a decision's time. Here the
// slot points straight at the entry.
//
// It grows by extendible hashing: the low bits of a hash pick a segment of fixed
// size from a directory, and a segment that fills up is split in two.
type Index[E any] struct {
	directory atomic.Pointer[[]atomic.Pointer[segment[E]]] // a power of two of them; nil while empty
	seed      maphash.Seed
}

// NewIndex returns an empty index. It panics if E does not begin with a Key.
func NewIndex[E any]() *Index[E] {
	if reflect.TypeFor[E]().Field(0).Type != reflect.TypeFor[Key]() {
		panic("keytable: an entry must begin with its key")
	}
	return &Index[E]{seed: maphash.MakeSeed()}
}

func (x *Index[E]) hash(e *E) uint64 { return maphash.Comparable(x.seed, keyOf(e).String()) }

// Find returns the entry of a key, or nil.
func (x *Index[E]) Find(key string) *E {
	directory := x.directory.Load()
	if directory == nil {
		return nil
	}
	hash := maphash.Comparable(x.seed, key)
	s := (*directory)[hash&uint64(len(*directory)-1)].Load()
	// Nearly every key is the first match in its own group, which needs no loop.
	g := &s.groups[home(hash)]
	if m := matching(g.tags.Load(), tagOf(hash)); m != 0 {
		if e := g.slots[firstSlot(m)].Load(); e != nil && keyOf(e).is(key) {
			return e
		}
	}
	return s.search(key, hash)
}

func (x *Index[E]) segmentOf(hash uint64) *segment[E] {
	directory := *x.directory.Load()
	return directory[hash&uint64(len(directory)-1)].Load()
}

// Add inserts an entry whose key is absent.
func (x *Index[E]) Add(e *E) {
	if x.directory.Load() == nil {
		directory := make([]atomic.Pointer[segment[E]], 1)
		directory[0].Store(new(segment[E]))
		x.directory.Store(&directory)
	}
	hash := x.hash(e)
	for x.segmentOf(hash).size >= maxSegment {
		x.split(x.segmentOf(hash))
	}
	x.segmentOf(hash).place(e, hash)
}

// Remove deletes an entry that is present.
func (x *Index[E]) Remove(e *E) {
	hash := x.hash(e)
	s := x.segmentOf(hash)
	s.release(e, hash)
	for s.depth > 0 {
		other := x.segmentOf(s.suffix ^ 1<<(s.depth-1))
		if other.depth != s.depth || s.size+other.size > maxSegment/4 {
			return
		}
		s = x.merge(s, other)
	}
	if s.size == 0 {
		x.directory.Store(nil)
	}
}

// split and merge leave the old segments whole, for those who are reading them.
func (x *Index[E]) split(s *segment[E]) {
	if old := *x.directory.Load(); len(old) == 1<<s.depth {
		directory := make([]atomic.Pointer[segment[E]], 2*len(old))
		for i := range directory {
			directory[i].Store(old[i%len(old)].Load())
		}
		x.directory.Store(&directory)
	}
	halves := [2]*segment[E]{
		{depth: s.depth + 1, suffix: s.suffix},
		{depth: s.depth + 1, suffix: s.suffix | 1<<s.depth},
	}
	for e := range s.entries {
		hash := x.hash(e)
		halves[hash>>s.depth&1].place(e, hash)
	}
	x.install(halves[0])
	x.install(halves[1])
}

func (x *Index[E]) merge(a, b *segment[E]) *segment[E] {
	both := &segment[E]{depth: a.depth - 1, suffix: a.suffix & b.suffix}
	for _, half := range [...]*segment[E]{a, b} {
		for e := range half.entries {
			both.place(e, x.hash(e))
		}
	}
	x.install(both)
	return both
}

func (x *Index[E]) install(s *segment[E]) {
	directory := *x.directory.Load()
	for i := s.suffix; i < uint64(len(directory)); i += 1 << s.depth {
		directory[i].Store(s)
	}
}
