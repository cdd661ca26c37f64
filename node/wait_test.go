package node_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

type ending struct {
	reason node.Reason
	after  time.Duration
}

// lineUp starts the waits one after another at one instant, and returns how each ended.
func lineUp(waits ...func() node.Decision) []ending {
	began, endings := time.Now(), make([]ending, len(waits))
	var callers sync.WaitGroup
	for i, wait := range waits {
		callers.Go(func() { endings[i] = ending{wait().Reason, time.Since(began)} })
		synctest.Wait()
	}
	callers.Wait()
	return endings
}

func wantEndings(t *testing.T, got []ending, want ...ending) {
	t.Helper()
	for i := range want {
		equal(t, fmt.Sprint("request ", i), got[i], want[i])
	}
}

func TestWaitServesInOrderWithinItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1/s, burst: 2}], queue: {wait: 3500ms, depth: 4}")
		costing := func(cost int64) func() node.Decision {
			return func() node.Decision { return r.WaitN(t.Context(), "k", cost) }
		}
		wantEndings(t, lineUp(costing(2), costing(2), costing(1), costing(1), costing(1), costing(1)),
			ending{node.ReasonWithinLimit, 0},
			ending{node.ReasonWithinLimit, 2 * time.Second}, // not overtaken by the cheaper ones
			ending{node.ReasonWithinLimit, 3 * time.Second},
			ending{node.ReasonOverLimit, 3 * time.Second}, // as soon as that is known
			ending{node.ReasonOverLimit, 3 * time.Second},
			ending{node.ReasonQueueFull, 0},
		)
	})
}

func TestACancelledWaitCostsNothing(t *testing.T) {
	for _, algorithm := range []string{"token-bucket, burst: 1", "leaky-bucket, burst: 5"} {
		virtual(t, algorithm, func(t *testing.T) {
			_, r := lone(t, "limits: [{rate: 1/s, algorithm: "+algorithm+"}]")
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(300*time.Millisecond, cancel)
			patient := func() node.Decision { return r.Wait(t.Context(), "k") }
			wantEndings(t, lineUp(patient, func() node.Decision { return r.Wait(ctx, "k") }),
				ending{node.ReasonWithinLimit, 0}, ending{node.ReasonCanceled, 300 * time.Millisecond})
			wantEndings(t, lineUp(patient), ending{node.ReasonWithinLimit, 700 * time.Millisecond})
		})
	}
}

func TestALeakyBucketReleasesEvenly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, `
rules:
  - {name: leak, limits: [{rate: 10/s, burst: 4, algorithm: leaky-bucket}]}
  - {name: roomy, limits: [{rate: 1000/s}]}
`)})
		leak, roomy := ruleOf(t, n, "leak"), ruleOf(t, n, "roomy")
		for i := range 4 {
			equal(t, "delay", leak.Allow(t.Context(), "a").Delay, time.Duration(i)*100*time.Millisecond)
		}
		both := func() node.Decision {
			return n.WaitAll(t.Context(), leak.Check("b", 1), roomy.Check("b", 1)).Decision()
		}
		wantEndings(t, lineUp(both, both, both, both, both),
			ending{node.ReasonWithinLimit, 0},
			ending{node.ReasonWithinLimit, 100 * time.Millisecond},
			ending{node.ReasonWithinLimit, 200 * time.Millisecond},
			ending{node.ReasonWithinLimit, 300 * time.Millisecond},
			ending{node.ReasonOverLimit, 0},
		)
	})
}

func TestALeakyBucketDeniesAtOnceWhatItWouldReleaseTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1/s, burst: 10, algorithm: leaky-bucket}], queue: {wait: 2500ms}")
		soon, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		patient := func() node.Decision { return r.Wait(t.Context(), "k") }
		wantEndings(t, lineUp(patient, patient, func() node.Decision { return r.Wait(soon, "k") }, patient, patient),
			ending{node.ReasonWithinLimit, 0},
			ending{node.ReasonWithinLimit, time.Second},
			ending{node.ReasonOverLimit, 0},                 // past its context's deadline
			ending{node.ReasonWithinLimit, 2 * time.Second}, // so that one took no place
			ending{node.ReasonOverLimit, 0},                 // past queue.wait
		)
	})
}

func TestWaitAllQueuesOnlyForRulesThatDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, `
rules:
  - {name: slow, limits: [{rate: 1/s}], on_breach: delay}
  - {name: hard, limits: [{rate: 2/min}]}
`)})
		slow, hard := ruleOf(t, n, "slow"), ruleOf(t, n, "hard")
		both := func() node.Decision { return n.WaitAll(t.Context(), slow.Check("k", 1), hard.Check("k", 1)).Decision() }
		wantEndings(t, lineUp(both, both), ending{node.ReasonWithinLimit, 0}, ending{node.ReasonWithinLimit, time.Second})
		wantEndings(t, lineUp(both), ending{node.ReasonOverLimit, 0})
	})
}

func TestCloseEndsWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 1/s}]")
		wait := func() node.Decision { return r.Wait(t.Context(), "k") }
		closing := func() node.Decision { equal(t, "Close", n.Close(), nil); return node.Decision{} }
		for _, e := range lineUp(wait, wait, wait, closing)[1:3] {
			equal(t, "time waited", e.after, 0)
		}
		equal(t, "mode", n.Status().Mode, node.ModeClosed)
	})
}

func TestWaitGivesUpAtOnceOnADeadlineItCannotMeet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1/4s}]")
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		wait := func() node.Decision { return r.Wait(ctx, "k") }
		wantEndings(t, lineUp(wait, wait), ending{node.ReasonWithinLimit, 0}, ending{node.ReasonOverLimit, 0})
	})
}

// Waiters that are denied in one round trip all have the same time to retry,
// which has passed when the second reaches the front.
func TestWaitersThatWereDeniedTogetherAreServedTogether(t *testing.T) {
	n := start(t, node.Config{
		Redis: testenv.StartRedis(t).Client(), MaxWait: 10 * time.Second,
		Policy: parse(t, "rules: [{name: r, limits: [{rate: 100/2s, algorithm: sliding-log}], tolerance: 0, queue: {wait: 4s}}]"),
	})
	r := ruleOf(t, n, "r")
	r.AllowN(t.Context(), "k", 100)
	time.Sleep(1100 * time.Millisecond) // for the node to stop trusting that answer
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() { equal(t, "reason", r.Wait(t.Context(), "k").Reason, node.ReasonWithinLimit) })
	}
	callers.Wait()
}
