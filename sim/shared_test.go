package sim

import (
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

const sharedRun = 20 * second

// provider shares 1000/s. A key is guaranteed 10/s, and the key "interactive" 300/s.
func provider(t testing.TB) policy.Rule {
	t.Helper()
	p, err := policy.Parse([]byte("rules: {name: r, shared_limit: 1000/s, limits: 10/s, plans: {i: 300/s}, overrides: {interactive: i}}"))
	if err != nil {
		t.Fatal(err)
	}
	return p.Rules[0]
}

// teams returns the traffic of some teams up to an instant. A longer one starts with the same requests.
func teams(t testing.TB, until time.Duration, texts ...string) Traffic {
	t.Helper()
	traffic := Traffic{Duration: until}
	for _, text := range texts {
		team, err := ParseTeam(text)
		if err != nil {
			t.Fatal(err)
		}
		traffic.Teams = append(traffic.Teams, team)
	}
	return traffic
}

// layouts give the nodes of a flood, and of the others.
func layouts() map[string]struct{ batch, others string } {
	return map[string]struct{ batch, others string }{"evenly": {}, "apart": {":1-4", ":5-8"}}
}

// usedFrom returns the percentage of 1000/s that was admitted from an instant.
func usedFrom(r *Result, from time.Duration) float64 {
	return float64(r.Timeline.Sum(from, r.Duration).Admitted) / (r.Duration - from).Seconds() / 10
}

func TestASharedLimitIsLentAndItsGuaranteesKept(t *testing.T) {
	t.Parallel()
	for name, nodes := range layouts() {
		run := func(t *testing.T, until time.Duration, others ...string) *Result {
			return simulateHealthy(t, Config{Rule: provider(t), Nodes: 8, Traffic: teams(t, until, append(others, "batch=5000"+nodes.batch)...)})
		}
		parallel(t, name+"/batch alone", func(t *testing.T) {
			measure(t, "percent used", usedFrom(run(t, sharedRun), 2*second), 97, 101)
		})
		parallel(t, name+"/interactive beside it", func(t *testing.T) {
			interactive := "interactive=200" + nodes.others + "@10s"
			r := run(t, sharedRun, interactive)
			first, all := run(t, 11*second, interactive).Teams[0], r.Teams[0]
			measure(t, "its requests in its first second", first.Requests, 150, 250)
			measure(t, "percent denied then", percent(first.Denied, first.Requests), 0, 5)
			measure(t, "percent denied after", percent(all.Denied-first.Denied, all.Requests-first.Requests), 0, 1)
			measure(t, "percent used", usedFrom(r, 10*second), 97, 101)
			measure(t, "store ops a request", ratio(r.StoreOps, r.Requests), 0, 0.15)
		})
		parallel(t, name+"/tenants beside it", func(t *testing.T) {
			r := run(t, sharedRun, "tenant=50x8"+nodes.others)
			measure(t, "keys", r.Keys, 51, 51)
			measure(t, "percent used", usedFrom(r, 2*second), 97, 101)
			measure(t, "percent denied", percent(r.Teams[0].Denied, r.Teams[0].Requests), 0, 1)
		})
		for _, load := range []string{"600", "5000"} {
			parallel(t, name+"/two busy teams at "+load, func(t *testing.T) {
				traffic := teams(t, sharedRun, "batch="+load+nodes.batch, "interactive="+load+nodes.others)
				r := simulateHealthy(t, Config{Rule: provider(t), Nodes: 8, Traffic: traffic})
				measure(t, "percent used", usedFrom(r, 5*second), 97, 101)
				measure(t, "the interactive team, a second", float64(r.Teams[1].Requests-r.Teams[1].Denied)/sharedRun.Seconds(), 300, 1000)
				measure(t, "store ops a request", ratio(r.StoreOps, r.Requests), 0, 0.15)
			})
		}
	}
}

func TestBorrowersOnDifferentNodesFareAlike(t *testing.T) {
	t.Parallel()
	for name, borrowers := range map[string][]string{
		"one node and three":  {"a=2000:1", "b=2000:2-4"},
		"a flood and a tenth": {"a=4000:1", "b=400:2"},
		"a latecomer":         {"a=2000:1", "b=2000:2@3s"},
	} {
		parallel(t, name, func(t *testing.T) {
			r := simulateHealthy(t, Config{Rule: provider(t), Nodes: 4, Traffic: teams(t, sharedRun, borrowers...)})
			measure(t, "the worse one's error", r.KeyErrorMin, -0.5, 0)
		})
	}
}

func TestAGuaranteeOutlastsRedis(t *testing.T) {
	t.Parallel()
	for name, nodes := range layouts() {
		parallel(t, name, func(t *testing.T) {
			traffic := teams(t, time.Minute, "batch=2000"+nodes.batch, "interactive=200"+nodes.others) // long enough to spend any burst
			r := simulate(t, Config{Rule: provider(t), Nodes: 8, Traffic: traffic, Faults: faults(t, "redis-down@2s")})
			measure(t, "percent denied", percent(r.Teams[1].Denied, r.Teams[1].Requests), 0, 0.2)
			measure(t, "percent used", usedFrom(r, 5*second), 95, 105)
		})
		parallel(t, name+"/starting in the outage", func(t *testing.T) {
			traffic := teams(t, sharedRun, "batch=2000"+nodes.batch, "interactive=200"+nodes.others+"@6s")
			r := simulate(t, Config{Rule: provider(t), Nodes: 8, Traffic: traffic, Faults: faults(t, "redis-down@2s")})
			measure(t, "seconds of its requests denied", float64(r.Teams[1].Denied)/200, 0, 2.5)
		})
	}
}

func TestGuaranteesPastTheLimitShareItAndNobodyBorrows(t *testing.T) {
	t.Parallel()
	rule := provider(t)
	rule.Overrides = map[string]string{"a": "i", "b": "i", "c": "i", "d": "i", "e": "i"}
	r := simulateHealthy(t, Config{Rule: rule, Nodes: 8, Traffic: teams(t, sharedRun, "batch=2000", "a=280", "b=280", "c=280", "d=280", "e=280")})
	rate := func(team TeamResult) float64 { return float64(team.Requests-team.Denied) / sharedRun.Seconds() }
	measure(t, "percent used", usedFrom(r, 2*second), 97, 101)
	measure(t, "batch, a second", rate(r.Teams[0]), 0, 40)
	for _, team := range r.Teams[1:] {
		measure(t, "a guaranteed team, a second", rate(team), 180, 220)
	}
}

func TestAuditCatchesABrokenSharedLimit(t *testing.T) {
	t.Parallel()
	rule := provider(t)
	rule.Limits, rule.Tolerance = []policy.Limit{{Unlimited: true}}, new(policy.Tolerance)
	w := worldOf(t, Config{Rule: rule, Nodes: 8, Traffic: Traffic{Load: 3000, Duration: 5 * second, Keys: 10}})
	stretchLimits(w)
	r, err := w.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	measure(t, "excess", r.Excess, 1, r.Admitted)
}
