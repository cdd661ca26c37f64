// Package sim runs a fleet of Weir's production engines in virtual time, with a
// simulated Redis, network and gossip, and scores what they admit.
//
// [Run] plays one workload or trace, with scripted faults. [Chaos] draws a whole
// scenario from a seed and checks it against Weir's promise, for the fleet and for
// each customer. [Arrivals] and [Scorer] give the same traffic and the same scoring
// to a program that drives real nodes.
//
// The score rests on plain exact limiters that share no arithmetic with the
// engine. One, as a central limiter, gives Result.Exact. Another, widened by
// the tolerance, audits the fleet's admissions and gives Result.Excess.
//
// One Config gives one Result, bit for bit. Memory grows with the keys and the
// nodes, not with the duration.
//
// # What is not simulated
//
// Deciding and running the ledger take no time, and all shards of Redis fail together.
// Gossip's membership is a model: nodes always know where to find each other,
// meet in 0.5 to 3 s, and declare a silent peer dead after 5 to 8 s.
//
// The fleet runs for long enough before the load to fill its allowances, and
// sleeps through long gaps in a trace until that long before they end. For a
// limit that takes more than a few minutes to refill, allowances then start
// partly filled, so waits are overstated unless Config.Uptime is long enough.
package sim
