package fleettest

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
func (f *Fleet) awaitReason(key string, want node.Reason) {
	f.t.Helper()
	Within(f.t, 2*time.Second, fmt.Sprintf("every node to say %v", want), func() bool {
		return !slices.ContainsFunc(f.Rules("api"), func(r *node.Rule) bool { return r.Peek(f.t.Context(), key).Reason != want })
	})
}

func TestOverridesHoldThroughRestartsOutagesAndALossOfData(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	createUser(t, server, "open-sesame")
	config := QuotaConfig(t, 100)
	config.Gossip = nil // so that nobody stands in
	f := StartFleet(t, 2, config, dialAsUser(server, "open-sesame"))
	api := f.Nodes[0].MustRule("api")
	Must(t, api.SetOverride(t.Context(), "lasting", node.Override{Block: true}))
	Must(t, api.SetOverride(t.Context(), "removed", node.Override{Block: true}))
	f.awaitReason("removed", node.ReasonBlocked)
	Must(t, api.RemoveOverride(t.Context(), "removed"))
	f.awaitReason("removed", node.ReasonExempt)
	f.Leave()
	api = f.Join().MustRule("api")
	f.awaitReason("lasting", node.ReasonBlocked)
	wantNoRefusals(t, server)

	Must(t, f.Nodes[0].MustRule("api").SetOverride(t.Context(), "brief", node.Override{Block: true, For: 4 * time.Second}))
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
	f.AwaitMode(node.ModeConnected)
	f.Join()
	f.awaitReason("lasting", node.ReasonBlocked)
	f.awaitReason("removed", node.ReasonExempt)
}

func TestBanIsCountedOverTheFleetAndCostsRedisNothing(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-0123456789"
	server := testenv.StartRedis(t)
	f := StartFleet(t, 3, ConfigOf(t, ExactRule("api", "1/year", "ban: {after: 10/hour, for: 10m}")), DialAddr(server.Addr))
	next := f.InTurn("api", secret)
	Send(10, next).Want(t, 1)
	Send(10, f.InTurn("api", "one short")).Want(t, 1)
	f.Nodes[0].MustRule("api").Allow(t.Context(), secret)
	bystander := f.Join()
	Within(t, 2*time.Second, "a node that has denied nothing to know of the ban", func() bool { return bystander.Control().Stats().Bans == 1 })
	f.awaitReason(secret, node.ReasonBanned)
	if d := next(0); d.RetryAfter < 364*24*time.Hour { // the limit outlasts the ban
		t.Errorf("the ban: %+v", d)
	}
	if d := bystander.MustRule("api").Allow(t.Context(), secret); d.RetryAfter < 364*24*time.Hour {
		t.Errorf("the ban, on a node that has never seen the key: %+v", d)
	}
	if left := time.Until(bystander.Control().List("")[0].Until); left > 10*time.Minute || left < 10*time.Minute-Patience {
		t.Errorf("the ban ends in %v", left)
	}
	keys := bystander.Status().Keys
	Send(1000, func(int) node.Decision { return bystander.MustRule("api").Allow(t.Context(), secret) }).Want(t, 0)
	if keys != 0 || bystander.Status().Keys != 0 {
		t.Error("a banned key has a bucket, and so could sync")
	}
	bystander.AwaitUsed(secret, 1)

	_, _, err := bystander.Control().Top(t.Context(), control.TopQuery{Limit: 10})
	Must(t, err)
	seen, admin := f.Nodes[0].Logged(), server.Client()
	for _, name := range admin.Keys(t.Context(), "*{control}*").Val() {
		seen += fmt.Sprint(admin.ZRange(t.Context(), name, 0, -1).Val())
	}
	if strings.Contains(seen, "sk-") || strings.Contains(seen, `"key"`) || !strings.Contains(seen, `"denied"`) {
		t.Errorf("the key left its process, or no answer did: %q", seen)
	}

	Must(t, bystander.MustRule("api").RemoveOverride(t.Context(), secret))
	f.awaitReason(secret, node.ReasonOverLimit)
	if bans := bystander.Control().List(""); len(bans) != 0 {
		t.Errorf("still in force: %+v", bans)
	}
}

func TestOverridesAndQuestionsOnACluster(t *testing.T) {
	t.Parallel()
	f := startClusterFleet(t, 2, ConfigOf(t, ExactRule("api", "1/year", "ban: {after: 4/hour, for: 10m}")), startPatientCluster(t))
	Must(t, f.Nodes[0].MustRule("api").SetOverride(t.Context(), "blocked", node.Override{Block: true}))
	f.awaitReason("blocked", node.ReasonBlocked)
	Send(5, f.InTurn("api", "abuser")).Want(t, 1)
	Within(t, 2*time.Second, "the ban", func() bool { return f.All(func(s node.Status) bool { return s.Bans == 1 }) })
	testenv.Eventually(t, "both nodes to answer", func() bool {
		uses, coverage, err := f.Nodes[1].Control().Top(t.Context(), control.TopQuery{By: control.ByUsage, Limit: 1})
		return err == nil && coverage.Answered == 2 && uses[0].Used == 1
	})
}

func TestResetOfOneTierAndShadowInBothModes(t *testing.T) {
	t.Parallel()
	const limits = "{rate: 4/week, algorithm: sliding-window}, 100/year"
	f := StartFleet(t, 2, ConfigOf(t,
		ExactRule("bounded", limits), ExactRule("shadow", limits, "on_breach: shadow"),
		"{name: approximate, mode: approximate, limits: ["+limits+"]}",
		"{name: approximate-shadow, mode: approximate, on_breach: shadow, limits: ["+limits+"]}",
	), DialAddr(testenv.StartRedis(t).Addr))
	f.Settle()
	await := func(rule, what string, is func(week, year node.Usage) bool) {
		t.Helper()
		testenv.Eventually(t, rule+": "+what, func() bool {
			return !slices.ContainsFunc(f.Rules(rule), func(r *node.Rule) bool {
				usage, err := r.Usage(t.Context(), "k")
				return err != nil || !is(usage[0], usage[1])
			})
		})
	}
	for _, rule := range []string{"bounded", "approximate"} {
		used := int64(Send(40, f.InTurn(rule, "k")).Admitted)
		await(rule, "the reports", func(_, year node.Usage) bool { return year.Used == used })
		Must(t, f.Nodes[0].MustRule(rule).ResetTier(t.Context(), "k", policy.Week))
		await(rule, "the year alone to stay", func(week, year node.Usage) bool { return week.Used == 0 && year.Used == used })
		Within(t, 2*time.Second, "the other node to admit", func() bool { return f.Nodes[1].MustRule(rule).Allow(t.Context(), "k").Allowed })
	}
	for _, rule := range []string{"shadow", "approximate-shadow"} {
		Send(100, f.InTurn(rule, "k")).Want(t, 100)
		await(rule, "all to be counted", func(week, year node.Usage) bool { return week.Offered == 100 && year.Offered == 100 && year.Used < 20 })
	}
}

func TestFleetTopHasAllOfALeadingKey(t *testing.T) {
	t.Parallel()
	f := StartFleet(t, 2, ConfigOf(t, ExactRule("api", "50/year", "show_keys: true")), DialAddr(testenv.StartRedis(t).Addr))
	f.Settle()
	first, second := f.Nodes[0].MustRule("api"), f.Nodes[1].MustRule("api")
	wantLeader := func() {
		t.Helper()
		for _, by := range []control.Order{control.ByUsage, control.ByDenials} {
			var uses []control.Use
			testenv.Eventually(t, "both nodes to answer", func() bool {
				all, coverage, err := f.Nodes[0].Control().Top(t.Context(), control.TopQuery{By: by, Limit: 1})
				uses = all
				return err == nil && coverage.Answered == 2
			})
			if len(uses) != 1 || string(uses[0].Key) != "leader" || uses[0].Used != 50 || uses[0].Denied != 3 {
				t.Errorf("by %s: %+v", by, uses)
			}
		}
	}
	first.AllowN(t.Context(), "leader", 50)
	Send(3, func(int) node.Decision { return second.Allow(t.Context(), "leader") }).Want(t, 0)
	wantLeader()
	for _, key := range NumberedKeys(100) { // they fill the second node's list by usage
		second.Allow(t.Context(), key)
	}
	wantLeader()
}
