package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// quickSeeds is how many seeds CI tries, and how many may be tried to catch a breach.
const quickSeeds = 150

// foundBugs returns the seeds past the quick ones that have shown a fault.
func foundBugs() []uint64 {
	return []uint64{
		622, 2375, 2546, 3393, 3741, 3987, // pacing starved traffic that moved fast
		935, 1022, // nodes that join in an outage, without gossip
		1002,       // a wait timed on a drifting clock
		5869, 9261, // processes that Redis still counted when it failed
		6253,     // nodes that join as another is cut off
		151, 226, // a read under a larger plan refilled a share
		186, 235, 253, 288, // an outage left debt that had been refilled
		614, 796, 1331, // an approximate sliding tier stayed closed for too long
		1063,       // reads kept a request waiting
		1434,       // a large plan's unreported spending closed a small one
		1650,       // the first node to find a key busy took all of its shares
		3499, 9131, // a bucket of two filled up while its key was closed
		3842, 4425, // what a large plan allowed was debt to a small one
		4125, 4503, 9457, // so was what failing open admitted
		5533, 7914, 90462, // a second look for a slot left no time to ask for tokens
		6987,                       // leases of slots were slow to follow traffic
		54, 70, 210, 286, 380, 386, // a client at the very limit of a window was banned
		1109,       // a slot was taken from the grant of a stand-in, once Redis was back
		1016, 1030, // one shard settled the receipts of another
		200,       // a key that had waited out an outage put its record back under an old plan
		656, 3292, // a client at the very limit of a window was banned, in bounded mode
		950,        // a new node read closures by its own clock
		1992, 5436, // a late report, or a pause, closed a window for a client within it
		3004, 4142, // what failing open admitted became debt
		3562, 6534, // a flood kept a window's old limit
		3637, 4908, // a view that a reset had cleared lowered its bucket
		4366, // a refund went ahead of its cost
		5770, // a reset went to a stand-in
		6670, // a new node dated admissions by its own clock for a second
		7884, // noise closed a key for a whole pause
		8126, // two nodes that were left did not find each other
		154,  // an evicted key that came again overtook its own report
		6855, // a node closed while a request waited
		9032, // reports that had waited long filled a lowered window
	}
}

func TestPromiseHoldsInChaos(t *testing.T) {
	t.Parallel()
	var ceilings, floors, recoveries, sustained int
	seeds, drawn := foundBugs(), sized(20, quickSeeds)
	for seed := range uint64(drawn) {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		trial, err := Chaos(t.Context(), seed)
		if err != nil {
			t.Fatal(err)
		}
		if len(trial.Violations) > 0 {
			t.Errorf("seed %d: %s\n%s", seed, strings.Join(trial.Violations, "; "), trial.Scenario)
		}
		ceilings, floors, recoveries = ceilings+trial.ceilings, floors+trial.floors, recoveries+trial.recoveries
		sustained += trial.sustained
	}
	n := len(seeds)
	measure(t, "outage ceilings checked", ceilings, n/3, 3*n)
	measure(t, "outage floors checked", floors, n/20, n)
	measure(t, "recoveries checked", recoveries, n/2, 2*n)
	measure(t, "sustained rates checked", sustained, n/8, n)
}

// forgetEscrow has the ledger grant as if no node held anything: after each
// sync, it is told that the node has given its lease back.
func forgetEscrow(w *world) {
	w.redis.intercept = func(b *allocation.Batch) *allocation.Batch {
		spaced := *b
		spaced.Seq *= 2
		return &spaced
	}
	w.redis.observe = func(b *allocation.Batch, _ *allocation.Reply) {
		release := allocation.Batch{Node: b.Node, Seq: b.Seq + 1}
		for _, s := range b.Syncs {
			lease := allocation.LeaseRequest{Life: s.Lease.Life, Spent: s.Lease.Spent}
			release.Syncs = append(release.Syncs, allocation.Sync{Key: s.Key, Tiers: s.Tiers, Lease: lease})
		}
		w.redis.ledger.Apply(&release, w.redis.epoch+w.now)
	}
}

// stretchLimits has the ledger keep to limits a tenth too large.
func stretchLimits(w *world) {
	w.redis.intercept = func(b *allocation.Batch) *allocation.Batch {
		wrong := *b
		wrong.Syncs = slices.Clone(b.Syncs)
		for i := range wrong.Syncs {
			tier := wrong.Syncs[i].Tiers[0]
			tier.Count, tier.Capacity = tier.Count*11/10, tier.Capacity*11/10
			wrong.Syncs[i].Tiers = []allocation.Tier{tier}
		}
		return &wrong
	}
}

func TestAuditCatchesABrokenProtocol(t *testing.T) {
	t.Parallel()
	for name, breach := range map[string]func(*world){"forgotten escrow": forgetEscrow, "stretched limits": stretchLimits} {
		for _, algorithm := range algorithms() {
			if algorithm == policy.LeakyBucket && name == "forgotten escrow" {
				continue // it has none
			}
			t.Run(fmt.Sprint(name, "/", algorithm), func(t *testing.T) {
				w := worldOf(t, Config{
					Rule: ruleOf(0, limitOf(t, "1000/s", 0, algorithm)), Nodes: 8,
					Traffic: Traffic{Load: 3000, Duration: 5 * second},
				})
				breach(w)
				r, err := w.run(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				measure(t, "excess", r.Excess, 1, r.Admitted)
			})
		}
	}
}

func TestChaosCatchesEachKindOfBreach(t *testing.T) {
	t.Parallel()
	onOutage := func(action policy.OutageAction) func(*world) {
		return func(w *world) { w.policy.Rules[0].OnOutage = action }
	}
	for want, breach := range map[string]func(*world){
		"has an excess":                     forgetEscrow,
		"past the max wait":                 func(w *world) { w.policy.Rules[0].MaxWait = new(2 * second) },
		"and may admit":                     onOutage(policy.Open),
		"without Redis, the fleet admitted": onOutage(policy.Closed),
		"requests fell back":                func(w *world) { w.script(&Fault{Kind: RedisDown}) },
		"healed, the fleet admitted":        func(w *world) { w.script(&Fault{Kind: RedisDown}); onOutage(policy.Closed)(w) },
		"panic":                             func(w *world) { w.at(0, func() { panic("on purpose") }) },
	} {
		t.Run(want, func(t *testing.T) {
			for seed := range uint64(quickSeeds) {
				trial, err := drawScenario(seed).try(t.Context(), breach)
				if err != nil {
					t.Fatal(err)
				}
				if strings.Contains(strings.Join(trial.Violations, "\n"), want) {
					t.Log("caught by seed", seed)
					return
				}
			}
			t.Errorf("none of %d seeds caught it", quickSeeds)
		})
	}
}

// rewriteSyncs has the ledger get each sync as change leaves it.
func rewriteSyncs(change func(*allocation.Sync)) func(*world) {
	return func(w *world) {
		w.redis.intercept = func(b *allocation.Batch) *allocation.Batch {
			wrong := *b
			wrong.Syncs = slices.Clone(b.Syncs)
			for i := range wrong.Syncs {
				change(&wrong.Syncs[i])
			}
			return &wrong
		}
	}
}

func TestChaosCatchesBreachesByErrandsAndInApproximateMode(t *testing.T) {
	t.Parallel()
	errands, approximate := scenario.withErrands, scenario.approximated
	redisDown := func(w *world) { w.script(&Fault{Kind: RedisDown}) }
	for name, c := range map[string]struct {
		variant func(scenario, dice) *scenario
		breach  func(*world)
		want    string
	}{
		"a read stores its rate": {errands, rewriteSyncs(func(s *allocation.Sync) { s.Passive, s.Look = false, false }), `rule "first" has an excess`},
		"leases are forgotten":   {errands, forgetEscrow, "key 1 has an excess"},
		"reads fail":             {errands, redisDown, "a read got no answer"},
		"half is reported":       {approximate, rewriteSyncs(func(s *allocation.Sync) { s.Report /= 2 }), "with a head start of"},
		"reports count twice":    {approximate, rewriteSyncs(func(s *allocation.Sync) { s.Report *= 2 }), "healed, the fleet admitted"},
		"requests wait":          {approximate, func(w *world) { w.policy.Rules[0].Mode = policy.Bounded }, "waited in approximate mode"},
		"requests fall back":     {approximate, redisDown, "with Redis healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(quickSeeds) {
				trial, err := c.variant(*drawScenario(seed), dice{newRand(seed, variantStream)}).try(t.Context(), c.breach)
				if err != nil {
					t.Fatal(err)
				}
				if strings.Contains(strings.Join(trial.Violations, "\n"), c.want) {
					t.Log("caught by seed", seed)
					return
				}
			}
			t.Errorf("none of %d seeds caught it", quickSeeds)
		})
	}
}

func TestChaosCatchesHarmToCustomers(t *testing.T) {
	t.Parallel()
	rule := func(change func(*policy.Rule)) func(*world) { return func(w *world) { change(&w.policy.Rules[0]) } }
	scale := func(times, over allocation.Tokens) func(*world) {
		return rewriteSyncs(func(s *allocation.Sync) {
			s.Tiers = slices.Clone(s.Tiers)
			for i := range s.Tiers {
				s.Tiers[i].Count, s.Tiers[i].Capacity = s.Tiers[i].Count*times/over+1, s.Tiers[i].Capacity*times/over+1
			}
		})
	}
	tiny := rule(func(r *policy.Rule) { r.Limits = []policy.Limit{limitOf(t, "1/hour", 0, "")} })
	liftOverrides := func(w *world) {
		for key := range 16 {
			w.at(30*allocation.Second, func() { w.route(1).setOverride(fmt.Sprint(key), override.Entry{}) })
		}
	}
	redisEnds := func(w *world) { w.script(&Fault{Kind: RedisDown, From: w.config.Traffic.Duration}) }
	for want, breach := range map[string]func(*world){
		"an exact limiter would not have done": tiny,
		"requests throttled":                   tiny,
		"to wait":                              tiny,
		"got only":                             scale(1, 4),
		`got \d+ requests`:                     scale(3, 1),
		"had earned a ban":                     rule(func(r *policy.Rule) { r.Ban = policy.Ban{} }),
		"in spite of its block":                liftOverrides,
		`admitted \d+ tokens after its reset`:  scale(3, 1),
		`admitted only \d+ tokens`:             scale(1, 4),
		`modest.*its quota shows`:              rewriteSyncs(func(s *allocation.Sync) { s.Count *= 3 }),
		"could not be read":                    redisEnds,
	} {
		t.Run(want, func(t *testing.T) {
			for seed := range uint64(quickSeeds) {
				trial, err := drawCustomers(seed).try(t.Context(), breach)
				if err != nil {
					t.Fatal(err)
				}
				if slices.ContainsFunc(trial.Violations, regexp.MustCompile(want).MatchString) {
					t.Log("caught by seed", seed)
					return
				}
			}
			t.Errorf("none of %d seeds caught it", quickSeeds)
		})
	}
}
