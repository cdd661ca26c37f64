// Package closure knows which keys of approximate rules are closed, and words the
// notices by which nodes tell each other.
//
// Notices are hints. A node that misses one learns the same from the answer to its
// own next report.
package closure

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/deadline"
)

type micros = allocation.Micros

const (
	// MaxClosures bounds a node's memory. Past it, each node closes a key by its own view.
	MaxClosures = 1 << 17
	// A long closure is checked against the ledger from time to time, for the sake of
	// nodes that are new or missed a notice. Each node waits for one to two checkEvery,
	// and the notice from the first spares the others.
	checkEvery = 10 * allocation.Second
	// Lasting is the length from which the ledger keeps a closure, for nodes that start later.
	Lasting = 30 * allocation.Second
	// afterlife is how long a closure is remembered after its end.
	afterlife = 5 * allocation.Second
	// resetLife is how long a reset is remembered at least. One of a longer tier is
	// remembered for that tier's period, after which no older view has any use left.
	resetLife = 60 * allocation.Second
)

// A Prefix is the start of a key's ID, which is all that a quiet key keeps of it.
type Prefix uint32

// PrefixOf returns the prefix of an ID.
func PrefixOf(key allocation.KeyID) Prefix { return Prefix(binary.LittleEndian.Uint32(key[:])) }

// Tag returns the ID's Tag.
func (p Prefix) Tag() int { return int(p % allocation.Tags) }

// A Notice says until when a key is closed. An instant that is past opens it.
type Notice struct {
	Key allocation.KeyID
	// Plan is a hash of the limits under which the key is closed, and Tier the one that binds.
	Plan uint32
	Tier uint8
	// Reset says that the key's use was forgotten.
	Reset bool
	// At is when the ledger gave the answer that the notice rests on, by its own clock.
	At micros
	// Until is on the node's clock.
	Until micros
}

// A Reset tells the fleet that a key's use was forgotten, and until when that matters.
type Reset struct {
	allocation.Reset
	Key   allocation.KeyID
	Until micros // on the node's clock
}

// A Closure is the latest notice of a key. It is immutable.
type Closure struct {
	Notice
	next *Closure // in its table's chain
	// Promised is the end that an earlier notice gave, if this one put it off, and
	// otherwise Until. A client may have been told to come back then.
	Promised micros
	// CheckAt is when a request for the key should have the node ask the ledger again.
	CheckAt micros
	// Resets has the key's last reset of each period, oldest first. Views from before one are void.
	Resets []allocation.Reset

	other   *Closure // under the key's last other plan, for a key that changes between two
	expires micros
	life    *life
}

// Under returns the key's closure under a plan, or nil.
func (c *Closure) Under(plan uint32) *Closure {
	if c.Plan == plan {
		return c
	}
	if c.other != nil && c.other.Plan == plan {
		return c.other
	}
	return nil
}

// A life is what the closures of one prefix have in common. Its timer is for the end of
// the closure, and then for when that has nothing more to say.
type life struct {
	timer  deadline.Timer[micros, Prefix]
	closed bool
}

// A Set is a node's closures. Get and Unchanged are safe for concurrent use, and calls of the other
// methods must not overlap.
type Set struct {
	// Keys with the same prefix displace each other, which only loses a hint.
	table
	timers deadline.Queue[micros, Prefix]
	closed int
	seed   uint64

	// What the other nodes have yet to hear, by the way that it takes.
	outbox    []Notice // at once
	streamed  []Notice // through the ledger's stream
	kept      []Notice // through its journal
	resets    []Reset  // at once, and through the journal
	published int
}

// NewSet returns an empty set. Nodes need different seeds.
func NewSet(seed uint64) *Set {
	return &Set{table: table{scatter: uint32(seed*0x9e3779b97f4a7c15>>32) | 0x80000001}, seed: seed}
}

// Publish puts a notice in force here, and has it reach the other nodes with their next batches
// or, unless it can wait, at once. The ledger keeps it too if it is lasting, or takes the place
// of one that was.
func (s *Set) Publish(n Notice, canWait bool, now micros) {
	old := new(Closure)
	if c := s.Get(PrefixOf(n.Key)); c != nil && c.Key == n.Key {
		old = cmp.Or(c.Under(n.Plan), c)
	}
	lasting := max(n.Until, old.Until) > now+Lasting
	if lasting && (max(n.Until-old.Until, old.Until-n.Until) > allocation.Second || n.Plan != old.Plan) {
		s.kept = append(s.kept, n)
	}
	if !n.Reset {
		s.streamed = append(s.streamed, n)
	}
	if s.keep(n, now); n.Reset || !canWait {
		s.outbox = append(s.outbox, n)
	}
	s.published++
}

// Keep is Publish for a lasting notice that is in no hurry.
func (s *Set) Keep(n Notice, now micros) {
	s.keep(n, now)
	s.kept = append(s.kept, n)
}

// hear puts another node's notice in force, unless a later one is.
func (s *Set) hear(n Notice, now micros) {
	switch old := s.Get(PrefixOf(n.Key)); {
	case old == nil || old.Key != n.Key || old.At < n.At:
		s.keep(n, now)
	case old.At > n.At && old.Plan == n.Plan && now < n.Until && n.Until < old.Promised: // overtaken here, but maybe not elsewhere
		c := *old
		c.Promised = n.Until
		s.put(&c)
	}
}

func (s *Set) keep(n Notice, now micros) {
	jitter := (s.seed*0x9e3779b97f4a7c15 + uint64(n.At)*0xbf58476d1ce4e5b9) >> 32
	c := &Closure{Notice: n, Promised: n.Until, CheckAt: now + checkEvery + checkEvery*micros(jitter)>>32, expires: n.Until + afterlife}
	old := s.Get(PrefixOf(n.Key))
	if old != nil && old.Key == n.Key {
		c.Resets, c.expires = old.Resets, max(c.expires, old.expires)
		c.succeed(old, now)
	}
	if n.Reset && !slices.ContainsFunc(c.Resets, func(r allocation.Reset) bool { return r.At >= n.At }) {
		c.add(Reset{Reset: allocation.Reset{At: n.At}, Until: now + resetLife}) // its node told no more of it
	}
	s.store(c, old)
}

// succeed takes over what still holds of the key's last closure.
func (c *Closure) succeed(old *Closure, now micros) {
	if same := old.Under(c.Plan); same != nil && now < same.Promised {
		c.Promised = min(c.Promised, same.Promised)
	} else if same != nil && now < same.Until {
		c.Promised = min(c.Promised, same.Until)
	}
	switch {
	case c.Reset:
	case old.Plan == c.Plan:
		c.other = old.other
	case now < old.Until:
		c.other = new(*old)
		c.other.other, c.other.next = nil, nil
	}
}

// PublishReset remembers a reset here for a time, and has it sent to the other nodes.
func (s *Set) PublishReset(key allocation.KeyID, reset allocation.Reset, lasts, now micros) {
	r := Reset{reset, key, now + max(lasts, resetLife)}
	s.hearReset(r)
	s.resets = append(s.resets, r)
}

func (s *Set) hearReset(r Reset) {
	c, old := Closure{Notice: Notice{Key: r.Key}}, s.Get(PrefixOf(r.Key))
	if old != nil && old.Key == r.Key {
		c = *old
	}
	if c.add(r); c.At < r.At { // whatever is still closed says so with its next answer
		c.At, c.Until, c.Promised, c.other = r.At-1, 0, 0, nil
	}
	s.store(&c, old)
}

func (c *Closure) add(r Reset) {
	same := func(old allocation.Reset) bool { return old.Period == r.Period }
	if i := slices.IndexFunc(c.Resets, same); i < 0 || c.Resets[i].At < r.At {
		c.Resets = append(slices.DeleteFunc(slices.Clone(c.Resets), same), r.Reset)
		slices.SortFunc(c.Resets, func(a, b allocation.Reset) int { return cmp.Compare(a.At, b.At) })
	}
	c.expires = max(c.expires, r.Until)
}

// store puts a closure in the place of the last with its prefix, which may be nil.
func (s *Set) store(c, old *Closure) {
	switch {
	case old != nil:
		c.life = old.life
	case s.timers.Len() < MaxClosures:
		c.life = new(life)
		c.life.timer.Value = PrefixOf(c.Key)
	default:
		return
	}
	s.put(c)
	s.mark(c.life, true)
	s.timers.Set(&c.life.timer, c.Until)
}

func (s *Set) mark(l *life, closed bool) {
	if l.closed {
		s.closed--
	}
	if l.closed = closed; closed {
		s.closed++
	}
}

// Expire drops the closures that have nothing more to say.
func (s *Set) Expire(now micros) {
	for s.timers.Next() <= now {
		prefix := s.timers.Pop()
		c := s.Get(prefix)
		if s.mark(c.life, false); now < c.expires {
			s.timers.Set(&c.life.timer, c.expires)
		} else {
			s.remove(prefix)
		}
	}
}

// Closed counts the keys that are closed now.
func (s *Set) Closed(now micros) int {
	s.Expire(now)
	return s.closed
}
