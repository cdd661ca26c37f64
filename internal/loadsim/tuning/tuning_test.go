package tuning

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const ms = time.Millisecond

func TestSweepGivesWhatSingleRunsGive(t *testing.T) {
	workload := sim.Config{
		Rule:    policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 200, Per: time.Second}}}},
		Traffic: sim.Traffic{Load: 600, Duration: 2 * time.Second}, Seed: 3,
	}
	grid := Grid{Nodes: []int{2, 3}, Tolerances: []policy.Tolerance{0, 0.5}, SyncIntervals: []time.Duration{50 * ms, 200 * ms}}
	var told []float64
	watched := workload
	watched.Progress = func(done float64) { told = append(told, done) }
	points, err := Runner{Run: sim.Run, Workers: 4}.Sweep(t.Context(), watched, grid)
	if err != nil || len(points) != 8 {
		t.Fatalf("got %d points, %v; want 8", len(points), err)
	}
	for i, p := range points {
		single := workload
		single.Nodes, single.Rule.Tolerance, single.SyncInterval = grid.Nodes[i/4], &grid.Tolerances[i/2%2], grid.SyncIntervals[i%2]
		if want, err := sim.Run(t.Context(), single); err != nil || !reflect.DeepEqual(p.Result, want) {
			t.Errorf("point %d differs from its own run (%v)", i, err)
		}
	}
	if !slices.IsSorted(told) || math.Abs(told[len(told)-1]-1) > 1e-9 {
		t.Errorf("progress was %v, want it to rise to 1", told)
	}
}

func TestSweepStopsAtAFailure(t *testing.T) {
	broken, runs := errors.New("broken"), 0
	runner := Runner{Workers: 1, Run: func(context.Context, sim.Config) (*sim.Result, error) { runs++; return nil, broken }}
	grid := Grid{Nodes: []int{1, 2, 3}, Tolerances: []policy.Tolerance{0}, SyncIntervals: []time.Duration{ms}}
	if _, err := runner.Sweep(t.Context(), sim.Config{}, grid); !errors.Is(err, broken) || runs != 1 {
		t.Errorf("got %v after %d runs, want the first one's error", err, runs)
	}
}

type setting struct {
	tolerance policy.Tolerance
	interval  time.Duration
}

func settingOf(p *Point) setting {
	if p == nil {
		return setting{}
	}
	return setting{p.Tolerance, p.SyncInterval}
}

func TestTuneChoosesByItsStatedOrder(t *testing.T) {
	short, usual, long, loose := setting{0, 50 * ms}, setting{0, 200 * ms}, setting{0, time.Second}, setting{0.2, 200 * ms}
	for name, c := range map[string]struct {
		results                   map[setting]sim.Result // of 1000 requests; the rest miss the goal both ways
		choice, cheapest, closest setting
	}{
		"the lower tolerance, at any cost": {results: map[setting]sim.Result{short: {Waited: 900, StoreOps: 100}, loose: {}}, choice: short},
		"a higher one if it must":          {results: map[setting]sim.Result{usual: {StoreOps: 101}, loose: {}}, choice: loose},
		"any within the accepted error": {
			results: map[setting]sim.Result{usual: {Waited: 100}, {0.01, 200 * ms}: {}}, choice: setting{0.01, 200 * ms},
		},
		"fewer waits":        {results: map[setting]sim.Result{short: {StoreOps: 90}, usual: {Waited: 6}}, choice: short},
		"then less load":     {results: map[setting]sim.Result{long: {Waited: 4, StoreOps: 40}, usual: {StoreOps: 50}}, choice: long},
		"then the default":   {results: map[setting]sim.Result{long: {StoreOps: 48}, usual: {StoreOps: 50}}, choice: usual},
		"never an excess":    {results: map[setting]sim.Result{usual: {Excess: 1}, long: {StoreOps: 99}}, choice: long},
		"too few is too far": {results: map[setting]sim.Result{usual: {Error: -0.02}}, closest: usual},
		"the near misses": {
			results:  map[setting]sim.Result{short: {StoreOps: 300}, usual: {StoreOps: 200}, long: {Error: -0.05}, loose: {Error: 0.03}},
			cheapest: usual, closest: loose,
		},
	} {
		runner := Runner{Workers: 2, Run: func(_ context.Context, config sim.Config) (*sim.Result, error) {
			r, listed := c.results[setting{*config.Rule.Tolerance, config.SyncInterval}]
			if !listed {
				r = sim.Result{Error: 1, StoreOps: 1000}
			}
			r.Requests, r.Duration = 1000, time.Second
			return &r, nil
		}}
		goal := Goal{Error: 0.01, OpsPerSecond: 100}
		grid := Grid{Nodes: []int{8}, Tolerances: goal.Tolerances(), SyncIntervals: []time.Duration{50 * ms, 200 * ms, time.Second}}
		advice, err := runner.Tune(t.Context(), sim.Config{}, grid, goal)
		if err != nil {
			t.Fatal(err)
		}
		got := []setting{settingOf(advice.Choice), settingOf(advice.Cheapest), settingOf(advice.Closest)}
		if want := []setting{c.choice, c.cheapest, c.closest}; !slices.Equal(got, want) {
			t.Errorf("%s: choice, cheapest and closest are %v, want %v", name, got, want)
		}
	}
}
