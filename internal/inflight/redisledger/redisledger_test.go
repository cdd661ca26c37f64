package redisledger

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/internal/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLedger(t *testing.T, client redis.UniversalClient) *Ledger {
	t.Helper()
	l, err := New(client, "weir")
	check(t, err)
	return l
}

func keyOf(i int) allocation.KeyID { return allocation.NewKeyID("rule", strconv.Itoa(i)) }

// asking returns a node's first batch, which asks for two of each key's three slots.
func asking(node allocation.NodeID, keys int) *inflight.Batch {
	b := &inflight.Batch{Node: node, Seq: 1}
	for i := range keys {
		b.Reports = append(b.Reports, inflight.Report{Key: keyOf(i), Limit: 3, Need: 2})
	}
	return b
}

func wantAllowed(t *testing.T, l *Ledger, b *inflight.Batch, want int64) {
	t.Helper()
	grants, err := l.Exchange(t.Context(), b)
	check(t, err)
	if len(grants) != len(b.Reports) || slices.ContainsFunc(grants, func(g inflight.Grant) bool { return g.Allowed != want }) {
		t.Fatalf("node %d got %+v, want %d slots of each key", b.Node, grants, want)
	}
}

func TestScriptGivesTheAnswersOfTheGoLedger(t *testing.T) {
	t.Parallel()
	var (
		twin           inflight.Ledger
		leased, scarce int
	)
	now, random := 2840140800*allocation.Second, rand.New(rand.NewPCG(1, 1))
	l := newLedger(t, testenv.StartRedis(t).Client())
	l.fakeNow = func() allocation.Micros { return now }
	sometimes := func(most int64) int64 { return random.Int64N(most+1) * int64(random.IntN(3)/2) }
	for step := range 4000 {
		nodes := []int64{2, 8, 100, 5}[step/1000]
		if now += allocation.Micros(random.Int64N(200_000 / nodes)); step%250 == 249 {
			now += allocation.Micros(random.Int64N(7_000_000))
		} else if step%97 == 0 {
			now -= 100 * allocation.Millisecond
		}
		b := &inflight.Batch{Node: allocation.NodeID(1<<52 - 1 - random.Int64N(nodes)), Seq: int64(step) + 10 - sometimes(9)}
		for i, limit := range []int64{3, 20, 1000, 10_000_000} {
			part := min(3*limit/nodes+1, limit)
			b.Reports = append(b.Reports, inflight.Report{Key: keyOf(i), Limit: limit, Keep: sometimes(part), Need: sometimes(part), Demand: sometimes(part)})
		}
		got, err := l.Exchange(t.Context(), b)
		check(t, err)
		if want := twin.Apply(b, now); !slices.Equal(got, want) {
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

func TestEveryKindOfServer(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) redis.UniversalClient{
		"Sentinel":        func(t *testing.T) redis.UniversalClient { return testenv.StartSentinel(t).Client() },
		"sharded service": func(t *testing.T) redis.UniversalClient { return testenv.StartShardedService(t).Client() },
		"the least permissions": func(t *testing.T) redis.UniversalClient {
			options := testenv.StartRedis(t, strings.Fields("--user weir on >secret ~weir:* +evalsha +eval +time +mget +set")...).Options()
			options.Username, options.Password = "weir", "secret"
			return redis.NewClient(options)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLedger(t, start(t))
			wantAllowed(t, l, asking(1, 100), 2)
			wantAllowed(t, l, asking(2, 100), 1)
		})
	}
}

func TestClusterWhileASlotMigrates(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t)
	l := newLedger(t, cluster.Client())
	slot := cluster.Slot(l.nameOf(keyOf(99)))
	cluster.Migrate(slot, (cluster.Shard(slot)+1)%3)
	wantAllowed(t, l, asking(1, 100), 2)
	wantAllowed(t, l, asking(2, 100), 1)
}

func TestRecordsExpireAndReplaceForeignValues(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	l := newLedger(t, client)
	check(t, client.Set(t.Context(), l.nameOf(keyOf(0)), "foreign", 0).Err())
	check(t, client.LPush(t.Context(), l.nameOf(keyOf(1)), "foreign").Err())
	wantAllowed(t, l, asking(1, 2), 2)
	wantAllowed(t, l, asking(2, 2), 1)
	for i := range 2 {
		if ttl := client.PTTL(t.Context(), l.nameOf(keyOf(i))).Val(); ttl <= 0 || ttl > inflight.Life.Duration() {
			t.Errorf("record %d expires in %v", i, ttl)
		}
	}
}

func TestExchangeFailsWithASilentOrAStoppedServer(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	l := newLedger(t, server.Client())
	wantAllowed(t, l, asking(1, 1), 2)
	server.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := l.Exchange(ctx, asking(2, 1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a silent server gave %v", err)
	}
	server.Kill()
	if _, err := l.Exchange(t.Context(), asking(3, 1)); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("a stopped server gave %v", err)
	}
}
