package allocation

import "slices"

const (
	// leaseGrace is how long after a lease ends the ledger waits for its
	// account, before it charges the whole of it.
	leaseGrace = Second
	// holderLife is how long the ledger remembers a node's last sync of a key,
	// and so how late a repeated one can come without being charged again.
	holderLife = 30 * Second
	// A node repeats its charges through an outage of any length. A record with a
	// tier of lastingPeriod would still show a charge made twice, so it remembers
	// its last maxLasting nodes for lastingLife. Those are the ones whose answers
	// the outage can have swallowed.
	lastingPeriod = 3600 * Second
	lastingLife   = 24 * 3600 * Second
	maxLasting    = 3
	// Past maxHolders, a record forgets the nodes without a lease, oldest first.
	maxHolders = 32
	// undoGuard is how long a node that sent an Undo is safe from that.
	undoGuard = 5 * Second
)

// A holder is a node with a lease or a recent report. Held tokens stay in the
// tiers until they are reported spent, so a bucket cannot refill behind them.
type holder struct {
	node   NodeID
	seq    int64 // of its last sync
	number int64 // of its last charge
	spent  Tokens
	held   Tokens
	end    Micros // of its lease
	demand Tokens
	paced  bool

	// forfeited is a lease that was charged whole for want of an account, which may yet come.
	// Only a record with a lasting tier keeps it.
	forfeited Tokens
}

func (h *holder) expired(now Micros) bool { return h.held > 0 && now >= h.end+leaseGrace }

func (tx *transaction) holderOf(node NodeID) *holder {
	for i := range tx.holders {
		if tx.holders[i].node == node {
			return &tx.holders[i]
		}
	}
	return nil
}

// holderOrNew may move the holders, so that earlier pointers to them are void.
func (tx *transaction) holderOrNew(node NodeID) *holder {
	if tx.holderOf(node) == nil {
		tx.holders = append(tx.holders, holder{node: node})
	}
	return tx.holderOf(node)
}

// advanceAndExpire brings a to now, and charges it the leases that have
// expired: a bucket when they did, a window within the lease.
func (tx *transaction) advanceAndExpire(a *account) {
	if !a.IsBucket() {
		a.Advance(&a.State, tx.now)
	}
	for _, h := range tx.holders {
		if !h.expired(tx.now) {
			continue
		}
		if a.IsBucket() && h.end+leaseGrace > a.At {
			a.Advance(&a.State, h.end+leaseGrace)
		}
		if a.take(h.held, h.end-1, tx.now); h.end > Micros(a.Aux) {
			a.forfeited += h.held
		}
	}
	a.Advance(&a.State, tx.now)
}

func (tx *transaction) dropExpired() {
	lasting := slices.ContainsFunc(tx.accounts, func(a account) bool { return a.Period >= lastingPeriod })
	for i := range tx.holders {
		if h := &tx.holders[i]; h.expired(tx.now) {
			if lasting {
				h.forfeited = h.held
			}
			h.held, h.demand, h.paced, tx.changed = 0, 0, false, true
		}
	}
	tx.holders = slices.DeleteFunc(tx.holders, func(h holder) bool {
		if lasting && (h.number > 0 || h.forfeited > 0) {
			return tx.now >= h.end+lastingLife
		}
		return tx.now >= h.end+holderLife
	})
	for i := tx.surplusHolder(); i >= 0; i = tx.surplusHolder() {
		tx.holders = slices.Delete(tx.holders, i, i+1)
	}
}

// surplusHolder returns the index of a holder that the record has no room for, or -1.
func (tx *transaction) surplusHolder() int {
	oldest, lasting := -1, 0
	for i := range tx.holders {
		h := &tx.holders[i]
		if h.held > 0 || h.end > tx.now || h.node == tx.node {
			continue
		}
		if tx.now >= h.end+holderLife && h.forfeited == 0 {
			lasting++
		}
		if oldest < 0 || h.end < tx.holders[oldest].end {
			oldest = i
		}
	}
	if lasting <= maxLasting && len(tx.holders) <= maxHolders {
		return -1
	}
	return oldest
}

// enrol returns the node's holder, or nil for a sync that only asks: the
// commonest kind, which leaves no trace of its node.
func (tx *transaction) enrol(seq int64) *holder {
	if tx.sync.Lease.Life == 0 && len(tx.sync.Charges) == 0 {
		return nil
	}
	own := tx.holderOrNew(tx.node)
	if tx.sync.Lease.Life > 0 && own.forfeited > 0 {
		tx.takeLateAccount(own)
	}
	if own.held == 0 && own.forfeited == 0 {
		own.end = tx.now
	}
	own.seq, tx.changed = seq, true
	return own
}

// takeLateAccount gives the lasting tiers what a node did not spend of a forfeited lease, as
// after an outage. It gives nothing if the record has lost some of what the node has told it.
func (tx *transaction) takeLateAccount(own *holder) {
	lease := &tx.sync.Lease
	spent := lease.Spent - own.spent
	if unspent := own.forfeited - spent - lease.Keep; unspent > 0 && spent >= 0 && spent <= lease.Unanswered && !tx.lostSinceSeen() {
		tx.undo(unspent, own.end-1, lastingPeriod)
		for i := range tx.accounts {
			a := &tx.accounts[i]
			a.forfeited, a.late = a.forfeited-unspent, 0 // no tally has counted it
		}
	}
	own.forfeited = 0
}

// chargeReport charges what the node has spent and the ledger has not seen.
// Lease spending beyond what is held was charged when the lease expired.
func (tx *transaction) chargeReport(own *holder) {
	if own == nil {
		return
	}
	if lease := &tx.sync.Lease; lease.Life > 0 {
		spent := min(max(lease.Spent-own.spent, 0), own.held)
		if tx.lostSinceSeen() { // so the holder says nothing of what the node has
			spent = min(max(lease.Spent-own.spent, 0), lease.Unanswered)
		}
		if spent > 0 {
			tx.charge(0, spent, own.end-1)
		}
		if served := min(lease.Spent-own.spent, lease.Unanswered) - spent; served > 0 {
			for i := range tx.accounts {
				tx.accounts[i].forfeited -= served
			}
		}
		own.spent, own.held = lease.Spent, min(max(own.held-spent, 0), lease.Keep)
	}
	applied := own.number
	for _, c := range tx.sync.Charges {
		switch {
		case c.Number <= applied:
			continue
		case c.Undo:
			tx.undo(-c.Tokens, c.At, 0)
			if own.held == 0 && own.forfeited == 0 {
				own.end = tx.now + undoGuard
			}
		default:
			tx.charge(c.Tier, c.Tokens, c.At)
		}
		own.number = c.Number
	}
}
