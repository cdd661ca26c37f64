package weir_test

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

// The node that peeks never spends, so its allowance alone would admit for ever.
func TestPeekSeesWhatOtherNodesChargeAndRefund(t *testing.T) {
	t.Parallel()
	rule := "{name: api, charge: always, limits: " + quota(1000) + "}"
	f := startFleet(t, 2, configOf(t, rule), dialAddr(testenv.StartRedis(t).Addr))
	reporter, checker := f.nodes[0].rule("api"), f.nodes[1].rule("api")
	peeks := func(allowed bool, remaining int64) func() bool {
		return func() bool {
			d := checker.Peek(t.Context(), customer)
			return d.Allowed == allowed && d.Remaining == remaining && !d.Fallback
		}
	}
	within(t, 0, "the whole budget", peeks(true, 1000))
	for range 4 {
		reporter.AllowN(t.Context(), customer, 300)
	}
	within(t, time.Second, "the debt", peeks(false, 0))
	reporter.Charge(customer, -450)
	within(t, time.Second, "the refund", peeks(true, 250))
	f.observer().awaitUsed(customer, 750)
}

func TestPeekFollowsOnOutageAndChargesOutlastIt(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	f := startFleet(t, 1, configOf(t,
		exactRule("api", quota(1000), "charge: always"),
		exactRule("open", quota(1000), "charge: always", "on_outage: open"),
		exactRule("closed", quota(1000), "charge: always", "on_outage: closed"),
	), dialAddr(proxy.Addr))
	proxy.Refuse()
	f.awaitMode(node.ModeDegraded)
	for name, want := range map[string]int{"api": 4, "open": 10, "closed": 0} {
		rule, rounds := f.nodes[0].rule(name), 0
		for ; rounds < 10 && rule.Peek(t.Context(), customer).Allowed; rounds++ {
			rule.AllowN(t.Context(), customer, 300)
		}
		if d := rule.Peek(t.Context(), customer); rounds != want || !d.Fallback {
			t.Errorf("%s: %d rounds passed, want %d; then %+v", name, rounds, want, d)
		}
	}
	proxy.Heal()
	f.nodes[0].awaitUsed(customer, 1200)
}

func TestPeekThatMayNotWaitLearnsFromLateAnswers(t *testing.T) {
	t.Parallel()
	rule := "{name: api, max_wait: 0, limits: " + quota(1000) + "}"
	f := startFleet(t, 2, configOf(t, rule), dialAddr(testenv.StartRedis(t).Addr))
	f.nodes[0].rule("api").Charge(customer, 1200)
	f.nodes[0].awaitUsed(customer, 1200)
	within(t, time.Second, "the debt", func() bool { return !f.nodes[1].rule("api").Peek(t.Context(), customer).Allowed })
	f.observer().awaitUsed(customer, 1200)
}
