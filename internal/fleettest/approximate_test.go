package fleettest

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
func startWithoutGossip(t *testing.T, size int, rules ...string) *Fleet {
	t.Helper()
	config := ConfigOf(t, rules...)
	config.Gossip = nil
	server := testenv.StartRedis(t)
	f := StartFleet(t, size, config, DialAddr(server.Addr))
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
func (m *Member) metric(name string) (sum float64) {
	m.t.Helper()
	registry := prometheus.NewRegistry()
	Must(m.t, registry.Register(m.Collector()))
	families, err := registry.Gather()
	Must(m.t, err)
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
	f := startWithoutGossip(t, 3, approximateRule(Quota(1000)))
	first, rules := f.Nodes[0], f.Rules("api")
	Send(2000, func(int) node.Decision { return rules[0].Allow(t.Context(), Customer) }).WantBetween(t, 1000, 1030)
	for _, m := range f.Nodes[1:] {
		testenv.Eventually(t, "the notice", func() bool { return m.metric("weir_closed_keys") == 1 })
		if d := m.MustRule("api").Allow(t.Context(), Customer); d.Allowed || d.Fallback || !d.Approximate || d.RetryAfter < time.Hour {
			t.Errorf("on a node that has only the notice: %+v, want a denial until the month ends", d)
		}
	}
	if reports, waited := first.metric("weir_reports_total"), first.metric("weir_decisions_waited_total"); reports == 0 || waited > 0 {
		t.Errorf("%v reports and %v waits; want some, and none", reports, waited)
	}

	Must(t, rules[1].Reset(t.Context(), Customer))
	for _, rule := range rules {
		Within(t, time.Second, "the reset", func() bool { return rule.Allow(t.Context(), Customer).Allowed })
	}
}

// A flood gets ahead of an exact limiter once, by up to one burst of slack, and then stays there.
// A stalled machine lets it further ahead, but that is debt which is paid back. So each key
// floods on until it is seen back in place, which under a wrong rate it never is.
func TestApproximateFleetKeepsEachCustomerToTheLimit(t *testing.T) {
	t.Parallel()
	const (
		rate, burst, offered = 20, 40, 100
		length               = 12 * time.Second
		// noise allows for the lumps of ten in which four nodes report, each from a random start.
		noise = 30
	)
	f := startWithoutGossip(t, 4, approximateRule("{rate: 20/s, burst: 40}"))
	keys := NumberedKeys(8)
	got := Together(len(keys), func(i int) Tally {
		began, next := time.Now(), f.InTurn("api", keys[i])
		for c := Pace(length, offered, next); ; c.Add(Pace(200*time.Millisecond, offered, next)) {
			c.Elapsed = time.Since(began)
			exact := burst + c.Refill(rate)
			ahead := float64(c.Admitted) - exact
			if ahead >= -noise && ahead <= burst+noise {
				return c
			}
			if c.Elapsed > length+Patience {
				t.Errorf("%s: %v; want %.0f and up to one burst", keys[i], c, exact)
				return c
			}
		}
	})
	var reports float64
	for _, m := range f.Nodes {
		reports += m.metric("weir_reports_total")
	}
	if got.Fallbacks > 0 || reports > float64(got.Admitted)/4 {
		t.Errorf("%v and %v reports; want no fallback, and a report for several admissions", got, reports)
	}
}

func TestChangingARulesModeKeepsItsUse(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 1, ExactRule("api", Quota(100)))
	next := f.InTurn("api", Customer)
	Spend(t, 30, next)
	f.SetPolicy(approximateRule(Quota(100)))
	Send(30, next).Want(t, 30)
	if usage, err := f.Nodes[0].MustRule("api").Usage(t.Context(), Customer); err != nil || !usage[0].Approximate {
		t.Errorf("Usage = %+v, %v; want an estimate", usage, err)
	}
	f.SetPolicy(ExactRule("api", Quota(100)))
	WantLeft(t, 40, next)
}

func TestRulesOfBothModesPassOrFailTogether(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 1, approximateRule(Quota(50)), ExactRule("login", Quota(3)))
	m := f.Nodes[0]
	both := func(int) node.Decision {
		return m.ReserveAll(t.Context(), m.MustRule("api").Check(Customer, 1), m.MustRule("login").Check(Customer, 1)).Decision()
	}
	Send(20, both).Want(t, 3)
	m.AwaitUsed(Customer, 3)

	r := m.MustRule("api").Reserve(t.Context(), Customer, 30)
	r.Settle(7)
	m.AwaitUsed(Customer, 10)
}

func TestApproximateRuleRefusesACallersLeakyBucket(t *testing.T) {
	t.Parallel()
	f := startWithoutGossip(t, 1, approximateRule("20/s"))
	leaky := policy.Limit{Rate: policy.Rate{Count: 5, Per: time.Second}, Algorithm: policy.LeakyBucket}
	m := f.Nodes[0]
	if d := m.MustRule("api").WithLimits(leaky).Allow(t.Context(), Customer); d.Allowed || d.Reason != node.ReasonInvalidLimits {
		t.Errorf("%+v, want a denial for invalid limits", d)
	}
	if !strings.Contains(m.Logged(), "leaky") {
		t.Errorf("the log does not name the leaky bucket:\n%s", m.Logged())
	}
}
