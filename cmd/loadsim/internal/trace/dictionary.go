package trace

import (
	"hash/maphash"
	"strings"
)

const (
	chunkBytes = 64 << 10
	batchRows  = 64
	// entryBytes is what a dictionary spends on a text beside its bytes: its string header and two slots.
	entryBytes = 24
)

// A dictionary numbers distinct texts from zero. It takes less than half the
// memory of a map, which matters where each of millions of paths holds an ID.
type dictionary struct {
	texts []string
	chunk strings.Builder // holds the latest texts, copied so that they keep no line alive
	slots []uint32        // a hash table of numbers plus one, at most half full
	seed  maphash.Seed
	bytes int

	queue   []string
	fetched byte // keeps the compiler from dropping prefetch's loads
}

func (d *dictionary) len() int              { return len(d.texts) }
func (d *dictionary) text(id uint32) string { return d.texts[id] }

// enqueue holds a text for flush, which must come within batchRows calls.
func (d *dictionary) enqueue(text string) { d.queue = append(d.queue, text) }

// flush appends the numbers of the queued texts to ids.
func (d *dictionary) flush(ids []uint32) []uint32 {
	if 2*(len(d.texts)+batchRows) > len(d.slots) {
		d.rehash()
	}
	var hashes [batchRows]uint64
	for i, text := range d.queue {
		hashes[i] = maphash.String(d.seed, text)
	}
	d.prefetch(hashes[:len(d.queue)])
	for i, text := range d.queue {
		slot := d.slot(hashes[i], text)
		if *slot == 0 {
			d.insert(text)
			*slot = uint32(len(d.texts))
		}
		ids = push(ids, *slot-1)
	}
	clear(d.queue)
	d.queue = d.queue[:0]
	return ids
}

// prefetch loads what some lookups will need. In a large table each lookup misses the
// cache three times in a row, which would be half of the time to read a line. Here the
// loads of one loop do not depend on each other, so their misses overlap.
func (d *dictionary) prefetch(hashes []uint64) {
	var numbers [batchRows]uint32
	for i, hash := range hashes {
		numbers[i] = d.slots[hash&uint64(len(d.slots)-1)]
	}
	for _, n := range numbers[:len(hashes)] {
		if n > 0 && d.texts[n-1] != "" {
			d.fetched += d.texts[n-1][0]
		}
	}
}

func (d *dictionary) insert(text string) {
	if d.chunk.Cap()-d.chunk.Len() < len(text) {
		d.chunk.Reset()
		d.chunk.Grow(max(chunkBytes, len(text)))
	}
	d.chunk.WriteString(text)
	d.texts, d.bytes = push(d.texts, d.chunk.String()[d.chunk.Len()-len(text):]), d.bytes+len(text)+entryBytes
}

// slot returns the slot that has a text, or the empty one where it belongs.
func (d *dictionary) slot(hash uint64, text string) *uint32 {
	for ; ; hash++ {
		if slot := &d.slots[hash&uint64(len(d.slots)-1)]; *slot == 0 || d.texts[*slot-1] == text {
			return slot
		}
	}
}

func (d *dictionary) rehash() {
	d.slots, d.seed = make([]uint32, max(4*batchRows, 2*len(d.slots))), maphash.MakeSeed()
	for i, text := range d.texts {
		hash := maphash.String(d.seed, text)
		for d.slots[hash&uint64(len(d.slots)-1)] != 0 {
			hash++
		}
		d.slots[hash&uint64(len(d.slots)-1)] = uint32(i + 1)
	}
}

// seal frees the hash table, after the last flush.
func (d *dictionary) seal() { d.slots = nil }

// push appends to a slice that has an element for each line at most. A long one
// grows straight to that bound: pages that are never written take no memory,
// whereas the copies that append leaves behind would double the peak.
func push[T any](s []T, element T) []T {
	if len(s) == cap(s) && len(s) > MaxLines/20 {
		s = append(make([]T, 0, MaxLines+sampleLines), s...)
	}
	return append(s, element)
}
