package localbucket

import (
	"cmp"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/syncstate"
)

const (
	// evictionSample is how many buckets compete to make room in a full table.
	evictionSample = 16
	// maxRetired bounds the keys that have made room and are still reporting.
	maxRetired = 1 << 16
	// idleAfter is how long a bucket with nothing to remember is kept untouched.
	idleAfter = 60 * allocation.Second
)

// A loss is what it would cost to forget a key. Between trifling and irreplaceable
// it is the part of its limit that the key has used, plus 1 if some is unreported.
type loss float64

const (
	nothing       loss = 0    // a new bucket would know as much, and have no more
	trifling      loss = 1e-9 // a new bucket would have to ask
	irreplaceable loss = 3    // only this node knows that the key has used up its limit
	forbidden     loss = 4    // requests or a lease depend on the bucket
)

// loss is the one rule for forgetting a key, whether it is idle or the table is full.
func (t *Turn) loss() loss {
	b, v := t.b, t.view()
	if a := t.a; a != nil {
		awaited := a.state.Underway() && a.state != syncstate.QueuedReport
		if awaited || len(a.claims) > 0 || a.leasing.pinned() > 0 || a.leasing.open() || t.now < a.holdUntil {
			return forbidden
		}
	}
	if a := b.away(); a != nil && a.lease.Open() {
		return forbidden
	}
	used := v.Fullness(false)
	if t.dropObsoleteShare(); b.share() != nil {
		b.share().Advance(v)
		if wait, _ := t.shareWait(1); wait > 0 {
			return irreplaceable
		}
		used = max(used, b.share().Fullness(v))
	}
	t.dropIdleExtra()
	own := t.ownLoss(used)
	switch {
	case t.unreported():
		return max(own, 1+loss(min(used, 1)))
	case used > 0 || t.a != nil || (b.extra() != nil && b.extra().pressure.active(t.now)):
		return max(own, loss(min(used, 1)), trifling)
	default:
		return own
	}
}

// unreported reports whether to forget the key would lose spending.
func (t *Turn) unreported() bool {
	b := t.b
	return t.hasNews() || (b.owes() && b.plan.hasQuota && b.plan.reportsWhenEvicted()) || b.away().owes()
}

// Sweep looks at up to n buckets, drops those that are idle and as good as new, and
// returns how many. It does not wait for a table that is growing.
func (t *Table) Sweep(now allocation.Micros, n int) (dropped int) {
	if !t.mu.TryLock() {
		return 0
	}
	defer t.mu.Unlock()
	t.pruneRetired(now, n)
	for n = min(n, int(t.keys.Load())); n > 0; n-- {
		t.sweeping %= len(t.spaces)
		ring := t.spaces[t.sweeping].ring
		i, wrapped := ring.Next()
		if wrapped {
			t.sweeping++
		}
		if t.expire(ring.At(i), i, now) {
			dropped++
		}
	}
	t.expired.Add(int64(dropped))
	return dropped
}

func (t *Table) expire(b *Bucket, position int, now micros) bool {
	var turn Turn
	if !b.mu.TryLock() {
		return false
	}
	if now-b.view.Touched() < idleAfter {
		b.mu.Unlock()
		return false
	}
	if t.begin(b, now, &turn); turn.loss() > nothing {
		turn.Unlock()
		return false
	}
	t.remove(&turn, position)
	return true
}

// pruneRetired looks at up to n retired buckets, and lets go of those that have reported all.
func (t *Table) pruneRetired(now micros, n int) {
	var turn Turn
	for n = min(n, len(t.retired)); n > 0; n-- {
		r := t.retired[0]
		if t.retired[0], t.retired = (retiree{}), t.retired[1:]; r.space.retired[r.bucket.key.String()] != r.bucket {
			continue
		}
		if !r.bucket.mu.TryLock() {
			t.retired = append(t.retired, r)
		} else if t.begin(r.bucket, now, &turn); turn.unreported() || (turn.a != nil && turn.a.state.Underway()) {
			t.retired = append(t.retired, r)
			turn.Unlock()
		} else {
			delete(r.space.retired, r.bucket.key.String())
			turn.drop()
		}
	}
}

// makeRoom evicts a key for one of the given space. The rule with the most keys gives
// way, so that no rule can take the table from the others.
func (t *Table) makeRoom(own *Space, now micros) bool {
	if len(t.spaces) == 0 {
		return false
	}
	largest := slices.MaxFunc(t.spaces, func(a, b *Space) int { return cmp.Compare(a.ring.Len(), b.ring.Len()) })
	if own.ring.Len()+1 < largest.ring.Len() {
		return t.evict(largest, forbidden, now) || t.evict(own, irreplaceable, now)
	}
	return t.evict(own, irreplaceable, now) || (own != largest && t.evict(largest, irreplaceable, now))
}

// evict drops the bucket whose loss is least among the next few of a space, if
// that is less than a bound.
func (t *Table) evict(s *Space, least loss, now micros) bool {
	t.pruneRetired(now, 2)
	var victim, turn Turn
	var position int
	for range min(evictionSample, s.ring.Len()) {
		i, _ := s.ring.Next()
		b := s.ring.At(i)
		if !b.mu.TryLock() {
			continue
		}
		t.begin(b, now, &turn)
		if l := turn.loss(); l < least {
			victim, turn, position, least = turn, victim, i, l
		}
		if turn.b != nil {
			turn.Unlock()
		}
		if least <= trifling {
			break
		}
	}
	if victim.b == nil {
		return false
	}
	if t.remove(&victim, position); least > nothing {
		s.lastEviction = max(s.lastEviction, now)
		s.ledgerKnowsMore.Store(true)
	}
	t.evicted.Add(1)
	return true
}
