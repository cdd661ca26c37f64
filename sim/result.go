package sim

import "time"

// A Result is the score of a run.
type Result struct {
	// Duration is how long the load lasted.
	Duration time.Duration
	// Requests and Keys count the arrivals and their distinct keys, of all rules.
	Requests, Keys int64
	// Denied and ExactDenied count the requests that the fleet denied, and that one
	// exact central limiter denies.
	Denied, ExactDenied int64

	// Offered and Admitted are the tokens that the fleet was asked for and let through.
	Offered, Admitted int64
	// Exact is the tokens that one exact central limiter admits.
	Exact int64
	// EvenSplit is the tokens admitted by nodes that each keep to an equal part
	// of the limit, with room for at least one token.
	EvenSplit int64
	// Error is Admitted / Exact − 1, or zero if both are.
	Error float64
	// Excess is the audit's deepest overdraft, in tokens rounded up or in requests in
	// flight. Weir guarantees zero. The audit leaves out approximate rules and fallbacks, and
	// starts afresh some seconds after Redis loses data.
	Excess int64
	// Fairness is that of all rules. A request counts under each that it matches.
	Fairness
	// Rules has Config.Rule, and then Config.MoreRules.
	Rules []RuleResult
	// Teams has those of the Traffic, under Config.Rule.
	Teams []TeamResult

	// Waited counts the requests that waited for Redis; Fallbacks, those that
	// were decided without it.
	Waited, Fallbacks int64
	LongestWait       time.Duration

	// StoreOps counts the key operations in the ledger, Heartbeats the nodes'
	// heartbeats, and Batches the round trips that carried both. A Scorer leaves
	// them to its caller.
	StoreOps, Heartbeats, Batches int64
	// Polls is the part of StoreOps that no request caused: nodes read their latest long
	// quotas again, to notice a loss of data. Only Run measures it, and Peak.
	Polls int64
	Peak  StorePeak
	// Notices counts the notices that closed a key of an approximate rule, each
	// once, however many nodes heard it. A Scorer leaves it to its caller.
	Notices int64
	// Broadcasts counts the messages of notices that nodes published in Redis, and
	// Deliveries the copies that Redis sent on. Only Run measures them.
	Broadcasts, Deliveries int64
	// PeerMessages counts the messages between nodes, but not those that keep gossip's list of members.
	PeerMessages int64

	Timeline Timeline
}

// Fairness is how single keys fared, beside the exact limiter.
type Fairness struct {
	// WithinLimit counts the requests of the keys that the exact limiter never
	// denied, and WronglyDenied those of them that the fleet denied.
	WithinLimit, WronglyDenied int64
	// HarmedKeys counts those keys that had a request denied, and WorstHarm is the
	// greatest part of its requests that any of them lost.
	HarmedKeys int64
	WorstHarm  float64
	// LimitedKeys counts the keys that the exact limiter did deny. KeyErrorMin and
	// KeyErrorMax are the least and greatest Error among them, or zero without any.
	LimitedKeys              int64
	KeyErrorMin, KeyErrorMax float64
	// PeakBursts is the most that any key got ahead of its refill, fallbacks
	// included, as a multiple of its tier's capacity. An exact limiter reaches 1.
	PeakBursts float64
}

func (f *Fairness) add(other Fairness) {
	if f.LimitedKeys == 0 {
		f.KeyErrorMin, f.KeyErrorMax = other.KeyErrorMin, other.KeyErrorMax
	} else if other.LimitedKeys > 0 {
		f.KeyErrorMin, f.KeyErrorMax = min(f.KeyErrorMin, other.KeyErrorMin), max(f.KeyErrorMax, other.KeyErrorMax)
	}
	f.WithinLimit += other.WithinLimit
	f.WronglyDenied += other.WronglyDenied
	f.HarmedKeys += other.HarmedKeys
	f.WorstHarm = max(f.WorstHarm, other.WorstHarm)
	f.LimitedKeys += other.LimitedKeys
	f.PeakBursts = max(f.PeakBursts, other.PeakBursts)
}

// A RuleResult is one rule's part in a Result.
type RuleResult struct {
	Name string
	// Matched and Keys count the requests that the rule checked, and their distinct keys.
	Matched, Keys int64
	// Denied counts the requests that the fleet found over this rule's limit. If
	// the rule shadows or degrades, they went ahead.
	Denied int64
	// ExactDenials are those that the exact limiter finds over it, and TopKeys
	// the ten keys that have the most of them, the worst first.
	ExactDenials Denials
	TopKeys      []KeyResult

	// Excess is the greater of the rule's overdraft of tokens and its SlotExcess: the
	// most requests that a key had in flight beyond its cap.
	Excess, SlotExcess int64
	// PeakInFlight is the most requests that a key had running under a cap, fallbacks and
	// those that lost their slots included. MeanInFlight is that of all keys together.
	PeakInFlight int64
	MeanInFlight float64
	Fairness
}

// A KeyResult is how one key fares under the exact limiter.
type KeyResult struct {
	Key          string
	Requests     int64
	ExactDenials Denials
}

// Denials counts denied requests, and tells when the first and the last of them came.
type Denials struct {
	Count       int64
	First, Last time.Duration // since the start of the load
}

func (d *Denials) add(other Denials) {
	if d.Count == 0 {
		d.First = other.First
	}
	d.Count, d.First, d.Last = d.Count+other.Count, min(d.First, other.First), max(d.Last, other.Last)
}

func (r *Result) addRule(rule RuleResult) {
	r.Rules, r.Keys, r.Excess = append(r.Rules, rule), r.Keys+rule.Keys, max(r.Excess, rule.Excess)
	r.add(rule.Fairness)
}

// A Timeline is a run, cut into equal slots.
type Timeline struct {
	// Slot is the length of each of Slots, the first of which starts with the load.
	Slot  time.Duration
	Slots []Slot
	// Faults are those of the Config.
	Faults []Fault
}

// A Slot has Result's figures for the requests that arrived in one stretch of time.
type Slot struct {
	Offered, Admitted, Exact, EvenSplit int64
	Requests, Waited, Fallbacks         int64
	Denied, ExactDenied, WronglyDenied  int64
	// Released is the tokens that went ahead in this stretch, after any wait and
	// any Delay.
	Released int64
	// Nodes divides Admitted among the nodes, from node 1. Past 64 nodes, its
	// last element stands for all the rest.
	Nodes []int64
	// NodesOffered divides Offered likewise.
	NodesOffered []int64
}

// offer counts a request, which is denied until a decision says otherwise.
func (s *Slot) offer(cost int64, node int, exact, evenSplit bool) {
	s.Requests++
	s.Denied++
	s.Offered += cost
	s.NodesOffered[s.indexOf(node)] += cost
	if exact {
		s.Exact += cost
	} else {
		s.ExactDenied++
	}
	if evenSplit {
		s.EvenSplit += cost
	}
}

func (s *Slot) record(cost int64, node int, d *Decision) {
	if d.Waited {
		s.Waited++
	}
	if d.Fallback {
		s.Fallbacks++
	}
	if d.Allowed {
		s.Denied--
		s.Admitted += cost
		s.Nodes[s.indexOf(node)] += cost
	}
}

func (s *Slot) indexOf(node int) int { return min(max(node, 1), len(s.Nodes)) - 1 }

const (
	chartSlots = 300
	chartNodes = 64
)

// slotFor returns a round length that cuts a run into no more than chartSlots.
func slotFor(run time.Duration) time.Duration {
	for _, unit := range []time.Duration{time.Millisecond, time.Second, time.Minute} {
		for _, n := range []int{1, 2, 5, 10, 20, 50, 100, 200, 500} {
			if slot := time.Duration(n) * unit; (n < 50 || unit == time.Millisecond) && run <= slot*chartSlots {
				return slot
			}
		}
	}
	for _, slot := range []time.Duration{time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour} { // these divide a day
		if run <= slot*chartSlots {
			return slot
		}
	}
	const day = 24 * time.Hour
	return (run / chartSlots).Truncate(day) + day
}

func newTimeline(c *Config) Timeline {
	t := Timeline{Slot: c.Slot, Slots: make([]Slot, (c.Traffic.Duration+c.Slot-1)/c.Slot), Faults: c.Faults}
	nodes := min(c.fleetSize(), chartNodes)
	for i := range t.Slots {
		t.Slots[i].Nodes, t.Slots[i].NodesOffered = make([]int64, nodes), make([]int64, nodes)
	}
	return t
}

// slotAt returns the slot of an instant; the last one takes any that are late.
func (t *Timeline) slotAt(at time.Duration) *Slot {
	return &t.Slots[min(int(at/t.Slot), len(t.Slots)-1)]
}

// Sum adds up the slots that start from one instant and before another.
func (t *Timeline) Sum(from, to time.Duration) Slot {
	var sum Slot
	for i := range t.Slots {
		if start := time.Duration(i) * t.Slot; start >= from && start < to {
			sum.add(&t.Slots[i])
		}
	}
	return sum
}

func (s *Slot) add(other *Slot) {
	s.Offered += other.Offered
	s.Admitted += other.Admitted
	s.Exact += other.Exact
	s.EvenSplit += other.EvenSplit
	s.Requests += other.Requests
	s.Waited += other.Waited
	s.Fallbacks += other.Fallbacks
	s.Released += other.Released
	s.Denied += other.Denied
	s.ExactDenied += other.ExactDenied
	s.WronglyDenied += other.WronglyDenied
	s.Nodes, s.NodesOffered = addEach(s.Nodes, other.Nodes), addEach(s.NodesOffered, other.NodesOffered)
}

func addEach(sums, more []int64) []int64 {
	if sums == nil {
		sums = make([]int64, len(more))
	}
	for i, n := range more {
		sums[i] += n
	}
	return sums
}
