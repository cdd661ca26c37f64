package policy

import "time"

// A Policy is a set of rules with distinct names.
type Policy struct {
	Rules []Rule
}

// A Rule is a named set of limits, applied to each key separately.
type Rule struct {
	Name string
	// Limits are the tiers of a key that has no plan. A request must fit all.
	Limits []Limit
	// Plans are named alternatives to Limits.
	Plans map[string][]Limit
	// Overrides gives the plan of particular keys.
	Overrides map[string]string
	// Tolerance is how far over its limits the fleet may go. Nil means
	// DefaultTolerance; zero means never over.
	Tolerance *Tolerance
	// MaxWait replaces the node's MaxWait. Nil keeps it; zero never waits.
	MaxWait  *time.Duration
	OnBreach BreachAction
	OnOutage OutageAction
	// Queue bounds the requests that wait for tokens.
	Queue Queue
}

// A Tolerance is a part of a limit, from 0 to 1: 0.05 is 5%.
type Tolerance float64

// DefaultTolerance applies to a rule that sets none.
const DefaultTolerance Tolerance = 0.05

// A BreachAction says what happens to a request that is over the limit.
type BreachAction string

// The actions on breach. The empty string means Reject.
const (
	Reject  BreachAction = "reject"
	Delay   BreachAction = "delay"
	Degrade BreachAction = "degrade"
	Shadow  BreachAction = "shadow"
)

// An OutageAction says how a node decides when Redis does not answer.
type OutageAction string

// The actions on outage. The empty string means Share.
const (
	Share  OutageAction = "share"
	Open   OutageAction = "open"
	Closed OutageAction = "closed"
)

// A Queue bounds the requests of one key that wait for tokens on one node.
type Queue struct {
	// Wait is the longest that a request waits. Zero means DefaultQueueWait.
	Wait time.Duration
	// Depth is the most requests that wait. Zero means DefaultQueueDepth.
	Depth int
}

// The bounds of a Queue that sets none.
const (
	DefaultQueueWait  = 5 * time.Second
	DefaultQueueDepth = 100
)
