package engine

import "github.com/weir/weir/allocation"

const (
	// idleReserve is the part of a limit that is divided evenly, so that a node
	// without traffic can still admit its next request.
	idleReserve = 0.01
	// A share is not lowered until it, or a peer's, is this far from its due. Each
	// move leaves some quota unused for a tick, and noise is not worth that.
	shareSlack = 1.15
	minShare   = 1e-6
)

// A market is one key's shares among the cut-off nodes that have a stake in it.
// A node without one holds its even share, and is no part of the market.
type market struct {
	key     allocation.KeyID
	own     *balanced
	others  []stake  // of the peers that are speaking
	pot     fraction // what the peers have brought, less what silent ones hold
	demand  float64  // this node's included
	unspent fraction
	busy    bool
}

// add takes in a peer's stake. A silent peer holds what it last announced.
func (m *market) add(s stake, even fraction, speaking bool) {
	m.pot, m.unspent = m.pot+even, min(m.unspent, s.unspent)
	if !speaking {
		m.pot -= s.share
		return
	}
	m.others, m.demand, m.busy = append(m.others, s), m.demand+s.demand, m.busy || s.busy
}

func (m *market) urgency() float64 {
	if !m.busy {
		return -1
	}
	return m.demand
}

// nextShare moves the node's share toward its due: its part of the demand if
// the key is wanted, and otherwise its even share.
func (m *market) nextShare(even fraction, wanted bool) fraction {
	pot, nodes := max(m.pot+even, minShare), fraction(len(m.others)+1)
	dueOf := func(demand float64) fraction {
		if !wanted || m.demand == 0 {
			return even
		}
		return pot * (fraction((1-idleReserve)*demand/m.demand) + idleReserve/nodes)
	}
	share, due := m.own.share, max(dueOf(m.own.demand), minShare)
	free, shortfall, starved := pot-share, due-share, fraction(0)
	for _, s := range m.others {
		free, shortfall = free-s.share, shortfall+max(dueOf(s.demand)-s.share, 0)
		starved += max(dueOf(s.demand)/shareSlack-s.share, 0)
	}
	switch {
	case share > due*shareSlack || (share > due && (!wanted || starved > max(free, 0))):
		return min(due, 1)
	case free < 0: // nodes raised into the same space, or a peer took its part back
		return max(share*pot/(pot-free), minShare)
	case share < due: // every node that is short takes its part of what is free
		return min(share+fraction(free*((due-share)/shortfall)), due*shareSlack, 1)
	default:
		return share
	}
}
