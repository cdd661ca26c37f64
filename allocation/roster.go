package allocation

// HeartbeatLife is how long a heartbeat keeps a node in the fleet, and its
// fraction leased.
const HeartbeatLife = 4 * Second

// Parts is a node's fraction of the fleet, in units of 1/WholeFleet.
type Parts int64

// WholeFleet is the most that the live nodes' Parts add up to. Most fleets' sizes
// divide it, so that an allowance of one token is not rounded down to none.
const WholeFleet Parts = 720_720_000

// A Heartbeat keeps a node in the fleet.
type Heartbeat struct {
	// Using is the fraction on which the node relies until it hears the answer.
	Using Parts
	// Address is where the node gossips. It may be empty.
	Address string
	// Leave gives up the node's place and fraction.
	Leave bool
}

// A Membership answers a Heartbeat.
type Membership struct {
	// Nodes is the size of the fleet. It is zero if the node left, or if the
	// heartbeat was repeated or overtaken; no field below is then set.
	Nodes int
	// Parts is the node's fraction for the next HeartbeatLife: an equal one, or
	// as much of that as the others have let go.
	Parts Parts
	// Peers is the gossip addresses of a few nodes. Only Redis gives any, and only to a node that has one.
	Peers []string
}

// A roster is the live nodes and the fractions set aside for them.
type roster struct {
	members  map[NodeID]member
	reserved Parts
	earliest Micros // no member expires before this
}

type member struct {
	seq      int64
	reserved Parts
	expires  Micros
}

func (r *roster) beat(node NodeID, seq int64, h *Heartbeat, now Micros) Membership {
	r.reap(now)
	old, known := r.members[node]
	if known && old.seq >= seq {
		return Membership{}
	}
	r.reserved -= old.reserved
	delete(r.members, node)
	if h.Leave {
		return Membership{}
	}
	nodes := len(r.members) + 1
	granted := min(WholeFleet/Parts(nodes), WholeFleet-r.reserved)
	m := member{seq: seq, reserved: max(granted, min(h.Using, old.reserved)), expires: now + HeartbeatLife}
	r.members[node], r.reserved, r.earliest = m, r.reserved+m.reserved, min(r.earliest, m.expires)
	return Membership{Nodes: nodes, Parts: granted}
}

func (r *roster) reap(now Micros) {
	if r.members == nil {
		r.members = make(map[NodeID]member)
	}
	if now < r.earliest {
		return
	}
	r.earliest = Never
	for node, m := range r.members {
		if now >= m.expires {
			r.reserved -= m.reserved
			delete(r.members, node)
		} else {
			r.earliest = min(r.earliest, m.expires)
		}
	}
}
