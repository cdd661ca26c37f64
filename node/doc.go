// Package node is Weir's front door: a rate limiter that one process embeds,
// and that shares its limits with every other node on the same Redis.
//
// Make one [Node] for the process, and take a [Rule] from it for each limit.
// A busy key is decided from local tokens, in tens of nanoseconds. A key that
// has none asks Redis, together with whatever else is asking.
//
// # What is guaranteed
//
// Fallback decisions aside, the fleet never admits more than (1 + tolerance)
// times a limit, for any key over any stretch of time. That holds through any
// crashes, pauses and joins of nodes, and any lost, late or repeated messages.
//
// A decision waits for Redis at most Config.MaxWait. One that is taken because
// Redis did not answer has Decision.Fallback set, and follows the rule's
// on_outage.
//
// # What is not
//
// The bound does not cover what [Reservation.Settle] changes after the fact,
// data that Redis itself loses, a step in Redis's clock, or a monotonic clock
// that stops or drifts by more than 100 parts in a million. A limit that is
// small beside the fleet cannot be both local and bounded: Weir keeps the
// bound, and asks.
package node
