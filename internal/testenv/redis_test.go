package testenv

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func set(t *testing.T, client redis.Cmdable, key, value string) {
	t.Helper()
	check(t, client.Set(t.Context(), key, value, 0).Err())
}

func wantValue(t *testing.T, client redis.Cmdable, key, want string) {
	t.Helper()
	got, err := client.Get(t.Context(), key).Result()
	if got != want || err != nil && !errors.Is(err, redis.Nil) {
		t.Fatalf("GET %s = %q, %v; want %q", key, got, err, want)
	}
}

// send writes an inline command on a new connection.
func send(t *testing.T, addr, command string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, _ = conn.Write([]byte(command + "\r\n")) // a failure shows in the reply
	return conn
}

// wantReply expects a reply, or "silence" or "closed".
func wantReply(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	wait := patience
	if want == "silence" {
		wait = 100 * time.Millisecond
	}
	check(t, conn.SetReadDeadline(time.Now().Add(wait)))
	buf := make([]byte, 256)
	n, err := conn.Read(buf)
	got := strings.TrimSpace(string(buf[:n]))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		got = "silence"
	} else if err != nil {
		got = "closed"
	}
	if !strings.HasPrefix(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestRedisRestartsFromItsSnapshotOrEmpty(t *testing.T) {
	t.Parallel()
	r := StartRedis(t)
	set(t, r.Client(), "k", "old")
	r.Snapshot()
	set(t, r.Client(), "k", "new")
	r.Stop()
	r.RestartFromSnapshot()
	wantValue(t, r.Client(), "k", "old")
	r.Restart()
	wantValue(t, r.Client(), "k", "")
}

func TestPausedRedisAnswersOnceResumed(t *testing.T) {
	t.Parallel()
	r := StartRedis(t, "--requirepass", "secret")
	r.Pause()
	conn := send(t, r.Addr, "PING")
	wantReply(t, conn, "silence")
	r.Resume()
	wantReply(t, conn, "-NOAUTH")
}

func TestRedisMovesOnFromATakenPort(t *testing.T) {
	t.Parallel()
	var taken string
	r := startServer(t, nil, func(r *Redis) []string {
		if taken == "" {
			rival, err := net.Listen("tcp", r.Addr)
			check(t, err)
			t.Cleanup(func() { _ = rival.Close() })
			taken = r.Addr
		}
		return r.baseArgs()
	})
	wantReply(t, send(t, r.Addr, "PING"), "+PONG")
}

func TestRedisSpeaksOnlyTLS(t *testing.T) {
	t.Parallel()
	r := StartRedisTLS(t, "--tls-auth-clients", "yes")
	set(t, r.Client(), "k", "v")
	wantReply(t, send(t, r.Addr, "PING"), "closed")
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t)
	client, replica := s.Client(), s.Replica.Client()
	set(t, client, "k", "before")
	Eventually(t, "replication", func() bool { return replica.Get(t.Context(), "k").Val() == "before" })
	s.Failover()
	wantValue(t, client, "k", "before")
	set(t, client, "k", "after")
	wantValue(t, replica, "k", "after")
}

func TestClusterFailsOver(t *testing.T) {
	t.Parallel()
	c := StartClusterWithReplicas(t)
	set(t, c.Client(), "k", "before")
	shard := c.Shard(c.Slot("k"))
	replica := c.Replicas[shard].Client()
	Eventually(t, "replication", func() bool { return replica.DBSize(t.Context()).Val() == 1 })
	c.Failover(shard)
	wantValue(t, replica, "k", "before")
}

func TestClusterMigratesASlot(t *testing.T) {
	t.Parallel()
	c := StartCluster(t)
	client := c.Client()
	set(t, client, "{x}a", "1")
	set(t, client, "{x}b", "2")
	slot := c.Slot("x")
	from := c.Shard(slot)

	migration := c.Migrate(slot, (from+1)%shardCount)
	wantReply(t, send(t, c.Primaries[from].Addr, "GET {x}new"), "-ASK")
	if moved := migration.MoveKeys(1); moved != 1 {
		t.Fatalf("moved %d keys, want 1", moved)
	}
	migration.Finish()
	wantReply(t, send(t, c.Primaries[from].Addr, "GET {x}a"), "-MOVED")
	wantReply(t, send(t, c.Primaries[c.Shard(slot)].Addr, "EXISTS {x}a {x}b"), ":2")
}
