// Package allocation is Weir's arithmetic: the five algorithms, the size of a
// lease, the messages of a sync, and the ledger that answers them.
//
// Everything here is pure. Time is an argument, limits are counted in exact
// integers, and nothing is safe for concurrent use. [Ledger] is the twin of the
// Lua script in package syncer: the two give the same answers to the same
// syncs, and a change to one is a change to both.
//
// Programs that only limit requests need package node, not this one.
package allocation
