package weir_test

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func approximateRule(limits string) string {
	return "{name: api, mode: approximate, limits: [" + limits + "]}"
}

// startWithoutGossip starts a fleet that has only Redis to carry its notices.
func startWithoutGossip(t *testing.T, size int, rules ...string) *fleet {
	t.Helper()
	config := configOf(t, rules...)
	config.Gossip = nil
	server := testenv.StartRedis(t)
	f := startFleet(t, size, config, dialAddr(server.Addr))
	if strings.Contains(strings.Join(rules, ""), "approximate") {
		client := server.Client()
		testenv.Eventually(t, "every node to listen for notices", func() bool {
			channels := client.PubSubChannels(t.Context(), "*").Val()
			return len(channels) == 1 && client.PubSubNumSub(t.Context(), channels...).Val()[channels[0]] == int64(size)
		})
	}
	return f
}

// metric returns the sum of a counter's or a gauge's series.
func (m *member) metric(name string) (sum float64) {
	m.t.Helper()
	registry := prometheus.NewRegistry()
	must(m.t, registry.Register(m.Collector()))
	families, err := registry.Gather()
	must(m.t, err)
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
		}
		return sum
	}
	m.t.Fatalf("there is no metric %s", name)
	return 0
}

func TestANoticeClosesAKeyOnNodesThatNeverSawItAndAResetOpensIt(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 3, approximateRule(quota(1000)))
	first, rules := f.nodes[0], f.rules("api")
	send(2000, func(int) node.Decision { return rules[0].Allow(t.Context(), customer) }).wantBetween(t, 1000, 1030)
	for _, m := range f.nodes[1:] {
		testenv.Eventually(t, "the notice", func() bool { return m.metric("weir_closed_keys") == 1 })
		if d := m.rule("api").Allow(t.Context(), customer); d.Allowed || d.Fallback || !d.Approximate || d.RetryAfter < time.Hour {
			t.Errorf("on a node that has only the notice: %+v, want a denial until the month ends", d)
		}
	}
	if reports, waited := first.metric("weir_reports_total"), first.metric("weir_decisions_waited_total"); reports == 0 || waited > 0 {
		t.Errorf("%v reports and %v waits; want some, and none", reports, waited)
	}

	must(t, rules[1].Reset(t.Context(), customer))
	for _, rule := range rules {
		within(t, time.Second, "the reset", func() bool { return rule.Allow(t.Context(), customer).Allowed })
	}
}

func TestApproximateFleetKeepsEachCustomerToTheLimit(t *testing.T) {
	t.Parallel()
	const rate, burst, offered = 20, 40, 100
	f := startWithoutGossip(t, 4, approximateRule("{rate: 20/s, burst: 40}"))
	keys := numberedKeys(8)
	got := together(len(keys), func(i int) tally { return pace(6*time.Second, offered, f.inTurn("api", keys[i])) })
	exact := float64(len(keys)) * (burst + got.refill(rate))
	got.wantBetween(t, 0.8*exact, exact+float64(len(keys))*5*burst)
	var reports float64
	for _, m := range f.nodes {
		reports += m.metric("weir_reports_total")
	}
	if got.fallbacks > 0 || reports > float64(got.admitted)/4 {
		t.Errorf("%v and %v reports; want no fallback, and a report for several admissions", got, reports)
	}
}

func TestChangingARulesModeKeepsItsUse(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 1, exactRule("api", quota(100)))
	next := f.inTurn("api", customer)
	spend(t, 30, next)
	f.setPolicy(approximateRule(quota(100)))
	send(30, next).want(t, 30)
	if usage, err := f.nodes[0].rule("api").Usage(t.Context(), customer); err != nil || !usage[0].Approximate {
		t.Errorf("Usage = %+v, %v; want an estimate", usage, err)
	}
	f.setPolicy(exactRule("api", quota(100)))
	wantLeft(t, 40, next)
}

func TestRulesOfBothModesPassOrFailTogether(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 1, approximateRule(quota(50)), exactRule("login", quota(3)))
	m := f.nodes[0]
	both := func(int) node.Decision {
		return m.ReserveAll(t.Context(), m.rule("api").Check(customer, 1), m.rule("login").Check(customer, 1)).Decision()
	}
	send(20, both).want(t, 3)
	m.awaitUsed(customer, 3)

	r := m.rule("api").Reserve(t.Context(), customer, 30)
	r.Settle(7)
	m.awaitUsed(customer, 10)
}

func TestApproximateRuleRefusesACallersLeakyBucket(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 1, approximateRule("20/s"))
	leaky := policy.Limit{Rate: policy.Rate{Count: 5, Per: time.Second}, Algorithm: policy.LeakyBucket}
	m := f.nodes[0]
	if d := m.rule("api").WithLimits(leaky).Allow(t.Context(), customer); d.Allowed || d.Reason != node.ReasonInvalidLimits {
		t.Errorf("%+v, want a denial for invalid limits", d)
	}
	if !strings.Contains(m.logged(), "leaky") {
		t.Errorf("the log does not name the leaky bucket:\n%s", m.logged())
	}
}
