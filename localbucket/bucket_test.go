package localbucket

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/localbucket/internal/lease"
	"github.com/weir/weir/policy"
)

func TestAQuietBucketFitsItsSizeClass(t *testing.T) {
	if size := unsafe.Sizeof(Bucket{}); size > 96 {
		t.Errorf("a Bucket takes %d bytes, want at most 96", size)
	}
}

// leased returns a plan whose key "k" has a lease of the given size, for ever.
func leased(t *testing.T, size tokens) *Plan {
	t.Helper()
	table := NewTable(1, &Fleet{Nodes: 1}, func() {})
	limits := []policy.Limit{{Rate: policy.Rate{Count: policy.MaxCount, Per: 24 * time.Hour}}}
	plan, err := table.NewSpace("r").NewPlan(limits, Settings{SyncInterval: allocation.Second})
	if err != nil {
		t.Fatal(err)
	}
	var turn Turn
	plan.Lock("k", 0, &turn)
	turn.startLeasing().Grant(&allocation.Result{Lease: size, Life: never / 2}, lease.Rhythm{}, 0)
	turn.Unlock()
	return plan
}

// Gates are armed, filled, expired and shut under the callers' feet, and every
// token must still be spent once and booked once.
func TestTheGateNeitherLosesNorInventsTokens(t *testing.T) {
	const callers, each = 8, 50_000
	for _, unit := range []tokens{1, maxGateTokens / 5, maxGateTokens + 1} {
		size := unit * callers * each
		plan := leased(t, size)
		var clock, admitted, passed atomic.Int64
		var running sync.WaitGroup
		for caller := range tokens(callers) {
			running.Go(func() {
				cost := unit * (1 + caller%3)
				for range each {
					var out Outcome
					now := micros(clock.Add(1) / 8)
					bucket := plan.Find("k")
					ok := bucket.Repeat(plan, cost, now, &out)
					if ok {
						passed.Add(1)
					}
					if (ok || plan.Decide(bucket, "k", cost, now, &out)) && out.Verdict == Admitted {
						admitted.Add(int64(cost))
					}
				}
			})
		}
		running.Wait()

		var turn Turn
		plan.Lock("k", micros(clock.Load()), &turn)
		if got, booked := tokens(admitted.Load()), size-turn.a.leasing.Left(0); got != booked || got > size || got <= size-3*unit {
			t.Errorf("unit %d: admitted %d and booked %d of a lease of %d", unit, got, booked, size)
		}
		turn.Unlock()
		if usedGate := passed.Load() > 0; usedGate != (unit <= maxGateTokens) {
			t.Errorf("unit %d: %d requests passed the gate", unit, passed.Load())
		}
	}
}

func TestAGateRepeatsAClosureUntilThatChanges(t *testing.T) {
	const ms = allocation.Millisecond
	table := NewTable(1, &Fleet{Nodes: 4}, func() {})
	limits := []policy.Limit{{Rate: policy.Rate{Count: 20, Per: time.Second}}}
	plan, err := table.NewSpace("r").NewPlan(limits, Settings{Mode: policy.Approximate, Tolerance: 1, SyncInterval: 200 * ms})
	if err != nil {
		t.Fatal(err)
	}
	notice := closure.Notice{Key: allocation.NewKeyID("r", "k"), Plan: plan.fingerprint, At: 1, Until: 5000 * ms}
	table.Closures().Publish(notice, true, 0)
	var out Outcome
	plan.Decide(nil, "k", 1, 10*ms, &out)
	b := plan.Find("k")
	if !b.Repeat(plan, 1, 200*ms, &out) || out.Verdict != Denied || out.RetryAfter < 4800*ms || out.RetryAfter > 4810*ms {
		t.Fatalf("the gate of a closed key gave %+v", out)
	}
	notice.At, notice.Until = 2, 0
	table.Closures().Publish(notice, true, 200*ms)
	if b.Repeat(plan, 1, 200*ms, &out) || !plan.Decide(b, "k", 1, 200*ms, &out) || out.Verdict != Admitted {
		t.Errorf("once it was opened, the key got %+v", out)
	}
}

func TestCadenceDoubtsOneShortGapAndFollowsAFlood(t *testing.T) {
	c := unheard.after(0)
	if c.gap() < 1e9 {
		t.Errorf("a key's first request gives a gap of %g µs", c.gap())
	}
	for _, step := range []struct {
		gap         micros
		requests    int
		least, most float64
	}{{1e6, 10, 0.8e6, 1.3e6}, {100e3, 1, 250e3, 400e3}, {1000, 1, 3000, 4000}, {1000, 4, 800, 1300}, {0, 10, 1, 2}, {never / 2, 10, 1e17, 1e19}} {
		for range step.requests {
			c = c.after(step.gap)
		}
		if got := c.gap(); got < step.least || got > step.most {
			t.Errorf("after %d gaps of %d µs the usual one is %g, want %g to %g", step.requests, step.gap, got, step.least, step.most)
		}
	}
}
