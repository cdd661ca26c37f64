package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func TestBadConfigurationIsNamed(t *testing.T) {
	p := parse(t, "rules: [{name: r, limits: [{rate: 1/s}]}]")
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"}) // never dialled
	defer client.Close()
	for want, config := range map[string]node.Config{
		"no policy":             {},
		"sync interval is -1s":  {Policy: p, SyncInterval: -time.Second},
		"sync interval is 200n": {Policy: p, SyncInterval: 200},
		"max wait is 1h":        {Policy: p, MaxWait: time.Hour},
		"max keys is -1":        {Policy: p, MaxKeys: -1},
		"expected nodes is -2":  {Policy: p, ExpectedNodes: -2},
		"limits alone":          {Policy: p, ExpectedNodes: 3},
		"needs a secret":        {Policy: p, Gossip: &gossip.Config{Bind: ":0"}},
		"{a}":                   {Policy: p, Redis: client, Prefix: "{a}"},
		"the rate is not set":   {Policy: &policy.Policy{Rules: []policy.Rule{{Name: "unset", Limits: []policy.Limit{{}}}}}},
	} {
		if _, err := node.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}
	if _, err := start(t, node.Config{Policy: p}).Rule("api"); err == nil || !strings.Contains(err.Error(), `["r"]`) {
		t.Errorf("error for an unknown rule = %v, want the known ones", err)
	}
}

func TestReloadsKeepUseAndHandles(t *testing.T) {
	const a, b = "{name: a, limits: [{rate: 100/month}], plans: {pro: [{rate: %d/month}]}}", "{name: b, limits: [{rate: 1/s}]}"
	synctest.Test(t, func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, fmt.Sprintf("rules: ["+a+"]", 110))})
		reload := func(yaml string, pro int) {
			equal(t, "SetPolicy", n.SetPolicy(parse(t, fmt.Sprintf(yaml, pro))), nil)
		}
		r := ruleOf(t, n, "a")
		pro := r.Plan("pro")
		equal(t, "at first", admitted(t, r, "k", 100), 100)
		for i := range 20 {
			reload([]string{"rules: [" + a + ", " + b + "]", "rules: [" + b + ", " + a + "]"}[i%2], 110)
			equal(t, "after the same rules", admitted(t, r, "k", 10), 0)
		}
		reload("rules: ["+a+"]", 130)
		equal(t, "by a handle of the old plan", admitted(t, pro, "k", 100), 30)

		if n.SetPolicy(&policy.Policy{}) == nil || n.Status().PolicyError == "" {
			t.Error("an empty policy went unreported")
		}
		equal(t, "after a bad policy", admitted(t, pro, "k", 1), 0)

		reload("rules: [{name: b, limits: [{rate: %d/s}]}]", 1)
		equal(t, "with the rule gone", admitted(t, pro, "k", 10), 10)
		reload("rules: ["+a+"]", 130)
		equal(t, "with the rule back", admitted(t, pro, "k", 10), 0)
	})
}

func TestAWatchedFileChangesThePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 1/month}]")
		path := filepath.Join(t.TempDir(), "limits.yaml")
		save := func(rate string) {
			equal(t, "write", os.WriteFile(path, []byte("rules: [{name: r, limits: [{rate: "+rate+"}]}]"), 0o600), nil)
			time.Sleep(2 * time.Second)
		}
		go n.WatchPolicy(t.Context(), path)
		save("3/month")
		equal(t, "admitted", admitted(t, r, "k", 10), 3)
		save("9/moth")
		equal(t, "admitted under a bad file", admitted(t, r, "k", 10), 0)
		equal(t, "it is reported", strings.Contains(n.Status().PolicyError, "moth"), true)
		save("9/month")
		equal(t, "admitted once it is mended", admitted(t, r, "k", 10), 6)
		equal(t, "the report", n.Status().PolicyError, "")
	})
}

func TestEveryDecisionIsCountedAndReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []node.Event
		n := start(t, node.Config{
			Policy:     parse(t, "rules: [{name: r, limits: [{rate: 3/hour}]}]"),
			OnDecision: func(e node.Event) { events = append(events, e) },
		})
		admitted(t, ruleOf(t, n, "r"), "k", 10)
		equal(t, "events", len(events), 10)
		equal(t, "the last", events[9].Key == "k" && events[9].Cost == 1 && !events[9].Decision.Allowed, true)

		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(n.Collector())
		families, err := registry.Gather()
		equal(t, "Gather", err, nil)
		counts := map[string]float64{}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if value := m.GetCounter().GetValue(); family.GetName() == "weir_decisions_total" && value > 0 {
					counts[m.GetLabel()[1].GetValue()+" by "+m.GetLabel()[3].GetValue()] = value
				}
			}
		}
		equal(t, "decisions", fmt.Sprint(counts), "map[allowed by allowance:3 denied by remembered:7]")
		problems, err := testutil.GatherAndLint(registry)
		equal(t, "lint", fmt.Sprint(problems, err), "[] <nil>")
	})
}

func TestTopFindsOffendersAmongManyAndHidesSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, r := lone(t, "limits: [{rate: 2/hour}]")
		const secret = "sk-live\n0123456789abcdefghijklmnop"
		admitted(t, r, secret, 502)
		for i := range 1000 {
			admitted(t, r, fmt.Sprint(i), 3)
		}
		admitted(t, r, "2001:db8::/64", 102)
		time.Sleep(2 * time.Second)

		top := n.Control().Local(control.TopQuery{Limit: 2}, false)
		shown, _, _ := strings.Cut(string(top[0].Key), "…")
		equal(t, "what shows of the secret", shown, "sk-live?")
		equal(t, "its counts", [2]int64{top[0].Allowed, top[0].Denied}, [2]int64{2, 500})
		equal(t, "the second", fmt.Sprintf("%s %d %d", top[1].Key, top[1].Allowed, top[1].Denied), "2001:db8::/64 2 100")
		equal(t, "the sketch's size", len(n.Control().Local(control.TopQuery{Limit: 10_000}, false)), 256)
	})
}
