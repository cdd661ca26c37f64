package sim

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
)

// A run's heap is so small that the collector would otherwise never rest.
func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	m.Run()
}

// sized returns full if WEIR_TEST_FULL is set, as it is in CI, and otherwise quick. Both sizes
// of a test are held to the same bounds.
func sized[T any](quick, full T) T {
	if os.Getenv("WEIR_TEST_FULL") != "" {
		return full
	}
	return quick
}

func limitOf(t testing.TB, rate string, burst int64, algorithm policy.Algorithm) policy.Limit {
	t.Helper()
	parsed, err := policy.ParseRate(rate)
	if err != nil {
		t.Fatal(err)
	}
	return policy.Limit{Rate: parsed, Burst: burst, Algorithm: algorithm}
}

func ruleOf(tolerance policy.Tolerance, limits ...policy.Limit) policy.Rule {
	return policy.Rule{Limits: limits, Tolerance: &tolerance}
}

// bucket returns a rule with one token bucket, whose burst is its rate's count.
func bucket(t testing.TB, rate string, tolerance policy.Tolerance) policy.Rule {
	t.Helper()
	return ruleOf(tolerance, limitOf(t, rate, 0, policy.TokenBucket))
}

func faults(t testing.TB, texts ...string) []Fault {
	t.Helper()
	parsed := make([]Fault, len(texts))
	for i, text := range texts {
		var err error
		if parsed[i], err = ParseFault(text); err != nil {
			t.Fatal(err)
		}
	}
	return parsed
}

// steady returns n requests of cost 1, evenly spaced from an instant. They go to
// the given nodes in turn, or else to any.
func steady(from time.Duration, n int, gap time.Duration, nodes ...int) []Request {
	requests := make([]Request, n)
	for i := range requests {
		requests[i] = Request{At: from + time.Duration(i)*gap, Key: "k", Cost: 1}
		if len(nodes) > 0 {
			requests[i].Node = nodes[i%len(nodes)]
		}
	}
	return requests
}

func worldOf(t testing.TB, config Config) *world {
	t.Helper()
	config, err := config.complete()
	if err != nil {
		t.Fatal(err)
	}
	return newWorld(config)
}

// play runs a world, and holds it to the two guarantees.
func play(t testing.TB, w *world) *Result {
	t.Helper()
	r, err := w.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if r.Excess != 0 {
		t.Errorf("excess of %d tokens at %v", r.Excess, w.scorer.rules[0].deepestAt.Duration())
	}
	if r.LongestWait > w.config.patience() {
		t.Errorf("a request waited %v, past %v", r.LongestWait, w.config.patience())
	}
	return r
}

func simulate(t testing.TB, config Config) *Result {
	t.Helper()
	return play(t, worldOf(t, config))
}

// simulateHealthy also demands that nothing falls back.
func simulateHealthy(t testing.TB, config Config) *Result {
	t.Helper()
	r := simulate(t, config)
	t.Log(summary(r))
	if r.Fallbacks != 0 {
		t.Errorf("%d fallbacks with a healthy store", r.Fallbacks)
	}
	return r
}

// usedInRedis returns a key's use of its first tier.
func usedInRedis(t *testing.T, w *world, key string) int64 {
	t.Helper()
	tier, err := allocation.NewTier(w.config.Rule.Limits[0])
	if err != nil {
		t.Fatal(err)
	}
	read := allocation.Sync{Key: allocation.NewKeyID(w.config.Rule.Name, key), Tiers: []allocation.Tier{tier}, Passive: true, Look: true}
	return int64(w.redis.ledger.Apply(&allocation.Batch{Syncs: []allocation.Sync{read}}, w.redis.epoch+w.now).Results[0].States[0].Used)
}

func summary(r *Result) string {
	return fmt.Sprintf("error %+.3f%%, %.5f store ops a request, %.3f%% waited",
		100*r.Error, ratio(r.StoreOps, r.Requests), percent(r.Waited, r.Requests))
}

func ratio(part, whole int64) float64   { return float64(part) / float64(whole) }
func percent(part, whole int64) float64 { return 100 * ratio(part, whole) }

// measure logs a figure, and fails the test if it is out of bounds.
func measure[T int | int64 | float64](t testing.TB, name string, got, least, most T) {
	t.Helper()
	if err := within(name, got, least, most); err != nil {
		t.Error(err)
	} else {
		t.Logf("%s: %.7g", name, float64(got))
	}
}

// bound is measure without the log.
func bound(t testing.TB, name string, got, most float64) {
	t.Helper()
	if !(math.Abs(got) <= most) {
		t.Errorf("%s is %.4g: want at most %v", name, got, most)
	}
}

func parallel(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

func tolerances() []policy.Tolerance { return []policy.Tolerance{0, 0.05} }

func algorithms() []policy.Algorithm {
	return []policy.Algorithm{policy.TokenBucket, policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog, policy.LeakyBucket}
}
