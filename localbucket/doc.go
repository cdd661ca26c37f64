// Package localbucket holds what one node knows of each key: its lease, its
// allowance, its share for outages, and its view of the ledger. A [Table] keeps
// a bounded number of these buckets, and an agenda of those that need a sync.
//
// A busy key is decided by [Plan.Pass] with one atomic operation. Everything
// else happens in a [Turn], under the key's own lock. No clock is read and no
// goroutine started: time is an argument.
//
// A view is as old as the key's last sync. It never admits anything that a
// lease, an allowance or a fallback does not cover; it only explains decisions,
// and spares Redis the asks that it would refuse.
//
// Programs that only limit requests need package node, not this one.
package localbucket

import "github.com/weir/weir/allocation"

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

const never = allocation.Never
