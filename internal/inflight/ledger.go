package inflight

import (
	"maps"
	"slices"

	"github.com/weir/weir/allocation"
)

type micros = allocation.Micros

// Life is how long the ledger keeps a node's slots after its last report of them.
const Life = 5 * allocation.Second

// redisledger/slots.lua has these too.
const (
	// demandLife is how long a report's demand counts in dividing a cap.
	demandLife = 250 * allocation.Millisecond
	// minLease is the smallest cap that is leased, and the smallest part of one that a
	// node can keep nearly full by itself.
	minLease = 16
	// maxIdle bounds the nodes without a slot that a record remembers, to know a late
	// copy of their reports for what it is.
	maxIdle = 64
)

// A Report is all that a node has to say about one key, in slots.
type Report struct {
	Key   allocation.KeyID
	Limit int64
	// Keep is the most that the node will use until it hears the answer.
	Keep int64
	// Need is its running and waiting requests, or zero if none waits.
	Need int64
	// Demand is what it would use if nothing were denied, or zero if it wants no lease.
	Demand int64
}

// A Grant answers a Report.
type Grant struct {
	// Allowed is how many requests the node may have running, and Others how many
	// slots the other nodes hold.
	Allowed, Others int64
	// Leased says that the node may keep those slots when its requests end.
	Leased bool
	// Scarce says that the lease is the node's whole part of the cap, so that it
	// should deny what does not fit without asking.
	Scarce bool
}

// A Ledger is the fleet's slots in memory, for the simulator. The zero value is empty.
type Ledger struct {
	records map[allocation.KeyID][]holder // each in the order of its nodes' last reports
	sweepAt micros
}

// A holder is one node's part in a record.
type holder struct {
	node         allocation.NodeID
	seq          int64
	held, demand int64
	written      micros
}

// Apply answers a batch at an instant of the ledger's clock.
func (l *Ledger) Apply(b *Batch, now allocation.Micros) []Grant {
	l.sweep(now)
	grants := make([]Grant, len(b.Reports))
	for i := range b.Reports {
		grants[i] = l.apply(holder{node: b.Node, seq: b.Seq, written: now}, &b.Reports[i])
	}
	return grants
}

// Len returns the number of records, some of which may have expired.
func (l *Ledger) Len() int { return len(l.records) }

// Clone returns a copy. The two share their records, which are replaced but never changed.
func (l *Ledger) Clone() Ledger { return Ledger{maps.Clone(l.records), l.sweepAt} }

func (l *Ledger) sweep(now micros) {
	if now < l.sweepAt {
		return
	}
	live := make(map[allocation.KeyID][]holder)
	for key, holders := range l.records {
		if now < holders[len(holders)-1].written+Life {
			live[key] = holders
		}
	}
	l.records, l.sweepAt = live, now+Life
}

func (l *Ledger) apply(own holder, r *Report) Grant {
	var (
		now      = own.written
		others   []holder
		previous holder
		fleet    = totals{nodes: 1}
	)
	for _, h := range l.records[r.Key] {
		switch h.written = min(h.written, now); {
		case now >= h.written+Life:
		case h.node == own.node:
			previous = h
		default:
			others = append(others, h)
			fleet.add(&h, now)
		}
	}
	if previous.seq >= own.seq { // a repeat, or overtaken
		return Grant{Allowed: min(previous.held, max(r.Limit-fleet.held, 0)), Others: fleet.held}
	}
	own.demand = max(r.Demand, r.Need)
	grant := fleet.grant(r)
	own.held = max(r.Keep, grant.Allowed)
	if fleet.idle >= maxIdle {
		oldest := slices.IndexFunc(others, func(h holder) bool { return h.held == 0 })
		others = slices.Delete(others, oldest, oldest+1)
	}
	l.records[r.Key] = append(others, own)
	return grant
}

// totals sums up the other nodes of a record.
type totals struct {
	held, demand int64
	nodes        int64 // that hold or want a slot, and the one that reports
	idle         int   // that hold none
}

func (t *totals) add(h *holder, now micros) {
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
func (t *totals) grant(r *Report) Grant {
	g, want, demand := Grant{Others: t.held}, r.Need, t.demand+r.Demand
	roomy := r.Limit >= minLease && 2*demand <= r.Limit
	g.Leased = r.Demand > 0 && (roomy || r.Limit >= minLease*t.nodes)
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
