package syncer

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

func dial(t *testing.T, options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// occupy blocks n connections of each of a client's pools, as an application
// might, until release is called. The list must be in the server's slots.
func occupy(t *testing.T, client *redis.Client, server *testenv.Redis, list string, n int) (release func()) {
	admin := server.Client()
	var blocked sync.WaitGroup
	for range n {
		blocked.Go(func() { client.BLPop(t.Context(), 0, list) })
		blocked.Go(func() {
			pipeline := client.Pipeline()
			pipeline.BLPop(t.Context(), 0, list)
			_, _ = pipeline.Exec(t.Context())
		})
	}
	testenv.Eventually(t, "the pools to fill", func() bool {
		stats := client.PoolStats()
		return int(stats.TotalConns-stats.IdleConns) >= n && int(stats.PipelineStats.TotalConns-stats.PipelineStats.IdleConns) >= n
	})
	return func() {
		check(t, admin.RPush(t.Context(), list, make([]string, 2*n)).Err())
		blocked.Wait()
	}
}

func TestPoolExhaustedByTheApplicationIsNotBlamedOnRedis(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	for name, options := range map[string]redis.Options{
		"the deadline ends the wait":     {PoolSize: 2},
		"with context timeouts":          {PoolSize: 2, ContextTimeoutEnabled: true},
		"the pool's timeout ends it":     {PoolSize: 2, PoolTimeout: time.Millisecond},
		"the pool has a cap and no wait": {PoolSize: 9, MaxActiveConns: 2},
	} {
		t.Run(name, func(t *testing.T) {
			options.Addr, options.ReadTimeout, options.PipelinePoolSize = server.Addr, -1, 2
			client := dial(t, &options)
			s, release := newSyncer(t, client), occupy(t, client, server, "jobs", 2)
			for range 3 {
				wantCause(t, exchangeWithin(t, s, 100*time.Millisecond, asking(keyOf(1))), PoolExhausted)
			}
			release()
			mustExchange(t, s, asking(keyOf(1)))
		})
	}
}

func TestPoolOfOneClusterPrimaryIsExhausted(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, PoolSize: 2, PipelinePoolSize: 2, ReadTimeout: -1})
	defer client.Close()
	s := newSyncer(t, client)
	mustShards(t, s)
	mustExchange(t, s, asking(keyIn(0, 0)))
	list := s.nameOf(keyIn(0, 1))
	primary, err := client.MasterForKey(t.Context(), list)
	check(t, err)
	defer occupy(t, primary, cluster.Primaries[0], list, 2)()
	wantCause(t, exchangeWithin(t, s, 200*time.Millisecond, asking(keyIn(0, 0))), PoolExhausted)
	mustExchange(t, s, asking(keyIn(64, 0)))
}

func TestPoolFilledByASilentServerIsATimeout(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	proxy.Swallow()
	for _, heedsContext := range []bool{false, true} {
		s := newSyncer(t, dial(t, &redis.Options{Addr: proxy.Addr, PoolSize: 1, ContextTimeoutEnabled: heedsContext}))
		for range 3 {
			wantCause(t, exchangeWithin(t, s, 50*time.Millisecond, asking(keyOf(1))), Timeout)
		}
	}
}

func TestIdleTLSConnectionsThatRedisClosedFailNoBatch(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("closed TLS connections are detected only on Linux")
	}
	for name, dial := range map[string]func(*testing.T) (*testenv.Redis, redis.UniversalClient){
		"one server": func(t *testing.T) (*testenv.Redis, redis.UniversalClient) {
			server := testenv.StartRedisTLS(t)
			return server, server.Client()
		},
		"Sentinel": func(t *testing.T) (*testenv.Redis, redis.UniversalClient) {
			server := testenv.StartRedisTLS(t)
			sentinel := testenv.StartSentinelFor(t, "main", server, server.Certs)
			return server, redis.NewFailoverClient(&redis.FailoverOptions{
				MasterName: "main", SentinelAddrs: []string{sentinel.Addr}, TLSConfig: server.Certs.Config(),
			})
		},
		"Cluster": func(t *testing.T) (*testenv.Redis, redis.UniversalClient) {
			server := testenv.StartRedisTLS(t)
			return server, redis.NewClusterClient(&redis.ClusterOptions{
				TLSConfig: server.Certs.Config(),
				ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
					return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: strings.Replace(server.Addr, "127.0.0.1", "localhost", 1)}}}}, nil
				},
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, client := dial(t)
			defer client.Close()
			s, admin := newSyncer(t, client), server.Client()
			for used := allocation.Tokens(1); used <= 2; used++ {
				fillPools(t, client, 4)
				check(t, admin.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
				check(t, client.Ping(t.Context()).Err()) // the application's own commands are still retried
				check(t, admin.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
				wantUsed(t, mustExchange(t, s, asking(keyIn(0, 0), keyIn(1, 1))), used)
				s.byTag.Store(true) // the next batch is a pipeline
			}
		})
	}
}

// fillPools leaves about n idle connections in the pool for pipelines, and two in the other.
func fillPools(t *testing.T, client redis.UniversalClient, n int) {
	var calls sync.WaitGroup
	for i := range n {
		if i < 2 {
			calls.Go(func() { client.Do(t.Context(), "blpop", "jobs", 0.1) })
		}
		calls.Go(func() {
			pipeline := client.Pipeline()
			pipeline.Do(t.Context(), "blpop", "jobs", 0.1)
			_, _ = pipeline.Exec(t.Context())
		})
	}
	calls.Wait()
}

func TestClosedConnectionsOlderThanTheSyncerFailAtMostOneBatch(t *testing.T) {
	t.Parallel()
	for name, pipelined := range map[string]bool{"single calls": false, "pipelines": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedisTLS(t)
			options := server.Options()
			options.PoolSize = 8
			client := dial(t, options)
			occupy(t, client, server, "jobs", 8)()
			s, b := newSyncer(t, client), asking(keyIn(0, 0), keyIn(1, 1))
			s.byTag.Store(pipelined)
			check(t, server.Client().ClientKillByFilter(t.Context(), "TYPE", "normal").Err())

			_, first := s.Exchange(t.Context(), b)
			want := allocation.Tokens(1)
			if first == nil {
				want++
			}
			wantUsed(t, mustExchange(t, s, b), want)
		})
	}
}

func TestShardedServiceBehindOneAddressIsSyncedTagByTag(t *testing.T) {
	t.Parallel()
	client := testenv.StartShardedService(t).Client()
	s := settledSyncer(t, client)
	if !s.byTag.Swap(false) { // from here on, as if it had been sharded after the node started
		t.Error("the shards were not noticed at the start")
	}
	wantUsed(t, mustExchange(t, s, asking(keyIn(1, 1000), keyIn(1, 1001))), 1) // a trial shows nothing
	b := asking(manyKeys(200)...)
	b.Heartbeat = &allocation.Heartbeat{}
	for ; b.Seq <= 3; b.Seq++ {
		check(t, client.ScriptFlush(t.Context()).Err())
		reply := mustExchange(t, s, b)
		if wantUsed(t, reply, allocation.Tokens(b.Seq)); reply.Membership.Nodes != 1 {
			t.Fatalf("the fleet has %d nodes", reply.Membership.Nodes)
		}
	}
	if got := client.InfoMap(t.Context(), "errorstats").Item("Errorstats", "errorstat_CROSSSLOT"); got != "count=1" {
		t.Errorf("CROSSSLOT errors: %q, want one", got)
	}

	wrong := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{client.Options().Addr}})
	defer wrong.Close()
	_, err := newSyncer(t, wrong).Exchange(t.Context(), b)
	wantCause(t, err, WrongClient)
}
