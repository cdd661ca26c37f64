package fleettest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func TestEachRuleFollowsItsOnOutage(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f := StartFleet(t, 3, ConfigOf(t,
		ExactRule("share", Quota(30), "on_outage: share"),
		ExactRule("open", Quota(30), "on_outage: open"),
		ExactRule("closed", Quota(30), "on_outage: closed"),
	), DialAddr(server.Addr))
	server.Kill()
	f.AwaitMode(node.ModeDegraded)
	for rule, want := range map[string][2]float64{"share": {30, 33}, "open": {90, 90}, "closed": {0, 0}} {
		got := Send(90, f.InTurn(rule, Customer))
		if got.WantBetween(t, want[0], want[1]); got.Fallbacks != got.Offered {
			t.Errorf("%s: %v; want only fallbacks", rule, got)
		}
	}
	if d := f.InTurn("closed", Customer)(0); d.Reason != node.ReasonUnavailable {
		t.Errorf("failing closed: %+v", d)
	}
	if err := f.Nodes[0].MustRule("share").Reset(t.Context(), Customer); !errors.Is(err, node.ErrUnavailable) {
		t.Errorf("Reset returned %v", err)
	}
}

func TestZeroLimitBlocksWithRedisUpOrDown(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f := StartFleet(t, 3, ConfigOf(t,
		ExactRule("share", "{rate: 0/s}"), ExactRule("open", "{rate: 0/s}", "on_outage: open"),
	), DialAddr(server.Addr))
	for _, mode := range []node.Mode{node.ModeConnected, node.ModeDegraded} {
		f.AwaitMode(mode)
		Send(100, f.InTurn("share", Customer)).Want(t, 0)
		Send(100, f.InTurn("open", Customer)).Want(t, 0)
		server.Kill()
	}
}

func TestNodesStartWithRedisDownAndJoinItLater(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	f := &Fleet{t: t, config: ConfigOf(t, ExactRule("api", Quota(60), "on_outage: share")), dial: DialAddr(server.Addr)}
	f.config.ExpectedNodes, f.config.MaxWait, f.config.Gossip = 3, time.Second, nil
	for range 3 {
		m := f.Join()
		Within(t, time.Second, "a first admission", func() bool { return m.MustRule("api").Allow(t.Context(), "first").Allowed })
	}
	next := f.InTurn("api", Customer)
	Send(30, next).WantBetween(t, 30, 30)
	Send(90, f.InTurn("api", "greedy")).WantBetween(t, 60, 63)
	f.AwaitMode(node.ModeDegraded)

	server.Restart()
	Within(t, 2*time.Second, "the nodes to sync", f.InMode(node.ModeConnected))
	f.Settle()
	f.Nodes[0].AwaitUsed(Customer, 30)
	WantLeft(t, 30, next)
}

// failedSyncs reads the node's count of them, whatever the cause.
func (m *Member) failedSyncs() (sum float64) {
	m.t.Helper()
	registry := prometheus.NewRegistry()
	Must(m.t, registry.Register(m.Collector()))
	families, err := registry.Gather()
	Must(m.t, err)
	for _, family := range families {
		if family.GetName() == "weir_sync_errors_total" {
			for _, series := range family.GetMetric() {
				sum += series.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func TestSilentRedisDelaysOnlyTheFirstRequests(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	config := ConfigOf(t, ExactRule("api", "{rate: 100/s}"))
	config.MaxWait, config.Gossip = 100*time.Millisecond, nil
	f := StartFleet(t, 1, config, DialAddr(proxy.Addr))
	m, api := f.Nodes[0], f.Nodes[0].MustRule("api")

	proxy.Swallow()
	// The client's own timeout is 5 s, which is more than the slack.
	if got := Send(1, f.InTurn("api", Customer)); got.Fallbacks != 1 || got.Elapsed > config.MaxWait+Slack {
		t.Errorf("%v; want a fallback after %v", got, config.MaxWait)
	}
	m.AwaitCause("timeout")

	// A request that began to wait would find its context ended, and not fall back.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	keys, began, before := NumberedKeys(100), time.Now(), m.failedSyncs()
	got := Pace(3*time.Second, 1000, func(i int) node.Decision { return api.Allow(ended, keys[i%len(keys)]) })
	if got.Fallbacks != got.Offered {
		t.Errorf("%v; want only fallbacks", got)
	}
	if probes := m.failedSyncs() - before; probes < 1 || probes > time.Since(began).Seconds()+2 {
		t.Errorf("%v probes in %v, want one a second", probes, time.Since(began))
	}

	proxy.Heal()
	Within(t, 2*time.Second, "decisions to rest on Redis again", func() bool { return !api.Allow(t.Context(), Customer).Fallback })
	testenv.Eventually(t, "the log to say so", func() bool { return strings.Contains(m.Logged(), "Redis is back") })
}

func TestOutageDoesNotMultiplyTheLimit(t *testing.T) {
	t.Parallel()
	const rate, length = 100, 5 * time.Second
	server := testenv.StartRedis(t)
	f := StartFleet(t, 5, ConfigOf(t, ExactRule("api", "{rate: 100/s}")), DialAddr(server.Addr))
	server.Kill()
	f.AwaitMode(node.ModeDegraded)
	got := f.Flood(length, 200)
	got.WantBetween(t, 0.9*rate*length.Seconds(), 1.1*(rate+got.Refill(rate)))
}

func TestTheLimitFollowsSkewedTrafficInAnOutage(t *testing.T) {
	t.Parallel()
	const rate, burst, length = 200, 50, 2 * time.Second
	server := testenv.StartRedis(t)
	f := StartFleet(t, 5, ConfigOf(t, ExactRule("api", "{rate: 200/s, burst: 50}")), DialAddr(server.Addr))
	server.Kill()
	f.AwaitMode(node.ModeDegraded)
	var whole Tally
	began := time.Now()
	// Even shares would admit half the limit.
	for _, rates := range [][]int{{540, 15, 15, 15, 15}, {15, 15, 15, 15, 540}} {
		Within(t, 2*length, "the busy node to get what the others leave", func() bool {
			got := f.Offer(length, rates...)
			t.Log(got)
			whole.Add(got)
			return float64(got.Admitted) >= 0.85*rate*length.Seconds()
		})
	}
	whole.Elapsed = time.Since(began)
	whole.WantBetween(t, 0, 2*burst+5+1.05*whole.Refill(rate))
}

func TestSharesAreEqualWithoutGossip(t *testing.T) {
	t.Parallel()
	const rate, length = 200, 3 * time.Second
	server := testenv.StartRedis(t)
	config := ConfigOf(t, ExactRule("api", "{rate: 200/s}", "on_outage: share"))
	config.Gossip = nil
	f := StartFleet(t, 4, config, DialAddr(server.Addr))
	server.Kill()
	f.AwaitMode(node.ModeDegraded)
	got := f.Offer(length, 600)
	got.WantBetween(t, rate/4*length.Seconds(), (rate+got.Refill(rate))/4+1)
}

func TestQuotaIsSharedFromWhatWasLeftAndChargedAfterwards(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	f := StartFleet(t, 3, QuotaConfig(t, 3000), DialAddr(proxy.Addr))
	if d := f.Nodes[0].MustRule("api").AllowN(t.Context(), Customer, 2970); !d.Allowed {
		t.Fatalf("spending 99%%: %+v", d)
	}
	for _, m := range f.Nodes {
		m.AwaitUsed(Customer, 2970)
	}
	proxy.Refuse()
	f.AwaitMode(node.ModeDegraded)
	got := f.Flood(time.Second, 100)
	got.WantBetween(t, 20, 30+3)
	proxy.Heal()
	f.Observer().AwaitUsed(Customer, int64(2970+got.Admitted))
}

func TestRedisSlowerThanMaxWaitIsNamedAndChargesEachRequestOnce(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy, config := testenv.StartProxy(t, server.Addr), QuotaConfig(t, 1000)
	config.MaxWait, config.Gossip = 20*time.Millisecond, nil
	proxy.Delay(25 * time.Millisecond)
	m := StartMember(t, config, DialAddr(proxy.Addr))
	testenv.Eventually(t, "Redis's first answer", func() bool { return m.Status().Fraction > 0 })
	got := Pace(time.Second, 20, func(int) node.Decision { return m.MustRule("api").Allow(t.Context(), Customer) })
	got.WantBetween(t, 20, 20)
	m.AwaitUsed(Customer, 20)
	testenv.Eventually(t, "Status, a metric and the log to say that Redis is slow", func() bool {
		return m.Status().Mode == node.ModeSlow && m.metric("weir_redis_slow_shards") == 1 && strings.Contains(m.Logged(), "slower than")
	})
}
