package allocation

import "slices"

// receiptLife is how long the ledger remembers a node's receipts after its last.
const receiptLife = lastingLife

// receipts lets the ledger take a count once, however often it is sent. It is the twin
// of syncer/lua/receipt.lua.
type receipts struct {
	byNode  map[receiver]*nodeReceipts
	sweepAt Micros
}

// A receiver is a node, and the shard that it sends to.
type receiver struct {
	node  NodeID
	shard int
}

type nodeReceipts struct {
	settled int64
	taken   []int64 // those from settled on
	written Micros
}

// take reports whether a batch's receipt is new, and remembers it.
func (r *receipts) take(b *Batch, shards *Shards, now Micros) (fresh bool) {
	if now >= r.sweepAt {
		live := make(map[receiver]*nodeReceipts)
		for node, own := range r.byNode {
			if now < own.written+receiptLife {
				live[node] = own
			}
		}
		r.byNode, r.sweepAt = live, now+lastingPeriod
	}
	from := receiver{node: b.Node}
	if shards != nil && len(b.Syncs) > 0 {
		from.shard = shards[b.Syncs[0].Key.Tag()]
	}
	own := r.byNode[from]
	if own == nil || now >= own.written+receiptLife {
		own = new(nodeReceipts)
		r.byNode[from] = own
	}
	if b.Receipt < own.settled || slices.Contains(own.taken, b.Receipt) {
		return false
	}
	own.settled, own.written = max(own.settled, b.Settled), now
	own.taken = append(slices.DeleteFunc(own.taken, func(receipt int64) bool { return receipt < own.settled }), b.Receipt)
	return true
}
