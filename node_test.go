package weir_test

import (
	"fmt"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/weir/weir/internal/fleettest"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func TestMain(m *testing.M) { fleettest.Main(m) }

func TestNodesFindEachOtherThroughRedisAndSeeJoinsAndLeaves(t *testing.T) {
	t.Parallel()
	f := fleettest.StartFleet(t, 3, fleettest.ConfigOf(t, fleettest.ExactRule("api", "{rate: 10/s}")), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	newcomer := f.Join().Status().Name
	f.Settle()
	if peers := f.Nodes[0].Status().Peers; !slices.Contains(peers, newcomer) {
		t.Errorf("the peers are %q, want %q among them", peers, newcomer)
	}
	f.Leave()
	f.Settle()
	testenv.Eventually(t, "each node to have a third of the tolerance", func() bool {
		return f.All(func(s node.Status) bool { return math.Abs(s.Fraction-1.0/3) < 0.01 })
	})
}

func TestFleetsWithDifferentPrefixesShareNothing(t *testing.T) {
	t.Parallel()
	dial := fleettest.DialAddr(testenv.StartRedis(t).Addr)
	for _, prefix := range []string{"blue", "green"} {
		config := fleettest.QuotaConfig(t, 5)
		config.Prefix = prefix
		fleettest.Send(20, fleettest.StartFleet(t, 2, config, dial).InTurn("api", fleettest.Customer)).Want(t, 5)
	}
}

func TestSmallLimitIsExactAcrossTheFleet(t *testing.T) {
	t.Parallel()
	f := fleettest.StartFleet(t, 5, fleettest.ConfigOf(t, "{name: api, limits: [{rate: 10/min}]}"), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	next := f.InTurn("api", fleettest.Customer)
	got := fleettest.Together(100, func(i int) fleettest.Tally { return fleettest.Send(1, func(int) node.Decision { return next(i) }) })
	got.WantBetween(t, 10, 10+got.Refill(10.0/60))
	if got.Fallbacks > 0 {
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
			got := fleettest.StartFleet(t, 4, fleettest.ConfigOf(t, rule), fleettest.DialAddr(server.Addr)).Offer(length, c.rates...)
			got.WantBetween(t, 0.85*(rate+rate*length.Seconds()), (1+c.tolerance)*(rate+got.Refill(rate)))

			var calls int
			_, err := fmt.Sscanf(server.Client().InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "calls=%d", &calls)
			fleettest.Must(t, err)
			if calls > got.Offered/4 || got.Fallbacks > 0 {
				t.Errorf("%v and %d calls to Redis; want no fallback, and most decisions local", got, calls)
			}
		})
	}
}

func TestCloseReportsSpendingAndReturnsLeases(t *testing.T) {
	t.Parallel()
	f := fleettest.StartFleet(t, 2, fleettest.QuotaConfig(t, 1000), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	leaver, stayer := f.Nodes[0].MustRule("api"), f.Nodes[1].MustRule("api")
	f.Offer(time.Second, 300).Want(t, 300)
	if d := stayer.AllowN(t.Context(), fleettest.Customer, 700); d.Allowed {
		t.Fatal("all that is left was free, so the first node had no lease")
	}
	f.Leave()
	if d := f.Observer().MustRule("api").AllowN(t.Context(), fleettest.Customer, 700); !d.Allowed || d.Fallback || d.Remaining != 0 {
		t.Errorf("the last 700 tokens: %+v", d)
	}
	if d := leaver.Allow(t.Context(), fleettest.Customer); !d.Fallback {
		t.Errorf("after Close: %+v, want a fallback", d)
	}
}

func TestMonthlyQuotaIsExactThroughARollingRestart(t *testing.T) {
	t.Parallel()
	f := fleettest.StartFleet(t, 3, fleettest.QuotaConfig(t, 2000), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	for range 3 {
		fleettest.Spend(t, 500, f.InTurn("api", fleettest.Customer))
		f.Leave()
		f.Join()
	}
	fleettest.WantLeft(t, 500, f.InTurn("api", fleettest.Customer))
	f.Observer().AwaitUsed(fleettest.Customer, 2000)
}

func TestResetReachesEveryNodeWithinTwoSeconds(t *testing.T) {
	t.Parallel()
	f := fleettest.StartFleet(t, 4, fleettest.ConfigOf(t, fleettest.ExactRule("api", fleettest.Quota(20))), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	next := f.InTurn("api", fleettest.Customer)
	fleettest.Send(40, next).Want(t, 20) // and now each node remembers a denial
	fleettest.Must(t, f.Nodes[0].MustRule("api").Reset(t.Context(), fleettest.Customer))
	deadline := time.Now().Add(2 * time.Second)
	for i := range f.Nodes {
		testenv.Eventually(t, "the node to admit again", func() bool {
			late, d := time.Now().After(deadline), next(i)
			if !d.Allowed && (late || i == 0) {
				t.Fatalf("node %d still denies: %+v", i, d)
			}
			return d.Allowed
		})
	}
	fleettest.WantLeft(t, 20-len(f.Nodes), next)
}

func TestDenialByOneRuleChargesNoOther(t *testing.T) {
	t.Parallel()
	config := fleettest.ConfigOf(t, fleettest.ExactRule("group", fleettest.Quota(10)), fleettest.ExactRule("route", fleettest.Quota(3)), fleettest.ExactRule("sibling", fleettest.Quota(100)))
	config.SyncInterval = time.Second
	f := fleettest.StartFleet(t, 3, config, fleettest.DialAddr(testenv.StartRedis(t).Addr))
	call := func(route string) fleettest.Request {
		return func(i int) node.Decision {
			m := f.Nodes[i%len(f.Nodes)]
			return m.AllowAll(t.Context(), m.MustRule("group").Check(fleettest.Customer, 1), m.MustRule(route).Check(fleettest.Customer, 1))
		}
	}
	fleettest.Send(5, call("route")).Want(t, 3)
	fleettest.WantLeft(t, 7, call("sibling"))
	fleettest.WantLeft(t, 93, f.InTurn("sibling", fleettest.Customer))
}

func TestDebtFromOneNodeIsWaitedOutByAll(t *testing.T) {
	t.Parallel()
	const rate = 200
	f := fleettest.StartFleet(t, 3, fleettest.ConfigOf(t, fleettest.ExactRule("api", "{rate: 200/s, burst: 1000}")), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	rules, began := f.Rules("api"), time.Now()
	rules[0].Reserve(t.Context(), fleettest.Customer, 1000).Settle(1500)
	usage, err := rules[0].Usage(t.Context(), fleettest.Customer)
	fleettest.Must(t, err)
	if used := float64(usage[0].Used); used > 1500 || used < 1500-rate*time.Since(began).Seconds() {
		t.Errorf("after %v the key has used %v, want 1500 less the refill", time.Since(began), used)
	}
	owed := int64(500)
	for _, cost := range []int64{1, 100} {
		owed += cost
		due := time.Duration(owed) * time.Second / rate
		fleettest.Within(t, due-time.Since(began), "the debt to be paid", func() bool {
			return slices.ContainsFunc(rules[1:], func(r *node.Rule) bool { return r.AllowN(t.Context(), fleettest.Customer, cost).Allowed })
		})
		if took := time.Since(began); took < due {
			t.Errorf("a cost of %d fitted after %v, want %v", cost, took, due)
		}
	}
}

func TestAbandonedReservationStaysChargedOnceAndIsForgotten(t *testing.T) {
	t.Parallel()
	f := fleettest.StartFleet(t, 2, fleettest.QuotaConfig(t, 10_000), fleettest.DialAddr(testenv.StartRedis(t).Addr))
	reservation := weak.Make(f.Nodes[0].MustRule("api").Reserve(t.Context(), fleettest.Customer, 4000))
	testenv.Eventually(t, "the reservation to be collected", func() bool {
		runtime.GC()
		return reservation.Value() == nil
	})
	f.Leave()
	if d := f.Nodes[0].MustRule("api").AllowN(t.Context(), fleettest.Customer, 6000); !d.Allowed || d.Remaining != 0 {
		t.Errorf("the last 6000 tokens: %+v", d)
	}
}

func TestClientKeysReachNeitherRedisNorTheLog(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-0123456789"
	server := testenv.StartRedis(t)
	f := fleettest.StartFleet(t, 2, fleettest.QuotaConfig(t, 10), fleettest.DialAddr(server.Addr))
	admin := server.Client()
	for _, setting := range [][2]string{{"slowlog-max-len", "10000"}, {"slowlog-log-slower-than", "0"}, {"rdbcompression", "no"}} {
		fleettest.Must(t, admin.ConfigSet(t.Context(), setting[0], setting[1]).Err())
	}
	for _, key := range []string{secret, strings.Repeat(secret, 100)} {
		fleettest.Send(20, f.InTurn("api", key)).Want(t, 10)
	}
	commands, err := admin.SlowLogGet(t.Context(), -1).Result()
	fleettest.Must(t, err)
	seen, names := fmt.Sprint(commands), admin.Keys(t.Context(), "*").Val()
	record := regexp.MustCompile(`}:[\w-]{22}$`)
	records := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !record.MatchString(name) })
	if len(records) != 2 || !strings.Contains(seen, "evalsha") {
		t.Fatalf("Redis has %q, want two records, and the commands that wrote them", names)
	}
	for _, name := range names {
		seen += name + admin.Dump(t.Context(), name).Val()
	}
	server.Kill()
	fleettest.Send(20, f.InTurn("api", secret))
	f.AwaitMode(node.ModeDegraded)
	for _, m := range f.Nodes {
		seen += m.Logged() + m.Status().StoreError
	}
	if strings.Contains(seen, secret) {
		t.Error("the client's key left the process")
	}
}
