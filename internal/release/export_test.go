package release

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

const billedPolicy = `
rules:
  - {name: api, key: "query:key", show_keys: true, tolerance: 0, cost_from: "header:X-Cost", limits: {rate: 1000/month, algorithm: fixed-window}}
`

// exportsThroughAnUpgrade shows that a key is listed from its first request on a new node, with
// all that old nodes have counted before and since.
func exportsThroughAnUpgrade(t *testing.T, old, today version) {
	redis := testenv.StartRedis(t)
	older := old.serve(t, billedPolicy, redis.URL)
	older.spend(t, "/?key=busy", 100)
	older.spend(t, "/?key=quiet", 7)
	newer := today.serve(t, billedPolicy, redis.URL)
	lists := func(want map[string]int) {
		t.Helper()
		testenv.Eventually(t, "the export", func() bool {
			var rows []struct {
				Key  string
				Used int
			}
			check(t, json.Unmarshal([]byte(output(t, today.command("weir", "usage", "api", "--all", "--json", "--admin", newer.admin))), &rows))
			got := map[string]int{}
			for _, row := range rows {
				got[row.Key] = row.Used
			}
			return maps.Equal(got, want)
		})
	}
	lists(map[string]int{})
	newer.spend(t, "/?key=busy", 20)
	lists(map[string]int{"busy": 120})
	older.spend(t, "/?key=busy", 3)
	lists(map[string]int{"busy": 123})
	if used := older.used(t, "api", "busy", ""); !slices.Equal(used, []int{123}) {
		t.Errorf("%s reads %v", old.name, used)
	}
	older.Stop()
	newer.spend(t, "/?key=busy", 1)
	newer.spend(t, "/?key=quiet", 1)
	lists(map[string]int{"busy": 124, "quiet": 8})
}
