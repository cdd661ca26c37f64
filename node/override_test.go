package node_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func setOverride(t testing.TB, r *node.Rule, key string, o node.Override) {
	t.Helper()
	if err := r.SetOverride(t.Context(), key, o); err != nil {
		t.Fatal(err)
	}
}

func perYear(count int64) []policy.Limit {
	return []policy.Limit{{Rate: policy.Rate{Count: count, Per: 365 * policy.Day}}}
}

const planned = "limits: 2/year, tolerance: 0, plans: {pro: 5/year, file: 3/year}, overrides: {ada: file}"

func TestOverrides(t *testing.T) {
	virtual(t, "win over the file and the caller, keep the use, and end on time", func(t *testing.T) {
		n, r := lone(t, planned)
		equal(t, "before", admitted(t, r, "ada", 9), 3)
		setOverride(t, r, "ada", node.Override{Plan: "pro", For: time.Hour})
		for _, caller := range []*node.Rule{r, r.Plan("file"), r.WithLimits(perYear(99)...), r.WithLimits(policy.Limit{})} {
			equal(t, "the limit", caller.Allow(t.Context(), "ada").Limit, 5)
		}
		equal(t, "beside another check", n.AllowAll(t.Context(), r.Check("ada", 1), r.Check("bob", 1)).Limit, 5)
		equal(t, "used", remaining(t, r, "ada"), 0)
		time.Sleep(time.Hour - time.Second)
		equal(t, "just before the end", r.Allow(t.Context(), "ada").Limit, 5)
		time.Sleep(time.Second)
		equal(t, "at the end", r.Allow(t.Context(), "ada").Limit, 3)
	})
	virtual(t, "a block says when it ends, and leaves the use readable", func(t *testing.T) {
		n, r := lone(t, planned)
		admitted(t, r, "ada", 1)
		setOverride(t, r, "ada", node.Override{Block: true, For: time.Hour})
		time.Sleep(time.Minute)
		for _, d := range []node.Decision{
			r.Allow(t.Context(), "ada"), r.Peek(t.Context(), "ada"), r.Wait(t.Context(), "ada"),
			r.WithLimits(policy.Limit{}).Allow(t.Context(), "ada"), n.AllowAll(t.Context(), r.Check("bob", 1), r.Check("ada", 1)),
		} {
			equal(t, "the denial", fmt.Sprint(d.Reason, d.RetryAfter), "blocked 59m0s")
		}
		equal(t, "left beneath it", remaining(t, r, "ada"), 2)
		setOverride(t, r, "ada", node.Override{Block: true})
		time.Sleep(1000 * time.Hour)
		equal(t, "without an end", r.Allow(t.Context(), "ada").RetryAfter, 0)
		equal(t, "removing", r.RemoveOverride(t.Context(), "ada"), nil)
		equal(t, "afterwards", admitted(t, r, "ada", 9), 2)
	})
	virtual(t, "cover networks only where keys are addresses", func(t *testing.T) {
		for fields, covered := range map[string]int64{planned: 7, planned + ", key: bearer": 2} {
			_, r := lone(t, fields)
			setOverride(t, r, "10.1.2.3/8", node.Override{Limits: perYear(7)})
			setOverride(t, r, "10.9.0.1", node.Override{Plan: "pro"})
			equal(t, "in the network", r.Allow(t.Context(), "10.0.0.1").Limit, covered)
			equal(t, "with its own", r.Allow(t.Context(), "10.9.0.1").Limit, 5)
			equal(t, "removing", r.RemoveOverride(t.Context(), "10.0.0.0/8"), nil)
			equal(t, "afterwards", r.Allow(t.Context(), "10.0.0.1").Limit, 2)
		}
	})
	virtual(t, "follow their plan through reloads", func(t *testing.T) {
		n, r := lone(t, planned)
		setOverride(t, r, "k", node.Override{Plan: "pro"})
		for _, c := range []struct {
			rule string
			want int64
		}{
			{"name: r, limits: 2/year, plans: {pro: 6/year}", 6},
			{"name: r, limits: 2/year", 9},
			{"name: other, limits: 2/year", 0},
			{"name: r, " + planned, 5},
		} {
			equal(t, "reloading", n.SetPolicy(parse(t, "rules: [{"+c.rule+"}]")), nil)
			equal(t, c.rule, r.WithLimits(perYear(9)...).Allow(t.Context(), "k").Limit, c.want)
		}
	})
	virtual(t, "refuse mistakes", func(t *testing.T) {
		_, r := lone(t, planned)
		for want, o := range map[string]node.Override{
			"exactly one":   {},
			"one of a plan": {Plan: "pro", Block: true},
			`no plan "pr0"`: {Plan: "pr0"},
			"not set":       {Limits: []policy.Limit{{}}},
			"not -1h":       {Block: true, For: -time.Hour},
			"not 24ns":      {Block: true, For: 24},
			"257 bytes":     {Block: true, Note: strings.Repeat("n", 257)},
		} {
			if err := r.SetOverride(t.Context(), "k", o); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		equal(t, "the key", admitted(t, r, "k", 9), 2)
	})
	virtual(t, "are logged, with the key only under show_keys", func(t *testing.T) {
		for _, show := range []bool{false, true} {
			var log strings.Builder
			n := start(t, node.Config{
				Policy: parse(t, fmt.Sprintf("rules: [{name: r, limits: 1/s, show_keys: %v}]", show)), Logger: slog.New(slog.NewTextHandler(&log, nil)),
			})
			r := ruleOf(t, n, "r")
			setOverride(t, r, "org_1", node.Override{Block: true, For: time.Minute, Note: "a\nb"})
			time.Sleep(time.Hour)
			setOverride(t, r, "org_1", node.Override{Block: true})
			equal(t, "removing", r.RemoveOverride(t.Context(), "org_1"), nil)
			for _, part := range []string{"override set", "override expired", "override removed", `note="a\nb"`} {
				equal(t, part, strings.Contains(log.String(), part), true)
			}
			equal(t, "the key is there", strings.Contains(log.String(), "org_1"), show)
		}
	})
}

func TestShadowAtRunTime(t *testing.T) {
	virtual(t, "outlasts a reload, and ends on time", func(t *testing.T) {
		n, r := lone(t, planned+", ban: {after: 3/min, for: 1h}")
		equal(t, "switching", r.SetShadow(t.Context(), time.Minute, ""), nil)
		equal(t, "reloading", n.SetPolicy(n.Policy()), nil)
		equal(t, "in shadow", admitted(t, r, "k", 9), 9)
		time.Sleep(time.Minute)
		equal(t, "afterwards", r.Allow(t.Context(), "k").Reason, node.ReasonOverLimit)
		equal(t, "switching for good", r.SetShadow(t.Context(), 0, ""), nil)
		equal(t, "InShadow", r.InShadow(), true)
		equal(t, "undoing", r.RemoveShadow(t.Context()), nil)
		equal(t, "InShadow", r.InShadow(), false)
	})
}

func TestBans(t *testing.T) {
	const banning = "limits: [1/min, 100/year], tolerance: 0, plans: {pro: 2/min}, ban: {after: 3/min, for: 10m}"
	virtual(t, "start at the rate, and end when they say", func(t *testing.T) {
		n, r := lone(t, banning)
		var reasons []string
		for range 5 {
			reasons = append(reasons, n.WaitAll(t.Context(), r.Check("k", 1)).Decision().Reason.String())
		}
		equal(t, "the reasons", fmt.Sprint(reasons), "[within_limit over_limit over_limit banned banned]")
		time.Sleep(4 * time.Minute)
		admitted(t, r, "k", 100)
		d := r.Allow(t.Context(), "k")
		equal(t, "the wait", d.RetryAfter, 6*time.Minute)
		usage, _ := r.Usage(t.Context(), "k")
		equal(t, "the year's use", usage[1].Used, 1)
		time.Sleep(d.RetryAfter)
		equal(t, "after it", admitted(t, r, "k", 1), 1)
		equal(t, "the count starts afresh", r.Allow(t.Context(), "k").Reason, node.ReasonOverLimit)
	})
	virtual(t, "spare a key that is denied more slowly", func(t *testing.T) {
		_, r := lone(t, banning)
		for range 50 {
			equal(t, "admitted", admitted(t, r, "k", 3), 1)
			time.Sleep(61 * time.Second)
		}
	})
	virtual(t, "spare a key whose guarantee others have used up", func(t *testing.T) {
		_, r := lone(t, "shared_limit: 2/year, limits: 5/year, ban: {after: 3/min, for: 10m}")
		admitted(t, r, "other", 2)
		admitted(t, r, "k", 9)
		equal(t, "the reason", r.Allow(t.Context(), "k").Reason, node.ReasonOverLimit)
	})
	virtual(t, "are lifted by the operator, whose overrides they respect", func(t *testing.T) {
		_, r := lone(t, banning)
		admitted(t, r, "k", 9)
		equal(t, "lifting", r.RemoveOverride(t.Context(), "k"), nil)
		time.Sleep(time.Second)
		equal(t, "lifted", r.Allow(t.Context(), "k").Reason, node.ReasonOverLimit)
		admitted(t, r, "k", 9)
		equal(t, "earned again", r.Allow(t.Context(), "k").Reason, node.ReasonBanned)
		setOverride(t, r, "k", node.Override{Plan: "pro", For: 2 * time.Minute})
		admitted(t, r, "k", 99)
		equal(t, "overridden", r.Allow(t.Context(), "k").Reason, node.ReasonOverLimit)
		time.Sleep(2 * time.Minute)
		equal(t, "no ban is left beneath", admitted(t, r, "k", 1), 1)
	})
}

func TestOverrideOfRequestsInFlight(t *testing.T) {
	virtual(t, "gives more slots, or blocks", func(t *testing.T) {
		_, r := lone(t, "limits: {in_flight: 1}")
		setOverride(t, r, "k", node.Override{Limits: []policy.Limit{{InFlight: 2}}})
		for _, want := range []bool{true, true, false} {
			equal(t, "a slot", r.Acquire(t.Context(), "k").Decision.Allowed, want)
		}
		setOverride(t, r, "blocked", node.Override{Block: true, For: time.Hour})
		equal(t, "a block's wait", r.Acquire(t.Context(), "blocked").Decision.RetryAfter, time.Hour)
		equal(t, "the tier beneath it", usedAndOffered(t, r, "blocked"), "[0/0]")
	})
}
