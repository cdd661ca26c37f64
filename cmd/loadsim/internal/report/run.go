package report

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const barWidth = 20

// A Run is one run and its score.
type Run struct {
	Setup
	Result *sim.Result
}

// WriteText sets the fleet beside a central limiter and an even split.
func (r *Run) WriteText(w io.Writer) error {
	parts := []string{listFacts(r.facts()), r.comparison().String(), listFacts(slices.Concat(r.totals(), r.fairness(), r.costs()))}
	if r.has(policy.Approximate) { // its promise is about single keys
		parts = []string{parts[0], listFacts(r.fairness()), parts[1], listFacts(append(r.totals(), r.costs()...))}
	}
	if len(r.Result.Teams) > 0 {
		parts = append(parts, r.teams().String())
	}
	if len(r.Config.Faults) > 0 {
		parts = append(parts, r.phases().String())
	}
	_, err := io.WriteString(w, strings.Join(parts, "\n"))
	return err
}

func perSecond(n int64, over time.Duration) float64 { return float64(n) / over.Seconds() }

func (r *Run) comparison() *table {
	s := r.Result
	t := &table{Header: []string{"", "admitted", "error", "waited", "key ops/s"}, Labels: 1}
	add := func(name string, admitted, waited, ops int64) {
		t.add(name, count(admitted), signedPercent(errorOf(admitted, s.Exact)),
			percent(ratio(waited, s.Requests)), amount(perSecond(ops, s.Duration)))
		length := barWidth * ratio(admitted, max(s.Exact, s.EvenSplit, s.Admitted))
		t.Notes = append(t.Notes, strings.Repeat("■", int(math.Round(length))))
	}
	add("Central limiter", s.Exact, s.Requests, s.Requests)
	add("Even split", s.EvenSplit, 0, 0)
	add("Weir", s.Admitted, s.Waited, s.StoreOps)
	return t
}

// Incident tells how the run fared through its faults, and whom they harmed.
func (r *Run) Incident() string { return r.phases().String() + "\n" + listFacts(r.fairness()) }

// phases is a table of the run, cut wherever a fault begins or ends.
func (r *Run) phases() *table {
	cuts := []time.Duration{0, r.Result.Duration}
	for _, f := range r.Config.Faults {
		cuts = append(cuts, f.From, min(f.To, r.Result.Duration))
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)

	t := &table{Header: []string{"time", "faults", "exact", "Weir", "error", "even split", "fallbacks", "wrongly denied"}, Labels: 2}
	for i, to := range cuts[1:] {
		from := cuts[i]
		if s := r.Result.Timeline.Sum(from, to); s.Requests > 0 {
			t.add(span(from)+" to "+span(to), cmp.Or(r.faultsAt(from), none), count(s.Exact), count(s.Admitted),
				signedPercent(errorOf(s.Admitted, s.Exact)), signedPercent(errorOf(s.EvenSplit, s.Exact)),
				percent(ratio(s.Fallbacks, s.Requests)), count(s.WronglyDenied))
		}
	}
	return t
}

func (r *Run) faultsAt(at time.Duration) string {
	var names []string
	for _, f := range r.Config.Faults {
		if at == f.From || at > f.From && at < faultEnd(f, r.Result.Duration) {
			names = append(names, faultName(f))
		}
	}
	return strings.Join(names, " ")
}

// faultEnd returns when a fault is over, in a run of some length.
func faultEnd(f sim.Fault, run time.Duration) time.Duration {
	if f.Kind == sim.RedisWipe || f.Kind == sim.Restart || f.Kind == sim.Join {
		return f.From
	}
	return min(cmp.Or(f.To, run), run)
}
