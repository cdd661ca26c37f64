package allocation

import (
	"math"
	"slices"
)

const (
	// leaseGrace is how long after a lease ends the ledger waits for its
	// account, before it charges the whole of it.
	leaseGrace = Second
	// holderLife is how long the ledger remembers a node's last sync of a key,
	// and so how late a repeated one can come without being charged again.
	holderLife = 30 * Second
	// A node repeats its charges through an outage of any length. A record with a
	// tier of lastingPeriod would still show a charge made twice, so it remembers
	// up to maxLasting such nodes for lastingLife.
	lastingPeriod = 3600 * Second
	lastingLife   = 24 * 3600 * Second
	maxLasting    = 256
	// An unpaced lease is at most this part of the node's part of the pool,
	// which leaves the rest for traffic that moves.
	cautiousLease = 0.25
	// A paced lease is this many times the node's part of the pool. Nodes come
	// at different moments, and more than one part each keeps the pool low.
	pacedLease = 2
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
		a.take(h.held, h.end-1, tx.now)
	}
	a.Advance(&a.State, tx.now)
}

func (tx *transaction) dropExpired() {
	for i := range tx.holders {
		if h := &tx.holders[i]; h.expired(tx.now) {
			h.held, tx.changed = 0, true
		}
	}
	lasting := len(tx.holders) <= maxLasting &&
		slices.ContainsFunc(tx.accounts, func(a account) bool { return a.Period >= lastingPeriod })
	tx.holders = slices.DeleteFunc(tx.holders, func(h holder) bool {
		if lasting && h.number > 0 {
			return tx.now >= h.end+lastingLife
		}
		return tx.now >= h.end+holderLife
	})
}

// enrol returns the node's holder, or nil for a sync that only asks: the
// commonest kind, which leaves no trace of its node.
func (tx *transaction) enrol(node NodeID, seq int64) *holder {
	if tx.sync.Lease.Life == 0 && len(tx.sync.Charges) == 0 {
		return nil
	}
	own := tx.holderOf(node)
	if own == nil {
		tx.holders = append(tx.holders, holder{node: node})
		own = &tx.holders[len(tx.holders)-1]
	}
	if own.held == 0 {
		own.end = tx.now
	}
	own.seq, tx.changed = seq, true
	return own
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
		own.spent, own.held = lease.Spent, min(max(own.held-spent, 0), lease.Keep)
	}
	applied := own.number
	for _, c := range tx.sync.Charges {
		if c.Number > applied {
			tx.charge(c.Tier, c.Tokens, c.At)
			own.number = c.Number
		}
	}
}

// A pool is what the tiers of a sync leave for one node.
type pool struct {
	available Tokens // the least over the tiers
	room      Tokens // the same, less what other holders have
	// tight says that the tier with the least room frees tokens gradually, and is at
	// most half full. Pacing a fuller one would let it overflow.
	tight bool
}

func (tx *transaction) poolFor(own *holder) pool {
	p := pool{available: math.MaxInt64, room: math.MaxInt64}
	for i := range tx.sync.Tiers {
		a := tx.accountOf(tx.sync.Tiers[i].ID())
		available := a.Available(&a.State, tx.now)
		room := available
		for j := range tx.holders {
			// A lease from an earlier fixed window is worth nothing in this one.
			if h := &tx.holders[j]; h != own && (a.Kind != FixedWindow || h.end > Micros(a.Aux)) {
				room -= h.held
			}
		}
		p.available = min(p.available, available)
		if room < p.room {
			p.room, p.tight = room, a.Kind != FixedWindow && 2*available <= a.Capacity
		}
	}
	return p
}

// grant decides the asks in order, then the next lease.
func (tx *transaction) grant(own *holder) Result {
	p := tx.poolFor(own)
	var kept, holds, charged Tokens
	if own != nil {
		kept = own.held
	}
	result := Result{Spare: p.room - kept, Others: p.available - p.room, Granted: make([]bool, len(tx.sync.Asks))}
	refused := false
	for i, ask := range tx.sync.Asks {
		switch {
		case ask.Cost > result.Spare-holds-charged:
			refused = true
			continue
		case ask.Hold:
			holds += ask.Cost
		default:
			charged += ask.Cost
		}
		result.Granted[i] = true
	}
	if charged > 0 {
		tx.charge(0, charged, tx.now)
	}
	if tx.sync.Lease.Life > 0 {
		p.room -= charged
		tx.renew(own, p, holds, refused, &result)
	}
	return result
}

// renew replaces the node's lease. The node may spend what it kept until it
// hears of this, so the ledger holds the larger of the old and the new.
func (tx *transaction) renew(own *holder, p pool, holds Tokens, refused bool, result *Result) {
	request := &tx.sync.Lease
	pinned := min(request.Pinned+holds, max(p.room, 0))
	p.room -= pinned
	own.demand = request.Demand
	size, paced := tx.size(own, p, refused)

	result.Lease, result.Paced, result.Life = pinned+size, paced, tx.leaseEnd()-tx.now
	own.held, own.paced = max(own.held+holds, result.Lease), paced
	own.end = max(own.end, tx.now+result.Life)
	result.Escrow = own.held
}

// size returns the node's lease: its part of the pool, by demand. Pacing starts
// with a refusal, spreads to every node whose part falls short, and ends for
// each when its part is enough. The first paced lease is usually empty: the
// pool only gathers once the nodes stop asking for each token.
func (tx *transaction) size(own *holder, p pool, refused bool) (size Tokens, paced bool) {
	request := &tx.sync.Lease
	if request.Want == 0 || request.Demand == 0 || max(p.room, 0) < request.Floor {
		return 0, false
	}
	demand, scarce := float64(request.Demand), refused || request.Paced
	for i := range tx.holders {
		if h := &tx.holders[i]; h != own && h.end > tx.now {
			demand, scarce = demand+float64(h.demand), scarce || h.paced
		}
	}
	room := max(p.room, 0)
	part := float64(room) * (float64(request.Demand) / demand)
	if scarce && p.tight && part < float64(request.Want) {
		return min(Tokens(math.Ceil(part*pacedLease)), request.Want, room), true
	}
	return min(Tokens(part*cautiousLease), request.Want), false
}

// leaseEnd keeps a lease within the current windows, to which it is charged.
func (tx *transaction) leaseEnd() Micros {
	end := tx.now + tx.sync.Lease.Life
	for i := range tx.accounts {
		if a := &tx.accounts[i]; a.named && a.HasEdges() {
			end = min(end, a.At)
		}
	}
	return end
}
