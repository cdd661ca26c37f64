// Package inflight caps the requests of a key that are running in a fleet at once.
// Each one holds a slot.
//
// A [Table] is one node's slots. It tells the ledger how many it holds for a key,
// never how many more or fewer, so a lost or repeated message cannot leak one. The
// ledger grants a node only slots that no other holds, and frees those of a node
// that it has not heard from for [allocation.SlotLife].
//
// A node asks for each slot, and reports each release at once, so the cap is exact.
// Only where a large cap's slots turn over quickly does it lease some, and reuse
// them without asking.
//
// The cap does not cover fallbacks, nor requests that run on while their node is
// paused or cut off for longer than that. They count again once it is heard from.
//
// The package has no goroutine, clock or socket. Time is an argument, reports come
// out of [Table.Fill], and their answers go back in.
package inflight
