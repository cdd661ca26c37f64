package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

const (
	recoveryStride = 1024
	recoveryPause  = allocation.Millisecond / 4
	// An approximate rule checks for lost data less often, since it is there to spare Redis.
	boundedCheckEvery     = PollEvery
	approximateCheckEvery = 8 * PollEvery
)

// A recovery is a pass over every key, to sync those that have waited for Redis.
// It goes only as fast as the shards drain, so it neither stampedes a Redis that
// has just returned nor keeps new asks waiting. Another pass follows once Redis is
// steady, which frees the outage shares of keys that have had no request since.
type recovery struct {
	buckets []*localbucket.Bucket // still to visit
	again   bool                  // another pass is needed, as when a key has found no room in line
	restore bool                  // also sync every key that remembers a window
	steady  micros                // the last Fleet.SteadyFrom that has had its pass

	notBefore micros

	rollbacks int64
	lossAt    micros // when the last was noticed, on the ledger's clock
}

func (r *recovery) start(table *localbucket.Table) { r.buckets, r.again = table.Buckets(), false }

func (r *recovery) underway() bool { return len(r.buckets) > 0 || r.again }

// awaitSteady returns when Redis will be steady after an outage, or asks for a pass if it now is.
func (d *Driver) awaitSteady(now micros) micros {
	switch r, from := &d.recovery, d.fleet.SteadyFrom; {
	case now < from:
		return from
	case r.steady != from:
		r.steady, r.again = from, true
	}
	return never
}

func (d *Driver) recover(now micros) {
	r := &d.recovery
	if !r.underway() || (now < r.notBefore && !d.Closed()) {
		return
	}
	room := 0
	for _, l := range d.lines {
		if slices.Contains(d.routes[:], l) {
			room += max(2*schedule.MaxBatch-l.keys.Len(), 0)
		}
	}
	if len(r.buckets) == 0 && room > 0 {
		r.start(d.table)
	}
	for n := 0; n < recoveryStride && room > 0 && len(r.buckets) > 0; n++ {
		d.visit(r.buckets[0], now, func(turn *localbucket.Turn) {
			if turn.Nudge(r.restore) {
				room--
			}
		})
		r.buckets = r.buckets[1:]
	}
	if len(r.buckets) == 0 {
		r.buckets, r.restore = nil, r.restore && d.redisDown()
	}
}

// noticeRollback restores every key once one shows that the ledger lost data
// since the node saw it at the given revision.
func (d *Driver) noticeRollback(seen micros, result *allocation.Result) {
	if r := &d.recovery; seen != 0 && seen < result.Repaired && seen >= r.lossAt {
		r.lossAt, r.restore = result.Now, true
		r.rollbacks++
		r.start(d.table)
	}
}

// A lossCheck finds out that a shard has lost data even when no request comes.
// A rollback that touches any quota the node knows of also touches the one that
// was written last, so that one is read again from time to time. So is the one
// before it, since the last may be newer than the loss.
type lossCheck struct {
	latest, previous *localbucket.Bucket
	revision         micros // of latest
	next             micros
}

// watch notes that the ledger has answered for a quota.
func (s *shard) watch(turn *localbucket.Turn, revision micros) {
	c := &s.bounded
	if turn.Plan().Mode == policy.Approximate {
		c = &s.approximate
	}
	if revision >= c.revision || turn.Bucket() == c.latest {
		c.latest, c.revision = turn.Bucket(), revision
	}
}

func (d *Driver) checkForLoss(now micros) (next micros) {
	next = never
	for _, s := range d.shards {
		if !s.line().Down() && !d.Closed() {
			next = min(next, d.runCheck(s, &s.bounded, boundedCheckEvery, now), d.runCheck(s, &s.approximate, approximateCheckEvery, now))
		}
	}
	return next
}

func (d *Driver) runCheck(s *shard, c *lossCheck, every, now micros) (next micros) {
	if c.latest == nil {
		return never
	}
	if now < c.next {
		return c.next
	}
	s.line().polledAt = now - PollEvery // so that the poll goes along, and the next ones fall in step
	if c.previous != nil && c.previous != c.latest {
		d.recheck(c.previous, now)
	}
	if c.previous, c.next = c.latest, now+every; !d.recheck(c.latest, now) {
		*c = lossCheck{}
		return never
	}
	return c.next
}

// recheck has a key sync if it still remembers a window, and reports whether it does.
func (d *Driver) recheck(b *localbucket.Bucket, now micros) (syncs bool) {
	d.visit(b, now, func(turn *localbucket.Turn) { syncs = turn.Nudge(true) })
	return syncs
}
