// Package node is Weir's front door: a rate limiter that one process embeds,
// and that shares its limits with every other node on the same Redis, or that
// it finds by gossip.
//
// Make one [Node] for the process, and take a [Rule] from it for each limit.
// A rule has one of two modes.
//
// # Approximate rules
//
// No request waits. The node decides from what it knows, and reports to Redis in
// the background. A client's sustained rate is its limit, but it can get ahead once
// by a few bursts. This is the mode for many customers with a modest limit each.
//
// # Bounded rules
//
// Fallback decisions aside, the fleet never admits more than (1 + tolerance)
// times a limit, for any key over any stretch of time. That holds through any
// crashes, pauses and joins of nodes, and any lost, late or repeated messages.
//
// A busy key is decided from local tokens. A key that has none asks Redis, and waits
// at most Config.MaxWait. A decision that is taken because Redis did not answer has
// Decision.Fallback set. It rests on a peer that stands in for Redis or, if none
// answers, on the rule's on_outage.
//
// The bound does not cover what [Reservation.Settle] changes after the fact,
// data that Redis itself loses, a step in Redis's clock, or a monotonic clock
// that stops or drifts more than 0.1% from Redis's.
package node
