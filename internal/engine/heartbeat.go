package engine

import "github.com/weir/weir/allocation"

const (
	heartbeatEvery = allocation.Second
	// fractionLife ends before the ledger's HeartbeatLife, whatever the drift.
	fractionLife = allocation.HeartbeatLife - 10*allocation.Millisecond
)

// A heart keeps the node in the fleet, and its fraction leased.
type heart struct {
	address string
	parts   allocation.Parts
	next    micros
	waiting bool
}

// SetAddress gives the node's gossip address, for its heartbeats. Driver.
func (e *Engine) SetAddress(address string) { e.heart.address = address }

func (h *heart) due() micros {
	if h.waiting {
		return never
	}
	return h.next
}

func (e *Engine) beat(b *Batch) {
	h := &e.heart
	if b.sent >= e.fleet.Until {
		h.parts = 0
	}
	b.Heartbeat = &allocation.Heartbeat{Using: h.parts, Address: h.address, Leave: e.closed.Load()}
	h.waiting, h.next = true, b.sent+heartbeatEvery
	if b.Heartbeat.Leave {
		h.next = never
	}
}

// takeMembership adopts the fleet's size and the node's fraction. A smaller
// fraction applies at once. A larger one empties every allowance, because its
// last owner may just have spent them, so a small gain is not taken.
func (e *Engine) takeMembership(m *allocation.Membership, sent, now micros) {
	h := &e.heart
	h.waiting = false
	if m.Nodes == 0 || e.closed.Load() {
		return
	}
	if now >= e.fleet.Until {
		h.parts = 0
	}
	if m.Parts > h.parts+h.parts/4 {
		h.parts, e.fleet.Since = m.Parts, now
	}
	h.parts = min(h.parts, m.Parts)
	e.fleet.Fraction, e.fleet.Until = fraction(h.parts)/fraction(allocation.WholeFleet), sent+fractionLife
	e.fleet.Clock, e.fleet.RoundTrip = m.Now-now, e.roundTrip
	e.peers.register(m.Nodes, now)
	e.resize(now)
	e.publish()
}
