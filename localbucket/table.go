package localbucket

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

const (
	// evictionSample is how many buckets compete to make room in a full table.
	evictionSample = 16
	// idleAfter is how long a bucket with nothing to remember is kept untouched.
	idleAfter = 60 * allocation.Second
)

// Hooks tell a table's owner what happens in it. They must not block.
type Hooks struct {
	// Wake asks for Attend to be called before the instant it last returned.
	Wake func()
	// Offender, if set, is given the counts of each key that was denied, about
	// once a sync and within a turn.
	Offender func(rule, key string, tally Tally)
}

// A Table holds the buckets of all of a node's rules, up to a bound.
type Table struct {
	fleet atomic.Pointer[Fleet]
	hooks Hooks

	agenda    agenda
	attending Turn

	mu         sync.Mutex // for adding and removing buckets
	ring       []*Bucket
	hand       int
	maxKeys    int
	lastForced micros

	keys, expired, evicted atomic.Int64
}

// Stats counts a table's buckets.
type Stats struct {
	Keys int
	// Expired had nothing left to remember; Evicted made room for others.
	Expired, Evicted int64
}

// NewTable returns an empty table for up to maxKeys keys.
func NewTable(maxKeys int, fleet *Fleet, hooks Hooks) *Table {
	t := &Table{maxKeys: maxKeys, hooks: hooks}
	t.fleet.Store(fleet)
	return t
}

// Publish replaces what every bucket knows of the fleet.
func (t *Table) Publish(fleet *Fleet) { t.fleet.Store(fleet) }

// Stats returns the counts so far.
func (t *Table) Stats() Stats {
	return Stats{Keys: int(t.keys.Load()), Expired: t.expired.Load(), Evicted: t.evicted.Load()}
}

// Buckets returns all the buckets of this moment.
func (t *Table) Buckets() []*Bucket {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.ring)
}

// A Space is the keys of one rule.
type Space struct {
	hottest atomic.Pointer[Bucket] // may be nil
	buckets index
	table   *Table
	name    string

	overdraft atomic.Int64
}

// Overdraft returns the tokens that the node has reported of these keys and
// that turned out to be over the limit.
func (s *Space) Overdraft() allocation.Tokens { return tokens(s.overdraft.Load()) }

// rank updates the hottest key with what passed one gate of a locked bucket.
func (s *Space) rank(b *Bucket, passes int64) {
	switch hottest := s.hottest.Load(); {
	case hottest == nil && passes >= floodPasses:
		s.hottest.CompareAndSwap(nil, b)
	case hottest == b && passes < hotPasses:
		s.hottest.Store(nil)
	}
}

// NewSpace returns the keys of a rule that the table has not seen before.
func (t *Table) NewSpace(rule string) *Space {
	s := &Space{table: t, name: rule}
	s.buckets.init()
	return s
}

// Lock starts a turn on a key's bucket, which it makes if need be. It reports
// false if the table is full of buckets that cannot be spared.
func (p *Plan) Lock(key string, now allocation.Micros, turn *Turn) bool {
	for {
		b := p.space.buckets.find(key)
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
	t.mu.Lock()
	defer t.mu.Unlock()
	if b := p.space.buckets.find(key); b != nil {
		return b
	}
	if len(t.ring) >= t.maxKeys && !t.evict(now) {
		return nil
	}
	// The key may be one that was evicted, so its allowance starts empty as of
	// the last eviction that lost anything.
	b := newBucket(key)
	b.plan, b.touched, b.clock = p, t.lastForced, t.fleet.Load().Clock
	if len(p.tiers) > 1 {
		b.setView(make([]allocation.State, len(p.tiers)))
	}
	t.ring = append(t.ring, b)
	p.space.buckets.add(b)
	t.keys.Add(1)
	return b
}

// Sweep looks at up to n buckets, drops those that are as good as new, and
// returns how many. It does not wait for a table that is growing.
func (t *Table) Sweep(now allocation.Micros, n int) (dropped int) {
	if !t.mu.TryLock() {
		return 0
	}
	defer t.mu.Unlock()
	for n = min(n, len(t.ring)); n > 0; n-- {
		b := t.turnHand()
		if !b.mu.TryLock() {
			continue
		}
		if now-b.touched >= idleAfter && b.activity.Load() == nil && b.pristine(t, now) {
			t.remove(t.hand)
			dropped++
		}
		b.mu.Unlock()
	}
	t.expired.Add(int64(dropped))
	return dropped
}

// pristine reports whether a new bucket would know as much and have no more.
func (b *Bucket) pristine(t *Table, now micros) bool {
	var turn Turn
	t.begin(b, now, &turn)
	if turn.a != nil || turn.used() > 0 || b.owed > 0 {
		return false
	}
	if turn.allowanceSize() < 1 {
		return true
	}
	// While the record lasts, its revision lets the ledger believe when this node
	// spent from its allowance.
	recordLife := 2*float64(b.plan.maxCost)/b.plan.rate + float64(idleAfter)
	fresh := min(float64(now-max(t.lastForced, turn.fleet.Since))*turn.allowanceRate(), turn.allowanceSize())
	return b.allowance >= fresh*(1-1e-9) && float64(turn.ledgerNow()-b.revision) >= recordLife
}

// evict drops the bucket that is missed least among the next few.
func (t *Table) evict(now micros) bool {
	var victim *Bucket
	index, least := 0, allocation.Fraction(indispensable)
	for range min(evictionSample, len(t.ring)) {
		b := t.turnHand()
		if b == victim || !b.mu.TryLock() {
			continue
		}
		worth := b.worth(t, now)
		if worth < least {
			b, victim, index, least = victim, b, t.hand, worth
		}
		if b != nil {
			b.mu.Unlock()
		}
		if least == 0 {
			break
		}
	}
	if victim == nil {
		return false
	}
	t.remove(index)
	victim.mu.Unlock()
	t.lastForced = max(t.lastForced, now)
	t.evicted.Add(1)
	return true
}

// indispensable is the worth of a bucket that must stay.
const indispensable = 4

// worth ranks a bucket for eviction. One with requests or a lease in hand
// stays, and so does an exhausted share, which only this node remembers.
func (b *Bucket) worth(t *Table, now micros) allocation.Fraction {
	a := b.activity.Load()
	if a != nil && (a.enqueued || len(a.claims) > 0 || a.lease.pinned > 0 || a.lease.open()) {
		return indispensable
	}
	var turn Turn
	t.begin(b, now, &turn)
	share := turn.shareUsed(false)
	if a != nil && a.share != nil {
		if wait, _ := a.share.wait(&turn); wait > 0 {
			return indispensable
		}
	}
	worth := min(max(turn.used(), share), 1)
	if turn.a != nil && turn.a.hasNews() {
		worth++
	}
	return worth
}

func (t *Table) turnHand() *Bucket {
	t.hand = (t.hand + 1) % len(t.ring)
	return t.ring[t.hand]
}

// remove drops ring[i], which the caller has locked.
func (t *Table) remove(i int) {
	b, last := t.ring[i], len(t.ring)-1
	b.flags |= evicted
	b.activity.Store(nil)
	b.plan.space.rank(b, 0)
	b.plan.space.buckets.remove(b)
	t.keys.Add(-1)
	t.ring[i], t.ring[last] = t.ring[last], nil
	t.ring = t.ring[:last]
}
