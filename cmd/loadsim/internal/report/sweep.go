package report

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

// A Sweep is one workload under many settings. It has at least one point.
type Sweep struct {
	Setup
	Points []tuning.Point
	// Interrupted says that there would have been more.
	Interrupted bool
}

func (s *Setup) at(p tuning.Point) *Run {
	run := &Run{Setup: *s, Result: p.Result}
	run.Config = p.Apply(s.Config)
	return run
}

func (s *Sweep) facts() []fact {
	facts := append(s.workload(), fact{"Fleet", s.at(s.Points[0]).describeNetwork()})
	if s.Interrupted {
		facts = append(facts, interruption(s.Points))
	}
	return facts
}

func interruption(points []tuning.Point) fact {
	return fact{"Interrupted", "after " + plural(int64(len(points)), "run") + ", so a better setting may have gone untried"}
}

// WriteText writes a table with a row for each point, and marks those that it recommends.
func (s *Sweep) WriteText(w io.Writer) error {
	_, err := fmt.Fprint(w, listFacts(s.facts()), "\n", s.table(), "\n", s.verdict(), "\n")
	return err
}

// sweepError is the total error for which a sweep recommends settings. Tune takes any other.
const sweepError = 0.01

// recommended returns what tune would choose for each fleet size, with no budget for Redis.
func (s *Sweep) recommended() (choices []tuning.Point) {
	bySize := map[int][]tuning.Point{}
	for _, p := range s.Points {
		bySize[p.Nodes] = append(bySize[p.Nodes], p)
	}
	for _, nodes := range slices.Sorted(maps.Keys(bySize)) {
		if choice, _ := tuning.NewGoal(sweepError, math.Inf(1)).Choose(bySize[nodes]); choice != nil {
			choices = append(choices, *choice)
		}
	}
	return choices
}

const recommendedMark = "★"

func (s *Sweep) table() *table {
	t, choices := pointTable(s.Points), s.recommended()
	t.Marked = map[int]bool{}
	for i, p := range s.Points {
		if slices.Contains(choices, p) {
			t.Rows[i][0], t.Marked[i] = recommendedMark+" "+t.Rows[i][0], true
		}
	}
	return t
}

func (s *Sweep) verdict() string {
	goal := describeAccuracy(tuning.NewGoal(sweepError, 0))
	if len(s.recommended()) == 0 {
		return "No run has " + goal + "."
	}
	return recommendedMark + " is what tune would choose for each fleet, given " + goal + "."
}

func mixesModes(points []tuning.Point) bool {
	return slices.ContainsFunc(points, func(p tuning.Point) bool { return p.IsApproximate() != points[0].IsApproximate() })
}

func modeOf(p tuning.Point) policy.Mode { return cmp.Or(p.Mode, policy.Bounded) }

func pointTable(points []tuning.Point) *table {
	t := &table{Header: []string{
		"mode", "nodes", "tolerance", "sync", "error", "worst stretch", "worst key", "waited", "Redis ops/s", "peak", "ops/request", "fallbacks", "excess",
	}}
	for _, p := range points {
		r, peak, excess := p.Result, amount(p.PeakOps()), count(p.Result.Excess)
		if r.Peak.Ops == 0 { // a live run
			peak = none
		}
		if p.IsApproximate() {
			excess = none
		}
		t.add(string(modeOf(p)), count(int64(p.Nodes)), p.Tolerance.String(), span(p.SyncInterval),
			signedPercent(r.Error), signedPercent(p.Worst.Error), signedPercent(p.KeyError()), percent(p.Waited()),
			amount(p.OpsPerSecond()), peak, amount(opsPerRequest(r)), percent(p.Fallbacks()), excess)
	}
	return t
}

// WriteCSV writes a row for each point, with columns named as in JSON.
func (s *Sweep) WriteCSV(w io.Writer) error {
	header := []string{
		"nodes", "sync_interval_ms", "tolerance", "duration_ms", "error", "store_ops_per_second",
		"requests", "keys", "offered", "admitted", "exact", "excess", "waited", "fallbacks", "store_ops",
		"worst_stretch_error", "key_error_min", "key_error_max", "within_limit", "wrongly_denied",
	}
	if !s.Live {
		header = append(header, "redis_mean_ops_per_second", "redis_peak_ops_per_second", "redis_bytes")
	}
	if s.Points[0].Mode != "" {
		header = append(header, "mode")
	}
	rows := [][]string{header}
	for _, p := range s.Points {
		c := s.pointJSON(p)
		row := slices.Concat(
			decimals(float64(c.Nodes), c.SyncIntervalMS, c.Tolerance, c.DurationMS, c.Error, c.StoreOpsPerSecond),
			integers(c.Requests, c.Keys, c.Offered, c.Admitted, c.Exact, c.Excess, c.Waited, c.Fallbacks, c.StoreOps),
			decimals(c.WorstStretchError, c.KeyErrorMin, c.KeyErrorMax), integers(c.WithinLimit, c.WronglyDenied))
		if !s.Live {
			row = append(row, decimals(c.MeanOps, c.PeakOps, float64(c.Bytes))...)
		}
		rows = append(rows, append(row, string(c.Mode))[:len(header)])
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func decimals(values ...float64) (cells []string) {
	for _, x := range values {
		cells = append(cells, strconv.FormatFloat(x, 'f', -1, 64))
	}
	return cells
}

func integers(values ...int64) (cells []string) {
	for _, n := range values {
		cells = append(cells, strconv.FormatInt(n, 10))
	}
	return cells
}

// WriteJSON writes one object, on one line.
func (s *Sweep) WriteJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(struct {
		setupJSON
		Interrupted bool        `json:"interrupted"`
		Rules       []ruleJSON  `json:"rules"`
		Recommended []pointJSON `json:"recommended"`
		Points      []pointJSON `json:"points"`
	}{s.json(), s.Interrupted, rulesJSON(s.Points[0].Result), s.pointsJSON(s.recommended()), s.pointsJSON(s.Points)})
}

type pointJSON struct {
	score
	MaxWaitMS          float64 `json:"max_wait_ms"`
	WorstStretchError  float64 `json:"worst_stretch_error"`
	WorstStretchFromMS float64 `json:"worst_stretch_from_ms"`
	WorstStretchToMS   float64 `json:"worst_stretch_to_ms"`
}

func (s *Setup) pointJSON(p tuning.Point) pointJSON {
	run := s.at(p)
	return pointJSON{run.score(), milliseconds(run.maxWait()), p.Worst.Error, milliseconds(p.Worst.From), milliseconds(p.Worst.To)}
}

func (s *Setup) pointsJSON(points []tuning.Point) []pointJSON {
	all := []pointJSON{}
	for _, p := range points {
		all = append(all, s.pointJSON(p))
	}
	return all
}

// typical returns a run to show over time: one that is recommended, or else the nearest
// to the default settings, in the middle fleet size.
func (s *Sweep) typical() *Run {
	if choices := s.recommended(); len(choices) > 0 {
		return s.at(choices[len(choices)/2])
	}
	nodes := s.Points[len(s.Points)/2].Nodes
	distance := func(p tuning.Point) float64 {
		return math.Abs(float64(p.Nodes-nodes)) + math.Abs(float64(p.Tolerance-policy.DefaultTolerance)) +
			math.Abs(math.Log(float64(p.SyncInterval)/float64(engine.DefaultSyncInterval.Duration())))/100
	}
	return s.at(slices.MinFunc(s.Points, func(a, b tuning.Point) int { return cmp.Compare(distance(a), distance(b)) }))
}
