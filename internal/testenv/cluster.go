package testenv

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	shardCount = 3
	slotCount  = 16384
)

// Cluster is a Redis Cluster of three shards, numbered 0 to 2, which start with a
// third of the slots each, in order. A second's silence counts as a failure. As
// by default in Redis, one lost shard stops them all unless the servers are given
// "--cluster-require-full-coverage", "no".
type Cluster struct {
	// Addrs are the addresses of all servers.
	Addrs []string
	// Primaries and Replicas are indexed by shard. Failover swaps a shard's pair.
	Primaries, Replicas []*Redis

	t     testing.TB
	ids   map[*Redis]string
	moved map[int]int // slot to shard, after migrations
}

// StartCluster starts three primaries and waits until they serve every slot.
// Extra arguments go to every server.
func StartCluster(t testing.TB, extraArgs ...string) *Cluster {
	t.Helper()
	return startCluster(t, 0, extraArgs)
}

// StartClusterWithReplicas is StartCluster with a replica for each primary.
func StartClusterWithReplicas(t testing.TB, extraArgs ...string) *Cluster {
	t.Helper()
	return startCluster(t, shardCount, extraArgs)
}

func startCluster(t testing.TB, replicas int, extraArgs []string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, ids: map[*Redis]string{}, moved: map[int]int{}}
	for shard := range shardCount {
		primary := c.startMember(extraArgs)
		primary.do(append([]any{"CLUSTER", "ADDSLOTS"}, slots(firstSlot(shard), firstSlot(shard+1))...)...)
		c.Primaries = append(c.Primaries, primary)
	}
	for range replicas {
		c.Replicas = append(c.Replicas, c.startMember(extraArgs))
	}
	c.meet()
	for shard := range replicas {
		c.replicate(shard)
	}
	c.awaitAll("the cluster to serve every slot", "cluster_state:ok", "CLUSTER", "INFO")
	return c
}

// StartShardedService starts a stand-in for a sharded service behind one address: a
// Cluster of one server, for a plain client. It refuses a command whose keys are
// in several slots and, like most proxies, has no CLUSTER command.
func StartShardedService(t testing.TB) *Redis {
	t.Helper()
	const hidden = "hidden-cluster"
	r := startClusterServer(t, []string{"--rename-command", "CLUSTER", hidden})
	r.do(append([]any{hidden, "ADDSLOTS"}, slots(0, slotCount)...)...)
	Eventually(t, "the server to serve every slot", func() bool { return r.says("cluster_state:ok", hidden, "INFO") })
	return r
}

// slots lists the slots from first up to end, since Redis 6.2 has no ADDSLOTSRANGE.
func slots(first, end int) (list []any) {
	for slot := first; slot < end; slot++ {
		list = append(list, slot)
	}
	return list
}

func firstSlot(shard int) int { return (shard*slotCount + shardCount - 1) / shardCount }

func startClusterServer(t testing.TB, extraArgs []string) *Redis {
	t.Helper()
	return startServer(t, nil, func(r *Redis) []string {
		return slices.Concat(r.baseArgs(), []string{
			"--cluster-enabled", "yes", "--cluster-node-timeout", "1000",
			"--cluster-replica-validity-factor", "0", "--repl-ping-replica-period", "1",
		}, extraArgs)
	})
}

func (c *Cluster) startMember(extraArgs []string) *Redis {
	c.t.Helper()
	member := startClusterServer(c.t, extraArgs)
	id, err := member.admin.ClusterMyID(c.t.Context()).Result()
	check(c.t, err)
	c.ids[member] = id
	c.Addrs = append(c.Addrs, member.Addr)
	member.do("CLUSTER", "SET-CONFIG-EPOCH", len(c.Addrs))
	return member
}

// meet introduces every pair, again if need be: a handshake can time out on a busy machine.
func (c *Cluster) meet() {
	c.t.Helper()
	Eventually(c.t, "the servers to meet", func() bool {
		met := true
		for member := range c.ids {
			for other, id := range c.ids {
				if !member.says(id, "CLUSTER", "NODES") {
					member.do("CLUSTER", "MEET", loopback, portOf(other.Addr))
					met = false
				}
			}
		}
		return met
	})
}

func (c *Cluster) replicate(shard int) {
	c.t.Helper()
	id := c.ids[c.Primaries[shard]]
	c.Replicas[shard].do("CLUSTER", "REPLICATE", id)
	c.Replicas[shard].awaitReplication()
	c.awaitAll("the cluster to learn of a replica", "slave "+id, "CLUSTER", "NODES")
}

// awaitAll waits until every running server has want in its answer to a command.
func (c *Cluster) awaitAll(what, want string, args ...any) {
	c.t.Helper()
	for member := range c.ids {
		Eventually(c.t, what, func() bool { return member.Exited() || member.says(want, args...) })
	}
}

// Client returns a new client with default options, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: slices.Clone(c.Addrs)})
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Slot returns the slot of a key. Shard 0 must be up.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := c.Primaries[0].admin.ClusterKeySlot(c.t.Context(), key).Result()
	check(c.t, err)
	return int(slot)
}

// Shard returns the shard that owns a slot.
func (c *Cluster) Shard(slot int) int {
	if shard, ok := c.moved[slot]; ok {
		return shard
	}
	return slot * shardCount / slotCount
}

// Failover kills a shard's primary and waits until its replica serves in its
// place. Writes that were not yet replicated are lost.
func (c *Cluster) Failover(shard int) {
	c.t.Helper()
	if len(c.Replicas) == 0 {
		c.t.Fatal("Failover needs StartClusterWithReplicas")
	}
	old, next := c.Primaries[shard], c.Replicas[shard]
	old.Kill()
	c.Primaries[shard], c.Replicas[shard] = next, old
	Eventually(c.t, "the replica to be promoted", next.isPrimary)
	for member := range c.ids {
		Eventually(c.t, "the cluster to learn of the promotion", func() bool {
			return member.Exited() || !member.says("slave "+c.ids[old], "CLUSTER", "NODES")
		})
	}
	c.awaitAll("the cluster to recover", "cluster_state:ok", "CLUSTER", "INFO")
}

// A Migration is a slot on its way between shards. Until Finish, clients meet ASK
// and TRYAGAIN.
type Migration struct {
	cluster  *Cluster
	slot     int
	shard    int
	from, to *Redis
}

// Migrate begins to move a slot to another shard. It moves no key yet.
func (c *Cluster) Migrate(slot, toShard int) *Migration {
	c.t.Helper()
	m := &Migration{cluster: c, slot: slot, shard: toShard, from: c.Primaries[c.Shard(slot)], to: c.Primaries[toShard]}
	m.to.do("CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[m.from])
	m.from.do("CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[m.to])
	return m
}

// MoveKeys moves up to n keys, and returns how many it found to move.
func (m *Migration) MoveKeys(n int) int {
	t := m.cluster.t
	t.Helper()
	keys, err := m.from.admin.ClusterGetKeysInSlot(t.Context(), m.slot, n).Result()
	check(t, err)
	for _, key := range keys {
		m.from.do("MIGRATE", loopback, portOf(m.to.Addr), key, 0, patience.Milliseconds())
	}
	return len(keys)
}

// Finish moves the remaining keys and hands the slot over.
func (m *Migration) Finish() {
	c := m.cluster
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("slot %d to empty", m.slot), func() bool { return m.MoveKeys(1000) == 0 })
	// The new owner hears first, so that the slot always has one.
	for _, primary := range append([]*Redis{m.to}, c.Primaries...) {
		primary.do("CLUSTER", "SETSLOT", m.slot, "NODE", c.ids[m.to])
	}
	c.moved[m.slot] = m.shard
}
