package journal

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

const hour = 3600 * allocation.Second

// A member is a replica, and what it has said is in force.
type member struct {
	*Replica
	t    *testing.T
	mu   sync.Mutex
	told map[[16]byte]string
}

func join(t *testing.T, client redis.UniversalClient, j Journal) *member {
	m, clock := &member{t: t, told: map[[16]byte]string{}}, NewClock(time.Now())
	m.Replica = NewReplica(j, NewStore(client, "weir", clock), clock, func(e Event) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if delete(m.told, e.Entry.ID); e.Change == Started {
			m.told[e.Entry.ID] = e.Entry.Body
		}
	})
	t.Cleanup(m.Close)
	return m
}

func idOf(name string) [16]byte { return allocation.NewKeyID("", name) }

func (m *member) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *member) write(name string, lasts allocation.Micros) {
	m.t.Helper()
	m.check(m.Write(m.t.Context(), idOf(name), lasts, name))
}

func (m *member) offer(names ...string) {
	for i, name := range names {
		now := m.clock.Now()
		m.Offer(Entry{ID: idOf(name), At: now, Until: now + hour + allocation.Micros(i), Body: name})
	}
}

func (m *member) sync() {
	m.t.Helper()
	heads, err := m.store.Heads(m.t.Context(), m.journal)
	m.check(err)
	m.check(m.Sync(m.t.Context(), heads[0], 1<<20))
}

func (m *member) want(names ...string) {
	m.t.Helper()
	want := map[[16]byte]string{}
	for _, name := range names {
		want[idOf(name)] = name
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !maps.Equal(m.told, want) {
		m.t.Errorf("%d entries are in force, want %d: %.80s", len(m.told), len(want), strings.Join(names, " "))
	}
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("n", i))
	}
	return names
}

func plain() Journal { return Journal{Name: "test", Capacity: 10_000, Keep: time.Hour} }

func TestChangesReachEveryReplicaOnEveryKindOfRedis(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) redis.UniversalClient{
		"one server": func(t *testing.T) redis.UniversalClient { return testenv.StartRedis(t).Client() },
		"Sentinel":   func(t *testing.T) redis.UniversalClient { return testenv.StartSentinel(t).Client() },
		"Cluster":    func(t *testing.T) redis.UniversalClient { return testenv.StartCluster(t).Client() },
		"sharded":    func(t *testing.T) redis.UniversalClient { return testenv.StartShardedService(t).Client() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, many := start(t), numbered(3*pageSize)
			a, b := join(t, client, plain()), join(t, client, plain())
			a.write("kept", Forever)
			a.write("removed", hour)
			b.sync()
			b.want("kept", "removed")
			b.write("removed", 0)
			b.offer(many...)
			b.sync()
			for _, m := range []*member{a, b, join(t, client, plain())} {
				m.sync()
				m.want(append(many, "kept")...)
			}
		})
	}
}

func TestReplicasGiveBackWhatRedisLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testenv.Redis){"empty": (*testenv.Redis).Restart, "older": (*testenv.Redis).RestartFromSnapshot} {
		t.Run(name, func(t *testing.T) {
			server := testenv.StartRedis(t)
			a, b := join(t, server.Client(), plain()), join(t, server.Client(), plain())
			a.write("old", hour)
			a.write("removed", Forever)
			server.Snapshot()
			a.write("removed", 0)
			b.sync()
			a.write("known to a alone", hour)
			lose(server)
			b.write("new", hour) // so that a cannot tell by the head alone
			b.sync()
			a.sync()
			for _, m := range []*member{a, b, join(t, server.Client(), plain())} {
				m.sync()
				m.want("old", "known to a alone", "new")
			}
		})
	}
}

func TestReplicaThatMissedARemovalForGoodDropsTheEntry(t *testing.T) {
	t.Parallel()
	client, j := testenv.StartRedis(t).Client(), Journal{Name: "test", Capacity: 10, Keep: 20 * time.Millisecond}
	a, away := join(t, client, j), join(t, client, j)
	a.write("removed", Forever)
	away.sync()
	a.write("removed", 0)
	testenv.Eventually(t, "Redis to forget the removal", func() bool {
		a.write("kept", Forever)
		return client.ZCard(t.Context(), "weir:v1:{control}:test").Val() == 4
	})
	away.sync()
	away.want("kept")
}

func TestFullJournalRefusesOrEvicts(t *testing.T) {
	t.Parallel()
	client, names := testenv.StartRedis(t).Client(), numbered(1000)
	strict := join(t, client, Journal{Name: "strict", Capacity: 1, Keep: time.Hour})
	strict.write("first", hour)
	if err := strict.Write(t.Context(), idOf("second"), hour, ""); !errors.Is(err, ErrFull) {
		t.Errorf("the second write: %v", err)
	}
	strict.write("first", Forever)
	strict.want("first")

	j := Journal{Name: "evicting", Capacity: 100, Evict: true, Keep: time.Hour}
	a, b := join(t, client, j), join(t, client, j)
	for i := 0; i < len(names); i += 50 {
		a.offer(names[i : i+50]...)
		a.sync()
		b.sync()
	}
	a.want(names[900:]...)
	b.want(names[900:]...)
	if members := client.ZCard(t.Context(), "weir:v1:{control}:evicting").Val(); members != 3*100+1 {
		t.Errorf("Redis has %d members", members)
	}
	for _, key := range client.Keys(t.Context(), "*").Val() {
		if client.Do(t.Context(), "ttl", key).Val().(int64) < 3600 {
			t.Errorf("%s has no TTL, or too short a one", key)
		}
	}
}

func TestOneChangeCostsTheSameInAnyJournal(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	a, b := join(t, client, plain()), join(t, client, plain())
	cost := func(name string) (commands, bytes int) {
		b.sync()
		a.check(client.ConfigResetStat(t.Context()).Err())
		a.write(name, hour)
		b.sync()
		stats := client.InfoMap(t.Context(), "stats")
		_, err := fmt.Sscan(stats.Item("Stats", "total_commands_processed")+" "+stats.Item("Stats", "total_net_output_bytes"), &commands, &bytes)
		a.check(err)
		return commands, bytes
	}
	a.write("first", hour)
	commands, bytes := cost("small")
	a.offer(numbered(5000)...)
	a.sync()
	if moreCommands, moreBytes := cost("large"); moreCommands != commands || moreBytes != bytes {
		t.Errorf("%d commands and %d bytes among 5,000 entries, but %d and %d among 2", moreCommands, moreBytes, commands, bytes)
	}
}

func TestReadHandsOnNothingTwiceAfterALoss(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	m := join(t, server.Client(), plain())
	var cursor Cursor
	var read []string
	step := func(names ...string) {
		for _, name := range names {
			m.check(m.store.Append(t.Context(), m.journal, Entry{ID: idOf(name), Until: hour, Body: name}))
		}
		m.check(m.store.Read(t.Context(), m.journal, &cursor, func(e Entry) { read = append(read, e.Body) }))
	}
	step("a")
	server.Snapshot()
	step("b")
	server.RestartFromSnapshot()
	step()
	step("c")
	if got := strings.Join(read, ""); got != "abc" {
		t.Errorf("read %s", got)
	}
}
