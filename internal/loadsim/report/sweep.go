package report

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/loadsim/tuning"
	"github.com/weir/weir/policy"
)

// A Sweep is one workload under many settings. It has at least one point.
type Sweep struct {
	Setup
	Points []tuning.Point
}

func (s *Setup) at(p tuning.Point) *Run {
	run := &Run{Setup: *s, Result: p.Result}
	run.Config = p.Apply(s.Config)
	return run
}

func (s *Sweep) facts() []fact { return append(s.workload(), fact{"Fleet", s.describeNetwork()}) }

// WriteText writes a table with a row for each point.
func (s *Sweep) WriteText(w io.Writer) error {
	_, err := fmt.Fprint(w, listFacts(s.facts()), "\n", pointTable(s.Points))
	return err
}

func pointTable(points []tuning.Point) *table {
	t := &table{Header: []string{"nodes", "tolerance", "sync", "error", "waited", "Redis ops/s", "ops/request", "fallbacks", "excess"}}
	for _, p := range points {
		r := p.Result
		t.add(count(int64(p.Nodes)), p.Tolerance.String(), span(p.SyncInterval), signedPercent(r.Error), percent(p.Waited()),
			amount(p.OpsPerSecond()), amount(ratio(r.StoreOps, r.Requests)), percent(ratio(r.Fallbacks, r.Requests)), count(r.Excess))
	}
	return t
}

// WriteCSV writes a row for each point. It holds only numbers, named as in JSON.
func (s *Sweep) WriteCSV(w io.Writer) error {
	rows := [][]string{{
		"nodes", "sync_interval_ms", "tolerance", "duration_ms", "error", "store_ops_per_second",
		"requests", "keys", "offered", "admitted", "exact", "excess", "waited", "fallbacks", "store_ops",
	}}
	for _, p := range s.Points {
		c := s.at(p).score()
		var row []string
		for _, x := range []float64{float64(c.Nodes), c.SyncIntervalMS, c.Tolerance, c.DurationMS, c.Error, c.StoreOpsPerSecond} {
			row = append(row, strconv.FormatFloat(x, 'f', -1, 64))
		}
		for _, n := range []int64{c.Requests, c.Keys, c.Offered, c.Admitted, c.Exact, c.Excess, c.Waited, c.Fallbacks, c.StoreOps} {
			row = append(row, strconv.FormatInt(n, 10))
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// WriteJSON writes one object, on one line.
func (s *Sweep) WriteJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(struct {
		setupJSON
		Rules  []ruleJSON `json:"rules"`
		Points []score    `json:"points"`
	}{s.json(), rulesJSON(s.Points[0].Result), s.scores(s.Points)})
}

func (s *Setup) scores(points []tuning.Point) (scores []score) {
	for _, p := range points {
		scores = append(scores, s.at(p).score())
	}
	return scores
}

// typical returns the run nearest to the default settings, in the middle fleet size.
func (s *Sweep) typical() *Run {
	nodes := s.Points[len(s.Points)/2].Nodes
	distance := func(p tuning.Point) float64 {
		return math.Abs(float64(p.Nodes-nodes)) + math.Abs(float64(p.Tolerance-policy.DefaultTolerance)) +
			math.Abs(math.Log(float64(p.SyncInterval)/float64(engine.DefaultSyncInterval.Duration())))/100
	}
	return s.at(slices.MinFunc(s.Points, func(a, b tuning.Point) int { return cmp.Compare(distance(a), distance(b)) }))
}
