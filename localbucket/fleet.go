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
	// Clock is the ledger's clock less the node's, or a guess until the ledger answers.
	Clock allocation.Micros
	// RoundTrip is how long a sync usually takes.
	RoundTrip allocation.Micros
	// Closing stops new leases and allowances.
	Closing bool
	// Places says where each tag's ledger is. SteadyFrom is when they will all have
	// been answering for long enough to be trusted.
	Places     [allocation.Tags]Place
	SteadyFrom allocation.Micros

	// Alone says that the node has the ledger to itself, and Seed is its source of
	// randomness. A Table reads these two only when it is made.
	Alone bool
	Seed  uint64
}

// A Place is where the ledger of some keys is.
type Place struct {
	// Down says that it is out of reach.
	Down bool
	// Peer says that a node of the fleet has it, and StandIn that this is for lack of Redis.
	Peer, StandIn bool
	// Epoch changes whenever the ledger moves.
	Epoch uint8
}
