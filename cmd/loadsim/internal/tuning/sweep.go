// Package tuning runs one workload under many settings, and chooses among them.
//
// Every setting gets the same requests, from the same seed. A choice is the best of
// those tried, on that workload: it says nothing of other traffic.
package tuning

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/sim"
)

type runFunc = func(context.Context, sim.Config) (*sim.Result, error)

// A Runner plays Configs, several at once.
type Runner struct {
	Run     runFunc
	Workers int
}

// Sweep plays a workload at each point of some grids. A grid's points come by fleet size,
// then tolerance, wait and sync interval, each in the grid's order. If it fails or is
// interrupted, it returns the error with the points that were finished. The Config's
// Progress hears of the whole sweep, one call at a time.
func (r Runner) Sweep(ctx context.Context, workload sim.Config, grids ...Grid) ([]Point, error) {
	var points []Point
	for _, g := range grids {
		points = append(points, g.points()...)
	}
	whole := &progress{tell: workload.Progress, parts: float64(len(points))}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	for i := range points {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			config := points[i].Apply(workload)
			config.Progress = whole.part()
			result, err := r.Run(ctx, config)
			if err == nil {
				points[i].Result, points[i].Worst = result, WorstStretch(result)
			}
			return err
		})
	}
	err := group.Wait()
	return only(points, func(p Point) bool { return p.Result != nil }), err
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
