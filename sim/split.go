package sim

import (
	"cmp"
	"slices"

	"github.com/weir/weir/sim/exact"
)

// A split is what one key has spent at each node, in a fleet whose nodes each keep
// to an equal part of the limit. It is sorted by node, and forgets the nodes that
// have refilled, so a quiet key takes little room in a large fleet.
type split []nodeUse

type nodeUse struct {
	node int
	use  exact.Use
}

// at returns a node's use, which is valid until the next call.
func (s *split) at(node int, now int64) *exact.Use {
	i, found := s.find(node)
	if found {
		return &(*s)[i].use
	}
	var spare exact.Use
	if len(*s) == cap(*s) {
		*s = slices.DeleteFunc(*s, func(n nodeUse) bool {
			idle := n.use.Idle(now)
			if idle {
				spare = n.use
			}
			return idle
		})
		*s = slices.Grow(*s, len(*s)/4) // or a busy key would be swept for each new node
		i, _ = s.find(node)
	}
	*s = slices.Insert(*s, i, nodeUse{node, spare})
	return &(*s)[i].use
}

func (s *split) find(node int) (int, bool) {
	return slices.BinarySearchFunc(*s, node, func(n nodeUse, node int) int { return cmp.Compare(n.node, node) })
}

func (s *split) idle(now int64) bool {
	return !slices.ContainsFunc(*s, func(n nodeUse) bool { return !n.use.Idle(now) })
}
