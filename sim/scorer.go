package sim

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/sim/exact"
)

// A Scorer compares a fleet's decisions with exact limiters. Each request is
// offered, in order of time, and its decision recorded, in any order. A Scorer
// is not safe for concurrent use.
type Scorer struct {
	config      Config
	start       int64 // in Unix microseconds
	rules       []*scoredRule
	timeline    Timeline
	longestWait time.Duration
	audit       audit

	central, even []exact.Claim // of the latest request
	spare         []*offer      // recorded, and free to use again
}

// A Ticket stands for a request between its offer and its decision.
type Ticket struct{ offer *offer }

type offer struct {
	number    int // in the audit
	slot      *Slot
	at, lasts time.Duration
	cost      int64
	node      int
	charges   []charge // one for each check
}

// A charge is what a check spends if the fleet admits it.
type charge struct {
	rule           *scoredRule
	key            *scoredKey
	whole, widened *exact.Limits
	cost, vouched  int64
	correction     int64
}

// A Decision is what a node did with a request.
type Decision struct {
	Allowed bool
	// Fallback says that Redis had no part in it, and Guess that no peer stood in either.
	Fallback, Guess bool
	// Borrowed says that the request was charged to a shared limit alone.
	Borrowed bool
	// Waited says whether the request waited for Redis, and Wait for how long.
	Waited bool
	Wait   time.Duration
	// At is when the tokens were spent, since the start of the load: at Redis,
	// if Redis decided. It is no earlier than the request.
	At time.Duration
	// Started is when the request had its answer, and with it any slot, likewise.
	Started time.Duration
	// Delay is how long a leaky bucket holds the request after its wait.
	Delay time.Duration
	// Queued says that Wait includes time in a queue. Banned and RetryAfter are of a denial.
	Queued, Banned bool
	RetryAfter     time.Duration
	// Refused is for RecordCall. It marks a check that denied the call, or that
	// would have if its rule did not shadow or degrade.
	Refused bool
}

// NewScorer returns a Scorer for a Config's rules, fleet and traffic. For windows
// to fall where the fleet's do, Config.Start must be Redis's time when the load starts.
func NewScorer(config Config) (*Scorer, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	return newScorer(config), nil
}

func newScorer(c Config) *Scorer {
	s := &Scorer{config: c, start: c.Start.UnixMicro(), timeline: newTimeline(&c), audit: newAudit(&c)}
	for _, rule := range c.Rules() {
		s.rules = append(s.rules, newScoredRule(&rule, c.fleetSize()))
	}
	return s
}

// Offer plays a request through the exact limiters. It must have a Node. One
// that comes earlier than the last is taken to come with it.
func (s *Scorer) Offer(r Request) Ticket {
	return s.OfferCall(Call{r, []Check{s.config.checkOf(r)}})
}

// OfferCall is Offer for a request with any number of checks.
func (s *Scorer) OfferCall(call Call) Ticket {
	o := s.newOffer(call.Request)
	now := s.start + o.at.Microseconds()
	s.central, s.even = s.central[:0], s.even[:0]
	for i := range call.Checks {
		c := &call.Checks[i]
		rule := s.rules[c.Rule]
		key := rule.open(c.Key, now)
		s.central = append(s.central, rule.whole.Claim(c, &key.central))
		s.even = append(s.even, rule.part.Claim(c, key.split.at(o.node, now)))
		s.central[i].Lasts, s.even[i].Lasts = o.lasts.Microseconds(), o.lasts.Microseconds()
		if rule.part.Shared != nil {
			s.even[i].SharedUse = rule.shared.split.at(o.node, now)
		}
		o.charges = append(o.charges, charge{rule, key, rule.whole.Limits(c), rule.widened.Limits(c), c.Cost, c.Vouched(), c.Correction})
	}
	allowed := exact.Decide(s.central, now)
	for i := range o.charges {
		o.charges[i].offer(o.at, allowed, s.central[i].Over)
	}
	o.slot.offer(o.cost, o.node, allowed, exact.Decide(s.even, now))
	return Ticket{o}
}

func (s *Scorer) newOffer(r Request) (o *offer) {
	if last := len(s.spare) - 1; last >= 0 {
		o, s.spare = s.spare[last], s.spare[:last]
	} else {
		o = new(offer)
	}
	at := max(r.At, s.audit.latest)
	*o = offer{number: s.audit.expect(at), slot: s.timeline.slotAt(at), at: at, lasts: r.Duration, cost: r.Cost, node: r.Node, charges: o.charges[:0]}
	return o
}

// Record takes in the decision of an offered request, once. Admissions are kept
// until every earlier request has been recorded.
func (s *Scorer) Record(t Ticket, d Decision) {
	d.Refused = !d.Allowed
	s.RecordCall(t, []Decision{d})
}

// RecordCall is Record with a Decision for each check, in their order. Allowed,
// Waited and Wait are the call's, and so the same in all. A call without checks
// has no decisions, and is admitted.
func (s *Scorer) RecordCall(t Ticket, decisions []Decision) {
	o, whole := t.offer, Decision{Allowed: true}
	for i, d := range decisions {
		d.Fallback, d.Delay = d.Fallback || whole.Fallback, max(d.Delay, whole.Delay)
		whole = d
		s.recordCheck(&o.charges[i], &decisions[i], o)
	}
	if !whole.Queued {
		s.longestWait = max(s.longestWait, whole.Wait)
	}
	o.slot.record(o.cost, o.node, &whole)
	if released := o.at + whole.Wait + whole.Delay; whole.Allowed && released < s.config.Traffic.Duration {
		s.timeline.slotAt(released).Released += o.cost
	}
	s.audit.resolve(o.number)
	s.spare = append(s.spare, o)
}

func (s *Scorer) recordCheck(c *charge, d *Decision, o *offer) {
	switch {
	case d.Refused:
		c.deny(o.slot)
	case d.Allowed:
		c.key.admitted += c.cost
		s.audit.slots.admit(c, o, d)
		if rule := c.rule; rule.whole.Shared != nil && c.vouched > 0 {
			all := charge{rule: rule, key: &rule.shared, whole: rule.whole.Shared, widened: rule.widened.Shared, vouched: c.vouched}
			rule.shared.open++
			s.audit.admit(admission{all, d.Fallback}, max(d.At, o.at))
		}
		if c.vouched > 0 && !d.Borrowed {
			s.audit.admit(admission{*c, d.Fallback}, max(d.At, o.at))
			return // the audit closes the check
		}
	}
	c.key.open--
}

// Result ends the scoring. Requests without a decision count as denied in the totals.
func (s *Scorer) Result() *Result {
	s.audit.replay(allocation.Never)
	sum := s.timeline.Sum(0, math.MaxInt64)
	r := &Result{
		Duration: s.config.Traffic.Duration, Requests: sum.Requests, Denied: sum.Denied, ExactDenied: sum.ExactDenied,
		Offered: sum.Offered, Admitted: sum.Admitted, Exact: sum.Exact, EvenSplit: sum.EvenSplit, Error: errorOf(sum.Admitted, sum.Exact),
		Waited: sum.Waited, Fallbacks: sum.Fallbacks, LongestWait: s.longestWait, Timeline: s.timeline,
	}
	r.Timeline.Faults = slices.Clone(r.Timeline.Faults)
	for _, rule := range s.rules {
		rule.placeHarm()
		r.addRule(rule.result())
	}
	for _, team := range s.config.Traffic.Teams {
		r.Teams = append(r.Teams, s.rules[0].teamResult(&team))
	}
	return r
}

func errorOf(admitted, exact int64) float64 { return float64(admitted-exact) / float64(max(exact, 1)) }
