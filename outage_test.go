package weir_test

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
	f := startFleet(t, 3, configOf(t,
		exactRule("share", quota(30), "on_outage: share"),
		exactRule("open", quota(30), "on_outage: open"),
		exactRule("closed", quota(30), "on_outage: closed"),
	), dialAddr(server.Addr))
	server.Kill()
	f.awaitMode(node.ModeDegraded)
	for rule, want := range map[string][2]float64{"share": {30, 33}, "open": {90, 90}, "closed": {0, 0}} {
		got := send(90, f.inTurn(rule, customer))
		if got.wantBetween(t, want[0], want[1]); got.fallbacks != got.offered {
			t.Errorf("%s: %v; want only fallbacks", rule, got)
		}
	}
	if d := f.inTurn("closed", customer)(0); d.Reason != node.ReasonUnavailable {
		t.Errorf("failing closed: %+v", d)
	}
	if err := f.nodes[0].rule("share").Reset(t.Context(), customer); !errors.Is(err, node.ErrUnavailable) {
		t.Errorf("Reset returned %v", err)
	}
}

func TestZeroLimitBlocksWithRedisUpOrDown(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f := startFleet(t, 3, configOf(t,
		exactRule("share", "{rate: 0/s}"), exactRule("open", "{rate: 0/s}", "on_outage: open"),
	), dialAddr(server.Addr))
	for _, mode := range []node.Mode{node.ModeConnected, node.ModeDegraded} {
		f.awaitMode(mode)
		send(100, f.inTurn("share", customer)).want(t, 0)
		send(100, f.inTurn("open", customer)).want(t, 0)
		server.Kill()
	}
}

func TestNodesStartWithRedisDownAndJoinItLater(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	f := &fleet{t: t, config: configOf(t, exactRule("api", quota(60))), dial: dialAddr(server.Addr)}
	f.config.ExpectedNodes, f.config.MaxWait = 3, time.Second
	for range 3 {
		m := f.join()
		within(t, time.Second, "a first admission", func() bool { return m.rule("api").Allow(t.Context(), "first").Allowed })
	}
	next := f.inTurn("api", customer)
	send(30, next).wantBetween(t, 30, 30)
	send(90, f.inTurn("api", "greedy")).wantBetween(t, 60, 63)
	f.awaitMode(node.ModeDegraded)

	server.Restart()
	within(t, 2*time.Second, "the nodes to sync", f.inMode(node.ModeConnected))
	f.settle()
	f.nodes[0].awaitUsed(customer, 30)
	wantLeft(t, 30, next)
}

// failedSyncs reads the node's count of them, whatever the cause.
func (m *member) failedSyncs() (sum float64) {
	m.t.Helper()
	registry := prometheus.NewRegistry()
	must(m.t, registry.Register(m.Collector()))
	families, err := registry.Gather()
	must(m.t, err)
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
	config := configOf(t, exactRule("api", "{rate: 100/s}"))
	config.MaxWait = 100 * time.Millisecond
	f := startFleet(t, 1, config, dialAddr(proxy.Addr))
	m, api := f.nodes[0], f.nodes[0].rule("api")

	proxy.Swallow()
	// The client's own timeout is 5 s, which is more than the slack.
	if got := send(1, f.inTurn("api", customer)); got.fallbacks != 1 || got.elapsed > config.MaxWait+slack {
		t.Errorf("%v; want a fallback after %v", got, config.MaxWait)
	}
	m.awaitCause("timeout")

	// A request that began to wait would find its context ended, and not fall back.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	keys, began, before := numberedKeys(100), time.Now(), m.failedSyncs()
	got := pace(3*time.Second, 1000, func(i int) node.Decision { return api.Allow(ended, keys[i%len(keys)]) })
	if got.fallbacks != got.offered {
		t.Errorf("%v; want only fallbacks", got)
	}
	if probes := m.failedSyncs() - before; probes < 1 || probes > time.Since(began).Seconds()+2 {
		t.Errorf("%v probes in %v, want one a second", probes, time.Since(began))
	}

	proxy.Heal()
	within(t, 2*time.Second, "decisions to rest on Redis again", func() bool { return !api.Allow(t.Context(), customer).Fallback })
	testenv.Eventually(t, "the log to say so", func() bool { return strings.Contains(m.logged(), "Redis is back") })
}

func TestOutageDoesNotMultiplyTheLimit(t *testing.T) {
	t.Parallel()
	const rate, length = 100, 5 * time.Second
	server := testenv.StartRedis(t)
	f := startFleet(t, 5, configOf(t, exactRule("api", "{rate: 100/s}")), dialAddr(server.Addr))
	server.Kill()
	f.awaitMode(node.ModeDegraded)
	got := f.flood(length, 200)
	got.wantBetween(t, 0.9*rate*length.Seconds(), 1.1*(rate+got.refill(rate)))
}

func TestSharesFollowSkewedTrafficOverGossip(t *testing.T) {
	t.Parallel()
	const rate, burst, length = 200, 50, 2 * time.Second
	server := testenv.StartRedis(t)
	f := startFleet(t, 5, configOf(t, exactRule("api", "{rate: 200/s, burst: 50}")), dialAddr(server.Addr))
	server.Kill()
	f.awaitMode(node.ModeDegraded)
	var whole tally
	began := time.Now()
	// Even shares would admit half the limit.
	for _, rates := range [][]int{{540, 15, 15, 15, 15}, {15, 15, 15, 15, 540}} {
		within(t, 2*length, "the busy node to get the spare share", func() bool {
			got := f.offer(length, rates...)
			t.Log(got)
			whole.add(got)
			return float64(got.admitted) >= 0.85*rate*length.Seconds()
		})
	}
	whole.elapsed = time.Since(began)
	whole.wantBetween(t, 0, 2*burst+5+1.05*whole.refill(rate))
}

func TestSharesAreEqualWithoutGossip(t *testing.T) {
	t.Parallel()
	const rate, length = 200, 3 * time.Second
	server := testenv.StartRedis(t)
	config := configOf(t, exactRule("api", "{rate: 200/s}"))
	config.Gossip = nil
	f := startFleet(t, 4, config, dialAddr(server.Addr))
	server.Kill()
	f.awaitMode(node.ModeDegraded)
	got := f.offer(length, 600)
	got.wantBetween(t, rate/4*length.Seconds(), (rate+got.refill(rate))/4+1)
}

func TestNodeThatAloneLosesRedisAddsOnlyItsPart(t *testing.T) {
	t.Parallel()
	const rate, length = 200, 4 * time.Second
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	f := startFleet(t, 3, configOf(t, exactRule("api", "{rate: 200/s}")), dialAddr(server.Addr))
	f.dial = dialAddr(proxy.Addr)
	cutOff := f.join()
	f.settle()
	proxy.Refuse()
	cutOff.awaitCause("unreachable")
	got := f.flood(length, 150)
	got.wantBetween(t, rate*length.Seconds(), 1.25*(rate+got.refill(rate))+1)
	if got.fallbacks != got.offered/4 {
		t.Errorf("%v; want fallbacks on one node alone", got)
	}
}

func TestQuotaIsSharedFromWhatWasLeftAndChargedAfterwards(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	f := startFleet(t, 3, quotaConfig(t, 3000), dialAddr(proxy.Addr))
	if d := f.nodes[0].rule("api").AllowN(t.Context(), customer, 2970); !d.Allowed {
		t.Fatalf("spending 99%%: %+v", d)
	}
	for _, m := range f.nodes {
		m.awaitUsed(customer, 2970)
	}
	proxy.Refuse()
	f.awaitMode(node.ModeDegraded)
	got := f.flood(time.Second, 100)
	got.wantBetween(t, 20, 30+3)
	proxy.Heal()
	f.observer().awaitUsed(customer, int64(2970+got.admitted))
}

func TestRedisSlowerThanMaxWaitIsNamedAndChargesEachRequestOnce(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy, config := testenv.StartProxy(t, server.Addr), quotaConfig(t, 1000)
	config.MaxWait, config.Gossip = 20*time.Millisecond, nil
	proxy.Delay(25 * time.Millisecond)
	m := startMember(t, config, dialAddr(proxy.Addr))
	testenv.Eventually(t, "Redis's first answer", func() bool { return m.Status().Fraction > 0 })
	got := pace(time.Second, 20, func(int) node.Decision { return m.rule("api").Allow(t.Context(), customer) })
	got.wantBetween(t, 20, 20)
	m.awaitUsed(customer, 20)
	testenv.Eventually(t, "Status, a metric and the log to say that Redis is slow", func() bool {
		return m.Status().Mode == node.ModeSlow && m.metric("weir_redis_slow_shards") == 1 && strings.Contains(m.logged(), "slower than")
	})
}
