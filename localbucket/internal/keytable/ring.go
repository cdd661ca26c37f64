package keytable

const chunkSize = 1024

// A Ring is a list of entries with a hand that goes round it. It is kept in
// chunks, so that growing copies none of them. It is not safe for concurrent use.
type Ring[E any] struct {
	chunks [][]*E
	size   int
	hand   int
}

// Len returns the number of entries.
func (r *Ring[E]) Len() int { return r.size }

// At returns the entry at a position.
func (r *Ring[E]) At(i int) *E { return r.chunks[i/chunkSize][i%chunkSize] }

// Add puts an entry at the end.
func (r *Ring[E]) Add(e *E) {
	if r.size%chunkSize == 0 {
		r.chunks = append(r.chunks, nil)
	}
	last := &r.chunks[len(r.chunks)-1]
	if len(*last) == cap(*last) { // append would round a chunk up past its size
		*last = append(make([]*E, 0, max(2*len(*last), 8)), *last...)
	}
	*last = append(*last, e)
	r.size++
}

// Remove takes out the entry at a position, and moves the last one there.
func (r *Ring[E]) Remove(i int) {
	r.size--
	last := &r.chunks[len(r.chunks)-1]
	end := len(*last) - 1
	r.chunks[i/chunkSize][i%chunkSize] = (*last)[end]
	(*last)[end] = nil
	if *last = (*last)[:end]; end == 0 {
		*last = nil
		r.chunks = r.chunks[:len(r.chunks)-1]
	}
}

// Next moves the hand on, and returns its position. It reports whether the hand
// has come round to the start. The ring must not be empty.
func (r *Ring[E]) Next() (i int, wrapped bool) {
	if r.hand++; r.hand >= r.size {
		r.hand = 0
	}
	return r.hand, r.hand == 0
}
