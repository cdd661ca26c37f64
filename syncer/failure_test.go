package syncer

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/syncer/internal/runner"
)

func TestFlushedScriptIsSentAgainAndChargesOnce(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s := settledSyncer(t, client)
	wantUsed(t, mustExchange(t, s, asking(keyOf(1))), 1)
	check(t, client.ScriptFlush(t.Context()).Err())
	wantUsed(t, mustExchange(t, s, asking(keyOf(1))), 2)
	wantUsed(t, mustExchange(t, s, asking(keyOf(1))), 3)
	if calls, _ := commandStats(t, client, "eval"); calls != 2 {
		t.Errorf("the source was sent %d times, want 2", calls)
	}
}

func TestServerThatCannotWriteIsAnError(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, peek := newSyncer(t, client), asking(keyOf(1))
	peek.Syncs[0].Asks = nil
	wantRefusals := func(want Cause) {
		t.Helper()
		for _, b := range []*allocation.Batch{asking(keyOf(1)), beating(1, 2, ""), peek} {
			_, err := s.Exchange(t.Context(), b)
			wantCause(t, err, want)
		}
	}
	mustExchange(t, s, beating(1, 1, ""))
	check(t, client.ConfigSet(t.Context(), "maxmemory", "1000").Err())
	wantRefusals(OutOfMemory)
	if m, err := s.Memory(t.Context()); err != nil || m.Max != 1000 || m.Used <= m.Max {
		t.Errorf("Memory() = %+v, %v", m, err)
	}
	check(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	wantUsed(t, mustExchange(t, s, asking(keyOf(1))), 1)

	host, port, err := net.SplitHostPort(testenv.FreeAddr(t))
	check(t, err)
	check(t, client.Do(t.Context(), "REPLICAOF", host, port).Err())
	wantRefusals(ReadOnly)
}

func TestLostReplyIsNotResent(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -1})
	defer client.Close()
	s := newSyncer(t, client)
	mustExchange(t, s, asking(keyOf(1)))

	proxy.SwallowReplies()
	failed := make(chan error, 1)
	go func() { failed <- exchangeWithin(t, s, time.Minute, asking(keyOf(2))) }()
	testenv.Eventually(t, "the reply to be lost", proxy.HasSwallowed)
	proxy.Heal()
	wantCause(t, <-failed, Unreachable)
	wantUsed(t, mustExchange(t, s, asking(keyOf(2))), 2)
}

func TestSilentServerHoldsUpNoCallerAndFewConnections(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1, PoolSize: 100}) // left alone, it would wait for ever
	defer client.Close()
	s := newSyncer(t, client)
	mustExchange(t, s, asking(keyOf(1)))

	server.Pause()
	testenv.Eventually(t, "the server to stop", func() bool { return exchangeWithin(t, s, 10*time.Millisecond, asking(keyOf(1))) != nil })
	start := time.Now()
	for range 100 {
		wantCause(t, exchangeWithin(t, s, 10*time.Millisecond, asking(keyOf(1))), Timeout)
	}
	if conns, most := int(s.PoolStats().TotalConns), runner.MaxStranded*(1+int(time.Since(start)/runner.StrandedFor)); conns > most {
		t.Errorf("%d connections, want at most %d", conns, most)
	}
	server.Resume()
	awaitRecovery(t, s, keyOf(1))
}

func awaitRecovery(t *testing.T, s *Syncer, keys ...allocation.KeyID) {
	t.Helper()
	testenv.Eventually(t, "syncing to resume", func() bool { return exchangeWithin(t, s, 500*time.Millisecond, asking(keys...)) == nil })
}

func TestSyncingResumesAfterARestart(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := newSyncer(t, server.Client())
	mustExchange(t, s, asking(keyOf(1)))
	server.Kill()
	for range 30 {
		if exchangeWithin(t, s, 10*time.Millisecond, asking(keyOf(1))) == nil {
			t.Fatal("a dead server answered")
		}
	}
	server.Restart()
	awaitRecovery(t, s, keyOf(2))
	wantUsed(t, mustExchange(t, s, asking(keyOf(1))), 1)
}

func TestSyncingFollowsASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t)
	s, replica := newSyncer(t, sentinel.Client()), sentinel.Replica.Client()
	mustExchange(t, s, asking(keyOf(1)))
	written := sentinel.Primary.Client().Keys(t.Context(), "*").Val()
	written = slices.DeleteFunc(written, func(name string) bool { return strings.HasSuffix(name, ":shard") }) // which soon expires
	testenv.Eventually(t, "replication", func() bool { return replica.Exists(t.Context(), written...).Val() == int64(len(written)) })
	sentinel.Failover()
	awaitRecovery(t, s, keyOf(2))
	wantUsed(t, mustExchange(t, s, asking(keyOf(1))), 2)
}
