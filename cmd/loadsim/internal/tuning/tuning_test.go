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
	mode      policy.Mode
	tolerance policy.Tolerance
	interval  time.Duration
}

func settingOf(p *Point) setting {
	if p == nil {
		return setting{}
	}
	return setting{p.Mode, p.Tolerance, p.SyncInterval}
}

// timeline has slots of ten seconds, in each of which the exact limiter admits 1000 requests.
func timeline(admitted ...int64) sim.Timeline {
	t := sim.Timeline{Slot: 10 * time.Second}
	for _, n := range admitted {
		t.Slots = append(t.Slots, sim.Slot{Requests: 1000, Exact: 1000, Admitted: n})
	}
	return t
}

func bothModes(goal Goal) (grids []Grid) {
	for _, mode := range []policy.Mode{policy.Bounded, policy.Approximate} {
		grids = append(grids, Grid{Mode: mode, Nodes: []int{8}, Tolerances: goal.Tolerances(mode), SyncIntervals: []time.Duration{50 * ms, 200 * ms, time.Second}})
	}
	return grids
}

func TestTuneChoosesByItsStatedOrder(t *testing.T) {
	const b = policy.Bounded
	short, usual, long, loose := setting{b, 0, 50 * ms}, setting{b, 0, 200 * ms}, setting{b, 0, time.Second}, setting{b, 0.2, 200 * ms}
	slight, rough, finer := setting{b, 0.01, 200 * ms}, setting{policy.Approximate, 1, 200 * ms}, setting{policy.Approximate, 0.2, 200 * ms}
	type results = map[setting]sim.Result // of 1000 requests; the rest miss the goal both ways
	for name, c := range map[string]struct {
		results                          results
		choice, other, cheapest, closest setting
	}{
		"the lower tolerance, at any cost": {results: results{short: {Waited: 900, StoreOps: 100}, loose: {}}, choice: short},
		"a higher one if it must":          {results: results{usual: {StoreOps: 101}, loose: {}}, choice: loose},
		"any within the accepted error":    {results: results{usual: {Waited: 100}, slight: {}}, choice: slight},
		"fewer fallbacks":                  {results: results{short: {Waited: 900}, usual: {Fallbacks: 6}}, choice: short},
		"then a steadier rate":             {results: results{short: {Waited: 900}, usual: {Timeline: timeline(1000, 960, 1040)}}, choice: short},
		"then fewer waits":                 {results: results{short: {StoreOps: 90}, usual: {Waited: 6}}, choice: short},
		"then less load":                   {results: results{long: {Waited: 4, StoreOps: 40}, usual: {StoreOps: 50}}, choice: long},
		"then the default":                 {results: results{long: {StoreOps: 48}, usual: {StoreOps: 50}}, choice: usual},

		"bounded if few wait":        {results: results{usual: {Waited: 50, StoreOps: 99}, rough: {}}, choice: usual, other: rough},
		"approximate if many do":     {results: results{usual: {Waited: 51}, rough: {}}, choice: rough, other: usual},
		"or if many fall back":       {results: results{usual: {Fallbacks: 51}, rough: {}}, choice: rough, other: usual},
		"a finer approximation":      {results: results{rough: {Error: 0.02}, finer: {}}, choice: finer},
		"never an excess":            {results: results{usual: {Excess: 1}, long: {StoreOps: 99}}, choice: long},
		"too few is too far":         {results: results{usual: {Error: -0.02}}, closest: usual},
		"a dip that the total hides": {results: results{usual: {Timeline: timeline(1000, 570, 1000, 1430)}}, closest: usual},
		"a key that the total hides": {results: results{usual: {Fairness: sim.Fairness{KeyErrorMin: -0.2, KeyErrorMax: 0.01}}}, closest: usual},
		"innocent keys denied":       {results: results{usual: {Fairness: sim.Fairness{WithinLimit: 100, WronglyDenied: 2}}}, closest: usual},
		"heartbeats count":           {results: results{usual: {StoreOps: 95, Heartbeats: 8}}, cheapest: usual},
		"the busiest stretch counts": {results: results{usual: {Peak: sim.StorePeak{SustainedOps: 101}}}, cheapest: usual},
		"the near misses": {
			results:  results{short: {StoreOps: 300}, usual: {StoreOps: 200}, long: {Error: -0.05}, loose: {Error: 0.03}},
			cheapest: usual, closest: loose,
		},
	} {
		runner := Runner{Workers: 2, Run: func(_ context.Context, config sim.Config) (*sim.Result, error) {
			r, listed := c.results[setting{config.Rule.Mode, *config.Rule.Tolerance, config.SyncInterval}]
			if !listed {
				r = sim.Result{Error: 1, StoreOps: 1000}
			}
			r.Requests, r.Duration = 1000, time.Second
			return &r, nil
		}}
		goal := NewGoal(0.01, 100)
		advice, err := runner.Tune(t.Context(), sim.Config{}, goal, bothModes(goal)...)
		if err != nil {
			t.Fatal(err)
		}
		got := []setting{settingOf(advice.Choice), settingOf(advice.Other), settingOf(advice.Cheapest), settingOf(advice.Closest)}
		if want := []setting{c.choice, c.other, c.cheapest, c.closest}; !slices.Equal(got, want) {
			t.Errorf("%s: choice, other, cheapest and closest are %v, want %v", name, got, want)
		}
	}
}

func TestAnInterruptedSearchKeepsWhatItHas(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	runs := 0
	runner := Runner{Workers: 1, Run: func(context.Context, sim.Config) (*sim.Result, error) {
		if runs++; runs == 2 {
			cancel()
		}
		return &sim.Result{Duration: time.Second}, nil
	}}
	goal := NewGoal(0.01, 100)
	advice, err := runner.Tune(ctx, sim.Config{}, goal, bothModes(goal)...)
	if !errors.Is(err, context.Canceled) || len(advice.Tried) != 2 || advice.Choice == nil {
		t.Errorf("got %+v, %v; want a choice among two points", advice, err)
	}
}

func TestTheWorstStretch(t *testing.T) {
	sparse := timeline(1000, 1000, 0, 1000, 1000)
	sparse.Slots[1], sparse.Slots[2] = sim.Slot{}, sim.Slot{Requests: 1, Exact: 1}
	for name, c := range map[string]struct {
		timeline sim.Timeline
		want     Stretch
	}{
		"a dip across two slots":   {timeline(1000, 800, 800, 1100, 1100), Stretch{10 * time.Second, 30 * time.Second, -0.2}},
		"a gain at the end":        {timeline(1000, 900, 1000, 1000, 1600), Stretch{30 * time.Second, 50 * time.Second, 0.3}},
		"a lone request":           {sparse, Stretch{10 * time.Second, 40 * time.Second, -1.0 / 1001}},
		"a run that is too little": {timeline(500), Stretch{0, 50 * time.Second, 0.07}},
	} {
		if got := WorstStretch(&sim.Result{Duration: 50 * time.Second, Error: 0.07, Timeline: c.timeline}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
