package tuning

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// Advice is the outcome of a search. It has a Choice, or else whichever of the
// near misses exist.
type Advice struct {
	Goal  Goal
	Tried []Point
	// Other is the best point that meets the goal in the mode that was not chosen.
	Choice, Other *Point
	// Cheapest is the accurate point with the least load on Redis, and Closest the
	// affordable point that comes nearest to being accurate.
	Cheapest, Closest *Point
}

// Tune searches grids, one for each mode, for settings that meet a goal. Their
// tolerances must ascend. If it fails or is interrupted, it returns the error
// with advice from the points that it has.
func (r Runner) Tune(ctx context.Context, workload sim.Config, goal Goal, grids ...Grid) (*Advice, error) {
	a := &Advice{Goal: goal}
	workload.Slot = cmp.Or(workload.Slot, fineSlot(workload.Traffic.Duration))
	r.Run = withoutNodes(r.Run)
	stages, tell := goal.stages(grids), workload.Progress
	for i, stage := range stages {
		if a.canSkip(stage) {
			continue
		}
		if tell != nil {
			workload.Progress = func(done float64) { tell((float64(i) + done) / float64(len(stages))) }
		}
		points, err := r.Sweep(ctx, workload, stage)
		if a.add(points); err != nil {
			return a, err
		}
	}
	return a, nil
}

// stages cuts grids by tolerance, in the order of trial. Approximate mode starts at its
// highest, which costs least. Bounded mode starts with all that are within the accepted
// error, since its tolerance is the worst that the fleet may do. Then the modes take
// turns, so that a search that is cut short has seen both.
func (g Goal) stages(grids []Grid) (stages []Grid) {
	for left := slices.Clone(grids); len(left) > 0; {
		for i := range left {
			stage, all := left[i], left[i].Tolerances
			if stage.Mode == policy.Approximate {
				left[i].Tolerances, stage.Tolerances = all[:len(all)-1], all[len(all)-1:]
			} else {
				n := 1
				for n < len(all) && float64(all[n]) <= g.Error {
					n++
				}
				stage.Tolerances, left[i].Tolerances = all[:n], all[n:]
			}
			stages = append(stages, stage)
		}
		left = slices.DeleteFunc(left, func(grid Grid) bool { return len(grid.Tolerances) == 0 })
	}
	return stages
}

// canSkip reports whether a stage's mode has met the goal already. Once approximate
// mode has, a bound that is looser than the default is not worth looking for either.
func (a *Advice) canSkip(stage Grid) bool {
	approximate := stage.Mode == policy.Approximate
	return a.Other != nil || a.Choice != nil &&
		(a.Choice.IsApproximate() == approximate || !approximate && stage.Tolerances[0] > max(policy.DefaultTolerance, policy.Tolerance(a.Goal.Error)))
}

func (a *Advice) add(points []Point) {
	a.Tried, a.Cheapest, a.Closest = append(a.Tried, points...), nil, nil
	if a.Choice, a.Other = a.Goal.Choose(a.Tried); a.Choice == nil {
		a.Cheapest = least(only(a.Tried, a.Goal.Accurate), Point.BusyOps)
		a.Closest = least(only(a.Tried, a.Goal.Affordable), a.Goal.strain)
	}
}

// withoutNodes drops each node's part from a timeline, which is most of a fine one's memory.
func withoutNodes(run runFunc) runFunc {
	return func(ctx context.Context, c sim.Config) (*sim.Result, error) {
		result, err := run(ctx, c)
		if err != nil {
			return nil, err
		}
		for i := range result.Timeline.Slots {
			slot := &result.Timeline.Slots[i]
			slot.Nodes, slot.NodesOffered = nil, nil
		}
		return result, nil
	}
}

// MaxWaits returns the waits worth trying for a workload in bounded mode: the rule's own, the
// default, and round ones that let two and four round trips pass. None is made up below the
// default, since a real Redis has pauses that the simulated one lacks.
func MaxWaits(c sim.Config) []time.Duration {
	usual, trip := engine.DefaultMaxWait.Duration(), c.RTT
	for _, f := range c.Faults {
		trip = max(trip, c.RTT+f.Latency)
	}
	waits := []time.Duration{usual, *cmp.Or(c.Rule.MaxWait, &usual), max(usual, roundUp(2*trip)), max(usual, roundUp(4*trip))}
	slices.Sort(waits)
	return slices.Compact(waits)
}

// roundUp returns 1, 2 or 5 times a power of ten milliseconds, or a minute at most.
func roundUp(d time.Duration) time.Duration {
	for unit := time.Millisecond; unit <= 10*time.Second; unit *= 10 {
		for _, round := range []time.Duration{unit, 2 * unit, 5 * unit} {
			if round >= d {
				return round
			}
		}
	}
	return time.Minute
}
