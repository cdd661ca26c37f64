package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

const (
	backlogStride = 1024
	witnessEvery  = 500 * allocation.Millisecond
)

// A backlog is a pass over every key, to sync those that have waited for Redis.
// It goes only as fast as the shards drain, so it neither stampedes a Redis that
// has just returned nor keeps new asks waiting.
type backlog struct {
	buckets []*localbucket.Bucket
	restore bool   // also sync every key that remembers a window
	lossAt  micros // when the last rollback was noticed, on the ledger's clock
}

func (b *backlog) start(table *localbucket.Table, restore bool) {
	b.restore = restore || (b.restore && len(b.buckets) > 0)
	b.buckets = table.Buckets()
}

func (e *Engine) workOffBacklog(now micros) (next micros) {
	b := &e.backlog
	if len(b.buckets) == 0 {
		b.buckets = nil
		return never
	}
	room := 2 * maxBatch * len(e.shards)
	for _, s := range e.shards {
		room -= min(len(s.queue), 2*maxBatch)
	}
	for n := 0; n < backlogStride && room > 0 && len(b.buckets) > 0; n++ {
		if e.table.Lock(b.buckets[0], now, &e.turn) {
			if e.turn.Nudge(b.restore) {
				room--
			}
			e.turn.Unlock()
		}
		b.buckets = b.buckets[1:]
	}
	return now + allocation.Millisecond/4
}

// noticeRollback restores every key once one shows that the ledger lost data
// since the node saw it at the given revision.
func (e *Engine) noticeRollback(seen micros, r *allocation.Result) {
	if seen != 0 && seen < r.Repaired && seen >= e.backlog.lossAt {
		e.backlog.lossAt = r.Now
		e.rollbacks++
		e.backlog.start(e.table, true)
	}
}

// A witness finds out that a shard has lost data even when no request comes.
// A rollback that touches any quota the node knows of also touches the one that
// was written last, so that one is read again twice a second. So is the one
// before it, since the last may be newer than the loss.
type witness struct {
	latest, previous *localbucket.Bucket
	revision         micros // of latest
	next             micros
}

func (w *witness) note(b *localbucket.Bucket, revision micros) {
	if revision >= w.revision || b == w.latest {
		w.latest, w.revision = b, revision
	}
}

func (e *Engine) callWitnesses(now micros) (next micros) {
	next = never
	for _, s := range e.shards {
		w := &s.witness
		if w.latest == nil || s.down.Load() || e.closed.Load() {
			continue
		}
		if now >= w.next {
			if w.previous != nil && w.previous != w.latest {
				e.recheck(w.previous, now)
			}
			if w.previous, w.next = w.latest, now+witnessEvery; !e.recheck(w.latest, now) {
				*w = witness{}
				continue
			}
		}
		next = min(next, w.next)
	}
	return next
}

// recheck has a key sync if it still remembers a window, and reports whether it does.
func (e *Engine) recheck(b *localbucket.Bucket, now micros) bool {
	if !e.table.Lock(b, now, &e.turn) {
		return false
	}
	defer e.turn.Unlock()
	return e.turn.Nudge(true)
}
