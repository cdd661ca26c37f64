package allocation

import "math"

const (
	// An unpaced lease is at most this part of the node's part of the pool,
	// which leaves the rest for traffic that moves.
	cautiousLease = 0.25

	// A cost of at least 1/largeAsk of a tier's capacity can be kept out for good
	// by the leases of small requests. So for reserveLife after that has happened,
	// all leases together take only reserveLeaves of what such a cost leaves.
	largeAsk      = 8
	reserveLife   = 600 * Second
	reserveLeaves = 0.75
	// reserveNode is the holder that stores that cost, in its spent. Releases that
	// do not know of it see an idle node.
	reserveNode NodeID = -1
)

// A pool is what the tiers of a sync leave for one node.
type pool struct {
	capacity  Tokens // the least over the tiers
	available Tokens // likewise
	room      Tokens // the same, less what other holders have
	// tight says that the tier with the least room frees tokens gradually, and is at
	// most half full. Pacing a fuller one would let it overflow.
	tight bool
}

func (tx *transaction) poolFor(own *holder) pool {
	p := pool{capacity: math.MaxInt64, available: math.MaxInt64, room: math.MaxInt64}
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
		p.capacity, p.available = min(p.capacity, a.Capacity), min(p.available, available)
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
	for i, ask := range tx.sync.Asks {
		if ask.Cost > 1 && ask.Cost >= p.capacity/largeAsk {
			tx.reserve(ask.Cost, !result.Granted[i] && ask.Cost <= p.available-holds-charged)
		}
	}
	return result
}

// reserve has leases leave room for a large cost, if they have crowded it out
// now or one like it lately.
func (tx *transaction) reserve(cost Tokens, crowdedOut bool) {
	h := tx.holderOf(reserveNode)
	if h == nil && crowdedOut {
		h = tx.holderOrNew(reserveNode)
	}
	if h != nil && (crowdedOut || 2*cost > h.spent) {
		h.spent, h.end, tx.changed = max(h.spent, cost), tx.now+reserveLife, true
	}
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
	request, room := &tx.sync.Lease, max(p.room, 0)
	if request.Want == 0 || request.Demand == 0 || room < request.Floor {
		return 0, false
	}
	c := tx.competition(own)
	part := float64(room) * c.ofDemand
	if (refused || c.paced) && p.tight && part < float64(request.Want) {
		// The node keeps what it has not spent. Rounding by the clock is unbiased.
		kept := min(own.held, room)
		gain := float64(float64(room-kept)*c.ofBacklog) + float64(tx.now%1000)/1000
		return min(kept+Tokens(gain), request.Want, room), true
	}
	most := part * cautiousLease
	if h := tx.holderOf(reserveNode); h != nil {
		most = min(most, float64(max(p.capacity-h.spent, 0))*c.ofDemand*reserveLeaves)
	}
	return min(Tokens(most), request.Want), false
}

// A competition is how a node stands among those that lease a key.
type competition struct {
	ofDemand float64 // its part of the demand
	// ofBacklog is its part of what the nodes have been offered since their last
	// leases. Dividing scarce tokens by that is fair, whoever syncs first or most often.
	ofBacklog float64
	paced     bool // any of them is
}

func (tx *transaction) competition(own *holder) competition {
	request := &tx.sync.Lease
	backlogOf := func(demand Tokens, age Micros) float64 {
		return float64(float64(demand) * float64(max(min(age, request.Life/2), 1)))
	}
	ownBacklog, end := backlogOf(request.Demand, request.Age), tx.leaseEnd()
	demand, backlog, paced := float64(request.Demand), ownBacklog, request.Paced
	for i := range tx.holders {
		if h := &tx.holders[i]; h != own && h.end > tx.now {
			demand, paced = demand+float64(h.demand), paced || h.paced
			age := tx.now - (h.end - request.Life)
			if h.end == end && end < tx.now+request.Life { // cut short by a window, so its end does not date it
				age = request.Age / 2
			}
			backlog += backlogOf(h.demand, age)
		}
	}
	return competition{float64(request.Demand) / demand, ownBacklog / backlog, paced}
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
