package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/rebalance"
	"github.com/weir/weir/localbucket"
)

// PeerJoined says that gossip has found a peer, or found it again.
func (d *Driver) PeerJoined(name string, now allocation.Micros) {
	d.rebalancer.Joined(name)
	d.resize(now)
}

// PeerLeft says that a peer said goodbye.
func (d *Driver) PeerLeft(name string, now allocation.Micros) {
	d.rebalancer.Left(name)
	d.resize(now)
}

// PeerDied says that a peer fell silent. It may be alive beyond a partition.
func (d *Driver) PeerDied(name string, now allocation.Micros) {
	d.rebalancer.Died(name)
	d.resize(now)
}

func (d *Driver) resize(now micros) {
	even := d.rebalancer.Even(now)
	d.fleet.Nodes, d.fleet.Share = even.Nodes, even.Share
	d.publish()
}

// Receive takes in a peer's gossip.
func (d *Driver) Receive(from string, payload []byte, now allocation.Micros) error {
	change, err := d.rebalancer.Receive(from, payload, now)
	switch {
	case d.engine.closed.Load():
	case change == rebalance.LostRedis: // a node without traffic would take a heartbeat or two to notice
		d.heartbeat.hurry = true
	case change == rebalance.RegainedRedis: // until every node has, shares come on top of the limit
		for _, l := range d.lines {
			l.Hasten(now)
		}
	}
	return err
}

// rebalance runs a tick if one is due, and returns when the next is.
func (d *Driver) rebalance(now micros, work *Work) micros {
	tick, next := d.rebalancer.Tick(d.Health().ShardsDown > 0 && !d.engine.closed.Load(), now)
	if tick != nil {
		d.fleet.Nodes, d.fleet.Share, d.fleet.Shares = tick.Nodes, tick.Share, tick.Shares
		d.publish()
		work.Gossip, work.Peers = tick.Announcement, tick.Peers
	}
	return next
}

func (d *Driver) unspent(b *localbucket.Bucket, now micros) (left fraction) {
	d.visit(b, now, func(turn *localbucket.Turn) { left = turn.Unspent() })
	return left
}
