package node

import "github.com/weir/weir/internal/control"

// An Offender is a key that this node has denied.
type Offender struct {
	Rule string `json:"rule"`
	// Key is safe to show: under a rule with ShowKeys, or if it is an address, as it is, and
	// anything else, which may be a secret, as its first few characters and a hash.
	Key string `json:"key"`
	// Denied and Allowed count requests since the node last began to track the key. They are
	// estimates if the rule has thousands a second.
	Denied  int64 `json:"denied"`
	Allowed int64 `json:"allowed"`
	// Shadowed counts those that were over the limit, and let through by shadow or degrade.
	Shadowed int64 `json:"shadowed"`
}

// Top returns up to limit, and at most 256, of the keys that this node has denied
// most since it started, worst first. Keys that were only shadowed come last.
func (n *Node) Top(limit int) []Offender {
	uses := n.control.Local(control.TopQuery{By: control.ByDenials, Limit: limit}, false)
	top := make([]Offender, len(uses))
	for i, u := range uses {
		top[i] = Offender{Rule: u.Rule, Key: string(u.Key), Denied: u.Denied, Allowed: u.Allowed, Shadowed: u.Shadowed}
	}
	return top
}
