package fleettest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

// startPatientCluster starts a Cluster that does not mistake a stalled server for a dead one.
func startPatientCluster(t *testing.T) *testenv.Cluster {
	t.Helper()
	cluster := testenv.StartCluster(t, "--cluster-require-full-coverage", "no")
	for _, primary := range cluster.Primaries {
		Must(t, primary.Client().ConfigSet(t.Context(), "cluster-node-timeout", "120000").Err())
	}
	return cluster
}

func startClusterFleet(t *testing.T, size int, config node.Config, cluster *testenv.Cluster) *Fleet {
	t.Helper()
	f := StartFleet(t, size, config, func() redis.UniversalClient { return cluster.Client() })
	testenv.Eventually(t, "the nodes to see three shards", func() bool {
		return f.All(func(s node.Status) bool { return s.Shards == 3 })
	})
	return f
}

// sendToEach makes n requests for each key.
func (f *Fleet) sendToEach(keys []string, n int) Tally {
	rules := f.Rules("api")
	return ForKeys(keys, func(key string) Tally {
		return Send(n, func(i int) node.Decision { return rules[i%len(rules)].Allow(f.t.Context(), key) })
	})
}

func TestClusterSpreadsKeysEvenlyWhateverTheirBraces(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	f := startClusterFleet(t, 2, QuotaConfig(t, 5), cluster)
	keys := append(NumberedKeys(996), "}a", "{}", "{a}b", "{a}c")
	rules := f.Rules("api")
	ForKeys(keys, func(key string) Tally {
		got := Send(10, func(i int) node.Decision { return rules[i%2].Allow(t.Context(), key) })
		got.Want(t, 5)
		return got
	})
	for shard, primary := range cluster.Primaries {
		if held := primary.Client().DBSize(t.Context()).Val(); held < 250 || held > 420 {
			t.Errorf("shard %d holds %d of 1000 keys", shard, held)
		}
	}
}

func TestQuotasStayExactThroughASlotMigration(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	f := startClusterFleet(t, 2, QuotaConfig(t, 3), cluster)
	keys, first := NumberedKeys(400), cluster.Primaries[0].Client()
	f.sendToEach(keys, 1).Want(t, len(keys))

	// The slot of the heartbeats has several records too, so it can be half moved.
	slot := cluster.Slot(first.Keys(t.Context(), "*:fleet").Val()[0])
	if held := first.ClusterCountKeysInSlot(t.Context(), slot).Val(); held < 3 {
		t.Fatalf("the slot has only %d keys", held)
	}
	migration := cluster.Migrate(slot, 2)
	migration.MoveKeys(2)
	f.sendToEach(keys, 1).Want(t, len(keys))
	migration.Finish()
	f.sendToEach(keys, 2).Want(t, len(keys))
	f.Join()
	f.Settle()
}

func TestQuotasSurviveAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartClusterWithReplicas(t)
	f := startClusterFleet(t, 2, QuotaConfig(t, 5), cluster)
	keys := NumberedKeys(30)
	f.sendToEach(keys, 2).WantBetween(t, 60, 60)
	cluster.Failover(0) // the shard with the heartbeats
	for _, m := range f.Nodes {
		for _, key := range keys {
			m.AwaitUsed(key, 2)
		}
	}
	f.Settle()
	f.sendToEach(keys, 6).Want(t, 3*len(keys))
}

// keysByShard spends a token of each key, and notes where its record appears.
func (f *Fleet) keysByShard(cluster *testenv.Cluster, keys []string) (byShard [3][]string) {
	f.t.Helper()
	var admins []*redis.Client
	for _, primary := range cluster.Primaries {
		admins = append(admins, primary.Client())
	}
	for _, key := range keys {
		Send(1, f.InTurn("api", key)).Want(f.t, 1)
		for shard, admin := range admins {
			anyRecord := "weir:v1:{???}:" + strings.Repeat("[^:]", 22)
			if len(admin.Keys(f.t.Context(), anyRecord).Val()) > len(byShard[shard]) {
				byShard[shard] = append(byShard[shard], key)
			}
		}
	}
	return byShard
}

func TestSlowShardHoldsUpOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for name, slow := range map[string]int{"with the heartbeats": 0, "without them": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := startPatientCluster(t)
			f := startClusterFleet(t, 1, QuotaConfig(t, 10), cluster)
			m, byShard := f.Nodes[0], f.keysByShard(cluster, NumberedKeys(30))
			healthy := slices.Concat(byShard[1-slow], byShard[2])
			cluster.Primaries[slow].Pause()
			defer cluster.Primaries[slow].Resume()

			// Other keys pass while this one's sync is stuck, and after the breaker opens.
			impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if d := m.MustRule("api").Allow(impatient, byShard[slow][0]); d.Reason != node.ReasonCanceled {
				t.Errorf("on the slow shard: %+v", d)
			}
			got := f.sendToEach(healthy, 2)
			if got.Want(t, 2*len(healthy)); got.Elapsed > Slack {
				t.Errorf("%v; want no wait for the slow shard", got)
			}
			testenv.Eventually(t, "one breaker to open, and the fraction to follow the heartbeats", func() bool {
				s := m.Status()
				return s.ShardsDown == 1 && (s.Fraction == 0) == (slow == 0)
			})
			f.sendToEach(healthy, 10).Want(t, 7*len(healthy))
			if got := f.sendToEach(byShard[slow], 1); got.Fallbacks != got.Offered {
				t.Errorf("on the slow shard: %v; want only fallbacks", got)
			}

			cluster.Primaries[slow].Resume()
			f.AwaitMode(node.ModeConnected)
			m.AwaitUsed(byShard[slow][1], 2)
		})
	}
}
