package tuning

import (
	"cmp"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A Grid is every combination of some settings, in one mode.
type Grid struct {
	// Mode and MaxWaits may be empty, which leaves the rule's own.
	Mode          policy.Mode
	MaxWaits      []time.Duration
	Nodes         []int
	Tolerances    []policy.Tolerance
	SyncIntervals []time.Duration
}

// Size is the number of combinations.
func (g Grid) Size() int {
	return len(g.Nodes) * len(g.Tolerances) * max(len(g.MaxWaits), 1) * len(g.SyncIntervals)
}

func (g Grid) points() (points []Point) {
	for _, nodes := range g.Nodes {
		for _, tolerance := range g.Tolerances {
			for i := range max(len(g.MaxWaits), 1) {
				p := Point{Mode: g.Mode, Nodes: nodes, Tolerance: tolerance}
				if len(g.MaxWaits) > 0 {
					p.MaxWait = &g.MaxWaits[i]
				}
				for _, p.SyncInterval = range g.SyncIntervals {
					points = append(points, p)
				}
			}
		}
	}
	return points
}

// A Point is one combination, and its score.
type Point struct {
	Mode         policy.Mode
	MaxWait      *time.Duration
	Nodes        int
	Tolerance    policy.Tolerance
	SyncInterval time.Duration

	Result *sim.Result
	Worst  Stretch
}

// Apply returns a Config with the point's settings.
func (p Point) Apply(c sim.Config) sim.Config {
	c.Nodes, c.SyncInterval = p.Nodes, p.SyncInterval
	c.Rule.Tolerance, c.Rule.MaxWait = &p.Tolerance, cmp.Or(p.MaxWait, c.Rule.MaxWait)
	c.Rule = InMode(c.Rule, p.Mode)
	return c
}

// InMode returns a rule in another mode, or as it is if that is empty.
func InMode(rule policy.Rule, mode policy.Mode) policy.Rule {
	if rule.Mode = cmp.Or(mode, rule.Mode); rule.Mode == policy.Approximate {
		rule.MaxWait = nil
	}
	return rule
}

// IsApproximate reports whether the point is in approximate mode.
func (p Point) IsApproximate() bool { return p.Mode == policy.Approximate }

// OpsPerSecond is the mean load on Redis, in key operations, heartbeats, messages of notices,
// and the copy of each message that Redis writes to each node.
func (p Point) OpsPerSecond() float64 {
	return float64(p.Result.StoreOps+p.Result.Heartbeats+p.Result.Broadcasts+p.Result.Deliveries) / p.Result.Duration.Seconds()
}

// PeakOps is the load on Redis in its busiest second, or the mean where that is all that is known.
func (p Point) PeakOps() float64 { return max(float64(p.Result.Peak.Ops), p.OpsPerSecond()) }

// BusyOps is likewise the load in the busiest stretch. A budget bounds this, and not
// PeakOps, since a made-up load arrives all at once at a fleet that has no leases yet.
func (p Point) BusyOps() float64 { return max(p.Result.Peak.SustainedOps, p.OpsPerSecond()) }

// Waited is the part of the requests that waited for Redis.
func (p Point) Waited() float64 { return part(p.Result.Waited, p.Result.Requests) }

// Fallbacks is the part of the requests that were decided without Redis.
func (p Point) Fallbacks() float64 { return part(p.Result.Fallbacks, p.Result.Requests) }

// WronglyDenied is the part that was denied of the requests of keys within their limit.
func (p Point) WronglyDenied() float64 { return part(p.Result.WronglyDenied, p.Result.WithinLimit) }

// KeyError is the error furthest from zero among the keys that the exact limiter limits.
func (p Point) KeyError() float64 {
	if -p.Result.KeyErrorMin > p.Result.KeyErrorMax {
		return p.Result.KeyErrorMin
	}
	return p.Result.KeyErrorMax
}

func part(n, whole int64) float64 { return float64(n) / float64(max(whole, 1)) }
