package allocation

import "slices"

// SlotLife is how long the ledger keeps a node's slots after its last report of them.
const SlotLife = 5 * Second

// syncer/lua/slots.lua has these too.
const (
	// demandLife is how long a report's demand counts in dividing a cap.
	demandLife = 250 * Millisecond
	// minLeasedCap is the smallest cap that is leased, and the smallest part of one that a
	// node can keep nearly full by itself.
	minLeasedCap = 16
	// maxIdle bounds the nodes without a slot that a record remembers, to know a late
	// copy of their reports for what it is.
	maxIdle = 64
)

// A SlotReport is all that a node has to say about one key, in slots.
type SlotReport struct {
	Key   KeyID
	Limit int64
	// Keep is the most that the node will use until it hears the answer.
	Keep int64
	// Need is its running and waiting requests, or zero if none waits.
	Need int64
	// Demand is what it would use if nothing were denied, or zero if it wants no lease.
	Demand int64
}

// A SlotGrant answers a SlotReport.
type SlotGrant struct {
	// Allowed is how many requests the node may have running, and Others how many
	// slots the other nodes hold.
	Allowed, Others int64
	// Leased says that the node may keep those slots when its requests end.
	Leased bool
	// Scarce says that the lease is the node's whole part of the cap, so that it
	// should deny what does not fit without asking.
	Scarce bool
}

// slotBook is the fleet's requests in flight.
type slotBook struct {
	records map[KeyID][]slotHolder // each in the order of its nodes' last reports
	sweepAt Micros
}

// A slotHolder is one node's part in a record.
type slotHolder struct {
	node         NodeID
	seq          int64
	held, demand int64
	written      Micros
}

func (l *slotBook) sweep(now Micros) {
	if now < l.sweepAt {
		return
	}
	live := make(map[KeyID][]slotHolder)
	for key, holders := range l.records {
		if now < holders[len(holders)-1].written+SlotLife {
			live[key] = holders
		}
	}
	l.records, l.sweepAt = live, now+SlotLife
}

func (l *slotBook) apply(own slotHolder, r *SlotReport) SlotGrant {
	var (
		now      = own.written
		others   []slotHolder
		previous slotHolder
		fleet    = slotTotals{nodes: 1}
	)
	for _, h := range l.records[r.Key] {
		switch h.written = min(h.written, now); {
		case now >= h.written+SlotLife:
		case h.node == own.node:
			previous = h
		default:
			others = append(others, h)
			fleet.add(&h, now)
		}
	}
	if previous.seq >= own.seq { // a repeat, or overtaken
		return SlotGrant{Allowed: min(previous.held, max(r.Limit-fleet.held, 0)), Others: fleet.held}
	}
	own.demand = max(r.Demand, r.Need)
	grant := fleet.grant(r)
	own.held = max(r.Keep, grant.Allowed)
	if fleet.idle >= maxIdle {
		oldest := slices.IndexFunc(others, func(h slotHolder) bool { return h.held == 0 })
		others = slices.Delete(others, oldest, oldest+1)
	}
	l.records[r.Key] = append(others, own)
	return grant
}

// slotTotals sums up the other nodes of a record.
type slotTotals struct {
	held, demand int64
	nodes        int64 // that hold or want a slot, and the one that reports
	idle         int   // that hold none
}

func (t *slotTotals) add(h *slotHolder, now Micros) {
	demand := h.demand
	if demand == 0 || now >= h.written+demandLife {
		demand = h.held
	}
	t.held, t.demand, t.nodes = t.held+h.held, t.demand+demand, t.nodes+min(demand, 1)
	if h.held == 0 {
		t.idle++
	}
}

// grant gives waiting requests any free slots. A lease is the node's demand and some
// to spare or, if the demands sum past the cap, its part of the cap by demand.
func (t *slotTotals) grant(r *SlotReport) SlotGrant {
	g, want, demand := SlotGrant{Others: t.held}, r.Need, t.demand+r.Demand
	roomy := r.Limit >= minLeasedCap && 2*demand <= r.Limit
	g.Leased = r.Demand > 0 && (roomy || r.Limit >= minLeasedCap*t.nodes)
	switch g.Scarce = g.Leased && demand > r.Limit; {
	case g.Scarce:
		want = max(want, r.Limit*r.Demand/demand)
	case g.Leased:
		// Half of what is left stays free for the nodes that ask.
		want = max(want, r.Demand+min(r.Demand/2+2, (r.Limit-demand)/(2*t.nodes)))
	}
	g.Allowed = min(want, max(r.Limit-t.held, 0))
	return g
}
