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
