package syncer

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

func mustShards(t *testing.T, s *Syncer) allocation.Shards {
	t.Helper()
	shards, err := s.Shards(t.Context())
	check(t, err)
	return shards
}

// startPatientCluster starts a Cluster that does not mistake a paused server for a dead one.
func startPatientCluster(t *testing.T) *testenv.Cluster {
	cluster := testenv.StartCluster(t)
	for _, primary := range cluster.Primaries {
		check(t, primary.Client().ConfigSet(t.Context(), "cluster-node-timeout", "120000").Err())
	}
	return cluster
}

func TestClusterSpreadsKeysEvenly(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	s := newSyncer(t, cluster.Client())
	shards := mustShards(t, s)
	if want := cluster.Shard(cluster.Slot("{control}")); shards[allocation.ControlTag] != want {
		t.Errorf("the journals are on shard %d, want %d", shards[allocation.ControlTag], want)
	}
	for tag, shard := range shards[:allocation.Tags] {
		if slot := cluster.Slot(s.nameOf(keyIn(tag, 0))); slot != 128*tag+64 || shard != cluster.Shard(slot) {
			t.Errorf("tag %d is in slot %d, on shard %d", tag, slot, shard)
		}
	}
	keys := manyKeys(900)
	for _, odd := range []string{"", "{}", "{a}", "}{", "a b\r\n", "\x00\xff", "ключ"} {
		keys = append(keys, allocation.NewKeyID(odd, odd))
	}
	b := asking(keys...)
	wantUsed(t, mustExchange(t, s, b), 1)
	for shard, primary := range cluster.Primaries {
		client := primary.Client()
		if n := client.DBSize(t.Context()).Val(); n < 260 || n > 340 {
			t.Errorf("shard %d has %d of %d keys", shard, n, len(keys))
		}
		check(t, client.ConfigResetStat(t.Context()).Err())
	}

	b = asking(keyIn(9, 1000), keyIn(5, 1001), keyIn(9, 1002))
	b.Heartbeat, b.Syncs[1].Asks[0].Cost = &allocation.Heartbeat{}, 7
	reply := mustExchange(t, s, b)
	if reply.Membership.Nodes != 1 || reply.Results[1].States[0].Used != 7 || reply.Results[2].States[0].Used != 1 {
		t.Errorf("got %s", show(reply))
	}
	if calls, _ := commandStats(t, cluster.Primaries[0].Client(), "evalsha"); calls != 3 {
		t.Errorf("%d script calls for three tags", calls)
	}

	check(t, cluster.Primaries[1].Client().ConfigSet(t.Context(), "maxmemory", "1000000000").Err())
	if m, err := s.Memory(t.Context()); err != nil || m.Max != 1e9 {
		t.Errorf("Memory() = %+v, %v", m, err)
	}
	_, err := newSyncer(t, cluster.Primaries[0].Client()).Exchange(t.Context(), asking(keyIn(0, 0), keyIn(64, 0)))
	wantCause(t, err, WrongClient)
}

func TestSlotMigrationLosesAndRepeatsNothingUnderTheDocumentedACL(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	for _, primary := range cluster.Primaries {
		check(t, primary.Client().Do(t.Context(), documentedACL(t, true)...).Err())
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, Username: "weir", Password: "secret", ReadOnly: true})
	defer client.Close()
	s, b := newSyncer(t, client), asking(keyIn(0, 1), keyIn(0, 2), keyIn(0, 3), keyIn(0, 4), keyIn(1, 5))
	b.Heartbeat = &allocation.Heartbeat{}
	before := mustShards(t, s)
	syncAll := func() {
		t.Helper()
		reply := mustExchange(t, s, b)
		if wantUsed(t, reply, allocation.Tokens(b.Seq)); reply.Membership.Nodes != 1 {
			t.Fatalf("the fleet has %d nodes", reply.Membership.Nodes)
		}
		b.Seq++
	}
	syncAll()
	migration := cluster.Migrate(cluster.Slot(s.names.roster()), 2)
	syncAll()
	wantUsed(t, mustExchange(t, s, asking(keyIn(0, 6), keyIn(0, 7))), 1)
	for migration.MoveKeys(2) > 0 {
		syncAll()
	}
	migration.Finish()
	syncAll()
	before[0] = 2
	testenv.Eventually(t, "only the first tag to change its shard", func() bool { return mustShards(t, s) == before })
}

func TestASortedSetsOnlyMemberIsReplacedWhileItsSlotMigrates(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	s, count := newSyncer(t, cluster.Client()), monthly(keyIn(0, 1))
	s.fakeNow = func() allocation.Micros { return future + hour }
	count.Count, count.CountAt, count.Meter.Levels = 1, allocation.OnArrival, nil
	b := &allocation.Batch{Node: 1, Seq: 1, Now: s.fakeNow(), Syncs: []allocation.Sync{count}}
	mustExchange(t, s, b)

	migration := cluster.Migrate(cluster.Slot(s.names.roster()), 2)
	b.Seq, count.Meter.Name = 2, "acme" // the key's entry in the index gains its name
	wantUsed(t, mustExchange(t, s, b), 2)
	migration.Finish()
	if rows, used := listed(t, s, allocation.Listing{At: b.Now}); rows != 1 || used != 2 {
		t.Errorf("the export has %d rows, which used %d", rows, used)
	}
}

func TestSilentShardHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	s := newSyncer(t, cluster.Client())
	shards := mustShards(t, s)
	cluster.Primaries[0].Pause()
	testenv.Eventually(t, "the shard to stop", func() bool { return exchangeWithin(t, s, 10*time.Millisecond, asking(keyIn(0, 0))) != nil })
	for i := range allocation.Tokens(20) {
		wantCause(t, exchangeWithin(t, s, 10*time.Millisecond, asking(keyIn(0, 0))), Timeout)
		wantUsed(t, mustExchange(t, s, asking(keyIn(64, 0))), i+1)
	}
	if mustShards(t, s) != shards {
		t.Error("the shards changed")
	}
	cluster.Primaries[0].Resume()
	awaitRecovery(t, s, keyIn(0, 0))
}

func TestSyncingFollowsAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartClusterWithReplicas(t)
	s, replica := newSyncer(t, cluster.Client()), cluster.Replicas[1].Client()
	shards := mustShards(t, s)
	mustExchange(t, s, asking(keyIn(64, 1)))
	testenv.Eventually(t, "replication", func() bool { return replica.DBSize(t.Context()).Val() == 1 })
	cluster.Failover(1)
	awaitRecovery(t, s, keyIn(64, 2))
	wantUsed(t, mustExchange(t, s, asking(keyIn(64, 1))), 2)
	if got := mustShards(t, s); got != shards {
		t.Errorf("the shards are now %v", got)
	}
}
