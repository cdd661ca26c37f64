package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

// The tests of this file are the table of outages in docs/accuracy.md. With -v they print its figures.

// inEachSetting runs a test in both modes, with and without gossip, on a Config that has the rest.
func inEachSetting(t *testing.T, config Config, test func(*testing.T, Config)) {
	t.Helper()
	for _, mode := range []policy.Mode{policy.Bounded, policy.Approximate} {
		for name, noGossip := range map[string]bool{"gossip": false, "no gossip": true} {
			config.Rule.Mode, config.NoGossip = mode, noGossip
			own := config
			parallel(t, fmt.Sprint(mode, "/", name), func(t *testing.T) { test(t, own) })
		}
	}
}

func eachOutage(t *testing.T, span string, test func(*testing.T, []Fault)) {
	t.Helper()
	for _, kind := range []FaultKind{RedisDown, RedisSilent} {
		parallel(t, string(kind), func(t *testing.T) { test(t, faults(t, string(kind)+span)) })
	}
}

func customerRule(t *testing.T) policy.Rule {
	t.Helper()
	return policy.Rule{Limits: []policy.Limit{limitOf(t, "20/s", 40, policy.TokenBucket)}}
}

func percentOfExact(r *Result, from, to time.Duration) float64 {
	got := r.Timeline.Sum(from, to)
	return percent(got.Admitted, got.Exact)
}

func TestCustomersDoNotNoticeAnOutage(t *testing.T) {
	t.Parallel()
	for _, sticky := range []int{1, 2, 40} {
		parallel(t, fmt.Sprint("on ", sticky), func(t *testing.T) {
			eachOutage(t, "@3s-15s", func(t *testing.T, outage []Fault) {
				config := Config{Rule: customerRule(t), Nodes: 40, Faults: outage, Traffic: Traffic{Load: 600, Keys: 60, Sticky: sticky, Duration: 18 * second}}
				inEachSetting(t, config, func(t *testing.T, config Config) {
					r := simulate(t, config)
					measure(t, "percent denied", percent(r.WronglyDenied, r.WithinLimit), 0, 0.1)
				})
			})
		})
	}
}

func TestFloodsStayLimitedInAnOutage(t *testing.T) {
	t.Parallel()
	for _, sticky := range []int{1, 2, 12} {
		parallel(t, fmt.Sprint("on ", sticky), func(t *testing.T) {
			eachOutage(t, "@10s", func(t *testing.T, outage []Fault) {
				config := Config{Rule: customerRule(t), Nodes: 12, Faults: outage, Slot: second, Traffic: Traffic{Load: 1000, Keys: 10, Sticky: sticky, Duration: 70 * second}}
				inEachSetting(t, config, func(t *testing.T, config Config) {
					least, most := 90.0, 110.0
					if config.NoGossip {
						least, most = 70, 150
					}
					r := simulate(t, config)
					measure(t, "percent of exact", percentOfExact(r, 10*second, 70*second), least, most)
					measure(t, "lowest key's percent", 100+100*r.KeyErrorMin, least, most)
					measure(t, "highest key's percent", 100+100*r.KeyErrorMax, least, most)
				})
			})
		})
	}
}

func TestFloodsThatBeginInAnOutageAreLimited(t *testing.T) {
	t.Parallel()
	config := Config{Rule: customerRule(t), Nodes: 12, Faults: faults(t, "redis-down@0s"), Slot: second}
	for i := range 80_000 {
		config.Traffic.Requests = append(config.Traffic.Requests, Request{At: 3*second + time.Duration(i)*ms/4, Key: strconv.Itoa(i % 10), Cost: 1})
	}
	inEachSetting(t, config, func(t *testing.T, config Config) {
		r, most := simulate(t, config), 110.0
		if config.NoGossip {
			most = 100 * float64(config.Nodes)
		}
		measure(t, "percent of exact", percent(r.Admitted, r.Exact), 90, most+0.5)
		if !config.NoGossip { // the head start is that of a healthy fleet
			measure(t, "bursts ahead", r.PeakBursts, 0, map[policy.Mode]float64{policy.Bounded: 1.05, policy.Approximate: 3}[config.Rule.Mode])
		}
	})
}

// withinPercent demands an error of a fleet with gossip, and only logs that of one without.
func withinPercent(t *testing.T, config Config, margin float64) {
	t.Helper()
	if config.NoGossip {
		margin = 100 * float64(config.Nodes)
	}
	measure(t, "percent of error", 100*simulate(t, config).Error, -margin, margin)
}

func TestZipfTrafficInAnOutage(t *testing.T) {
	t.Parallel()
	config := Config{
		Rule: customerRule(t), Nodes: 20, Faults: faults(t, "redis-down@5s-25s"),
		Traffic: Traffic{Load: 4000, Keys: 3000, Zipf: 1.1, Sticky: 2, Duration: 30 * second},
	}
	inEachSetting(t, config, func(t *testing.T, config Config) { withinPercent(t, config, 3) })
}

func TestAHotKeyThatMovesInAnOutage(t *testing.T) {
	t.Parallel()
	config := overloaded(t, 30*second, "redis-down@2s")
	config.Traffic.Skew, config.Traffic.Move = 0.9, 2*second
	inEachSetting(t, config, func(t *testing.T, config Config) { withinPercent(t, config, 5) })
}

func TestNodesThatAloneLoseRedisAddNothing(t *testing.T) {
	t.Parallel()
	eachOutage(t, ":1,2@2s", func(t *testing.T, outage []Fault) {
		config := overloaded(t, 30*second)
		config.Faults = outage
		inEachSetting(t, config, func(t *testing.T, config Config) { withinPercent(t, config, 3) })
	})
}

func TestASpentQuotaStaysSpentInAnOutage(t *testing.T) {
	t.Parallel()
	config := Config{
		Rule: policy.Rule{Limits: quota(t, "1000/month").Limits}, Nodes: 6, Faults: faults(t, "redis-down@15s"), Slot: second,
		Traffic: Traffic{Requests: append(steady(0, 1010, 10*ms, 1), steady(15*second, 2000, 10*ms)...)},
	}
	inEachSetting(t, config, func(t *testing.T, config Config) {
		measure(t, "admitted in the outage", simulate(t, config).Timeline.Sum(15*second, minute).Admitted, 0, 1) // an allowance, until the node notices
	})
}

func TestAKeyThatAlternatesPlansInAnOutageIsLimited(t *testing.T) {
	t.Parallel()
	rule := customerRule(t)
	rule.Plans = map[string][]policy.Limit{"other": {limitOf(t, "600/min", 0, policy.FixedWindow)}}
	// In the second case, nearly every sync finds the key under the other plan.
	for _, lead := range []time.Duration{0, 2*ms - time.Microsecond} {
		requests := steady(0, 10_000, 2*ms, 1)
		for i := 1; i < len(requests); i += 2 {
			requests[i].At -= lead
		}
		config := Config{Rule: rule, Nodes: 2, Faults: faults(t, "redis-down@0s"), Traffic: Traffic{Requests: requests}}
		config.Match = func(checks []Check, i int, r Request) []Check {
			return append(checks, Check{Key: r.Key, Cost: 1, Plan: []string{"", "other"}[i%2]})
		}
		inEachSetting(t, config, func(t *testing.T, config Config) {
			measure(t, "admitted", simulate(t, config).Admitted, 400, 11*(40+20*20+600)/10)
		})
	}
}

func TestRedisThatComesAndGoesGrantsNoFreshBursts(t *testing.T) {
	t.Parallel()
	for _, kind := range []FaultKind{RedisDown, RedisSilent} {
		config := Config{
			Rule: policy.Rule{Limits: []policy.Limit{limitOf(t, "20/s", 200, policy.TokenBucket)}}, Nodes: 8, Slot: second,
			Traffic: Traffic{Load: 1000, Keys: 10, Duration: 45 * second},
		}
		for at := 5 * second; at < 45*second; at += 4 * second {
			config.Faults = append(config.Faults, Fault{Kind: kind, From: at, To: at + 2*second})
		}
		parallel(t, string(kind), func(t *testing.T) {
			inEachSetting(t, config, func(t *testing.T, config Config) {
				measure(t, "percent of exact", percentOfExact(simulate(t, config), 5*second, 45*second), 80, 125)
			})
		})
	}
}

func TestAQuotaHasWhatWasServedInAnOutageOnce(t *testing.T) {
	t.Parallel()
	deploys := map[string][]string{"steady": nil, "redeployed": {"restart:1@6s", "restart:2@10s", "restart:3@14s", "restart:4@18s"}}
	for name, deploy := range deploys {
		parallel(t, name, func(t *testing.T) {
			eachOutage(t, "@3s-25s", func(t *testing.T, outage []Fault) {
				config := Config{
					Rule: policy.Rule{Limits: quota(t, "100000/month").Limits}, Nodes: 4, Faults: append(outage, faults(t, deploy...)...),
					Traffic: Traffic{Requests: steady(0, 1500, 20*ms), Duration: 44 * second},
				}
				inEachSetting(t, config, func(t *testing.T, config Config) {
					if w := worldOf(t, config); !config.NoGossip || deploy == nil {
						admitted := play(t, w).Admitted
						measure(t, "used", usedInRedis(t, w, "k"), admitted, admitted)
					}
				})
			})
		})
	}
}

func TestALeaseThatAnOutageCutsShortCostsWhatWasSpent(t *testing.T) {
	t.Parallel()
	for _, span := range []string{"@3s-8s", "@3s-70s"} { // the second outlasts what a record remembers of an idle node
		for _, deploy := range [][]string{nil, {"restart:1@5s"}} {
			eachOutage(t, span, func(t *testing.T, outage []Fault) {
				for _, noGossip := range []bool{false, true}[:2-len(deploy)] {
					w := worldOf(t, Config{
						Rule: quota(t, "100000/month"), Nodes: 4, NoGossip: noGossip, Faults: append(outage, faults(t, deploy...)...),
						Traffic: Traffic{Requests: steady(0, 1550, 2*ms), Duration: 85 * second},
					})
					admitted := play(t, w).Admitted
					measure(t, "used", usedInRedis(t, w, "k"), admitted, admitted)
				}
			})
		}
	}
}

func TestANodeThatHearsNobodyIsNoStandIn(t *testing.T) {
	t.Parallel()
	config := Config{
		Rule: policy.Rule{Limits: []policy.Limit{{InFlight: 1000}}}, Nodes: 8, Faults: faults(t, "partition:1@5s-15s"),
		Traffic: Traffic{Load: 20_000, Lasts: lasting(100*ms, 100*ms), Duration: 16 * second},
	}
	measure(t, "most in flight", simulate(t, config).Rules[0].PeakInFlight, 1000, 1150)
}

func TestAStandInThatIsLostHarmsNobody(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"crash:2@8s", "partition:2@8s", "pause:2@8s"} {
		for _, mode := range []policy.Mode{policy.Bounded, policy.Approximate} {
			parallel(t, fmt.Sprint(fault, "/", mode), func(t *testing.T) {
				config := Config{Rule: customerRule(t), Nodes: 6, Faults: faults(t, "redis-down@2s", fault), Slot: second}
				config.Rule.Mode, config.Traffic = mode, Traffic{Load: 600, Keys: 60, Sticky: 1, Duration: 25 * second}
				measure(t, "customers' requests denied", simulate(t, config).WronglyDenied, 0, 0)
				config.Traffic = Traffic{Load: 3000, Keys: 30, Duration: 25 * second}
				most := 110.0
				if fault == "partition:2@8s" { // the other side has its part too
					most = 135
				}
				measure(t, "floods' percent of exact", percentOfExact(simulate(t, config), 12*second, 25*second), 90, most)
			})
		}
	}
}

func TestAFleetWithoutRedisSharesItsLimits(t *testing.T) {
	t.Parallel()
	for _, mode := range []policy.Mode{policy.Bounded, policy.Approximate} {
		parallel(t, fmt.Sprint(mode, "/hot key"), func(t *testing.T) {
			// One run's error depends by half a percent on where in a closure it ends.
			meanError := func(noRedis bool) (percent float64) {
				const seeds = 8
				config := overloaded(t, 20*second)
				config.Rule.Mode, config.NoRedis = mode, noRedis
				for config.Seed = 0; config.Seed < seeds; config.Seed++ {
					percent += 100 * simulateHealthy(t, config).Error / seeds
				}
				return percent
			}
			withRedis := meanError(false)
			measure(t, "percent of error", meanError(true), withRedis-0.5, withRedis+0.5)
		})
		parallel(t, fmt.Sprint(mode, "/rolling restart"), func(t *testing.T) {
			config := Config{
				Rule: policy.Rule{Mode: mode, Limits: quota(t, "500/day").Limits}, Nodes: 3, NoRedis: true,
				Faults: faults(t, "restart:1@4s", "restart:2@10s", "restart:3@16s"),
			}
			for key := range 20 {
				for _, r := range steady(time.Duration(key)*ms, 1000, 40*ms) {
					config.Traffic.Requests = append(config.Traffic.Requests, Request{At: r.At, Key: strconv.Itoa(key), Cost: 1})
				}
			}
			slices.SortStableFunc(config.Traffic.Requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
			r, err := Run(t.Context(), config)
			if err != nil {
				t.Fatal(err)
			}
			measure(t, "lowest key's error in percent", 100*r.KeyErrorMin, -1, 1)
			measure(t, "highest key's error in percent", 100*r.KeyErrorMax, -1, 1)
		})
	}
}
