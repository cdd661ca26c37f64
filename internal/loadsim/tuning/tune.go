package tuning

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// Differences smaller than these are taken for chance.
const (
	sameWaits = 0.005 // of the requests
	sameOps   = 1.1   // times the fewest
)

// A Goal is what a user accepts.
type Goal struct {
	// Error bounds Result.Error, on either side.
	Error float64
	// OpsPerSecond bounds the mean load on Redis.
	OpsPerSecond float64
}

// Accurate reports whether a point has no excess, and an error that is accepted.
func (g Goal) Accurate(p Point) bool {
	return p.Result.Excess == 0 && math.Abs(p.Result.Error) <= g.Error
}

// Affordable reports whether a point is within the budget.
func (g Goal) Affordable(p Point) bool { return p.OpsPerSecond() <= g.OpsPerSecond }

// Advice is the outcome of a search. It has a Choice, or else whichever of the
// near misses exist.
type Advice struct {
	Goal   Goal
	Tried  []Point
	Choice *Point
	// Cheapest is the accurate point with the least load on Redis, and Closest the
	// affordable point with the least error.
	Cheapest, Closest *Point
}

// Tune searches a grid, whose tolerances must ascend, for settings that meet a goal.
//
// A tolerance is the worst that the fleet may do, so one above the accepted error
// is tried only when no lower one will do. Of the points that meet the goal, it takes
// those with the fewest waits, of them those with the least load on Redis, and of
// them the one nearest the default sync interval.
func (r Runner) Tune(ctx context.Context, workload sim.Config, grid Grid, goal Goal) (*Advice, error) {
	advice := &Advice{Goal: goal}
	tell, all := workload.Progress, grid.Tolerances
	for from, to := 0, 0; from < len(all); from = to {
		for to++; to < len(all) && float64(all[to]) <= goal.Error; {
			to++
		}
		if tell != nil {
			workload.Progress = func(done float64) { tell((float64(from) + done*float64(to-from)) / float64(len(all))) }
		}
		grid.Tolerances = all[from:to]
		points, err := r.Sweep(ctx, workload, grid)
		if err != nil {
			return nil, err
		}
		advice.Tried = append(advice.Tried, points...)
		if advice.Choice = choose(only(only(points, goal.Accurate), goal.Affordable)); advice.Choice != nil {
			return advice, nil
		}
	}
	advice.Cheapest = least(only(advice.Tried, goal.Accurate), Point.OpsPerSecond)
	advice.Closest = least(only(advice.Tried, goal.Affordable), func(p Point) float64 { return math.Abs(p.Result.Error) })
	return advice, nil
}

// Tolerances returns those worth trying for a goal, ascending.
func (g Goal) Tolerances() []policy.Tolerance {
	all := []policy.Tolerance{0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, policy.Tolerance(g.Error)}
	slices.Sort(all)
	return slices.Compact(all)
}

func choose(points []Point) *Point {
	if len(points) == 0 {
		return nil
	}
	waits := least(points, Point.Waited).Waited()
	points = only(points, func(p Point) bool { return p.Waited() <= waits+sameWaits })
	ops := least(points, Point.OpsPerSecond).OpsPerSecond()
	points = only(points, func(p Point) bool { return p.OpsPerSecond() <= ops*sameOps })
	return least(points, func(p Point) float64 {
		return math.Abs(math.Log(float64(p.SyncInterval) / float64(engine.DefaultSyncInterval.Duration())))
	})
}

func only(points []Point, keep func(Point) bool) []Point {
	return slices.DeleteFunc(slices.Clone(points), func(p Point) bool { return !keep(p) })
}

// least returns the first point with the lowest measure, or nil if there are none.
func least(points []Point, measure func(Point) float64) *Point {
	if len(points) == 0 {
		return nil
	}
	return new(slices.MinFunc(points, func(a, b Point) int { return cmp.Compare(measure(a), measure(b)) }))
}
