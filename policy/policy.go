package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Policy is a set of rules with distinct names.
type Policy struct {
	Rules []Rule
}

// Rule returns the rule of that name. It shares its slices and maps with p.
func (p *Policy) Rule(name string) (Rule, bool) {
	for i := range p.Rules {
		if p.Rules[i].Name == name {
			return p.Rules[i], true
		}
	}
	return Rule{}, false
}

// A Rule is a named set of limits, applied to each key separately.
type Rule struct {
	Name string
	Mode Mode
	// Limits are the tiers of a key that has no plan. A request must fit all.
	Limits []Limit
	// SharedLimit, if not nil, is a token bucket for all the rule's keys together.
	// A key's own limits are then its guarantee: beyond them, it borrows what the
	// other keys leave.
	SharedLimit *Limit
	// Plans are named alternatives to Limits.
	Plans map[string][]Limit
	// Overrides gives the plan of particular keys. Where the rule is
	// KeyedByAddress, an entry may be a network, such as "10.0.0.0/8", and
	// the longest one that holds a key wins.
	Overrides map[string]string
	// Tolerance trades accuracy for less work in Redis. In Bounded mode it is how
	// far over its limits the fleet may go, and zero means never. In Approximate
	// mode it is how far a key may seem to be over before it is closed, as a part
	// of its burst. See EffectiveTolerance for what nil means.
	Tolerance *Tolerance
	// MaxWait replaces the node's MaxWait. Nil keeps it; zero never waits.
	MaxWait  *time.Duration
	OnBreach BreachAction
	OnOutage OutageAction
	// Queue bounds the requests that wait for tokens.
	Queue Queue
	// Charge says whether a request that is denied still uses up the limits.
	Charge Charging
	// Ban blocks a key that keeps being denied.
	Ban Ban
	// ShowKeys says that the rule's keys are no secrets: tools and logs may show them,
	// and Redis may hold them.
	ShowKeys bool
	// IgnoreCase makes one key of all the spellings that differ only in letter case, in
	// requests, overrides and queries alike. Such a key is shown in lower case.
	IgnoreCase bool
	// NotifyAt lists the levels at which each quota, a tier of a day or more, raises a
	// threshold: once for each key and period.
	NotifyAt []Percent

	// The remaining fields are for the HTTP and gRPC layers. A node ignores them.

	// Match selects the requests that the rule applies to.
	Match Match
	// Key lists the parts of a request's key. Empty means the client's
	// address, or the entries' values for a rule that matches a Descriptor.
	Key          []Source
	OnMissingKey MissingKeyAction
	// Plan is the plan of a request for which PlanFrom names none of Plans.
	// Empty means Limits.
	Plan     string
	PlanFrom Source
	// LimitsFrom supplies limits of the request's own, in place of any plan.
	// A claim or header holds one rate, as ParseRate reads it.
	LimitsFrom Source
	// Cost is the cost of a request for which CostFrom gives none. Zero means 1.
	Cost     int64
	CostFrom Source
	// SettleFrom replaces that cost, once the response has ended, with the sum
	// of these numbers in the response.
	SettleFrom []CostTerm
	// Count selects the responses whose requests stay charged.
	Count StatusFilter
	// Replaces names rules of the same Envoy domain. They do not apply to any
	// descriptor of a request in which this rule applies to one.
	Replaces []string
	// QuotaMode has the rule deny an Envoy request only if all of the request's
	// descriptors under such rules are over their limits.
	QuotaMode bool
}

// A Tolerance is a part of a limit, from 0 to 1: 0.05 is 5%.
type Tolerance float64

// DefaultTolerance applies to a bounded rule that sets none.
const DefaultTolerance Tolerance = 0.05

// ParseTolerance reads a percentage such as "5%", or "0". It refuses any other
// bare number, which could be a percentage or a fraction.
func ParseTolerance(s string) (Tolerance, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(s), "%")
	number = strings.Replace(strings.TrimSpace(number), ",", ".", 1)
	// Moving the point in the text rounds once; dividing would round twice.
	part, err := strconv.ParseFloat(number+"e-2", 64)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is not a tolerance; write a percentage such as 5%%, or 0", quote(s))
	case part == 0:
		return 0, nil
	case part < 0 || part > 1:
		return 0, fmt.Errorf("%s is out of range; a tolerance is from 0%% to 100%%", quote(s))
	case !percent:
		return 0, fmt.Errorf("%s is ambiguous: it could be %v or %v; write it with a %% sign",
			quote(s), Tolerance(part), Tolerance(part*100))
	}
	return Tolerance(part), nil
}

// String returns t as a percentage, such as "5%".
func (t Tolerance) String() string {
	digits := strconv.FormatFloat(float64(t)*100, 'f', 10, 64)
	return strings.TrimSuffix(strings.TrimRight(digits, "0"), ".") + "%"
}

// A BreachAction says what happens to a request that is over the limit.
type BreachAction string

// The actions on breach. The empty string means Reject.
const (
	Reject  BreachAction = "reject"
	Delay   BreachAction = "delay"
	Degrade BreachAction = "degrade"
	Shadow  BreachAction = "shadow"
)

func breachActions() []BreachAction { return []BreachAction{Reject, Delay, Degrade, Shadow} }

// An OutageAction says how a node decides when neither Redis nor a peer answers. Under
// Open and Closed, no peer stands in.
type OutageAction string

// The actions on outage. The empty string means Local.
const (
	Local  OutageAction = "local"
	Share  OutageAction = "share"
	Open   OutageAction = "open"
	Closed OutageAction = "closed"
)

func outageActions() []OutageAction { return []OutageAction{Local, Share, Open, Closed} }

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
