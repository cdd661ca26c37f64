package engine

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/rebalance"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/localbucket"
)

const (
	// maxFlights bounds the batches on their way to one shard. A batch that is
	// not full waits for the one before it, or for batchSpacing, and gathers asks.
	maxFlights   = 4
	batchSpacing = 2 * allocation.Millisecond

	minTimeout   = 500 * allocation.Millisecond
	timeoutSlack = 100 * allocation.Millisecond
	probeEvery   = allocation.Second
	// steadyAfter is how long Redis must be back before outage shares are dropped.
	steadyAfter = 2500 * allocation.Millisecond
	// baseLife is how long the best round trip stands for that of an idle Redis.
	baseLife = 30 * allocation.Second
)

// shardState is what requests read of a shard.
type shardState struct {
	down     atomic.Bool  // the breaker is open
	oldest   atomic.Int64 // when the first batch that is still on its way was sent
	quickest atomic.Int64 // of the last few round trips
}

// slowerThan reports whether there is no hope of an answer in time: the last answers
// all came later, or a batch ahead is already too late.
func (s *shardState) slowerThan(patience, now micros) bool {
	return micros(s.quickest.Load()) > patience || now-micros(s.oldest.Load()) > patience
}

// A shard is one Redis primary: the keys waiting for it, and its breaker.
//
// Any failed batch opens the breaker. Requests then fall back without waiting,
// and only a probe is sent, once a second, until one is answered.
type shard struct {
	shardState

	index    int
	tag      int // one that it serves
	queue    schedule.Queue[localbucket.Bucket]
	flights  []*Batch
	lastSent micros
	answered int64 // the latest Seq that was
	probeAt  micros
	hasteAt  micros // when a probe may next go ahead of its time

	roundTrips      [3]micros // the last ones, latest first
	base, baseUntil micros

	bounded, approximate lossCheck
}

// SetShards says which shard serves each tag.
func (d *Driver) SetShards(routes [allocation.Tags]int, now allocation.Micros) {
	old, changed := d.shards, false
	d.shards = nil
	for tag, index := range routes {
		same := func(s *shard) bool { return s.index == index }
		i := slices.IndexFunc(d.shards, same)
		if i < 0 {
			s := &shard{index: index}
			s.oldest.Store(int64(never))
			if j := slices.IndexFunc(old, same); j >= 0 {
				s = old[j]
			}
			s.tag, i, d.shards = tag, len(d.shards), append(d.shards, s)
		}
		changed = changed || d.routes[tag] != d.shards[i]
		d.routes[tag] = d.shards[i]
		d.engine.routes[tag].Store(&d.shards[i].shardState)
	}
	if !changed {
		return
	}
	d.publishBreakers(now)
	for _, s := range old {
		for _, waiting := range s.queue.Clear() {
			d.visit(waiting, now, func(turn *localbucket.Turn) {
				if turn.Queued() {
					d.enqueue(turn)
				}
			})
		}
	}
	d.recovery.start(d.table)
}

func (d *Driver) publishBreakers(now micros) {
	for tag, s := range d.routes {
		d.fleet.Down[tag] = s.down.Load()
	}
	if slices.Contains(d.fleet.Down[:], true) {
		d.fleet.SteadyFrom = never
	} else if d.fleet.SteadyFrom == never {
		d.fleet.SteadyFrom = now + steadyAfter
	}
	d.publish()
}

// enqueue puts a key whose sync is due in line, or stalls it.
func (d *Driver) enqueue(turn *localbucket.Turn) {
	switch s := d.routes[turn.ID().Tag()]; {
	case s.down.Load():
		d.stall(turn)
	case s.queue.Add(turn.Plan().Rule(), turn.Bucket(), turn.Urgent()):
		turn.Enqueue()
	default:
		turn.Stall(rebalance.TickEvery)
		d.recovery.again = true
	}
}

func (d *Driver) stall(turn *localbucket.Turn) {
	d.rebalancer.Observe(turn.ID(), turn.Bucket(), turn.Stall(rebalance.TickEvery))
}

// sendAt returns when the shard may next be sent a batch of its queue. For a distant
// Redis the last batches are spread over the round trip.
func (s *shard) sendAt() micros {
	switch ready := s.queue.Ready(); {
	case ready == 0 || len(s.flights) >= maxFlights:
		return never
	case len(s.flights) == 0 || ready >= schedule.MaxBatch:
		return 0
	case len(s.flights) == 1:
		return s.lastSent + batchSpacing
	default:
		return s.lastSent + max(batchSpacing, micros(s.quickest.Load())/(maxFlights-1))
	}
}

func (s *shard) takeOff(b *Batch) {
	s.flights, s.lastSent = append(s.flights, b), b.sent
	s.oldest.Store(int64(s.flights[0].sent))
}

func (s *shard) land(b *Batch, late bool) {
	s.queue.Landed(b.flooded, late)
	s.flights = slices.DeleteFunc(s.flights, func(other *Batch) bool { return other == b })
	if len(s.flights) == 0 {
		s.oldest.Store(int64(never))
	} else {
		s.oldest.Store(int64(s.flights[0].sent))
	}
}

// time notes a round trip, and returns by how much it exceeds that of an idle Redis.
func (s *shard) time(roundTrip, now micros) (queueing micros) {
	copy(s.roundTrips[1:], s.roundTrips[:])
	s.roundTrips[0] = roundTrip
	s.quickest.Store(int64(slices.Min(s.roundTrips[:])))
	if roundTrip <= s.base || now >= s.baseUntil {
		s.base, s.baseUntil = roundTrip, now+baseLife
	}
	return roundTrip - s.base
}

// trip opens the breaker, and reports whether it was closed. One lost connection is no
// outage, so the first probe goes at once, unless the breaker has just been open.
func (s *shard) trip(now micros) bool {
	if s.down.Swap(true) {
		return false
	}
	s.probeAt = max(now, s.hasteAt)
	s.hasten(now)
	return true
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
