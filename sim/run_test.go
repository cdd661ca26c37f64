package sim

import (
	"context"
	"errors"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

func TestOneSeedGivesOneRun(t *testing.T) {
	t.Parallel()
	config := Config{
		Rule: bucket(t, "20/s", 0.5), Nodes: 5, Traffic: Traffic{Load: 1000, Duration: 15 * second, Keys: 100, Zipf: 1.1, Skew: 0.7},
		Faults: faults(t, "redis-down@2s-12s", "lossy=20%@1s-14s", "crash:2@3s-11s", "pause:3@4s-6s", "join:6@5s"),
	}
	first := simulate(t, config)
	if again := simulate(t, config); !reflect.DeepEqual(first, again) {
		t.Errorf("one seed gave two runs: %s, then %s", summary(first), summary(again))
	}
	if config.Seed++; reflect.DeepEqual(first, simulate(t, config)) {
		t.Error("two seeds gave one run")
	}
}

func TestMemoryDoesNotGrowWithDuration(t *testing.T) { // not parallel: it reads the heap's size
	w := worldOf(t, Config{Rule: bucket(t, "1000/s", 0.05), Nodes: 8, Traffic: Traffic{Load: 1500, Duration: 200 * second}})
	var heap [2]runtime.MemStats
	for i, at := range []micros{20 * allocation.Second, 199 * allocation.Second} {
		w.at(at, func() {
			runtime.GC()
			runtime.ReadMemStats(&heap[i])
		})
	}
	r := play(t, w)
	measure(t, "bytes kept for each request", ratio(int64(heap[1].HeapAlloc)-int64(heap[0].HeapAlloc), r.Requests), math.Inf(-1), 1)
}

func TestIdleDaysAreSkippedAndAllowancesAreFullAfterThem(t *testing.T) {
	t.Parallel()
	w := worldOf(t, Config{Rule: bucket(t, "10000/min", 0.05), Nodes: 4, Traffic: Traffic{
		Requests: slices.Concat(steady(0, 100, 0, 1), steady(30*policy.Day, 100, 0, 2)),
	}})
	r := play(t, w)
	measure(t, "events", int64(w.ticks), 1, 10_000)
	measure(t, "heartbeats of each node, a second", ratio(r.Heartbeats, 4*30*86_400), 0.8333, 0.8334)
	measure(t, "fallbacks", r.Fallbacks, 0, 0)
	measure(t, "waited", r.Waited, 0, 0)
}

func TestAThousandNodesKeepTheLimit(t *testing.T) {
	t.Parallel()
	r := simulateHealthy(t, Config{Rule: bucket(t, "5000/s", 0.05), Nodes: 1000, Traffic: Traffic{Load: 15_000, Duration: 4 * second}})
	bound(t, "error in percent", 100*r.Error, 5)
	measure(t, "nodes in the timeline", len(r.Timeline.Slots[0].Nodes), chartNodes, chartNodes)
}

func TestPlansAndOverridesApplyToFleetAndReferenceAlike(t *testing.T) {
	t.Parallel()
	rule := bucket(t, "2/hour", 0)
	rule.Plans = map[string][]policy.Limit{
		"pro": {limitOf(t, "5/hour", 0, "")}, "staff": {{Unlimited: true}}, "banned": {limitOf(t, "0", 0, "")},
	}
	for plan, want := range map[string]int64{"": 2, "pro": 5, "staff": 10, "banned": 0} {
		byPlan := Config{Rule: rule, Plan: plan, Nodes: 3, Traffic: Traffic{Requests: append(steady(0, 10, second), Request{At: minute, Key: "k"})}}
		byKey := byPlan
		if byKey.Plan = ""; plan != "" {
			byKey.Rule.Overrides = map[string]string{"k": plan}
		}
		for _, config := range []Config{byPlan, byKey} {
			if r := simulate(t, config); r.Admitted != want || r.Exact != want {
				t.Errorf("plan %q: admitted %d, exact %d, want %d", plan, r.Admitted, r.Exact, want)
			}
		}
	}
}

func TestTrafficOfAnAbsentNodeGoesToTheOthers(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"crash:2@0s-5s", "leave:2@0s-5s", "pause:2@0s-5s", "join:2@5s"} {
		r := simulate(t, Config{
			Rule: bucket(t, "1000/s", 0), Nodes: 3, Faults: faults(t, fault), Traffic: Traffic{Requests: steady(0, 200, 50*ms, 2)},
		})
		before, after := r.Timeline.Sum(0, 5*second).Nodes, r.Timeline.Sum(5*second, minute).Nodes
		if !slices.Equal(before, []int64{50, 0, 50}) || !slices.Equal(after, []int64{0, 100, 0}) {
			t.Errorf("%s: the nodes admitted %v, then %v", fault, before, after)
		}
	}
}

func TestArrivalsFollowTheWorkload(t *testing.T) {
	t.Parallel()
	arrivals, err := Arrivals(Config{Rule: bucket(t, "1/s", 0), Nodes: 4, Traffic: Traffic{
		Load: 10_000, Duration: 10 * second, Keys: 3, Zipf: 1, Skew: 0.9, Move: 5 * second,
	}})
	if err != nil {
		t.Fatal(err)
	}
	var all, popular, hot int64
	for r := range arrivals {
		if all++; r.Key == "1" {
			popular++
		}
		if r.Node == 1+int(r.At/(5*second)) {
			hot++
		}
	}
	measure(t, "requests", all, 99_000, 101_000)
	measure(t, "percent for the first key, of 6/11", percent(popular, all), 54, 55.1)
	measure(t, "percent to the hot node", percent(hot, all), 89.5, 90.5)
}

func TestRunReportsProgressAndStopsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last float64
	_, err := Run(ctx, Config{Rule: bucket(t, "1000/s", 0), Traffic: Traffic{Load: 10_000, Duration: minute}, Progress: func(done float64) {
		if last = done; done > 0.1 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	measure(t, "progress", last, 0.1, 0.2)
}

func TestBadConfigIsRefusedByName(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*Config){
		"limit":                     func(c *Config) { c.Rule = policy.Rule{} },
		`no plan "gold"`:            func(c *Config) { c.Plan = "gold" },
		"number of nodes is -1":     func(c *Config) { c.Nodes = -1 },
		"sync interval is 1µs":      func(c *Config) { c.SyncInterval = time.Microsecond },
		"max wait is -1s":           func(c *Config) { c.MaxWait = -second },
		"round trip is 2h0m0s":      func(c *Config) { c.RTT = 2 * time.Hour },
		"start year is 1969":        func(c *Config) { c.Start = time.Date(1969, 6, 1, 0, 0, 0, 0, time.UTC) },
		"timeline slot is 1µs":      func(c *Config) { c.Slot = time.Microsecond },
		"load is NaN":               func(c *Config) { c.Traffic.Load = math.NaN() },
		"duration is 0s":            func(c *Config) { c.Traffic.Duration = 0 },
		"number of keys is -3":      func(c *Config) { c.Traffic.Keys = -3 },
		"Zipf exponent is -1":       func(c *Config) { c.Traffic.Zipf = -1 },
		"skew is 90":                func(c *Config) { c.Traffic.Skew = 90 },
		"skew is NaN":               func(c *Config) { c.Traffic.Skew = math.NaN() },
		"cost is -1":                func(c *Config) { c.Traffic.Cost = -1 },
		"both a load and requests":  func(c *Config) { c.Traffic.Requests = steady(0, 1, 0) },
		"request 2: time is 0s":     func(c *Config) { c.Traffic = Traffic{Requests: steady(second, 2, -second)} },
		"request 1: node is 3":      func(c *Config) { c.Traffic = Traffic{Requests: steady(0, 1, 0, 3)} },
		"no node 3 in a fleet of 2": func(c *Config) { c.Faults = faults(t, "crash:3@0s") },
		`unknown kind "flood"`:      func(c *Config) { c.Faults = []Fault{{Kind: "flood"}} },
	} {
		config := Config{Rule: bucket(t, "1/s", 0), Nodes: 2, Traffic: Traffic{Load: 1, Duration: second}}
		spoil(&config)
		if _, err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func BenchmarkRunOnOneHotKey(b *testing.B) {
	for name, rate := range map[string]string{"admitting": "1000000/s", "denying": "1000/s"} {
		b.Run(name, func(b *testing.B) {
			config := Config{Rule: bucket(b, rate, 0.05), Nodes: 8, Traffic: Traffic{Load: 100_000, Duration: 10 * second}}
			var requests int64
			for b.Loop() {
				requests += simulate(b, config).Requests
			}
			b.ReportMetric(float64(requests)/b.Elapsed().Seconds(), "requests/s")
		})
	}
}
