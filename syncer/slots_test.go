package syncer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

// askingForSlots returns a node's first batch, which asks for two of each key's three slots.
func askingForSlots(node allocation.NodeID, keys int) *allocation.Batch {
	b := &allocation.Batch{Node: node, Seq: 1}
	for i := range keys {
		b.Slots = append(b.Slots, allocation.SlotReport{Key: keyOf(i), Limit: 3, Need: 2})
	}
	return b
}

func wantAllowed(t *testing.T, s *Syncer, b *allocation.Batch, want int64) {
	t.Helper()
	grants := mustExchange(t, s, b).Grants
	if len(grants) != len(b.Slots) || slices.ContainsFunc(grants, func(g allocation.SlotGrant) bool { return g.Allowed != want }) {
		t.Fatalf("node %d got %+v, want %d slots of each key", b.Node, grants, want)
	}
}

func TestScriptGrantsSlotsAsTheGoLedgerDoes(t *testing.T) {
	t.Parallel()
	var (
		twin           allocation.Ledger
		leased, scarce int
	)
	now, random := 2840140800*allocation.Second, rand.New(rand.NewPCG(1, 1))
	s := newSyncer(t, testenv.StartRedis(t).Client())
	s.fakeNow = func() allocation.Micros { return now }
	sometimes := func(most int64) int64 { return random.Int64N(most+1) * int64(random.IntN(3)/2) }
	for step := range 4000 {
		nodes := []int64{2, 8, 100, 5}[step/1000]
		if now += allocation.Micros(random.Int64N(200_000 / nodes)); step%250 == 249 {
			now += allocation.Micros(random.Int64N(7_000_000))
		} else if step%97 == 0 {
			now -= 100 * allocation.Millisecond
		}
		b := &allocation.Batch{Node: allocation.NodeID(1<<52 - 1 - random.Int64N(nodes)), Seq: int64(step) + 10 - sometimes(9)}
		for i, limit := range []int64{3, 20, 1000, 10_000_000} {
			part := min(3*limit/nodes+1, limit)
			b.Slots = append(b.Slots, allocation.SlotReport{Key: keyOf(i), Limit: limit, Keep: sometimes(part), Need: sometimes(part), Demand: sometimes(part)})
		}
		got := mustExchange(t, s, b).Grants
		if want := twin.Apply(b, now).Grants; !slices.Equal(got, want) {
			t.Fatalf("step %d, %+v:\nRedis %+v\n   Go %+v", step, b, got, want)
		}
		if got[2].Scarce {
			scarce++
		} else if got[2].Leased {
			leased++
		}
	}
	if min(leased, scarce) < 50 {
		t.Errorf("only %d leases had slots to spare, and %d were scarce", leased, scarce)
	}
}

func TestEveryPartOfABatchOnEveryKindOfServer(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) redis.UniversalClient{
		"Cluster":         func(t *testing.T) redis.UniversalClient { return testenv.StartCluster(t).Client() },
		"Sentinel":        func(t *testing.T) redis.UniversalClient { return testenv.StartSentinel(t).Client() },
		"sharded service": func(t *testing.T) redis.UniversalClient { return testenv.StartShardedService(t).Client() },
		"the least permissions": func(t *testing.T) redis.UniversalClient {
			options := testenv.StartRedis(t, strings.Fields("--user weir on >secret ~weir:* +evalsha +eval +time +mget +set +type +del +expireat +zadd +zrem +zrange")...).Options()
			options.Username, options.Password = "weir", "secret"
			return redis.NewClient(options)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSyncer(t, start(t))
			wantAllowed(t, s, askingForSlots(1, 100), 2)
			b := askingForSlots(2, 100)
			b.Syncs, b.Heartbeat = asking(manyKeys(50)...).Syncs, new(allocation.Heartbeat)
			b.Journals = []allocation.JournalSync{{Journal: testJournal(), Writes: []allocation.Entry{entryOf(1)}, Limit: 10}}
			reply := mustExchange(t, s, b)
			if wantUsed(t, reply, 1); reply.Grants[99].Allowed != 1 || len(reply.Pages[0].Entries) != 1 || reply.Membership.Nodes != 1 {
				t.Errorf("got %+v, %+v and %+v", reply.Grants[99], reply.Pages, reply.Membership)
			}
		})
	}
}

func TestSlotsOnAClusterThatMigrates(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t)
	s := newSyncer(t, cluster.Client())
	slot := cluster.Slot(s.nameOf(keyOf(99)))
	cluster.Migrate(slot, (cluster.Shard(slot)+1)%3)
	wantAllowed(t, s, askingForSlots(1, 100), 2)
	wantAllowed(t, s, askingForSlots(2, 100), 1)
}

func TestSlotsExpireAndReplaceForeignValues(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s := newSyncer(t, client)
	check(t, client.Set(t.Context(), s.nameOf(keyOf(0))+":slots", "foreign", 0).Err())
	check(t, client.LPush(t.Context(), s.nameOf(keyOf(1))+":slots", "foreign").Err())
	wantAllowed(t, s, askingForSlots(1, 2), 2)
	wantAllowed(t, s, askingForSlots(2, 2), 1)
	for i := range 2 {
		if ttl := client.PTTL(t.Context(), s.nameOf(keyOf(i))+":slots").Val(); ttl <= 0 || ttl > allocation.SlotLife.Duration() {
			t.Errorf("record %d expires in %v", i, ttl)
		}
	}
}
