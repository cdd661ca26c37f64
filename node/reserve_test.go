package node_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/node"
)

func TestParallelReservationsShareTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 1000/month}]")
		all := make([]*node.Reservation, 5)
		var callers sync.WaitGroup
		for i := range all {
			callers.Go(func() { all[i] = r.Reserve(t.Context(), "k", 400) })
		}
		callers.Wait()
		equal(t, "left before settling", remaining(t, r, "k"), 200)
		for _, reservation := range all {
			reservation.Settle(150)
		}
		equal(t, "left after", remaining(t, r, "k"), 700)
	})
}

func TestSettlingTwiceChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 10000/month, algorithm: fixed-window}]")
		reservation := r.Reserve(t.Context(), "k", 1000)
		time.Sleep(30 * time.Second)
		equal(t, "left during the stream", remaining(t, r, "k"), 9000)
		reservation.Settle(2500)
		reservation.Settle(2500)
		reservation.Cancel()
		equal(t, "left after", remaining(t, r, "k"), 7500)

		r.Reserve(t.Context(), "k", 0).Settle(500)
		r.Reserve(t.Context(), "k", 20000).Settle(1)
		(&node.Reservation{Decision: node.Decision{Allowed: true}}).Settle(1)
		equal(t, "left after an estimate of zero, and a denial", remaining(t, r, "k"), 7000)
	})
}

func TestARefundGoesToTheWindowThatWasCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sleepUntil(t, "2028-01-01T23:59:59Z")
		_, r := lone(t, "limits: [{rate: 1000/day, algorithm: fixed-window}]")
		yesterday := r.Reserve(t.Context(), "k", 800)
		time.Sleep(2 * time.Second)
		today := r.Reserve(t.Context(), "k", 600)
		time.Sleep(4 * time.Second)
		yesterday.Cancel()
		equal(t, "left", remaining(t, r, "k"), 400)
		today.Cancel()
		equal(t, "left with both cancelled", remaining(t, r, "k"), 1000)
	})
}

func TestDebtIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, "limits: [{rate: 100/s, burst: 1000}]")
		r.Reserve(t.Context(), "k", 1000).Settle(1500)
		usage, err := r.Usage(t.Context(), "k")
		if err != nil || usage[0].Used != 1500 || usage[0].Remaining != 0 {
			t.Fatalf("usage = %+v, %v; want 1500 used", usage, err)
		}
		began := time.Now()
		for !r.AllowN(t.Context(), "k", 100).Allowed {
			time.Sleep(time.Millisecond)
		}
		equal(t, "time to fit 100", time.Since(began), 6*time.Second)
	})
}

func TestSeveralRulesAreAllOrNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, `
rules:
  - {name: group, limits: [{rate: 10/month}]}
  - {name: route, limits: [{rate: 3/month}]}
  - {name: watch, limits: [{rate: 1/month}], on_breach: shadow}
`)})
		group, route, watch := ruleOf(t, n, "group"), ruleOf(t, n, "route"), ruleOf(t, n, "watch")
		for i := range 5 {
			all := n.ReserveAll(t.Context(), group.Check("k", 1), route.Check("k", 1), watch.Check("k", 1))
			equal(t, "allowed", all.Decision().Allowed, i < 3)
			if i >= 3 {
				equal(t, "binding rule", all.Decision().Rule, "route")
				equal(t, "the other's reason", all[0].Decision.Reason, node.ReasonOtherRule)
				all.Cancel()
			}
		}
		equal(t, "the same key twice, past its limit", n.AllowAll(t.Context(), group.Check("k", 4), group.Check("k", 4)).Allowed, false)
		equal(t, "with a cost that can never fit", n.AllowAll(t.Context(), group.Check("k", 1), route.Check("j", 4)).Reason, node.ReasonCostTooLarge)
		equal(t, "on a sibling route", admitted(t, group, "k", 10), 7)
		equal(t, "no checks", n.AllowAll(t.Context()).Allowed, true)
	})
}

func TestOpposedOrdersOfChecksNeitherDeadlockNorLeak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 300/month, algorithm: fixed-window}], tolerance: 0")
		admitted(t, r, "b", 100)
		var callers sync.WaitGroup
		for _, keys := range [][2]string{{"a", "b"}, {"b", "a"}, {"a", "b"}, {"b", "a"}} {
			callers.Go(func() {
				for range 200 {
					n.AllowAll(t.Context(), r.Check(keys[0], 1), r.Check(keys[1], 1))
					time.Sleep(time.Millisecond)
				}
			})
		}
		callers.Wait()
		equal(t, "left of a", remaining(t, r, "a"), 100)
		equal(t, "left of b", remaining(t, r, "b"), 0)
	})
}

func TestOddSetsOfChecks(t *testing.T) {
	virtual(t, "one key under two plans is refused", func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 100/hour}], plans: {strict: [{rate: 2/hour}]}")
		equal(t, "reason", n.AllowAll(t.Context(), r.Check("k", 1), r.Plan("strict").Check("k", 1)).Reason, node.ReasonInvalidLimits)
		equal(t, "left", remaining(t, r, "k"), 100)
	})
	virtual(t, "shadows deny nothing when the context has ended", func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 2/hour}], on_breach: shadow")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		equal(t, "allowed", n.AllowAll(ctx, r.Check("a", 1), r.Check("b", 1)).Allowed, true)
	})
	virtual(t, "a hold is good in a window's last microsecond", func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 5/min, algorithm: fixed-window}]")
		time.Sleep(time.Minute - time.Nanosecond)
		equal(t, "allowed", n.AllowAll(t.Context(), r.Check("a", 1), r.Check("b", 1)).Allowed, true)
	})
}
