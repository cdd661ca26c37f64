package node_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const billed = "show_keys: true, notify_at: [100%, 80%], limits: [1000/s, {rate: 10/month, algorithm: fixed-window}], " +
	"plans: {staff: unlimited, late: {rate: 50/month, algorithm: fixed-window, starts_on: 17}}"

// export returns a rule's rows by key, or by ID if they have none.
func export(t *testing.T, r *node.Rule, period node.Period) map[string]node.UsageRow {
	t.Helper()
	rows := map[string]node.UsageRow{}
	for row, err := range r.ListUsage(t.Context(), period) {
		if err != nil {
			t.Fatal(err)
		}
		name := row.Key
		if name == "" {
			name = row.ID
		}
		if _, twice := rows[name]; twice {
			t.Errorf("%s is listed twice", name)
		}
		rows[name] = row
	}
	return rows
}

func summary(row node.UsageRow) string {
	return fmt.Sprintf("%d of %d, %s to %s", row.Used, row.Limit, row.PeriodStart.Format("Jan 2"), row.PeriodEnd.Format("Jan 2"))
}

type inbox struct {
	mu  sync.Mutex
	got []node.Threshold
}

func (in *inbox) take(e node.Threshold) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.got = append(in.got, e)
}

func (in *inbox) all() []node.Threshold {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.got)
}

func TestALoneNodeExportsThisPeriodAndTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := lone(t, billed)
		sleepUntil(t, "2000-01-31T23:59:58Z")
		admitted(t, r, "acme", 12)
		admitted(t, r.Plan("late"), "initech", 3)
		admitted(t, r.Plan("staff"), "ops", 70)
		rows := export(t, r, node.CurrentPeriod)
		equal(t, "acme", summary(rows["acme"]), "10 of 10, Jan 1 to Feb 1")
		equal(t, "initech", summary(rows["initech"]), "3 of 50, Jan 17 to Feb 17")
		equal(t, "ops", summary(rows["ops"]), "70 of 0, Jan 1 to Feb 1")
		equal(t, "ops is unlimited", rows["ops"].Unlimited, true)
		equal(t, "the ID", rows["acme"].ID, r.KeyID("acme"))

		admitted(t, r.Plan("staff"), "ops", 5) // reported in February
		sleepUntil(t, "2000-02-10T00:00:00Z")
		admitted(t, r, "acme", 2)
		rows = export(t, r, node.PreviousPeriod)
		equal(t, "rows of January", len(rows), 2)
		equal(t, "acme", summary(rows["acme"]), "10 of 10, Jan 1 to Feb 1")
		equal(t, "ops", summary(rows["ops"]), "75 of 0, Jan 1 to Feb 1")
		equal(t, "acme now", summary(export(t, r, node.CurrentPeriod)["acme"]), "2 of 10, Feb 1 to Mar 1")

		sleepUntil(t, "2000-03-01T00:00:00Z")
		rows = export(t, r, node.PreviousPeriod)
		equal(t, "keys", fmt.Sprint(slices.Sorted(maps.Keys(rows))), "[acme initech]")
		equal(t, "acme", summary(rows["acme"]), "2 of 10, Feb 1 to Mar 1")
	})
}

func TestALoneNodeSaysWhenItsExportIsIncomplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := ruleOf(t, start(t, node.Config{Policy: parse(t, "rules: [{name: r, "+billed+"}]"), MaxKeys: 20}), "r")
		for i := range 100 {
			admitted(t, r, strconv.Itoa(i), 1)
		}
		var last error
		for _, err := range r.ListUsage(t.Context(), node.CurrentPeriod) {
			last = err
		}
		equal(t, "an error", last != nil, true)
	})
}

func TestThresholdsComeOnceInEachPeriod(t *testing.T) {
	for _, quota := range []string{"fixed-window", "token-bucket", "sliding-window", "sliding-log"} {
		virtual(t, quota, func(t *testing.T) {
			var in inbox
			p := parse(t, "rules: [{name: r, notify_at: [50%, 100%], limits: {rate: 10/day, algorithm: "+quota+"}}]")
			r := ruleOf(t, start(t, node.Config{Policy: p, OnThreshold: in.take}), "r")
			for round := range 2 {
				for _, step := range [][2]int{{4, 0}, {2, 1}, {1, 1}} {
					admitted(t, r, "acme", step[0])
					time.Sleep(15 * time.Second)
					equal(t, "thresholds", len(in.all()), round+step[1])
				}
				time.Sleep(3 * policy.Day)
			}
			got := in.all()
			equal(t, "the IDs differ", got[0].ID != got[1].ID, true)
			equal(t, "the first", fmt.Sprint(got[0].Key, got[0].KeyID, got[0].Tier, got[0].Level), fmt.Sprint("", r.KeyID("acme"), "10/day 50%"))
		})
	}
}

func TestAFleetExportsAndNotifies(t *testing.T) {
	t.Parallel()
	stores := map[string]func(*testing.T) redis.UniversalClient{
		"bounded":     func(t *testing.T) redis.UniversalClient { return testenv.StartCluster(t).Client() },
		"approximate": func(t *testing.T) redis.UniversalClient { return testenv.StartRedis(t).Client() },
	}
	for mode, store := range stores {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			var in inbox
			config := node.Config{Policy: parse(t, "rules: [{name: r, mode: "+mode+", "+billed+"}]"), Redis: store(t), MaxWait: 10 * time.Second}
			const keys = 100
			for range 2 {
				n := start(t, config)
				testenv.Eventually(t, "Redis", func() bool { return n.Status().Mode == node.ModeConnected })
				for i := range keys {
					equal(t, "admitted", admitted(t, ruleOf(t, n, "r"), strconv.Itoa(i), 4), 4)
				}
				admitted(t, ruleOf(t, n, "r").Plan("staff"), "ops", 500)
				equal(t, "Close", n.Close(), nil)
			}
			config.OnThreshold = in.take
			fleet := []*node.Node{start(t, config), start(t, config)}
			rows := export(t, ruleOf(t, fleet[0], "r"), node.CurrentPeriod)
			equal(t, "rows", len(rows), keys+1)
			equal(t, "ops", rows["ops"].Used, 1000)
			for i := range keys {
				equal(t, "used", rows[strconv.Itoa(i)].Used, 8)
			}

			testenv.Eventually(t, "the thresholds", func() bool { return len(in.all()) >= keys })
			ids := map[string]bool{}
			for _, e := range in.all() {
				equal(t, "threshold", fmt.Sprint(e.Level, e.Used, ids[e.ID]), "80% 8 false")
				ids[e.ID] = true
			}

			equal(t, "SetPolicy", fleet[1].SetPolicy(parse(t, "rules: [{name: r, limits: 1/s}]")), nil)
			hidden := ruleOf(t, fleet[1], "r")
			equal(t, "the use of a hidden key", export(t, hidden, node.CurrentPeriod)[hidden.KeyID("ops")].Used, 1000)
		})
	}
}

func TestAThresholdOutlivesItsNode(t *testing.T) {
	t.Parallel()
	first := make(chan node.Threshold, 1)
	config := node.Config{
		Policy: parse(t, "rules: [{name: r, "+billed+"}]"), Redis: testenv.StartRedis(t).Client(), MaxWait: 10 * time.Second,
		OnThreshold: func(e node.Threshold) {
			first <- e
			<-e.Context.Done()
		},
	}
	n := start(t, config)
	ruleOf(t, n, "r").AllowN(t.Context(), "acme", 8)
	testenv.Eventually(t, "the first delivery", func() bool { return len(first) > 0 })
	equal(t, "Close", n.Close(), nil)

	var in inbox
	config.OnThreshold = in.take
	start(t, config)
	testenv.Eventually(t, "the second", func() bool { return len(in.all()) > 0 })
	equal(t, "its ID", in.all()[0].ID, (<-first).ID)
}
