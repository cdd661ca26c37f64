package sim

// A queue yields items by time, and in the order of their pushes among equals.
// It is a binary heap; container/heap would allocate for each item.
type queue[T any] struct {
	entries []entry[T]
	pushes  uint64
}

type entry[T any] struct {
	at    micros
	order uint64
	item  T
}

func (e *entry[T]) before(other *entry[T]) bool {
	return e.at < other.at || (e.at == other.at && e.order < other.order)
}

// due reports whether there is an item at or before an instant.
func (q *queue[T]) due(by micros) bool { return len(q.entries) > 0 && q.entries[0].at <= by }

func (q *queue[T]) push(at micros, item T) {
	q.pushes++
	e, i := entry[T]{at, q.pushes, item}, len(q.entries)
	q.entries = append(q.entries, e)
	for ; i > 0 && e.before(&q.entries[(i-1)/2]); i = (i - 1) / 2 {
		q.entries[i] = q.entries[(i-1)/2]
	}
	q.entries[i] = e
}

func (q *queue[T]) pop() (micros, T) {
	heap, n := q.entries, len(q.entries)-1
	first, last, i := heap[0], heap[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && heap[child+1].before(&heap[child]) {
			child++
		}
		if last.before(&heap[child]) {
			break
		}
		heap[i] = heap[child]
	}
	heap[i] = last
	heap[n] = entry[T]{}
	q.entries = heap[:n]
	return first.at, first.item
}
