package localbucket

import "github.com/weir/weir/allocation"

// A Verdict is what became of a request.
type Verdict uint8

// The verdicts.
const (
	Undecided     Verdict = iota
	Admitted              // and charged
	Free                  // admitted with nothing to charge
	Denied                // over the limit
	Blocked               // by a limit of zero
	TooLarge              // for the limit, ever
	NegativeCost          // and so refused
	InvalidLimits         // or two checks of one key under different limits
	Unavailable           // no ledger, and the rule fails closed
	Overloaded            // no room for another key
	Cancelled             // by the caller

	// A bucket knows nothing of what leads to these.
	Banned
	NoSlot       // under a cap on requests in flight
	NeedsRelease // under such a cap, from a caller that would never free the slot
	QueueFull
	OtherRule // has denied the request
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
	Verdict Verdict
	Source  Source
	Tier    uint8
	// Charged says that the ledger itself charged the request, so that At is exact.
	Charged bool
	// StandIn says that a peer stood in for Redis.
	StandIn bool
	// KnowsQuotas says that the figures of any quota are fit to show to the client.
	KnowsQuotas bool
	Remaining   allocation.Tokens
	RetryAfter  allocation.Micros
	ResetAfter  allocation.Micros
	Delay       allocation.Micros
	// At is when the tokens were spent, on the ledger's clock. An estimate errs early.
	At allocation.Micros
}

// Guess reports whether the verdict was reached without the ledger.
func (o *Outcome) Guess() bool { return o.Source == FromFallback }

// Usage is the state of one tier.
type Usage struct {
	Used, Remaining allocation.Tokens
	ResetAfter      allocation.Micros
}
