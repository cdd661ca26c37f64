package allocation

import (
	"crypto/sha256"
	"encoding/binary"
)

// Tags is the number of groups into which keys fall. A group shares a Redis
// Cluster slot, so that one script call can serve many keys.
const Tags = 128

// ControlTag is one more group, for the journals that concern the whole fleet.
const ControlTag = Tags

// Shards gives, for each tag and for ControlTag, the number of the Redis primary that serves it.
type Shards [Tags + 1]int

// A KeyID stands for a rule and a client key wherever they leave the process.
type KeyID [16]byte

// NewKeyID hashes a rule's name and a client key.
func NewKeyID(rule, key string) KeyID {
	var scratch [128]byte
	text := binary.AppendUvarint(scratch[:0], uint64(len(rule)))
	sum := sha256.Sum256(append(append(text, rule...), key...))
	return KeyID(sum[:len(KeyID{})])
}

// Tag returns the key's group, below Tags. Heartbeats are in group 0.
func (k KeyID) Tag() int { return int(k[0]) % Tags }

// A NodeID names one start of one process. It is positive and below 2^52.
type NodeID int64

// A Batch is all that a node has to say to one ledger in one round trip.
type Batch struct {
	Node NodeID
	// Seq rises with each batch of a node. The ledger ignores a sync that is no
	// newer than the node's last lease or report for the key. Plain asks leave no
	// such trace, so a repeated one is charged again, which is the safe side.
	Seq int64
	// Receipt names the Counts of the syncs, if there are any: it is the Seq of the batch
	// in which they first went. The ledger takes those of one receipt once. The node has had
	// an answer for every receipt below Settled, so the ledger need not remember those.
	Receipt, Settled int64
	// Now is the node's estimate of the ledger's clock. It decides nothing, but a
	// wrong one can cost a round trip.
	Now       Micros
	Heartbeat *Heartbeat   // may be nil
	Syncs     []Sync       // for distinct keys
	Slots     []SlotReport // likewise
	Journals  []JournalSync
}

// Empty reports whether the batch has nothing to say.
func (b *Batch) Empty() bool {
	return b.Heartbeat == nil && len(b.Syncs)+len(b.Slots)+len(b.Journals) == 0
}

// A Reply answers a Batch.
type Reply struct {
	Now        Micros
	Membership Membership  // if the batch had a heartbeat
	Results    []Result    // one for each of Syncs
	Grants     []SlotGrant // one for each of Slots
	Pages      []Page      // one for each of Journals
}

// A Sync is all that a node has to say about one key.
type Sync struct {
	Key   KeyID
	Tiers []Tier
	Asks  []Ask
	Lease LeaseRequest
	// Report is spending in approximate mode, charged now and as debt if need be.
	// Like an ask it leaves no trace of its node, so a repeat is charged again. If
	// Tiers has a quota, it is for the other tiers only.
	Report Tokens
	// Count is that mode's spending of the quotas, as of CountAt. The batch's
	// Receipt lets it be sent again.
	Count   Tokens
	CountAt Micros
	// Charges is spending outside any lease, in rising order of Number. The
	// node repeats each charge until a reply acknowledges it.
	Charges []Charge
	// Seen is the node's view of each tier: the result that carried Revision,
	// plus all that the node has spent since. It may be empty. Logs are not read.
	Seen     []State
	Revision Micros
	// Moved says that Seen is from another ledger. Each tier then rises to it, logs included.
	Moved bool
	// Reset forgets the key's use: in the tiers of every plan that have ResetPeriod or,
	// if that is zero, in all.
	Reset       bool
	ResetPeriod Micros
	// Resets are earlier ones that the node has heard of. A record that is older than one
	// of them has come back from a snapshot, and is reset again.
	Resets []Reset
	// Passive says that no request has come under Tiers since the last sync. They
	// may be those of a plan that the key has left, so the record keeps its own rates.
	Passive bool
	// Look says that nothing is to be written.
	Look bool
	// Meter is nil unless the key's quotas are exported, or have thresholds.
	Meter *Meter
}

// A Reset says that at an instant of the ledger's clock, a key's use was forgotten: in the
// tiers of Period or, if that is zero, in all.
type Reset struct{ At, Period Micros }

// Covers reports whether the reset was of a tier.
func (r Reset) Covers(t *Tier) bool { return r.Period == 0 || r.Period == t.Period }

// An Ask is one request for the ledger to decide. Cost is positive.
type Ask struct {
	Cost Tokens
	// Hold adds the cost to the node's lease instead of charging it, so that
	// the node can give it back for nothing.
	Hold bool
}

// A LeaseRequest accounts for a node's lease and asks for the next. The zero
// value leaves the lease alone; any other has a positive Life.
type LeaseRequest struct {
	Life Micros
	// Spent is the running total of what the node has spent from its leases.
	// Unanswered is the part of it that no result has acknowledged.
	Spent, Unanswered Tokens
	// Keep is how much more it may spend before it hears the answer. Pinned is
	// the part of Keep that is set aside for holds.
	Keep, Pinned Tokens
	// Want is the lease that it would like, beyond its holds.
	Want Tokens
	// Demand, in tokens a second, is its weight in dividing the pool.
	Demand Tokens
	// Floor is the pool below which the limit is too small to lease.
	Floor Tokens
	// Paced says that the last lease was paced.
	Paced bool
	// Age is the time since the node last asked for a lease.
	Age Micros
}

// OnArrival dates a charge at the moment when the ledger receives it.
const OnArrival Micros = 1 << 52

// A Charge is tokens spent at an instant, or given back if negative.
type Charge struct {
	Number int64  // the Seq of the first batch that carried it
	Tier   TierID // zero for every tier
	Tokens Tokens
	At     Micros // on the ledger's clock; the future means now
	// Undo marks the refund of an ask that was granted at At and never used. It
	// cannot break the bound, because a bucket gets back only what it cannot have
	// refilled since.
	Undo bool
}

// A Result answers a Sync.
type Result struct {
	Now Micros
	// Stale says that the sync was repeated or overtaken, and changed nothing.
	// No field below is set.
	Stale bool
	// Full says that a Ledger had no room for the key, and so granted nothing.
	Full bool
	// Revision rises with each change to the record. It is zero for no record.
	Revision Micros
	// Lowered is the revision of its last refund or reset.
	Lowered Micros
	// Repaired is when a node last found the record older than its own view.
	Repaired Micros
	// States has one element for each tier of the sync; Granted, for each ask.
	States  []State
	Granted []bool
	// Spare is the pool just after the sync's charges. It is negative by as
	// much as the ledger could not cover.
	Spare Tokens
	// Others is how much of what is available other nodes hold.
	Others Tokens
	// Lease is how far past the Spent of the request the node may spend, holds
	// included, for Life from Now.
	Lease Tokens
	Life  Micros
	// Escrow is what the ledger now holds for the node. It charges all of it
	// unless the node accounts for it soon after the lease ends.
	Escrow Tokens
	// Paced says that tokens are scarce and Lease is the node's whole part: it
	// should spread that over an interval, and deny the rest by itself.
	Paced bool
}
