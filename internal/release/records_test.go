package release

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/fleettest"
	"github.com/weir/weir/internal/testenv"
)

// countingRules names the rules of quotaPolicy that admit without a delay, and so can lease.
func countingRules() []string {
	return []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log", "tiers"}
}

// quotaPolicy has a rule for each algorithm, and one with several tiers and a plan. Each
// applies to the path of its name, and all but the leaky bucket to /all. The periods are so
// long that a test sees neither a refill nor, but for a rare instant, the end of a window.
func quotaPolicy(limit int) string {
	tier := func(period, algorithm string) string {
		return fmt.Sprintf("{rate: %d/%s, algorithm: %s}", limit, period, algorithm)
	}
	rule := func(name, paths, limits string) string {
		return fmt.Sprintf("  - {name: %s, match: {path: [%s]}, key: 'query:key', tolerance: 0, "+
			"cost_from: 'header:X-Cost', count: {except: 500}, limits: %s}\n", name, paths, limits)
	}
	policy := "rules:\n" + rule("leaky-bucket", "/leaky-bucket", tier("year", "leaky-bucket"))
	for _, name := range countingRules() {
		limits := tier("year", name)
		if name == "tiers" {
			limits = fmt.Sprintf("[%s, %s, %s], plan_from: 'header:X-Plan', plans: {pro: %s}",
				tier("year", "token-bucket"), tier("year", "sliding-log"), fleettest.Quota(limit), tier("300d", "sliding-window"))
		}
		policy += rule(name, "/all, /"+name, limits)
	}
	return policy
}

func takesOverUse(t *testing.T, first, second version) {
	redis, policy := testenv.StartRedis(t), quotaPolicy(1000)
	writer := first.serve(t, policy, redis.URL)
	for _, rule := range countingRules() {
		writer.spend(t, "/"+rule+"?key=k", 200)
	}
	writer.spend(t, "/all?key=k", 100)
	writer.spend(t, "/leaky-bucket?key=k", 300)
	// A failed request is not counted, so its cost is given back: a numbered charge.
	if got := writer.request(t, "/all?key=k&fail", 50); got.status != http.StatusInternalServerError {
		t.Fatalf("the failing request got %+v", got)
	}
	writer.spend(t, "/tiers?key=upgraded", 10)
	writer.spend(t, "/tiers?key=upgraded&plan=pro", 20)
	writer.Stop()

	reader := second.serve(t, policy, redis.URL)
	for _, rule := range append(countingRules(), "leaky-bucket") {
		reader.requireUsed(t, rule, "k", "", 300)
	}
	reader.requireUsed(t, "tiers", "upgraded", "", 30)
	reader.requireUsed(t, "tiers", "upgraded", "pro", 30)
	for _, rule := range countingRules() {
		if reader.admits(t, "/"+rule+"?key=k", 701) {
			t.Errorf("%s: %s admitted 701 of the 700 that were left", rule, second.name)
		}
		reader.spend(t, "/"+rule+"?key=k", 700)
	}
	reader.Stop()

	back := first.serve(t, policy, redis.URL)
	for _, rule := range countingRules() {
		back.requireUsed(t, rule, "k", "", 1000)
	}
}

func (s server) requireUsed(t *testing.T, rule, key, plan string, want int) {
	t.Helper()
	if used := s.used(t, rule, key, plan); len(used) == 0 || slices.Min(used) != want || slices.Max(used) != want {
		t.Errorf("%s: %s sees a use of %v by %q, want %d of each tier", rule, s.name, used, key, want)
	}
}

// takesOverLeases tries again for the rules that held no tokens at the instant of the crash,
// as can happen on a busy machine.
func takesOverLeases(t *testing.T, first, second version) {
	untested := countingRules()
	for range 10 {
		forfeited := crashWithLeases(t, first, second)
		if untested = slices.DeleteFunc(untested, func(rule string) bool { return forfeited[rule] }); len(untested) == 0 {
			return
		}
	}
	t.Errorf("no crash of %s left a lease of %v to be charged", first.name, untested)
}

// leaseExpiry is how long after a crash Redis charges a lease: three sync intervals, and a
// second for a late report.
const leaseExpiry = 1600 * time.Millisecond

// crashWithLeases kills a node that is spending from leases. The other version must charge
// them just as the node's own version does, from a copy of the records. It returns the rules
// that were charged for leased tokens that the node never spent.
func crashWithLeases(t *testing.T, first, second version) (forfeited map[string]bool) {
	redis, policy := testenv.StartRedis(t), quotaPolicy(100_000)
	writer, admitted := first.serve(t, policy, redis.URL), 0
	spend := func(requests int) {
		for range requests {
			writer.spend(t, "/all?key=k", 1)
			admitted++
		}
	}
	testenv.Eventually(t, "every rule to decide from a lease", func() bool {
		spend(20)
		return !slices.ContainsFunc(countingRules(), func(rule string) bool {
			return writer.total(t, "weir_decisions_total", `rule="`+rule+`"`, `source="lease"`) < 50
		})
	})
	spend(20)
	writer.Kill()
	expired := time.After(leaseExpiry)
	copyToDatabase1(t, redis)

	reader, control := second.serve(t, policy, redis.URL), first.serve(t, policy, redis.URL+"/1")
	<-expired
	forfeited = map[string]bool{}
	for _, rule := range countingRules() {
		var got, want []int
		t.Cleanup(func() {
			t.Logf("%s: %d admitted; %s sees %v, and %s sees %v", rule, admitted, second.name, got, first.name, want)
		})
		testenv.Eventually(t, "both versions to charge the lease of "+rule+" alike", func() bool {
			got, want = reader.used(t, rule, "k", ""), control.used(t, rule, "k", "")
			return slices.Equal(got, want) && slices.Min(got) >= admitted
		})
		forfeited[rule] = slices.Min(got) > admitted
	}
	reader.Stop()
	control.Stop()
	return forfeited
}

func copyToDatabase1(t *testing.T, redis *testenv.Redis) {
	const script = `for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end return 0`
	check(t, redis.Client().Eval(t.Context(), script, nil).Err())
}
