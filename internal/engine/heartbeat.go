package engine

import "github.com/weir/weir/allocation"

const (
	// A heartbeat goes with the first batch after heartbeatAfter, which makes about one a second.
	heartbeatAfter = 900 * allocation.Millisecond
	// fractionLife ends before the ledger's HeartbeatLife, whatever the drift.
	fractionLife = allocation.HeartbeatLife - 10*allocation.Millisecond
)

// A heartbeat keeps the node in the fleet, and its fraction leased.
type heartbeat struct {
	address string
	parts   allocation.Parts
	next    micros
	waiting bool
	hurry   bool // it is worth a batch of its own
}

// SetAddress gives the node's gossip address, for its heartbeats.
func (d *Driver) SetAddress(address string) { d.heartbeat.address = address }

func (h *heartbeat) urgent() bool { return h.hurry && !h.waiting }

func (h *heartbeat) due(now micros) bool { return !h.waiting && (h.hurry || now >= h.next) }

func (d *Driver) beat(b *Batch) {
	h := &d.heartbeat
	if b.sent >= d.fleet.Until {
		h.parts = 0
	}
	b.Heartbeat = &allocation.Heartbeat{Using: h.parts, Address: h.address, Leave: d.engine.closed.Load()}
	h.waiting, h.hurry, h.next = true, false, b.sent+heartbeatAfter
	if b.Heartbeat.Leave {
		h.next = never
	}
}

// takeMembership adopts the fleet's size and the node's fraction. A smaller
// fraction applies at once. A larger one empties every allowance, because its
// last owner may just have spent them, so a small gain is not taken.
func (d *Driver) takeMembership(m *allocation.Membership, sent, now micros) {
	h := &d.heartbeat
	h.waiting = false
	if m.Nodes == 0 || d.engine.closed.Load() {
		return
	}
	if now >= d.fleet.Until {
		h.parts = 0
	}
	if m.Parts > h.parts+h.parts/4 {
		h.parts, d.fleet.Since = m.Parts, now
	}
	h.parts = min(h.parts, m.Parts)
	d.fleet.Fraction, d.fleet.Until = fraction(h.parts)/fraction(allocation.WholeFleet), sent+fractionLife
	d.fleet.Clock, d.fleet.RoundTrip = d.engine.clock.Ahead(), d.roundTrip
	d.census.Heartbeat(m.Nodes, now)
	d.resize(now)
}
