package localbucket

import "github.com/weir/weir/allocation"

// A Verdict is what became of a request.
type Verdict uint8

// The verdicts.
const (
	Undecided    Verdict = iota
	Admitted             // and charged
	Free                 // admitted with nothing to charge
	Denied               // over the limit
	Blocked              // by a limit of zero
	TooLarge             // for the limit, ever
	NegativeCost         // and so refused
	Conflicting          // checks of one key under different limits
	Unavailable          // no ledger, and the rule fails closed
	Overloaded           // no room for another key
	Cancelled            // by the caller
)

// Allows reports whether the request may go ahead.
func (v Verdict) Allows() bool { return v == Admitted || v == Free }

// A Source is what a verdict rests on.
type Source uint8

// The sources.
const (
	FromPolicy Source = iota // the limits alone
	FromLease
	FromAllowance
	FromMemory // the ledger's last answer
	FromAsk
	FromFallback
	FromEstimate // the node's own view or a notice, in approximate mode
)

// An Outcome is a verdict and the state of the tier that binds: the one with
// the least left or, in a denial, the one that takes longest to have enough.
type Outcome struct {
	Verdict    Verdict
	Source     Source
	Tier       uint8
	Remaining  allocation.Tokens
	RetryAfter allocation.Micros
	ResetAfter allocation.Micros
	Delay      allocation.Micros
	// At is when the tokens were spent, on the ledger's clock: exact for an
	// ask, and otherwise an estimate that errs early.
	At allocation.Micros
}

// Usage is the state of one tier.
type Usage struct {
	Used, Remaining allocation.Tokens
	ResetAfter      allocation.Micros
}
