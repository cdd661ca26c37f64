package localbucket

import "github.com/weir/weir/allocation"

// Fleet is what a node knows of its place among the others. A published Fleet
// is immutable.
type Fleet struct {
	// Nodes is the fleet's size, at least 1.
	Nodes int
	// Fraction is the node's part of every allowance, leased until Until. It has
	// been at least this large since Since, when the allowances started empty.
	Fraction     allocation.Fraction
	Since, Until allocation.Micros
	// Clock is the ledger's clock less the node's, or a guess until Redis answers.
	Clock allocation.Micros
	// RoundTrip is how long a sync usually takes.
	RoundTrip allocation.Micros
	// Share is the node's part of a limit while it has no ledger, for every key
	// that is not in Shares.
	Share  allocation.Fraction
	Shares map[allocation.KeyID]Share
	// Closing stops new leases and allowances.
	Closing bool
	// Down says for each tag whether its shard is out of reach. SteadyFrom is when
	// Redis will have been back for long enough to be trusted.
	Down       [allocation.Tags]bool
	SteadyFrom allocation.Micros

	// Alone says that the node has the ledger to itself, and Seed is its source of
	// randomness. A Table reads these two only when it is made.
	Alone bool
	Seed  uint64
}

// A Share is a node's part of one busy key's limit, as agreed with its peers.
type Share struct {
	Fraction allocation.Fraction
	// Unspent is the least that any peer has left of its windows, relative to
	// its share. Share that is taken over from them comes with no more.
	Unspent allocation.Fraction
}
