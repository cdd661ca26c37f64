// Package schedule decides which keys go in the next batch to one Redis shard.
//
// Keys that requests depend on go before reports, and the rules take turns. A rule
// that is flooded with keys may only have so many on their way, fewer while Redis
// answers late. So a flood on one rule delays no other, here or in Redis.
package schedule

import "slices"

const (
	// MaxBatch bounds the keys of one script call, during which Redis does nothing else.
	MaxBatch = 64
	// A rule with more than floodAt keys in line is flooded.
	floodAt = 4 * MaxBatch
	// maxReports bounds the reports of one rule that are in line.
	maxReports = 1 << 14
	// The window is how many keys of flooded rules may be on their way. It grows by
	// minWindow with each timely answer, and halves with each late one.
	minWindow = MaxBatch / 4
	maxWindow = 3 * MaxBatch
)

// A Queue is the keys that wait for one shard. The zero value is empty. It is not
// safe for concurrent use.
type Queue[K any] struct {
	lanes  []*lane[K] // in the order of their turns
	byRule map[string]*lane[K]
	spare  *lane[K]

	window   int // how many keys of flooded rules may be on their way, less minWindow
	inFlight int // how many are
}

type lane[K any] struct {
	rule            string
	urgent, reports fifo[K]
}

func (l *lane[K]) len() int { return l.urgent.len() + l.reports.len() }

// Add puts a key in line. It reports false for a report that there is no room for.
func (q *Queue[K]) Add(rule string, key *K, urgent bool) bool {
	switch l := q.laneOf(rule); {
	case urgent:
		l.urgent.push(key)
	case l.reports.len() < maxReports:
		l.reports.push(key)
	default:
		return false
	}
	return true
}

func (q *Queue[K]) laneOf(rule string) *lane[K] {
	l := q.byRule[rule]
	if l != nil {
		return l
	}
	if l, q.spare = q.spare, nil; l == nil {
		l = new(lane[K])
	}
	if q.byRule == nil {
		q.byRule = make(map[string]*lane[K])
	}
	l.rule, q.byRule[rule], q.lanes = rule, l, append(q.lanes, l)
	return l
}

// Len returns the number of keys in line.
func (q *Queue[K]) Len() (keys int) {
	for _, l := range q.lanes {
		keys += l.len()
	}
	return keys
}

// Ready returns how many of them may go now.
func (q *Queue[K]) Ready() (keys int) {
	flooded := 0
	for _, l := range q.lanes {
		if n := l.len(); n <= floodAt {
			keys += n
		} else {
			flooded += n
		}
	}
	return keys + min(flooded, q.room())
}

// room returns how many keys of flooded rules may go now. They wait until there is
// room for a batch of them, rather than go a few at a time.
func (q *Queue[K]) room() int {
	window := minWindow + q.window
	if room := window - q.inFlight; room >= min(window, MaxBatch) {
		return room
	}
	return 0
}

// Fill offers keys to take, until that has accepted a batch of them or no more are
// ready. A key that it does not accept is out of line, unless take adds it again as a
// report. Fill returns how many are of flooded rules, which Landed must be told.
func (q *Queue[K]) Fill(take func(key *K, urgent bool) bool) (flooded int) {
	room, taken := q.room(), 0
	for _, urgent := range [...]bool{true, false} {
		for offered := true; offered; {
			offered = false
			for _, l := range q.lanes {
				line, floods := l.line(urgent), l.len() > floodAt
				if taken == MaxBatch || line.len() == 0 || (floods && flooded == room) {
					continue
				}
				if offered = true; take(line.pop(), urgent) {
					if taken++; floods {
						flooded++
					}
				}
			}
		}
	}
	q.inFlight += flooded
	q.rotate(taken)
	return flooded
}

func (l *lane[K]) line(urgent bool) *fifo[K] {
	if urgent {
		return &l.urgent
	}
	return &l.reports
}

// rotate drops the empty lanes, and puts first those that a full batch may have left out.
func (q *Queue[K]) rotate(taken int) {
	if taken < len(q.lanes) {
		q.lanes = slices.Concat(q.lanes[taken:], q.lanes[:taken])
	}
	q.lanes = slices.DeleteFunc(q.lanes, func(l *lane[K]) bool {
		if l.len() > 0 {
			return false
		}
		delete(q.byRule, l.rule)
		q.spare = l
		return true
	})
}

// Landed says that a batch has come back, or failed, with what Fill returned for it.
func (q *Queue[K]) Landed(flooded int, late bool) {
	switch q.inFlight -= flooded; {
	case flooded == 0:
	case late:
		q.window /= 2
	default:
		q.window = min(q.window+minWindow, maxWindow-minWindow)
	}
}

// Clear empties the queue, and returns the keys that were in it.
func (q *Queue[K]) Clear() (keys []*K) {
	for _, l := range q.lanes {
		keys = append(append(keys, l.urgent.keys[l.urgent.head:]...), l.reports.keys[l.reports.head:]...)
	}
	q.lanes, q.byRule = nil, nil
	return keys
}

// A fifo keeps its memory while it is short, and gives it up after a flood.
type fifo[K any] struct {
	keys []*K
	head int
}

func (f *fifo[K]) len() int    { return len(f.keys) - f.head }
func (f *fifo[K]) push(key *K) { f.keys = append(f.keys, key) }

func (f *fifo[K]) pop() *K {
	key := f.keys[f.head]
	f.keys[f.head] = nil
	switch f.head++; {
	case f.head >= floodAt && f.head >= f.len():
		f.keys, f.head = slices.Clone(f.keys[f.head:]), 0
	case f.len() == 0:
		f.keys, f.head = f.keys[:0], 0
	}
	return key
}
