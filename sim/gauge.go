package sim

import (
	"context"
	"math"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

// What the script stores, in bytes. A test of live runs compares them with a real Redis.
const (
	// recordBytes is a record's header, its key, and Redis's own entries for the key and its expiry.
	recordBytes   = 200
	tierBytes     = 50
	logEntryBytes = 14
	// A record remembers each node that has held a lease or reported in the last holderLife.
	holderBytes = 53
	holderLife  = 30 * allocation.Second
)

const sustainedSeconds = 20

// A StorePeak is the most that a run asked of Redis at once.
type StorePeak struct {
	// Ops counts the key operations, heartbeats, broadcasts and their copies of the busiest
	// second, and Batches the round trips of the second that had most.
	Ops, Batches int64
	// SustainedOps is Ops for each second of the busiest twenty in a row, or less in a shorter run.
	SustainedOps float64
	// Records is the most keys that Redis held. Bytes estimates their memory, as
	// if each had as many tiers and log entries as the largest.
	Records, Bytes int64
}

// A gauge finds a StorePeak, and counts polls and broadcasts.
type gauge struct {
	peak  StorePeak
	polls int64

	broadcasts, deliveries int64

	second  micros                  // since the load began
	batches int64                   // in that second
	ops     [sustainedSeconds]int64 // in it and those before, by second modulo their number
	opsSum  int64

	records, slotRecords int // after the latest batch

	largest      int             // record, without its holders
	holders      map[holder]bool // since holdersSince
	holdersSince micros
}

type holder struct {
	key  allocation.KeyID
	node allocation.NodeID
}

// count takes in a batch that left the ledger with so many records of tokens and of slots.
func (g *gauge) count(b *allocation.Batch, reply *allocation.Reply, records, slotRecords int, now micros) {
	if now < 0 {
		return
	}
	ops := int64(len(b.Syncs) + len(b.Slots))
	if b.Heartbeat != nil {
		ops++
	}
	for i := range b.Syncs {
		if isPoll(&b.Syncs[i], &reply.Results[i]) {
			g.polls++
		}
	}
	g.weigh(b, reply, now)
	g.records, g.slotRecords = records, slotRecords
	g.add(ops, now)
}

// countBroadcast takes in a message that Redis sends to every subscriber, its sender too.
func (g *gauge) countBroadcast(subscribers int, now micros) {
	g.broadcasts, g.deliveries = g.broadcasts+1, g.deliveries+int64(subscribers)
	g.add(1+int64(subscribers), now)
}

func (g *gauge) add(ops int64, now micros) {
	g.advance(now / allocation.Second)
	latest := &g.ops[g.second%sustainedSeconds]
	*latest, g.opsSum, g.batches = *latest+ops, g.opsSum+ops, g.batches+1

	p := &g.peak
	p.Ops, p.Batches = max(p.Ops, *latest), max(p.Batches, g.batches)
	p.SustainedOps = max(p.SustainedOps, float64(g.opsSum)/sustainedSeconds)
	p.Records = max(p.Records, int64(g.records+g.slotRecords))
	p.Bytes = max(p.Bytes, int64(g.records*g.largest+len(g.holders)*holderBytes+g.slotRecords*recordBytes))
}

func (g *gauge) advance(second micros) {
	for g.second = max(g.second, second-sustainedSeconds); g.second < second; {
		g.second++
		oldest := &g.ops[g.second%sustainedSeconds]
		g.opsSum, *oldest, g.batches = g.opsSum-*oldest, 0, 0
	}
}

func (g *gauge) weigh(b *allocation.Batch, reply *allocation.Reply, now micros) {
	if g.holders == nil || now >= g.holdersSince+holderLife {
		g.holders, g.holdersSince = make(map[holder]bool), now
	}
	for i := range b.Syncs {
		if s := &b.Syncs[i]; s.Lease.Life > 0 || len(s.Charges) > 0 {
			g.holders[holder{s.Key, b.Node}] = true
		}
		size := recordBytes
		for _, state := range reply.Results[i].States {
			if size += tierBytes; state.Log != nil {
				size += len(*state.Log) * logEntryBytes
			}
		}
		g.largest = max(g.largest, size)
	}
}

// isPoll reports whether a sync only reads a long quota again, as a node does to notice a loss of data.
func isPoll(s *allocation.Sync, r *allocation.Result) bool {
	written := r.Revision >= r.Now
	isQuota := func(t allocation.Tier) bool { return !t.IsBucket() && t.Period >= 3600*allocation.Second }
	return len(s.Asks) == 0 && !written && !r.Stale && slices.ContainsFunc(s.Tiers, isQuota)
}

// An idleWork counts what a fleet sends to Redis without any request.
type idleWork struct{ heartbeats, polls, batches int64 }

func (w *world) idleWork() idleWork {
	return idleWork{w.redis.heartbeats, w.gauge.polls, w.redis.batches}
}

// windDownUntil lets an idle fleet wind down, and then counts the work that it would do
// until end without playing it. The rate is that of its last seconds awake.
func (w *world) windDownUntil(ctx context.Context, end micros) {
	const sample = 8 * engine.PollEvery // in which each kind of idle work comes round a whole number of times
	w.runUntil(ctx, w.now+windDown-sample)
	before := w.idleWork()
	w.runUntil(ctx, w.now+sample)
	after := w.idleWork()
	asleep := func(sampled int64) int64 {
		return int64(math.Round(float64(sampled) * float64(end-w.now) / float64(sample)))
	}
	polls := asleep(after.polls - before.polls)
	w.redis.heartbeats += asleep(after.heartbeats - before.heartbeats)
	w.redis.batches += asleep(after.batches - before.batches)
	w.redis.ops, w.gauge.polls = w.redis.ops+polls, w.gauge.polls+polls
	w.asleepUntil = end
}
