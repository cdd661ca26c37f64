package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

// A Scorer compares a fleet's decisions with exact limiters. Each request is
// offered, in order of time, and its decision recorded, in any order. A Scorer
// is not safe for concurrent use.
type Scorer struct {
	config      Config
	start       int64 // in Unix microseconds
	plans       map[string]*scales
	overrides   *keymap.Map[string]
	keys        map[string]*scoredKey
	parts       map[keyOnNode]reference // the even split
	timeline    Timeline
	longestWait time.Duration
	audit       audit
}

// scales is one plan, as each of the three references has it.
type scales struct{ exact, part, widened []gauge }

type scoredKey struct {
	scales  *scales
	exact   reference
	audited reference
	era     int // of the audit, in which audited began
}

type keyOnNode struct {
	key  *scoredKey
	node int
}

// A Ticket stands for a request between its offer and its decision.
type Ticket struct {
	number int
	key    *scoredKey
	slot   *Slot
	at     time.Duration
	cost   int64
	node   int
}

// A Decision is what a node did with a request.
type Decision struct {
	Allowed, Fallback bool
	// Waited says whether the request waited for Redis, and Wait for how long.
	Waited bool
	Wait   time.Duration
	// At is when the tokens were spent, since the start of the load: at Redis,
	// if Redis decided. It is no earlier than the request.
	At time.Duration
	// Delay is how long a leaky bucket holds the request after its wait.
	Delay time.Duration
}

// NewScorer returns a Scorer for a Config's rule, fleet and traffic. For windows
// to fall where the fleet's do, Config.Start must be Redis's time when the load starts.
func NewScorer(config Config) (*Scorer, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	return newScorer(config), nil
}

func newScorer(c Config) *Scorer {
	return &Scorer{
		config: c, start: c.Start.UnixMicro(), timeline: newTimeline(&c), audit: newAudit(&c),
		plans: make(map[string]*scales), keys: make(map[string]*scoredKey), parts: make(map[keyOnNode]reference),
		overrides: keymap.New(c.Rule.Overrides, c.Rule.KeyedByAddress()),
	}
}

// Offer plays a request through the exact limiters. It must have a Node. One
// that comes earlier than the last is taken to come with it.
func (s *Scorer) Offer(r Request) Ticket {
	r.At = max(r.At, s.audit.latest)
	key, slot, now := s.key(r.Key), s.timeline.slotAt(r.At), s.start+r.At.Microseconds()
	slot.Requests++
	slot.Offered += r.Cost
	if r.Cost > 0 && (r.Cost <= policy.MaxCount || len(key.exact.meters) == 0) {
		if key.exact.allow(r.Cost, now) {
			slot.Exact += r.Cost
		}
		if s.part(key, r.Node).allow(r.Cost, now) {
			slot.EvenSplit += r.Cost
		}
	}
	return Ticket{number: s.audit.expect(r.At), key: key, slot: slot, at: r.At, cost: r.Cost, node: r.Node}
}

func (s *Scorer) key(name string) *scoredKey {
	key := s.keys[name]
	if key == nil {
		scales := s.scalesOf(s.planOf(name))
		key = &scoredKey{scales: scales, exact: newReference(scales.exact)}
		s.keys[name] = key
	}
	return key
}

// planOf returns the plan that applies to a key, or "" for the rule's own limits.
func (s *Scorer) planOf(key string) string {
	override, _ := s.overrides.Get(key)
	return cmp.Or(s.config.Plan, override)
}

func (s *Scorer) scalesOf(plan string) *scales {
	if s.plans[plan] == nil {
		limits := s.config.limitsOf(plan)
		s.plans[plan] = &scales{
			exact:   newGauges(limits, scale{1, 1}),
			part:    newGauges(limits, scale{1, int64(s.config.fleetSize())}),
			widened: newGauges(limits, widenedBy(s.config.tolerance())),
		}
	}
	return s.plans[plan]
}

func (s *Scorer) part(key *scoredKey, node int) reference {
	part, found := s.parts[keyOnNode{key, node}]
	if !found {
		part = newReference(key.scales.part)
		s.parts[keyOnNode{key, node}] = part
	}
	return part
}

// Record takes in the decision of an offered request, once. Admissions are kept
// until every earlier request has been recorded.
func (s *Scorer) Record(t Ticket, d Decision) {
	s.longestWait = max(s.longestWait, d.Wait)
	if d.Waited {
		t.slot.Waited++
	}
	if d.Fallback {
		t.slot.Fallbacks++
	}
	if d.Allowed && t.cost > 0 {
		t.slot.Admitted += t.cost
		t.slot.Nodes[min(max(t.node, 1), len(t.slot.Nodes))-1] += t.cost
		if released := t.at + d.Wait + d.Delay; released < s.config.Traffic.Duration {
			s.timeline.slotAt(released).Released += t.cost
		}
		if !d.Fallback {
			s.audit.admit(t.key, t.cost, max(d.At, t.at))
		}
	}
	s.audit.resolve(t.number)
}

// Result ends the scoring. Requests without a decision count as denied.
func (s *Scorer) Result() *Result {
	s.audit.replay(allocation.Never)
	sum := s.timeline.Sum(0, math.MaxInt64)
	r := &Result{
		Duration: s.config.Traffic.Duration, Requests: sum.Requests, Keys: int64(len(s.keys)),
		Offered: sum.Offered, Admitted: sum.Admitted, Exact: sum.Exact, EvenSplit: sum.EvenSplit,
		Excess: int64(math.Ceil(s.audit.deepest)),
		Waited: sum.Waited, Fallbacks: sum.Fallbacks, LongestWait: s.longestWait, Timeline: s.timeline,
	}
	r.Timeline.Faults = slices.Clone(r.Timeline.Faults)
	r.Error = float64(r.Admitted-r.Exact) / float64(max(r.Exact, 1))
	return r
}
