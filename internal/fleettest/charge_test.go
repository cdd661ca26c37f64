package fleettest

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

// The node that peeks never spends, so its allowance alone would admit for ever.
func TestPeekSeesWhatOtherNodesChargeAndRefund(t *testing.T) {
	t.Parallel()
	rule := "{name: api, charge: always, limits: " + Quota(1000) + "}"
	f := StartFleet(t, 2, ConfigOf(t, rule), DialAddr(testenv.StartRedis(t).Addr))
	reporter, checker := f.Nodes[0].MustRule("api"), f.Nodes[1].MustRule("api")
	peeks := func(allowed bool, remaining int64) func() bool {
		return func() bool {
			d := checker.Peek(t.Context(), Customer)
			return d.Allowed == allowed && d.Remaining == remaining && !d.Fallback
		}
	}
	Within(t, 0, "the whole budget", peeks(true, 1000))
	for range 4 {
		reporter.AllowN(t.Context(), Customer, 300)
	}
	Within(t, time.Second, "the debt", peeks(false, 0))
	reporter.Charge(Customer, -450)
	Within(t, time.Second, "the refund", peeks(true, 250))
	f.Observer().AwaitUsed(Customer, 750)
}

func TestPeekFollowsOnOutageAndChargesOutlastIt(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	f := StartFleet(t, 1, ConfigOf(t,
		ExactRule("api", Quota(1000), "charge: always"),
		ExactRule("open", Quota(1000), "charge: always", "on_outage: open"),
		ExactRule("closed", Quota(1000), "charge: always", "on_outage: closed"),
	), DialAddr(proxy.Addr))
	proxy.Refuse()
	f.AwaitMode(node.ModeDegraded)
	for name, want := range map[string]int{"api": 4, "open": 10, "closed": 0} {
		rule, rounds := f.Nodes[0].MustRule(name), 0
		for ; rounds < 10 && rule.Peek(t.Context(), Customer).Allowed; rounds++ {
			rule.AllowN(t.Context(), Customer, 300)
		}
		if d := rule.Peek(t.Context(), Customer); rounds != want || !d.Fallback {
			t.Errorf("%s: %d rounds passed, want %d; then %+v", name, rounds, want, d)
		}
	}
	proxy.Heal()
	f.Nodes[0].AwaitUsed(Customer, 1200)
}

func TestPeekThatMayNotWaitLearnsFromLateAnswers(t *testing.T) {
	t.Parallel()
	rule := "{name: api, max_wait: 0, limits: " + Quota(1000) + "}"
	f := StartFleet(t, 2, ConfigOf(t, rule), DialAddr(testenv.StartRedis(t).Addr))
	f.Nodes[0].MustRule("api").Charge(Customer, 1200)
	f.Nodes[0].AwaitUsed(Customer, 1200)
	Within(t, time.Second, "the debt", func() bool { return !f.Nodes[1].MustRule("api").Peek(t.Context(), Customer).Allowed })
	f.Observer().AwaitUsed(Customer, 1200)
}
