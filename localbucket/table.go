package localbucket

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/agenda"
	"github.com/weir/weir/localbucket/internal/keytable"
	"github.com/weir/weir/localbucket/internal/lump"
)

// A Table holds the buckets of all of a node's rules, up to a bound.
type Table struct {
	fleet    atomic.Pointer[Fleet]
	closures *closure.Set
	wake     func()
	alone    bool
	maxKeys  int

	activities sync.Pool
	inbox      agenda.Inbox[Bucket]
	attendant  attendant

	mu       sync.Mutex // for adding and removing buckets
	spaces   []*Space   // those that have any
	retired  []retiree  // in the order in which they are looked at
	sweeping int        // an index of spaces
	random   *rand.PCG

	keys, expired, evicted atomic.Int64
}

// A retiree is a bucket that has made room, and is still reporting. It is void unless its space lists it.
type retiree struct {
	space  *Space
	bucket *Bucket
}

// Stats counts a table's buckets.
type Stats struct {
	Keys int
	// Expired had nothing left to remember; Evicted made room for others.
	Expired, Evicted int64
}

// NewTable returns an empty table for up to maxKeys keys. wake asks for Attend to be called
// before the instant that it last returned, and must not block.
func NewTable(maxKeys int, fleet *Fleet, wake func()) *Table {
	t := &Table{maxKeys: maxKeys, wake: wake, alone: fleet.Alone, closures: closure.NewSet(fleet.Seed), random: rand.NewPCG(fleet.Seed, 0)}
	t.activities.New = func() any { return new(activity) }
	t.fleet.Store(fleet)
	return t
}

// Publish replaces what every bucket knows of the fleet.
func (t *Table) Publish(fleet *Fleet) { t.fleet.Store(fleet) }

// Closures returns the closed keys of approximate rules. Turn.Complete writes to
// them, so no other change may overlap with that.
func (t *Table) Closures() *closure.Set { return t.closures }

// Stats returns the counts so far.
func (t *Table) Stats() Stats {
	return Stats{Keys: int(t.keys.Load()), Expired: t.expired.Load(), Evicted: t.evicted.Load()}
}

// Buckets returns all the buckets of this moment. One may be listed twice if others
// are removed meanwhile.
func (t *Table) Buckets() []*Bucket {
	t.mu.Lock()
	spaces := slices.Clone(t.spaces)
	buckets := make([]*Bucket, 0, int(t.keys.Load())+len(t.retired))
	for _, r := range t.retired {
		buckets = append(buckets, r.bucket)
	}
	t.mu.Unlock()
	for _, s := range spaces {
		for end := t.maxKeys; end > 0; {
			buckets, end = s.appendBefore(buckets, end)
		}
	}
	return buckets
}

// A Space is the keys of one rule.
type Space struct {
	index *keytable.Index[Bucket]
	table *Table
	name  string

	// Under the table's lock.
	ring         *keytable.Ring[Bucket]
	retired      map[string]*Bucket
	lastEviction micros // of those that lost anything

	// ledgerKnowsMore says that a key without a bucket may have use in the ledger,
	// even on a node without Redis.
	ledgerKnowsMore atomic.Bool
	overdraft       atomic.Int64
}

// NewSpace returns the keys of a rule. They are none, unless the table still has some
// from an earlier space of that name.
func (t *Table) NewSpace(rule string) *Space {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.spaces, func(s *Space) bool { return s.name == rule }); i >= 0 {
		return t.spaces[i]
	}
	return &Space{table: t, name: rule, index: keytable.NewIndex[Bucket](), ring: new(keytable.Ring[Bucket]), retired: make(map[string]*Bucket)}
}

// Overdraft returns the tokens that the node has reported of these keys and
// that turned out to be over the limit.
func (s *Space) Overdraft() allocation.Tokens { return tokens(s.overdraft.Load()) }

// appendBefore appends a few buckets from before a position in the ring, and returns
// where it stopped. Going backward misses none, since a removal only moves the last.
func (s *Space) appendBefore(buckets []*Bucket, end int) (_ []*Bucket, start int) {
	const stride = 1024 // so that new keys do not wait for the whole table
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	end = min(end, s.ring.Len())
	start = max(end-stride, 0)
	for i := start; i < end; i++ {
		buckets = append(buckets, s.ring.At(i))
	}
	return buckets, start
}

// Find returns a key's bucket, or nil if it has none.
func (p *Plan) Find(key string) *Bucket {
	b := p.space.index.Find(key)
	if b != nil {
		b.prefetch()
	}
	return b
}

// Lock starts a turn on a key's bucket, which it makes if need be. It reports
// false if the table is full of buckets that cannot be spared.
func (p *Plan) Lock(key string, now allocation.Micros, turn *Turn) bool {
	for {
		b := p.Find(key)
		if b == nil {
			if b = p.space.table.insert(p, key, now); b == nil {
				return false
			}
		}
		if p.space.table.Lock(b, now, turn) {
			return true
		}
	}
}

func (t *Table) insert(p *Plan, key string, now micros) *Bucket {
	s, b := p.space, newBucket(key, p, t.fleet.Load().Clock)

	t.mu.Lock()
	defer t.mu.Unlock()
	if known := s.index.Find(key); known != nil {
		return known
	}
	if int(t.keys.Load()) >= t.maxKeys && !t.makeRoom(s, now) {
		return nil
	}
	// The key may be one that was evicted, so its allowance starts empty as of then.
	b.view.Now, b.approximate.rates = s.lastEviction+b.view.Clock, lump.NewCount(uint8(t.random.Uint64()))
	if t.alone && !s.ledgerKnowsMore.Load() {
		b.bounded().exact = true
	}
	if old := s.retired[key]; old != nil { // the ledger tells a node's charges apart only if they come in order
		b = old
		delete(s.retired, key)
	}
	if s.ring.Len() == 0 {
		t.spaces = append(t.spaces, s)
	}
	s.ring.Add(b)
	s.index.Add(b)
	t.keys.Add(1)
	return b
}

// remove drops the bucket of a turn, which is at a position in its ring, and ends the turn.
func (t *Table) remove(turn *Turn, position int) {
	b, s := turn.b, turn.b.plan.space
	s.index.Remove(b)
	if b.plan.reportsWhenEvicted() && turn.unreported() && len(t.retired) < maxRetired {
		turn.activate().hurry()
		t.retired, s.retired[b.key.String()] = append(t.retired, retiree{s, b}), b
		turn.Unlock()
	} else {
		turn.drop()
	}
	t.keys.Add(-1)
	if s.ring.Remove(position); s.ring.Len() == 0 {
		t.spaces = slices.DeleteFunc(t.spaces, func(other *Space) bool { return other == s })
	}
}

// drop ends the turn, and with it the bucket.
func (t *Turn) drop() {
	if t.a != nil {
		t.endActivity()
	}
	t.b.flags |= evicted
	t.b.mu.Unlock()
}
