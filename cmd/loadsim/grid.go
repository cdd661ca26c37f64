package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// maxList bounds the values of one setting.
const maxList = 12

// modeFlags go together because a tolerance means something else in each mode.
type modeFlags struct {
	Mode      []mode      `placeholder:"LIST" help:"The modes (default: bounded,approximate; with --tolerance, the rule's own)."`
	Tolerance []tolerance `placeholder:"LIST" help:"The tolerances (default: some that suit each mode)."`
}

func (f *modeFlags) apply(sh *shell, c *sim.Config) error {
	if sh.given["tolerance"] {
		if err := checkList("tolerance", distinct(f.Tolerance)); err != nil {
			return err
		}
	}
	if sh.given["mode"] {
		if err := checkList("mode", distinct(f.Mode)); err != nil {
			return err
		}
	}
	modes := f.modes(sh, c.Rule)
	if len(modes) > 1 {
		return checkLimits(c.Rule, policy.Approximate) // --max-wait is for the bounded runs
	}
	return checkMode(sh, c.Rule, modes[0])
}

// modes returns at least one mode, bounded first.
func (f *modeFlags) modes(sh *shell, rule policy.Rule) []policy.Mode {
	both := []policy.Mode{policy.Bounded, policy.Approximate}
	switch {
	case sh.given["mode"]:
		return slices.DeleteFunc(both, func(m policy.Mode) bool { return !slices.Contains(f.Mode, mode(m)) })
	case sh.given["tolerance"] || checkLimits(rule, policy.Approximate) != nil:
		return []policy.Mode{rule.Mode}
	}
	return both
}

// grids returns the base grid in each mode, with the typed tolerances or else the usual ones.
func (f *modeFlags) grids(sh *shell, rule policy.Rule, base tuning.Grid, usual func(policy.Mode) []policy.Tolerance) (grids []tuning.Grid) {
	for _, t := range distinct(f.Tolerance) {
		base.Tolerances = append(base.Tolerances, policy.Tolerance(t))
	}
	for _, base.Mode = range f.modes(sh, rule) {
		if !sh.given["tolerance"] {
			base.Tolerances = usual(base.Mode)
		}
		grids = append(grids, base)
	}
	return grids
}

// newGrid checks lists of settings, and puts them in order.
func newGrid(nodes []int, intervals []time.Duration) (tuning.Grid, error) {
	g := tuning.Grid{Nodes: distinct(nodes), SyncIntervals: distinct(intervals)}
	err := cmp.Or(checkList("nodes", g.Nodes), checkList("sync-interval", g.SyncIntervals))
	for _, n := range g.Nodes {
		err = cmp.Or(err, checkNodes(n))
	}
	for _, d := range g.SyncIntervals {
		err = cmp.Or(err, checkSyncInterval(d))
	}
	return g, err
}

func distinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func checkList[T cmp.Ordered](flag string, values []T) error {
	if len(values) < 1 || len(values) > maxList {
		return fmt.Errorf("--%s has %d values: want 1 to %d, with commas between them", flag, len(values), maxList)
	}
	return nil
}

// checkGrids refuses what would fail, or take too long, at any of the grids' points.
func checkGrids(workload sim.Config, grids []tuning.Grid, check func(sim.Config) error) (err error) {
	runs := 0
	for _, g := range grids {
		runs += g.Size()
		for _, nodes := range g.Nodes {
			err = cmp.Or(err, check(tuning.Point{Mode: g.Mode, Nodes: nodes}.Apply(workload)))
		}
	}
	if total := requestsOf(workload) * float64(runs); err == nil && total > maxGridRequests {
		return fmt.Errorf("%d runs make %.3g requests: want at most %.0e; shorten --duration, or list fewer settings",
			runs, total, float64(maxGridRequests))
	}
	return err
}
