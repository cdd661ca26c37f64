package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/localbucket"
)

const (
	// maxParcels bounds a backlog to about a million keys.
	maxParcels = 1 << 14
	// Records are handed over when the routes change, and after handoverAgain once more, for
	// the batches that were on their way.
	handoverAgain  = allocation.Second
	handoverStride = 1024
	// ledgerLife is how long a stand-in keeps its ledger after the last batch, if Redis is back.
	ledgerLife = 10 * allocation.Second
)

// A backlog is what one ledger must hear though no key waits for its answer. Each parcel is a
// batch that is safe to repeat, and goes until it is answered. It is one of these:
//
//   - counts of quotas whose first batch got no answer
//   - records that this node no longer holds
//   - what a node that closed in an outage had yet to tell Redis
type backlog struct {
	parcels  []*allocation.Batch
	sending  bool
	receipts []int64 // of this node's counts that have had no answer, in rising order
	resent   int     // how many of the parcels have those
}

// add reports whether there was room.
func (b *backlog) add(parcel allocation.Batch) bool {
	room := len(b.parcels) < maxParcels
	if room {
		b.parcels = append(b.parcels, &parcel)
	}
	return room
}

// addReceipt gives a batch a receipt if it has counts.
func (b *backlog) addReceipt(batch *allocation.Batch) {
	if slices.ContainsFunc(batch.Syncs, func(s allocation.Sync) bool { return s.Count != 0 }) {
		b.receipts = append(b.receipts, batch.Seq)
		batch.Receipt, batch.Settled = batch.Seq, b.receipts[0]
	}
}

// resend puts the counts of a batch that failed first in line. No key goes before them: its
// view has the count, and the ledger would rise to that and then add the count again.
func (b *backlog) resend(batch *allocation.Batch) {
	parcel := &allocation.Batch{Node: batch.Node, Receipt: batch.Receipt, Settled: batch.Settled}
	for _, s := range batch.Syncs {
		if s.Count != 0 {
			parcel.Syncs = append(parcel.Syncs, allocation.Sync{Key: s.Key, Tiers: s.Tiers, Count: s.Count, CountAt: s.CountAt, Meter: s.Meter, Passive: true})
		}
	}
	b.parcels, b.resent = slices.Insert(b.parcels, 0, parcel), b.resent+1
}

// settle notes the answer to a batch of this node's, which may be a parcel.
func (b *backlog) settle(batch *Batch, own allocation.NodeID) {
	counts := batch.Receipt != 0 && batch.Node == own
	if counts {
		b.receipts = slices.DeleteFunc(b.receipts, func(r int64) bool { return r == batch.Receipt })
	}
	if i := slices.Index(b.parcels, batch.parcel); batch.parcel != nil && i >= 0 {
		if b.parcels = slices.Delete(b.parcels, i, i+1); counts {
			b.resent--
		}
	}
}

func (b *backlog) adopt(other *backlog) {
	b.parcels, b.resent = slices.Concat(other.parcels, b.parcels), b.resent+other.resent
	b.receipts = slices.Sorted(slices.Values(slices.Concat(b.receipts, other.receipts)))
}

// pack adds a sync of this node's to the last parcel, or to a new one.
func (d *Driver) pack(b *backlog, s allocation.Sync) {
	node := d.engine.config.Node
	if n := len(b.parcels); n > 0 && (n > 1 || !b.sending) {
		if last := b.parcels[n-1]; last.Node == node && last.Receipt == 0 && len(last.Syncs) < schedule.MaxBatch {
			last.Syncs = append(last.Syncs, s)
			return
		}
	}
	b.parcels = append(b.parcels, &allocation.Batch{Node: node, Syncs: []allocation.Sync{s}})
}

// A handover is a pass over the node's own ledger, to send each record to the peer that now holds its tag.
type handover struct {
	keys      []allocation.KeyID // still to look at
	at, again micros
}

func (h *handover) begin(now micros) { h.at, h.again = now, now+handoverAgain }

// handOver does a part of any handover, and returns when to go on.
func (d *Driver) handOver(now micros) (next micros) {
	h := &d.handover
	if now >= h.at {
		h.keys, h.at, h.again = d.ledger.Keys(), h.again, never
		if d.routes[allocation.ControlTag].path == ToPeer { // the replicas have them, and these would grow stale
			d.ledger.DropJournals()
		}
	}
	n := min(len(h.keys), handoverStride)
	for _, key := range h.keys[:n] {
		if l := d.routes[key.Tag()]; l.path == ToPeer {
			if record, exists := d.ledger.Take(key, d.engine.LedgerTime(now)); exists {
				d.pack(l.backlog, record)
			}
		}
	}
	if h.keys = h.keys[n:]; len(h.keys) > 0 {
		return now + recoveryPause
	}
	if h.keys = nil; d.hasRedis() && now-ledgerLife >= d.ledgerUsedAt {
		d.ledger, d.ledgerUsedAt = allocation.Ledger{MaxRecords: d.ledger.MaxRecords}, never
	}
	return h.at
}

// takeBack keeps the records that were on their way to a peer that is gone, for the next handover.
func (d *Driver) takeBack(b *backlog, now micros) {
	for _, parcel := range b.parcels {
		if parcel.Receipt == 0 {
			d.apply(parcel, now)
		}
	}
	b.parcels, b.resent = nil, 0
}

// bequeath packs what a node that closes in an outage has yet to tell Redis, once its keys
// have nothing more on their way.
func (d *Driver) bequeath(now micros) {
	if !d.Closed() || d.bequeathed || !d.redisDown() || d.syncing() {
		return
	}
	d.bequeathed = true
	d.seq++
	for _, b := range d.table.Buckets() {
		d.visit(b, now, func(turn *localbucket.Turn) {
			if s, owes := turn.Bequeath(d.seq); owes {
				s.Meter = meterOf(turn, &s)
				d.pack(&d.homes[s.Key.Tag()].backlog, s)
			}
		})
	}
}

// backlogFor returns the backlog whose next parcel a line may take, or nil.
func (d *Driver) backlogFor(l *line) *backlog {
	ready := func(b *backlog) bool { return len(b.parcels) > 0 && !b.sending }
	if l.Down() || (l.shard != nil && l != l.shard.line()) {
		return nil
	}
	if ready(l.backlog) {
		return l.backlog
	}
	for i := 0; i < len(d.shards) && d.Closed(); i++ {
		if s := d.shards[i]; ready(&s.backlog) && l.path == ToPeer && l == d.routes[s.tag] {
			return &s.backlog
		}
	}
	return nil
}
