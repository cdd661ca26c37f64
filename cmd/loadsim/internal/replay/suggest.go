package replay

import (
	"context"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
	"github.com/weir/weir/sim/exact"
)

// never is the need of a key that no count satisfies, because its burst is too small.
const never = math.MaxInt64

// A Goal asks for the lowest count of a limit that throttles few enough keys.
type Goal struct {
	// Limit has all but the count.
	Limit policy.Limit
	// MaxAffected is a part of the keys, from 0 to 1.
	MaxAffected float64
}

// A Suggestion answers a Goal.
type Suggestion struct {
	Goal Goal
	// Requests and Keys are those to which the limit would apply. OnPlans counts
	// the other requests of the rule, which have a plan or limits of their own.
	Requests, Keys, OnPlans int64
	// Choice is nil if no count meets the goal.
	Choice *Point
	// Curve has the counts around it, ascending.
	Curve []Point
	// Affected are the keys that Choice throttles, the most denied first.
	Affected []Client
}

// A Point is what one count would do.
type Point struct{ Count, KeysDenied, Denied int64 }

// A search tries counts on one key at a time, since keys do not affect each other.
type search struct {
	policy *Policy
	clock  clock
	limit  policy.Limit
	rules  map[int64]*exact.Rule // by count

	names []string
	first []int32 // each key's first row
	next  []int32 // for each row, the next one of its key, or 0

	rows []spending // of the loaded key
}

type spending struct{ at, cost, correction int64 }

// Suggest searches for the limit of a Policy's one rule, at the times that a Config gives its rows.
func Suggest(ctx context.Context, p *Policy, config *sim.Config, goal Goal) (*Suggestion, error) {
	s := &search{policy: p, clock: clockOf(config), limit: goal.Limit, rules: map[int64]*exact.Rule{}}
	out := &Suggestion{Goal: goal}
	s.group(out)
	needs := make([]int64, len(s.names))
	for key := range needs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		s.load(key)
		needs[key] = s.need()
	}
	sorted, choice := slices.Sorted(slices.Values(needs)), int64(1)
	if spared := len(needs) - int(goal.MaxAffected*float64(len(needs))+1e-9); spared > 0 {
		choice = sorted[spared-1]
	}
	if choice == never || len(needs) == 0 {
		return out, nil
	}
	for _, count := range s.around(choice, sorted[len(sorted)-1]) {
		out.Curve = append(out.Curve, Point{Count: count})
	}
	out.Choice = &out.Curve[slices.Index(out.Curve, Point{Count: choice})]
	return out, s.plot(ctx, out, needs)
}

// group links the rows of each key.
func (s *search) group(out *Suggestion) {
	rows, usualPlan := s.policy.log.Requests, s.policy.Rules[0].Plan
	ids := map[string]int32{}
	s.next = make([]int32, len(rows))
	var checks []sim.Check
	for i, row := range slices.Backward(rows) {
		if checks, _ = s.policy.read(checks[:0], row); len(checks) == 0 {
			continue
		}
		if checks[0].Plan != usualPlan || checks[0].Rate != (policy.Rate{}) {
			out.OnPlans++
			continue
		}
		id, known := ids[checks[0].Key]
		if !known {
			id = int32(len(s.names))
			ids[checks[0].Key], s.names, s.first = id, append(s.names, checks[0].Key), append(s.first, 0)
		}
		s.next[i], s.first[id] = s.first[id], int32(i)
		out.Requests++
	}
	out.Keys = int64(len(s.names))
}

func (s *search) load(key int) {
	s.rows = s.rows[:0]
	checks := make([]sim.Check, 0, 1)
	for i := s.first[key]; len(s.rows) == 0 || i != 0; i = s.next[i] {
		checks, _ = s.policy.read(checks[:0], s.policy.log.Requests[i])
		s.rows = append(s.rows, spending{s.clock.at(int(i)), checks[0].Cost, checks[0].Correction})
	}
}

// denials counts the loaded key's denials under a count, up to a most.
func (s *search) denials(count, most int64) (denied int64) {
	rule := s.rules[count]
	if rule == nil {
		limit := s.limit
		limit.Rate.Count = count
		rule = exact.NewRule(&policy.Rule{Limits: []policy.Limit{limit}, Charge: s.policy.Rules[0].Charge, Ban: s.policy.Rules[0].Ban}, exact.Whole())
		if len(s.rules) < leastSweep { // costs in tokens would make it grow without end
			s.rules[count] = rule
		}
	}
	var use exact.Use
	for i := 0; i < len(s.rows) && denied < most; i++ {
		row := s.rows[i]
		if !exact.Decide([]exact.Claim{rule.Claim(&sim.Check{Cost: row.cost, Correction: row.correction}, &use)}, row.at) {
			denied++
		}
	}
	return denied
}

// need returns the lowest count that denies the loaded key nothing. Every higher one
// does the same, since it then sees the same spending and has more room.
func (s *search) need() int64 {
	tooFew, enough := int64(0), int64(1)
	for s.denials(enough, 1) > 0 {
		if enough == s.most() {
			return never
		}
		tooFew, enough = enough, min(2*enough, s.most())
	}
	return tooFew + 1 + int64(sort.Search(int(enough-tooFew-1), func(i int) bool { return s.denials(tooFew+1+int64(i), 1) == 0 }))
}

// most is the highest count that a policy takes for the limit's period.
func (s *search) most() int64 {
	const perMillisecond = 1e9
	return int64(min(policy.MaxCount, perMillisecond*float64(s.limit.Rate.Per/time.Millisecond)))
}

// around returns the counts of a curve: a choice, the one below it, some round ones
// on either side, and the lowest that throttles nobody.
func (s *search) around(choice, sparesAll int64) []int64 {
	counts := []int64{choice - 1, choice, sparesAll}
	for _, factor := range []float64{0.125, 0.25, 0.5, 0.75, 1.25, 1.5, 2, 4} {
		count := factor * float64(choice)
		step := math.Max(1, math.Pow(10, math.Floor(math.Log10(count)))/2)
		counts = append(counts, int64(math.Round(count/step)*step))
	}
	counts = slices.DeleteFunc(counts, func(n int64) bool { return n < 1 || n > min(sparesAll, s.most()) })
	slices.Sort(counts)
	return slices.Compact(counts)
}

// plot fills in the curve, and the keys that the choice affects.
func (s *search) plot(ctx context.Context, out *Suggestion, needs []int64) error {
	for key, need := range needs {
		if need <= out.Curve[0].Count {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.load(key)
		for i := 0; i < len(out.Curve) && out.Curve[i].Count < need; i++ {
			point := &out.Curve[i]
			denied := s.denials(point.Count, math.MaxInt64)
			point.KeysDenied, point.Denied = point.KeysDenied+1, point.Denied+denied
			if point == out.Choice {
				out.Affected = append(out.Affected, Client{Name: s.names[key], Requests: int64(len(s.rows)), Denied: denied})
			}
		}
	}
	slices.SortFunc(out.Affected, mostDeniedFirst)
	return nil
}
