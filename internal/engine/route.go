package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

// Each tag's batches go to the first of these that answers: its Redis shard, that shard
// through a peer, and the node that the tag hashes to. Nodes that see the same peers choose
// the same one, so nothing has to be agreed.

const (
	// steadyAfter is how long the ledgers must be back before outage shares are dropped.
	steadyAfter = 2500 * allocation.Millisecond
	// handoverLead lets the records of a tag reach their new holder before the nodes' own
	// reports do. Records merge by maximum, so a report that came first could be lost.
	handoverLead = 250 * allocation.Millisecond
)

// reroute finds each tag's line, and has all that waits follow.
func (d *Driver) reroute(now micros) {
	d.rerouteAt = never
	oldRoutes, oldPlaces, oldLines := d.routes, d.fleet.Places, d.lines
	holders := d.findHolders(now)
	for tag := range d.routes {
		d.setRoute(tag, d.routeOf(tag, holders))
	}
	if d.listLines(); d.redisDown() { // the count of the fleet changes as Redis's last roster ages
		d.rerouteAt = min(d.rerouteAt, now+allocation.Second)
	}
	d.judgeSteadiness(now)
	if d.resize(now); d.routes != oldRoutes {
		for _, l := range oldLines {
			d.clear(l, d.enqueue, now)
		}
		d.engine.slots.Move(func(tag int) bool { return d.fleet.Places[tag].Epoch != oldPlaces[tag].Epoch }, now)
		d.handover.begin(now)
	}
	if d.routes != oldRoutes || d.fleet.Places != oldPlaces {
		if d.recovery.start(d.table); d.engine.config.NoRedis && d.routes != oldRoutes {
			d.recovery.notBefore = now + handoverLead
		}
	}
}

func (d *Driver) routeOf(tag int, holders []*peer) *line {
	home := d.homes[tag]
	switch {
	case home != nil && (!home.line().Down() || len(holders) == 0):
		return home.line()
	case len(holders) == 0:
		return d.nowhere
	default:
		return holderOf(tag, holders).line
	}
}

func (d *Driver) setRoute(tag int, l *line) {
	old := d.routes[tag]
	d.routes[tag] = l
	d.engine.routes[tag].Store(l.Line)
	if tag == allocation.ControlTag || d.engine.config.alone() {
		return
	}
	place := localbucket.Place{Down: l.Down(), Peer: l.shard == nil, Epoch: d.fleet.Places[tag].Epoch}
	place.StandIn = place.Peer && !d.engine.config.NoRedis
	if old != nil && !old.sameLedger(l) {
		place.Epoch++
	}
	d.fleet.Places[tag] = place
}

// listLines finds the lines that may have work. Peers are many, and idle while Redis is up.
func (d *Driver) listLines() {
	d.lines = nil
	for _, s := range d.shards {
		d.lines = append(d.lines, s.direct, s.relay)
	}
	d.lines = append(d.lines, d.self.line)
	for _, p := range d.peers {
		if l := p.line; l.Down() || l.Busy() || len(l.backlog.parcels) > 0 || slices.Contains(d.routes[:], l) {
			d.lines = append(d.lines, l)
		}
	}
}

func (d *Driver) judgeSteadiness(now micros) {
	if slices.ContainsFunc(d.fleet.Places[:], func(p localbucket.Place) bool { return p.Down }) {
		d.fleet.SteadyFrom = never
	} else if d.fleet.SteadyFrom == never {
		d.fleet.SteadyFrom = now + steadyAfter
	}
}

func (d *Driver) resize(now micros) {
	d.fleet.Nodes = d.census.Size(d.redisDown(), now)
	d.publish()
}

// redisDown reports whether there is a shard that the node cannot reach in any way.
func (d *Driver) redisDown() bool {
	return slices.ContainsFunc(d.shards, func(s *shard) bool { return s.line().Down() })
}

// hasRedis reports whether the node reaches every shard by itself.
func (d *Driver) hasRedis() bool {
	return len(d.shards) > 0 && !slices.ContainsFunc(d.shards, func(s *shard) bool { return s.direct.Down() })
}

// homeLine returns the line for what no stand-in should have, such as heartbeats.
func (d *Driver) homeLine(tag int) *line {
	if s := d.homes[tag]; s != nil {
		return s.line()
	}
	return d.routes[tag]
}
