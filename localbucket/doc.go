// Package localbucket holds what one node knows of each key, and decides requests
// by it. A [Table] keeps a bounded number of buckets, one for each rule and key.
//
// A request is decided by one of two routes. A [Turn] takes the key's lock and
// weighs the request. For a busy key it leaves the gate open behind it, through which
// [Bucket.Repeat] repeats that decision for a moment, with one atomic operation.
//
// Each mode is a type that owns its state, and mode.go is the one switch between them.
// Their parts are packages of their own, under internal: the view, the lease, the
// allowance, the outage share, the lumps of approximate mode, and the state of the key's
// sync. The package reads no clock and starts no goroutine: time is an argument.
//
// # Lock order
//
//  1. Buckets. A request that needs several takes them in order of rule and key.
//  2. The table's lock, to add or remove a bucket. Under it, other buckets are only tried.
//  3. The agenda's inbox, and whatever the table's wake and [Claim.Wake] take.
//
// Programs that only limit requests need package node, not this one.
package localbucket

import "github.com/weir/weir/allocation"

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

const never = allocation.Never
