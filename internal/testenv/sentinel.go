package testenv

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	sentinelCount  = 3
	sentinelConfig = `sentinel monitor %[1]s %[2]s %[3]s 2
sentinel down-after-milliseconds %[1]s 1000
sentinel failover-timeout %[1]s 2000
`
)

// Sentinel is a primary and a replica watched by three sentinels, which treat a
// server that is silent for a second as dead.
type Sentinel struct {
	// MasterName is the name under which the sentinels know the primary.
	MasterName string
	// Addrs are the sentinels' addresses.
	Addrs []string
	// Primary and Replica are swapped by Failover.
	Primary, Replica *Redis

	t        testing.TB
	watchers []*redis.SentinelClient
}

// StartSentinel starts the servers and waits until they are able to fail over.
// Extra arguments go to the primary and the replica.
func StartSentinel(t testing.TB, extraArgs ...string) *Sentinel {
	t.Helper()
	s := &Sentinel{MasterName: "weir", Primary: StartRedis(t, extraArgs...), t: t}
	s.Replica = StartRedis(t, append([]string{"--replicaof", loopback, portOf(s.Primary.Addr)}, extraArgs...)...)
	s.Replica.awaitReplication()
	for range sentinelCount {
		s.startWatcher()
	}
	for _, watcher := range s.watchers {
		Eventually(t, "the sentinels to find the replica and each other", func() bool {
			view := watcher.Master(t.Context(), s.MasterName).Val()
			return view["num-slaves"] == "1" && view["num-other-sentinels"] == fmt.Sprint(sentinelCount-1)
		})
	}
	return s
}

// StartSentinelFor starts one sentinel, which names the primary by its IP address.
// It speaks TLS unless certs is nil.
func StartSentinelFor(t testing.TB, masterName string, primary *Redis, certs *Certs) *Redis {
	t.Helper()
	return startServer(t, certs, func(r *Redis) []string {
		path := filepath.Join(r.dir, "sentinel.conf")
		config := fmt.Appendf(nil, sentinelConfig, masterName, loopback, portOf(primary.Addr))
		check(t, os.WriteFile(path, config, 0o600))
		return append([]string{path, "--sentinel", "--bind", loopback, "--port", portOf(r.Addr), "--dir", r.dir}, r.tlsArgs()...)
	})
}

func (s *Sentinel) startWatcher() {
	s.t.Helper()
	server := StartSentinelFor(s.t, s.MasterName, s.Primary, nil)
	watcher := redis.NewSentinelClient(server.Options())
	s.t.Cleanup(func() { _ = watcher.Close() })
	s.Addrs = append(s.Addrs, server.Addr)
	s.watchers = append(s.watchers, watcher)
}

// Client returns a new client that follows the primary, closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: s.Addrs})
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Failover kills the primary and waits until every sentinel names the replica in
// its place. Writes that were not yet replicated are lost.
func (s *Sentinel) Failover() {
	s.t.Helper()
	s.Primary.Kill()
	s.Primary, s.Replica = s.Replica, s.Primary
	for _, watcher := range s.watchers {
		Eventually(s.t, "the sentinels to promote the replica", func() bool {
			addr := watcher.GetMasterAddrByName(s.t.Context(), s.MasterName).Val()
			return len(addr) == 2 && net.JoinHostPort(addr[0], addr[1]) == s.Primary.Addr
		})
	}
}
