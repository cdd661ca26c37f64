package trace

import (
	"hash/maphash"
	"strings"
)

const (
	chunkBytes = 64 << 10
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
}

func (d *dictionary) len() int              { return len(d.texts) }
func (d *dictionary) text(id uint32) string { return d.texts[id] }

func (d *dictionary) id(text string) uint32 {
	if 2*len(d.texts) >= len(d.slots) {
		d.rehash()
	}
	slot := d.slot(text)
	if *slot == 0 {
		if d.chunk.Cap()-d.chunk.Len() < len(text) {
			d.chunk.Reset()
			d.chunk.Grow(max(chunkBytes, len(text)))
		}
		d.chunk.WriteString(text)
		d.texts = push(d.texts, d.chunk.String()[d.chunk.Len()-len(text):])
		*slot, d.bytes = uint32(len(d.texts)), d.bytes+len(text)+entryBytes
	}
	return *slot - 1
}

// slot returns the slot that has a text, or the empty one where it belongs.
func (d *dictionary) slot(text string) *uint32 {
	for i := maphash.String(d.seed, text); ; i++ {
		if slot := &d.slots[i&uint64(len(d.slots)-1)]; *slot == 0 || d.texts[*slot-1] == text {
			return slot
		}
	}
}

func (d *dictionary) rehash() {
	d.slots, d.seed = make([]uint32, max(64, 2*len(d.slots))), maphash.MakeSeed()
	for i, text := range d.texts {
		*d.slot(text) = uint32(i + 1)
	}
}

// seal frees the hash table, after the last call of id.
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
