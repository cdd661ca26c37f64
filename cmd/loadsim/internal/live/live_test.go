package live

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

func testLog(t *testing.T) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// A run that misses is tried again only if the machine stalled in it, so that it was
// not the healthy fleet that the simulator ran. An excess fails at once.
func TestRealFleetComesWithinAPointOfTheSimulator(t *testing.T) {
	url := testenv.StartRedis(t).URL
	for name, traffic := range map[string]sim.Traffic{
		"overload":            {Load: 3000},
		"skewed overload":     {Load: 3000, Skew: 0.9},
		"moving overload":     {Load: 3000, Skew: 0.9, Move: 2 * time.Second},
		"under the limit":     {Load: 800},
		"moving, under limit": {Load: 800, Skew: 0.9, Move: 2 * time.Second},
	} {
		traffic.Duration = 10 * time.Second
		config := sim.Config{
			Rule:    policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 1000, Per: time.Second}}}, MaxWait: new(500 * ms)},
			Traffic: traffic, Nodes: 8, Seed: 1,
		}
		// One at a time: under the race detector, several fleets starve two cores.
		t.Run(name, func(t *testing.T) { compare(t, url, config) })
	}
}

func compare(t *testing.T, url string, config sim.Config) {
	const attempts, stall = 3, 100 * ms
	want, err := sim.Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	for attempt := 1; ; attempt++ {
		watch := new(stallWatch)
		config.Progress = watch.tick
		got, err := Run(t.Context(), url, config, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		t.Logf("error %+.2f%% (simulated %+.2f%%), waited %d (%d), store ops %d (%d), fallbacks %d, longest wait %v, longest stall %v",
			100*got.Error, 100*want.Error, got.Waited, want.Waited, got.StoreOps, want.StoreOps, got.Fallbacks, got.LongestWait, watch.longest)
		if got.Excess != 0 || got.Requests != want.Requests {
			t.Fatalf("excess %d in %d requests, want 0 in %d", got.Excess, got.Requests, want.Requests)
		}
		if math.Abs(got.Error-want.Error) <= 0.01 && got.Fallbacks == 0 {
			return
		}
		if attempt == attempts || max(watch.longest, got.LongestWait) < stall {
			t.Fatal("want no fallback, and an error within one percentage point of the simulator's")
		}
	}
}

// A stallWatch finds the longest gap between two requests.
type stallWatch struct {
	last    time.Time
	longest time.Duration
}

func (w *stallWatch) tick(float64) {
	now := time.Now()
	if !w.last.IsZero() {
		w.longest = max(w.longest, now.Sub(w.last))
	}
	w.last = now
}

// smallLimit is 100 requests against 10 a year, which the ledger decides.
func smallLimit() sim.Config {
	rule := exactRule(policy.Limit{Rate: policy.Rate{Count: 10, Per: policy.MaxPeriod}})
	rule.Name, rule.MaxWait = "small", new(30*time.Second)
	config := sim.Config{Rule: rule, Nodes: 2, NoGossip: true}
	for i := range 100 {
		config.Traffic.Requests = append(config.Traffic.Requests, sim.Request{At: time.Duration(i) * ms, Key: "k", Cost: 1})
	}
	return config
}

func TestEachRunHasItsOwnKeysAndCountsItsWaits(t *testing.T) {
	t.Parallel()
	url, config := testenv.StartRedis(t).URL, smallLimit()
	config.Rule.OnBreach = policy.Shadow // counts as a denial, as in the simulator
	for range 2 {
		got, err := Run(t.Context(), url, config, testLog(t))
		if err != nil {
			t.Fatal(err)
		}
		if got.Admitted != 10 || got.Exact != 10 || got.Excess != 0 {
			t.Errorf("admitted %d of an exact %d with excess %d, want 10, 10 and 0", got.Admitted, got.Exact, got.Excess)
		}
		if got.Waited < 10 || got.LongestWait <= 0 || got.StoreOps < 1 || got.Batches < 1 {
			t.Errorf("%d waited up to %v, for %d operations in %d batches; want every admission to ask", got.Waited, got.LongestWait, got.StoreOps, got.Batches)
		}
	}
}

func TestRequestsThatRedisNeverSeesDoNotWait(t *testing.T) {
	t.Parallel()
	config := smallLimit()
	config.Rule.Plans, config.Plan = map[string][]policy.Limit{"free": {{Unlimited: true}}}, "free"
	got, err := Run(t.Context(), testenv.StartRedis(t).URL, config, testLog(t))
	if err != nil {
		t.Fatal(err)
	}
	if got.Admitted != 100 || got.Waited != 0 || got.StoreOps != 0 {
		t.Errorf("admitted %d, with %d waits and %d operations; want 100, 0 and 0", got.Admitted, got.Waited, got.StoreOps)
	}
}

func TestAFleetThatAdmitsTooMuchIsCaught(t *testing.T) {
	t.Parallel()
	audited, lax := smallLimit(), smallLimit()
	lax.Rule.Limits[0].Rate.Count = 13
	f, err := startFleet(t.Context(), testenv.StartRedis(t).URL, &lax, testLog(t))
	if err != nil {
		t.Fatal(err)
	}
	defer f.close()
	calls, err := sim.Calls(audited)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := f.score(t.Context(), audited, calls); err != nil || got.Excess != 3 {
		t.Errorf("got %+v, %v; want an excess of 3", got, err)
	}
}

func TestAnUnusableRedisIsAnError(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t).URL
	_, err := Run(t.Context(), strings.Replace(url, "//", "//nobody:hunter2@", 1), smallLimit(), testLog(t))
	if err == nil || !strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want the cause without the password", err)
	}
}

func TestARunEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config := smallLimit()
	config.Traffic.Duration, config.Progress = time.Hour, func(float64) { cancel() }
	if _, err := Run(ctx, testenv.StartRedis(t).URL, config, testLog(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
}
