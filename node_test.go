package weir_test

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func TestNodesFindEachOtherThroughRedisAndSeeJoinsAndLeaves(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, configOf(t, exactRule("api", "{rate: 10/s}")), dialAddr(testenv.StartRedis(t).Addr))
	newcomer := f.join().Status().Name
	f.settle()
	if peers := f.nodes[0].Status().Peers; !slices.Contains(peers, newcomer) {
		t.Errorf("the peers are %q, want %q among them", peers, newcomer)
	}
	f.leave()
	f.settle()
	testenv.Eventually(t, "each node to have a third of the tolerance", func() bool {
		return f.all(func(s node.Status) bool { return math.Abs(s.Fraction-1.0/3) < 0.01 })
	})
}

func TestFleetsWithDifferentPrefixesShareNothing(t *testing.T) {
	t.Parallel()
	dial := dialAddr(testenv.StartRedis(t).Addr)
	for _, prefix := range []string{"blue", "green"} {
		config := quotaConfig(t, 5)
		config.Prefix = prefix
		send(20, startFleet(t, 2, config, dial).inTurn("api", customer)).want(t, 5)
	}
}

func TestSmallLimitIsExactAcrossTheFleet(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 5, configOf(t, "{name: api, limits: [{rate: 10/min}]}"), dialAddr(testenv.StartRedis(t).Addr))
	next := f.inTurn("api", customer)
	got := together(100, func(i int) tally { return send(1, func(int) node.Decision { return next(i) }) })
	got.wantBetween(t, 10, 10+got.refill(10.0/60))
	if got.fallbacks > 0 {
		t.Errorf("%v; want no fallback", got)
	}
}

func TestOverloadedFleetAdmitsTheLimitWithFewCallsToRedis(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tolerance float64
		rates     []int
	}{
		"even, no tolerance": {0, []int{375, 375, 375, 375}},
		"skewed":             {0.05, []int{1350, 50, 50, 50}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const rate, length = 500, 4 * time.Second
			server := testenv.StartRedis(t)
			rule := fmt.Sprintf("{name: api, limits: [{rate: %d/s}], tolerance: %g%%}", rate, 100*c.tolerance)
			got := startFleet(t, 4, configOf(t, rule), dialAddr(server.Addr)).offer(length, c.rates...)
			got.wantBetween(t, 0.85*(rate+rate*length.Seconds()), (1+c.tolerance)*(rate+got.refill(rate)))

			var calls int
			_, err := fmt.Sscanf(server.Client().InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%d", &calls)
			must(t, err)
			if calls > got.offered/4 || got.fallbacks > 0 {
				t.Errorf("%v and %d calls to Redis; want no fallback, and most decisions local", got, calls)
			}
		})
	}
}

func TestCloseReportsSpendingAndReturnsLeases(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2, quotaConfig(t, 1000), dialAddr(testenv.StartRedis(t).Addr))
	leaver, stayer := f.nodes[0].rule("api"), f.nodes[1].rule("api")
	f.offer(time.Second, 300).want(t, 300)
	if d := stayer.AllowN(t.Context(), customer, 700); d.Allowed {
		t.Fatal("all that is left was free, so the first node had no lease")
	}
	f.leave()
	if d := f.observer().rule("api").AllowN(t.Context(), customer, 700); !d.Allowed || d.Fallback || d.Remaining != 0 {
		t.Errorf("the last 700 tokens: %+v", d)
	}
	if d := leaver.Allow(t.Context(), customer); !d.Fallback {
		t.Errorf("after Close: %+v, want a fallback", d)
	}
}

func TestMonthlyQuotaIsExactThroughARollingRestart(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, quotaConfig(t, 2000), dialAddr(testenv.StartRedis(t).Addr))
	for range 3 {
		spend(t, 500, f.inTurn("api", customer))
		f.leave()
		f.join()
	}
	wantLeft(t, 500, f.inTurn("api", customer))
	f.observer().awaitUsed(customer, 2000)
}

func TestResetReachesEveryNodeWithinTwoSeconds(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4, configOf(t, exactRule("api", quota(20))), dialAddr(testenv.StartRedis(t).Addr))
	next := f.inTurn("api", customer)
	send(40, next).want(t, 20) // and now each node remembers a denial
	must(t, f.nodes[0].rule("api").Reset(t.Context(), customer))
	deadline := time.Now().Add(2 * time.Second)
	for i := range f.nodes {
		testenv.Eventually(t, "the node to admit again", func() bool {
			late, d := time.Now().After(deadline), next(i)
			if !d.Allowed && (late || i == 0) {
				t.Fatalf("node %d still denies: %+v", i, d)
			}
			return d.Allowed
		})
	}
	wantLeft(t, 20-len(f.nodes), next)
}

func TestDenialByOneRuleChargesNoOther(t *testing.T) {
	t.Parallel()
	config := configOf(t, exactRule("group", quota(10)), exactRule("route", quota(3)), exactRule("sibling", quota(100)))
	config.SyncInterval = time.Second
	f := startFleet(t, 3, config, dialAddr(testenv.StartRedis(t).Addr))
	call := func(route string) request {
		return func(i int) node.Decision {
			m := f.nodes[i%len(f.nodes)]
			return m.AllowAll(t.Context(), m.rule("group").Check(customer, 1), m.rule(route).Check(customer, 1))
		}
	}
	send(5, call("route")).want(t, 3)
	wantLeft(t, 7, call("sibling"))
	wantLeft(t, 93, f.inTurn("sibling", customer))
}

func TestDebtFromOneNodeIsWaitedOutByAll(t *testing.T) {
	t.Parallel()
	const rate = 200
	f := startFleet(t, 3, configOf(t, exactRule("api", "{rate: 200/s, burst: 1000}")), dialAddr(testenv.StartRedis(t).Addr))
	rules, began := f.rules("api"), time.Now()
	rules[0].Reserve(t.Context(), customer, 1000).Settle(1500)
	usage, err := rules[0].Usage(t.Context(), customer)
	must(t, err)
	if used := float64(usage[0].Used); used > 1500 || used < 1500-rate*time.Since(began).Seconds() {
		t.Errorf("after %v the key has used %v, want 1500 less the refill", time.Since(began), used)
	}
	owed := int64(500)
	for _, cost := range []int64{1, 100} {
		owed += cost
		due := time.Duration(owed) * time.Second / rate
		within(t, due-time.Since(began), "the debt to be paid", func() bool {
			return slices.ContainsFunc(rules[1:], func(r *node.Rule) bool { return r.AllowN(t.Context(), customer, cost).Allowed })
		})
		if took := time.Since(began); took < due {
			t.Errorf("a cost of %d fitted after %v, want %v", cost, took, due)
		}
	}
}

func TestAbandonedReservationStaysChargedOnceAndIsForgotten(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2, quotaConfig(t, 10_000), dialAddr(testenv.StartRedis(t).Addr))
	reservation := weak.Make(f.nodes[0].rule("api").Reserve(t.Context(), customer, 4000))
	testenv.Eventually(t, "the reservation to be collected", func() bool {
		runtime.GC()
		return reservation.Value() == nil
	})
	f.leave()
	if d := f.nodes[0].rule("api").AllowN(t.Context(), customer, 6000); !d.Allowed || d.Remaining != 0 {
		t.Errorf("the last 6000 tokens: %+v", d)
	}
}

func TestClientKeysReachNeitherRedisNorTheLog(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-0123456789"
	server := testenv.StartRedis(t)
	f := startFleet(t, 2, quotaConfig(t, 10), dialAddr(server.Addr))
	admin := server.Client()
	for _, setting := range [][2]string{{"slowlog-max-len", "10000"}, {"slowlog-log-slower-than", "0"}, {"rdbcompression", "no"}} {
		must(t, admin.ConfigSet(t.Context(), setting[0], setting[1]).Err())
	}
	for _, key := range []string{secret, strings.Repeat(secret, 100)} {
		send(20, f.inTurn("api", key)).want(t, 10)
	}
	commands, err := admin.SlowLogGet(t.Context(), -1).Result()
	must(t, err)
	seen, names := fmt.Sprint(commands), admin.Keys(t.Context(), "*").Val()
	if len(names) != 3 || !strings.Contains(seen, "evalsha") {
		t.Fatalf("Redis has %q, want two records and the fleet, and the commands that wrote them", names)
	}
	for _, name := range names {
		seen += name + admin.Dump(t.Context(), name).Val()
	}
	server.Kill()
	send(20, f.inTurn("api", secret))
	f.awaitMode(node.ModeDegraded)
	for _, m := range f.nodes {
		seen += m.logged() + m.Status().StoreError
	}
	if strings.Contains(seen, secret) {
		t.Error("the client's key left the process")
	}
}
