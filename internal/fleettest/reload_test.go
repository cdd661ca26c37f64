package fleettest

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

func TestChangedLimitKeepsUseSoFar(t *testing.T) {
	t.Parallel()
	f := StartFleet(t, 3, QuotaConfig(t, 10), DialAddr(testenv.StartRedis(t).Addr))
	next := f.InTurn("api", Customer)
	Send(30, next).Want(t, 10)

	f.SetPolicy(ExactRule("api", Quota(100)))
	Send(3, next).Want(t, 3)
	WantLeft(t, 87, next)

	f.SetPolicy(ExactRule("api", Quota(50)))
	for i := range 30 {
		if d := next(i); d.Allowed || d.Limit != 50 || d.Remaining != 0 {
			t.Fatalf("after the cut: %+v", d)
		}
	}
}

func TestReloadingTheSameRulesRefillsNothing(t *testing.T) {
	t.Parallel()
	tiers := []string{"{rate: 1/day, burst: 100}", "{rate: 5000/hour, algorithm: sliding-window}"}
	rules := []string{ExactRule("api", tiers[0]+","+tiers[1]), ExactRule("other", "{rate: 5/s}")}
	config := ConfigOf(t, rules...)
	config.SyncInterval = time.Second
	f := StartFleet(t, 3, config, DialAddr(testenv.StartRedis(t).Addr))
	next := f.InTurn("api", Customer)
	Spend(t, 100, next)
	for i := range 20 {
		slices.Reverse(tiers)
		rules = []string{ExactRule("api", tiers[0]+","+tiers[1]), ExactRule("other", "{rate: 5/s}")}
		if i%4 < 2 {
			slices.Reverse(rules)
		}
		f.SetPolicy(rules...)
		Send(10, next).Want(t, 0)
	}
}

func TestOldAndNewPoliciesSideBySideStayWithinTheLarger(t *testing.T) {
	t.Parallel()
	const length = 3 * time.Second
	f := StartFleet(t, 4, ConfigOf(t, ExactRule("api", "{rate: 100/s}")), DialAddr(testenv.StartRedis(t).Addr))
	for _, m := range f.Nodes[:2] {
		Must(t, m.SetPolicy(PolicyOf(t, ExactRule("api", "{rate: 300/s}"))))
	}
	if f.Nodes[0].Status().PolicyHash == f.Nodes[3].Status().PolicyHash {
		t.Error("the two policies have one hash")
	}
	got := f.Flood(length, 250)
	got.WantBetween(t, 100*length.Seconds(), 300+got.Refill(300))
}
