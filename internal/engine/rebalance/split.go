package rebalance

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

// A split is one key's shares among the cut-off nodes that have announced a stake in
// it. A node without one holds its even share, and is no part of the split.
type split struct {
	key     allocation.KeyID
	own     *tracked
	others  []stake  // of the peers that are speaking
	pot     fraction // what the peers have brought, less what silent ones hold
	demand  float64  // this node's included
	unspent fraction
	busy    bool
}

// add takes in a peer's stake. A silent peer holds what it last announced.
func (sp *split) add(s stake, even fraction, speaking bool) {
	sp.pot, sp.unspent = sp.pot+even, min(sp.unspent, s.unspent)
	if !speaking {
		sp.pot -= s.share
		return
	}
	sp.others, sp.demand, sp.busy = append(sp.others, s), sp.demand+s.demand, sp.busy || s.busy
}

func (sp *split) urgency() float64 {
	if !sp.busy {
		return -1
	}
	return sp.demand
}

// nextShare moves the node's share toward its due: its part of the demand if
// the key is wanted, and otherwise its even share.
func (sp *split) nextShare(even fraction, wanted bool) fraction {
	pot, nodes := max(sp.pot+even, minShare), fraction(len(sp.others)+1)
	dueOf := func(demand float64) fraction {
		if !wanted || sp.demand == 0 {
			return even
		}
		return pot * (fraction((1-idleReserve)*demand/sp.demand) + idleReserve/nodes)
	}
	share, due := sp.own.share, max(dueOf(sp.own.demand), minShare)
	free, shortfall, starved := pot-share, due-share, fraction(0)
	for _, s := range sp.others {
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
