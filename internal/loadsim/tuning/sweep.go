// Package tuning runs one workload under many settings, and chooses among them.
//
// Every setting gets the same requests, from the same seed. A choice is the best of
// those tried, on that workload: it says nothing of other traffic.
package tuning

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A Grid is every combination of some settings.
type Grid struct {
	Nodes         []int
	Tolerances    []policy.Tolerance
	SyncIntervals []time.Duration
}

// Size is the number of combinations.
func (g Grid) Size() int { return len(g.Nodes) * len(g.Tolerances) * len(g.SyncIntervals) }

// A Point is one combination, and its score.
type Point struct {
	Nodes        int
	Tolerance    policy.Tolerance
	SyncInterval time.Duration
	Result       *sim.Result
}

// Apply returns a Config with the point's settings.
func (p Point) Apply(c sim.Config) sim.Config {
	c.Nodes, c.Rule.Tolerance, c.SyncInterval = p.Nodes, &p.Tolerance, p.SyncInterval
	return c
}

// OpsPerSecond is the mean load on Redis, in key operations.
func (p Point) OpsPerSecond() float64 {
	return float64(p.Result.StoreOps) / p.Result.Duration.Seconds()
}

// Waited is the part of the requests that waited for Redis.
func (p Point) Waited() float64 {
	return float64(p.Result.Waited) / float64(max(p.Result.Requests, 1))
}

// A Runner plays Configs, several at once.
type Runner struct {
	Run     func(context.Context, sim.Config) (*sim.Result, error)
	Workers int
}

// Sweep plays a workload at each point of a grid. The points come by fleet size,
// then tolerance, then sync interval, each in the grid's order. The Config's
// Progress hears of the whole sweep, one call at a time.
func (r Runner) Sweep(ctx context.Context, workload sim.Config, grid Grid) ([]Point, error) {
	var points []Point
	for _, nodes := range grid.Nodes {
		for _, tolerance := range grid.Tolerances {
			for _, interval := range grid.SyncIntervals {
				points = append(points, Point{Nodes: nodes, Tolerance: tolerance, SyncInterval: interval})
			}
		}
	}
	whole := &progress{tell: workload.Progress, parts: float64(len(points))}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	for i := range points {
		group.Go(func() (err error) {
			if err := ctx.Err(); err != nil {
				return err
			}
			config := points[i].Apply(workload)
			config.Progress = whole.part()
			points[i].Result, err = r.Run(ctx, config)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return points, nil
}

// A progress adds up that of runs that go on side by side.
type progress struct {
	tell  func(done float64)
	parts float64

	mu   sync.Mutex
	done float64
}

func (p *progress) part() func(done float64) {
	if p.tell == nil {
		return nil
	}
	last := 0.0
	return func(done float64) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.done, last = p.done+done-last, done
		p.tell(p.done / p.parts)
	}
}
