package tuning

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

// Differences smaller than these are taken for chance.
const (
	sameWaits = 0.005 // of the requests; also for fallbacks
	sameRatio = 1.1   // times the least error or load
)

// fewWaits is the part of the requests that may wait in bounded mode before its
// guarantee is no longer taken to be worth the waits.
const fewWaits = 0.05

// A Goal is what a user accepts. Each error is bounded on either side.
type Goal struct {
	// Error bounds the total error, and the part of the requests of keys within
	// their limit that is denied.
	Error float64
	// StretchError and KeyError bound the error of the worst stretch and the worst key.
	StretchError, KeyError float64
	// OpsPerSecond bounds the load on Redis in its busiest stretch.
	OpsPerSecond float64
}

// NewGoal allows a stretch or a key ten times the total error, and at least 5%:
// the fewer the requests, the more of their error is chance.
func NewGoal(totalError, opsPerSecond float64) Goal {
	part := min(max(10*totalError, 0.05), 1)
	return Goal{Error: totalError, StretchError: part, KeyError: part, OpsPerSecond: opsPerSecond}
}

// Accurate reports whether a point has no excess, and errors that are all accepted.
func (g Goal) Accurate(p Point) bool { return p.Result.Excess == 0 && g.strain(p) <= 1 }

// strain is the largest of a point's errors, each as a multiple of its bound.
func (g Goal) strain(p Point) float64 {
	of := func(e, bound float64) float64 { return math.Abs(e) / max(bound, 1e-12) }
	return max(of(p.Result.Error, g.Error), of(p.WronglyDenied(), g.Error), of(p.Worst.Error, g.StretchError), of(p.KeyError(), g.KeyError))
}

// Affordable reports whether a point is within the budget.
func (g Goal) Affordable(p Point) bool { return p.BusyOps() <= g.OpsPerSecond }

// Choose returns the best of the points that meet the goal, and the best of those in
// the other mode. Either may be nil. Bounded mode comes first if few requests wait
// in it or fall back, since it alone has a guarantee.
func (g Goal) Choose(points []Point) (choice, other *Point) {
	points = only(only(points, g.Accurate), g.Affordable)
	approximate := g.best(only(points, Point.IsApproximate))
	bounded := g.best(only(points, func(p Point) bool { return !p.IsApproximate() }))
	if bounded != nil && (approximate == nil || bounded.Waited() <= fewWaits && bounded.Fallbacks() <= approximate.Fallbacks()+sameWaits) {
		return bounded, approximate
	}
	return approximate, bounded
}

// best chooses among points of one mode. It compares stretches and not totals, so that
// a longer run of the same traffic gets the same advice.
func (g Goal) best(points []Point) *Point {
	if len(points) == 0 {
		return nil
	}
	keepLeast := func(measure func(Point) float64, ratio, margin float64) {
		bound := measure(*least(points, measure))*ratio + margin
		points = only(points, func(p Point) bool { return measure(p) <= bound })
	}
	keepLeast(Point.Fallbacks, 1, sameWaits)
	keepLeast(g.risk, 1, 0)
	keepLeast(func(p Point) float64 { return max(math.Abs(p.Worst.Error), g.Error) }, sameRatio, 0)
	keepLeast(Point.Waited, 1, sameWaits)
	keepLeast(Point.BusyOps, sameRatio, 0)
	keepLeast(func(p Point) float64 {
		return math.Abs(math.Log(float64(p.SyncInterval) / float64(engine.DefaultSyncInterval.Duration())))
	}, 1, 0)
	return least(points, func(p Point) float64 { return float64(*cmp.Or(p.MaxWait, new(time.Duration))) })
}

// risk is how far over its limit a bounded rule may go on other traffic, or the accepted error if that is more.
func (g Goal) risk(p Point) float64 {
	if p.IsApproximate() {
		return 0
	}
	return max(float64(p.Tolerance), g.Error)
}

// Tolerances returns those worth trying for a goal in a mode, ascending.
func (g Goal) Tolerances(mode policy.Mode) []policy.Tolerance {
	if mode == policy.Approximate {
		return []policy.Tolerance{0.05, 0.2, 0.5, 1}
	}
	all := []policy.Tolerance{0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, policy.Tolerance(g.Error)}
	slices.Sort(all)
	return slices.Compact(all)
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
