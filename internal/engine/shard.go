package engine

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

const (
	// maxBatch bounds the keys of one script call, during which Redis does nothing else.
	maxBatch = 64
	// maxFlights bounds the batches on their way to one shard. A batch that is
	// not full waits for the one before it, or for batchSpacing, and gathers asks.
	maxFlights   = 4
	batchSpacing = 2 * allocation.Millisecond

	minTimeout   = 500 * allocation.Millisecond
	timeoutSlack = 100 * allocation.Millisecond
	probeEvery   = allocation.Second
)

// A shard is one Redis primary: the keys waiting for it, and its breaker.
//
// Any failed batch opens the breaker. Requests then fall back without waiting,
// and only a probe is sent, once a second, until one is answered.
type shard struct {
	down   atomic.Bool
	oldest atomic.Int64 // when the first of flights was sent

	index    int
	tag      int // one that it serves
	queue    []*localbucket.Bucket
	flights  []*Batch
	lastSent micros
	answered int64 // the latest Seq that was
	probeAt  micros
	hasteAt  micros // when a probe may next go ahead of its time
	witness  witness
}

// SetShards says which shard serves each tag. Driver.
func (e *Engine) SetShards(routes [allocation.Tags]int, now allocation.Micros) {
	old, changed := e.shards, false
	e.shards = nil
	for tag, index := range routes {
		same := func(s *shard) bool { return s.index == index }
		i := slices.IndexFunc(e.shards, same)
		if i < 0 {
			s := &shard{index: index}
			s.oldest.Store(int64(never))
			if j := slices.IndexFunc(old, same); j >= 0 {
				s = old[j]
			}
			s.tag, i, e.shards = tag, len(e.shards), append(e.shards, s)
		}
		changed = e.routes[tag].Swap(e.shards[i]) != e.shards[i] || changed
	}
	if !changed {
		return
	}
	for _, s := range old {
		queue := s.queue
		s.queue = nil
		for _, waiting := range queue {
			if e.table.Lock(waiting, now, &e.turn) {
				e.enqueue(&e.turn)
				e.turn.Unlock()
			}
		}
	}
	e.backlog.start(e.table, false)
}

// enqueue puts a key whose sync is due in line, or stalls it.
func (e *Engine) enqueue(turn *localbucket.Turn) {
	if s := e.routes[turn.ID().Tag()].Load(); s.down.Load() {
		e.stall(turn)
	} else {
		turn.Enqueue()
		s.queue = append(s.queue, turn.Bucket())
	}
}

func (e *Engine) stall(turn *localbucket.Turn) {
	e.balance.observe(turn.ID(), turn.Bucket(), turn.Stall(balanceEvery))
}

// sendAt returns when the shard may next be sent a batch of its queue.
func (s *shard) sendAt() micros {
	switch {
	case len(s.queue) == 0 || len(s.flights) >= maxFlights:
		return never
	case len(s.flights) == 0 || len(s.queue) >= maxBatch:
		return 0
	default:
		return s.lastSent + batchSpacing
	}
}

func (s *shard) takeOff(b *Batch) {
	s.flights, s.lastSent = append(s.flights, b), b.sent
	s.oldest.Store(int64(s.flights[0].sent))
}

func (s *shard) land(b *Batch) {
	s.flights = slices.DeleteFunc(s.flights, func(other *Batch) bool { return other == b })
	if len(s.flights) == 0 {
		s.oldest.Store(int64(never))
	} else {
		s.oldest.Store(int64(s.flights[0].sent))
	}
}

// trip opens the breaker. One lost connection is no outage, so the first probe
// goes at once, unless the breaker has just been open.
func (s *shard) trip(now micros) {
	if !s.down.Swap(true) {
		s.probeAt = max(now, s.hasteAt)
		s.hasten(now)
	}
}

// hasten brings the next probe forward, at most once a second.
func (s *shard) hasten(now micros) {
	if s.down.Load() && now >= s.hasteAt {
		s.probeAt, s.hasteAt = now, now+probeEvery
	}
}

// probe returns a sync that writes to the shard and belongs to no key.
func (s *shard) probe() allocation.Sync {
	return allocation.Sync{
		Key:   allocation.KeyID{byte(s.tag)},
		Tiers: []allocation.Tier{{Kind: allocation.TokenBucket, Count: 1, Capacity: 1, Period: allocation.Second}},
		Reset: true,
	}
}
