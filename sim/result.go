package sim

import "time"

// A Result is the score of a run.
type Result struct {
	// Duration is how long the load lasted.
	Duration time.Duration
	// Requests and Keys count the arrivals and their distinct keys.
	Requests, Keys int64

	// Offered and Admitted are the tokens that the fleet was asked for and let through.
	Offered, Admitted int64
	// Exact is the tokens that one exact central limiter admits.
	Exact int64
	// EvenSplit is the tokens admitted by nodes that each keep to an equal part
	// of the limit, with room for at least one token.
	EvenSplit int64
	// Error is Admitted / Exact − 1, or zero if both are.
	Error float64
	// Excess is the audit's deepest overdraft, in tokens rounded up. Weir
	// guarantees zero. The audit leaves out fallbacks, and starts afresh some
	// seconds after Redis loses data.
	Excess int64

	// Waited counts the requests that waited for Redis; Fallbacks, those that
	// were decided without it.
	Waited, Fallbacks int64
	LongestWait       time.Duration

	// StoreOps counts the key operations in the ledger, Heartbeats the nodes'
	// heartbeats, and Batches the round trips that carried both. A Scorer leaves
	// them to its caller.
	StoreOps, Heartbeats, Batches int64

	Timeline Timeline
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
	// Released is the tokens that went ahead in this stretch, after any wait and
	// any Delay.
	Released int64
	// Nodes divides Admitted among the nodes, from node 1. Past 64 nodes, its
	// last element stands for all the rest.
	Nodes []int64
}

const (
	chartSlots = 300
	chartNodes = 64
)

// slotFor returns a round length that cuts a run into no more than chartSlots.
func slotFor(run time.Duration) time.Duration {
	for _, unit := range []time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour} {
		for _, n := range []int{1, 2, 5, 10, 20, 50, 100, 200, 500} {
			if slot := time.Duration(n) * unit; (n < 50 || unit == time.Millisecond) && run <= slot*chartSlots {
				return slot
			}
		}
	}
	const day = 24 * time.Hour
	return (run / chartSlots).Truncate(day) + day
}

func newTimeline(c *Config) Timeline {
	t := Timeline{Slot: c.Slot, Slots: make([]Slot, (c.Traffic.Duration+c.Slot-1)/c.Slot), Faults: c.Faults}
	for i := range t.Slots {
		t.Slots[i].Nodes = make([]int64, min(c.fleetSize(), chartNodes))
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
	if s.Nodes == nil {
		s.Nodes = make([]int64, len(other.Nodes))
	}
	for i, tokens := range other.Nodes {
		s.Nodes[i] += tokens
	}
}
