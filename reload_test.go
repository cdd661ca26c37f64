package weir_test

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

func TestChangedLimitKeepsUseSoFar(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, quotaConfig(t, 10), dialAddr(testenv.StartRedis(t).Addr))
	next := f.inTurn("api", customer)
	send(30, next).want(t, 10)

	f.setPolicy(exactRule("api", quota(100)))
	send(3, next).want(t, 3)
	wantLeft(t, 87, next)

	f.setPolicy(exactRule("api", quota(50)))
	for i := range 30 {
		if d := next(i); d.Allowed || d.Limit != 50 || d.Remaining != 0 {
			t.Fatalf("after the cut: %+v", d)
		}
	}
}

func TestReloadingTheSameRulesRefillsNothing(t *testing.T) {
	t.Parallel()
	tiers := []string{"{rate: 1/day, burst: 100}", "{rate: 5000/hour, algorithm: sliding-window}"}
	rules := []string{exactRule("api", tiers[0]+","+tiers[1]), exactRule("other", "{rate: 5/s}")}
	config := configOf(t, rules...)
	config.SyncInterval = time.Second
	f := startFleet(t, 3, config, dialAddr(testenv.StartRedis(t).Addr))
	next := f.inTurn("api", customer)
	spend(t, 100, next)
	for i := range 20 {
		slices.Reverse(tiers)
		rules = []string{exactRule("api", tiers[0]+","+tiers[1]), exactRule("other", "{rate: 5/s}")}
		if i%4 < 2 {
			slices.Reverse(rules)
		}
		f.setPolicy(rules...)
		send(10, next).want(t, 0)
	}
}

func TestOldAndNewPoliciesSideBySideStayWithinTheLarger(t *testing.T) {
	t.Parallel()
	const length = 3 * time.Second
	f := startFleet(t, 4, configOf(t, exactRule("api", "{rate: 100/s}")), dialAddr(testenv.StartRedis(t).Addr))
	for _, m := range f.nodes[:2] {
		must(t, m.SetPolicy(policyOf(t, exactRule("api", "{rate: 300/s}"))))
	}
	if f.nodes[0].Status().PolicyHash == f.nodes[3].Status().PolicyHash {
		t.Error("the two policies have one hash")
	}
	got := f.flood(length, 250)
	got.wantBetween(t, 100*length.Seconds(), 300+got.refill(300))
}
