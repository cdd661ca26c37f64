package weir_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// awaitReason waits for every node to decide a key for one reason. Asking spends nothing.
func (f *fleet) awaitReason(key string, want node.Reason) {
	f.t.Helper()
	within(f.t, 2*time.Second, fmt.Sprintf("every node to say %v", want), func() bool {
		return !slices.ContainsFunc(f.rules("api"), func(r *node.Rule) bool { return r.Peek(f.t.Context(), key).Reason != want })
	})
}

func TestOverridesHoldThroughRestartsOutagesAndALossOfData(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	createUser(t, server, "open-sesame")
	f := startFleet(t, 2, quotaConfig(t, 100), dialAsUser(server, "open-sesame"))
	api := f.nodes[0].rule("api")
	must(t, api.SetOverride(t.Context(), "lasting", node.Override{Block: true}))
	must(t, api.SetOverride(t.Context(), "removed", node.Override{Block: true}))
	f.awaitReason("removed", node.ReasonBlocked)
	must(t, api.RemoveOverride(t.Context(), "removed"))
	f.awaitReason("removed", node.ReasonExempt)
	f.leave()
	api = f.join().rule("api")
	f.awaitReason("lasting", node.ReasonBlocked)
	wantNoRefusals(t, server)

	must(t, f.nodes[0].rule("api").SetOverride(t.Context(), "brief", node.Override{Block: true, For: 4 * time.Second}))
	f.awaitReason("brief", node.ReasonBlocked)
	server.Kill()
	time.Sleep(api.Allow(t.Context(), "brief").RetryAfter)
	f.awaitReason("brief", node.ReasonExempt)
	f.awaitReason("lasting", node.ReasonBlocked)
	if err := api.SetOverride(t.Context(), "late", node.Override{Block: true}); !errors.Is(err, node.ErrUnavailable) {
		t.Errorf("a change without Redis: %v", err)
	}

	server.Restart()
	createUser(t, server, "open-sesame")
	f.awaitMode(node.ModeConnected)
	f.join()
	f.awaitReason("lasting", node.ReasonBlocked)
	f.awaitReason("removed", node.ReasonExempt)
}

func TestBanIsCountedOverTheFleetAndCostsRedisNothing(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-0123456789"
	server := testenv.StartRedis(t)
	f := startFleet(t, 3, configOf(t, exactRule("api", "1/year", "ban: {after: 10/hour, for: 10m}")), dialAddr(server.Addr))
	next := f.inTurn("api", secret)
	send(10, next).want(t, 1)
	send(10, f.inTurn("api", "one short")).want(t, 1)
	f.nodes[0].rule("api").Allow(t.Context(), secret)
	bystander := f.join()
	within(t, 2*time.Second, "a node that has denied nothing to know of the ban", func() bool { return bystander.Control().Stats().Bans == 1 })
	f.awaitReason(secret, node.ReasonBanned)
	if d := next(0); d.RetryAfter > 10*time.Minute || d.RetryAfter < 10*time.Minute-patience {
		t.Errorf("the ban: %+v", d)
	}
	keys := bystander.Status().Keys
	send(1000, func(int) node.Decision { return bystander.rule("api").Allow(t.Context(), secret) }).want(t, 0)
	if keys != 0 || bystander.Status().Keys != 0 {
		t.Error("a banned key has a bucket, and so could sync")
	}
	bystander.awaitUsed(secret, 1)

	_, _, err := bystander.Control().Top(t.Context(), control.TopQuery{Limit: 10})
	must(t, err)
	seen, admin := f.nodes[0].logged(), server.Client()
	for _, name := range admin.Keys(t.Context(), "*{control}*").Val() {
		seen += fmt.Sprint(admin.ZRange(t.Context(), name, 0, -1).Val())
	}
	if strings.Contains(seen, "sk-") || strings.Contains(seen, `"key"`) || !strings.Contains(seen, `"denied"`) {
		t.Errorf("the key left its process, or no answer did: %q", seen)
	}

	must(t, bystander.rule("api").RemoveOverride(t.Context(), secret))
	f.awaitReason(secret, node.ReasonOverLimit)
	if bans := bystander.Control().List(""); len(bans) != 0 {
		t.Errorf("still in force: %+v", bans)
	}
}

func TestOverridesAndQuestionsOnACluster(t *testing.T) {
	t.Parallel()
	f := startClusterFleet(t, 2, configOf(t, exactRule("api", "1/year", "ban: {after: 4/hour, for: 10m}")), startPatientCluster(t))
	must(t, f.nodes[0].rule("api").SetOverride(t.Context(), "blocked", node.Override{Block: true}))
	f.awaitReason("blocked", node.ReasonBlocked)
	send(5, f.inTurn("api", "abuser")).want(t, 1)
	within(t, 2*time.Second, "the ban", func() bool { return f.all(func(s node.Status) bool { return s.Bans == 1 }) })
	testenv.Eventually(t, "both nodes to answer", func() bool {
		uses, coverage, err := f.nodes[1].Control().Top(t.Context(), control.TopQuery{By: control.ByUsage, Limit: 1})
		return err == nil && coverage.Answered == 2 && uses[0].Used == 1
	})
}

func TestResetOfOneTierAndShadowInBothModes(t *testing.T) {
	t.Parallel()
	const limits = "{rate: 4/week, algorithm: sliding-window}, 100/year"
	f := startFleet(t, 2, configOf(t,
		exactRule("bounded", limits), exactRule("shadow", limits, "on_breach: shadow"),
		"{name: approximate, mode: approximate, limits: ["+limits+"]}",
		"{name: approximate-shadow, mode: approximate, on_breach: shadow, limits: ["+limits+"]}",
	), dialAddr(testenv.StartRedis(t).Addr))
	f.settle()
	await := func(rule, what string, is func(week, year node.Usage) bool) {
		t.Helper()
		testenv.Eventually(t, rule+": "+what, func() bool {
			return !slices.ContainsFunc(f.rules(rule), func(r *node.Rule) bool {
				usage, err := r.Usage(t.Context(), "k")
				return err != nil || !is(usage[0], usage[1])
			})
		})
	}
	for _, rule := range []string{"bounded", "approximate"} {
		used := int64(send(40, f.inTurn(rule, "k")).admitted)
		await(rule, "the reports", func(_, year node.Usage) bool { return year.Used == used })
		must(t, f.nodes[0].rule(rule).ResetTier(t.Context(), "k", policy.Week))
		await(rule, "the year alone to stay", func(week, year node.Usage) bool { return week.Used == 0 && year.Used == used })
		within(t, 2*time.Second, "the other node to admit", func() bool { return f.nodes[1].rule(rule).Allow(t.Context(), "k").Allowed })
	}
	for _, rule := range []string{"shadow", "approximate-shadow"} {
		send(100, f.inTurn(rule, "k")).want(t, 100)
		await(rule, "all to be counted", func(week, year node.Usage) bool { return week.Offered == 100 && year.Offered == 100 && year.Used < 20 })
	}
}

func TestFleetTopHasAllOfALeadingKey(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2, configOf(t, exactRule("api", "50/year", "show_keys: true")), dialAddr(testenv.StartRedis(t).Addr))
	f.settle()
	first, second := f.nodes[0].rule("api"), f.nodes[1].rule("api")
	wantLeader := func() {
		t.Helper()
		for _, by := range []control.Order{control.ByUsage, control.ByDenials} {
			var uses []control.Use
			testenv.Eventually(t, "both nodes to answer", func() bool {
				all, coverage, err := f.nodes[0].Control().Top(t.Context(), control.TopQuery{By: by, Limit: 1})
				uses = all
				return err == nil && coverage.Answered == 2
			})
			if len(uses) != 1 || string(uses[0].Key) != "leader" || uses[0].Used != 50 || uses[0].Denied != 3 {
				t.Errorf("by %s: %+v", by, uses)
			}
		}
	}
	first.AllowN(t.Context(), "leader", 50)
	send(3, func(int) node.Decision { return second.Allow(t.Context(), "leader") }).want(t, 0)
	wantLeader()
	for _, key := range numberedKeys(100) { // they fill the second node's list by usage
		second.Allow(t.Context(), key)
	}
	wantLeader()
}
