package fleettest

import (
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/notices"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/syncer"
)

// fromManual returns the words of the manual's text that match a pattern's group.
func fromManual(t *testing.T, pattern string) (words []any) {
	t.Helper()
	manual, err := os.ReadFile("../../docs/operations.md")
	Must(t, err)
	match := regexp.MustCompile(pattern).FindSubmatch(manual)
	if match == nil {
		t.Fatalf("the manual has nothing like %s", pattern)
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(string(match[1]), `\|`, "|")) {
		words = append(words, word)
	}
	return words
}

// permissionsFor returns the rules in a row of the manual's table of permissions.
func permissionsFor(t *testing.T, row string) []any {
	t.Helper()
	return fromManual(t, `\| `+row+"[^|]*\\| `(\\+.*)`")
}

// createUser runs the manual's own ACL command, with more rules after it.
func createUser(t *testing.T, server *testenv.Redis, password string, more ...any) {
	t.Helper()
	command := fromManual(t, `(ACL SETUSER .*)`)
	command[slices.Index(command, ">PASSWORD")] = ">" + password
	Must(t, server.Client().Do(t.Context(), append(command, more...)...).Err())
}

func dialAsUser(server *testenv.Redis, password string) Dialer {
	return func() redis.UniversalClient {
		options := server.Options()
		options.Username, options.Password = "weir", password
		options.ClientName = "gateway"
		return redis.NewClient(options)
	}
}

func TestFleetRunsOverTLSWithTheDocumentedACL(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedisTLS(t)
	createUser(t, server, "open-sesame")
	f := StartFleet(t, 3, QuotaConfig(t, 300), dialAsUser(server, "open-sesame"))
	WantLeft(t, 300, f.InTurn("api", Customer))
	Must(t, f.Nodes[0].MustRule("api").Reset(t.Context(), Customer))
	f.Leave()
	f.Nodes[0].AwaitUsed(Customer, 0)
	if !f.All(func(s node.Status) bool { return s.StoreError == "" }) {
		t.Error("Redis refused something")
	}
}

// wantNotice checks that a notice makes the trip through Redis.
func wantNotice(t *testing.T, dial Dialer) {
	t.Helper()
	client := dial()
	defer client.Close()
	channel := notices.Open(client, "weir", func([]byte) {})
	defer channel.Close()
	testenv.Eventually(t, "a notice to return", func() bool {
		channel.Publish([]byte("hint"))
		return channel.Stats().Received > 0
	})
}

// wantNoRefusals checks a server's ACL log. When it connects, go-redis tries some
// subcommands of CLIENT, and does without them.
func wantNoRefusals(t *testing.T, server *testenv.Redis) {
	t.Helper()
	refusals, err := server.Client().ACLLog(t.Context(), 100).Result()
	Must(t, err)
	for _, refusal := range refusals {
		if !strings.HasPrefix(refusal.Object, "client") || refusal.Object == "client|setname" {
			t.Errorf("Redis refused %s", refusal.Object)
		}
	}
}

func TestDocumentedACLCoversAnotherDatabaseAndNotices(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	createUser(t, server, "secret", slices.Concat(permissionsFor(t, "A database"), permissionsFor(t, "The memory metrics"))...)
	dial := func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: server.Addr, Username: "weir", Password: "secret", ClientName: "gateway", DB: 3})
	}
	StartFleet(t, 1, QuotaConfig(t, 3), dial).sendToEach(NumberedKeys(10), 5).Want(t, 30)
	wantNotice(t, dial)

	client := dial()
	defer client.Close()
	Must(t, client.Ping(t.Context()).Err()) // as a quiet subscription does
	s, err := syncer.New(client, "weir")
	Must(t, err)
	_, err = s.Memory(t.Context())
	Must(t, err)
	wantNoRefusals(t, server)
}

func TestDocumentedACLCoversACluster(t *testing.T) {
	t.Parallel()
	cluster := startPatientCluster(t)
	for _, primary := range cluster.Primaries {
		createUser(t, primary, "secret", permissionsFor(t, "Cluster")...)
	}
	dial := func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: cluster.Addrs, Username: "weir", Password: "secret", ClientName: "gateway", RouteByLatency: true,
		})
	}
	StartFleet(t, 1, QuotaConfig(t, 3), dial).sendToEach(NumberedKeys(30), 5).Want(t, 90)
	wantNotice(t, dial)
	for _, primary := range cluster.Primaries {
		wantNoRefusals(t, primary)
	}
}

func TestFleetSharesItsLimitsOnAShardedServiceBehindOneAddress(t *testing.T) {
	t.Parallel()
	dial := DialAddr(testenv.StartShardedService(t).Addr)
	f := StartFleet(t, 2, QuotaConfig(t, 3), dial)
	f.sendToEach(NumberedKeys(300), 5).Want(t, 900)
	if !f.All(func(s node.Status) bool { return s.StoreError == "" }) {
		t.Error("a sync failed")
	}
	wantNotice(t, dial)
}

func TestIdleTLSConnectionsThatRedisClosedCauseNoFallback(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("closed TLS connections are detected only on Linux")
	}
	server := testenv.StartRedisTLS(t, "--timeout", "1")
	client := server.Client()
	f := StartFleet(t, 1, QuotaConfig(t, 2), func() redis.UniversalClient { return client })
	var busy sync.WaitGroup
	for range 8 { // fills the pool, as a burst does
		busy.Go(func() { client.Do(t.Context(), "blpop", "jobs", 0.3) })
	}
	busy.Wait()
	admin := server.Client()
	testenv.Eventually(t, "Redis to close the idle connections", func() bool {
		return strings.Count(admin.ClientList(t.Context()).Val(), "cmd=blpop") == 0
	})
	f.sendToEach(NumberedKeys(500), 3).Want(t, 1000)
	if s := f.Nodes[0].Status(); s.StoreError != "" {
		t.Errorf("a sync failed: %s", s.StoreError)
	}
}

func TestPoolExhaustedByTheApplicationIsNamed(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1, PipelinePoolSize: -1})
	config := QuotaConfig(t, 10)
	config.MaxWait = 0
	m := StartMember(t, config, func() redis.UniversalClient { return client })
	var application sync.WaitGroup
	application.Go(func() { client.BLPop(t.Context(), 0, "jobs") })
	m.AwaitCause("connection pool exhausted")
	Must(t, server.Client().RPush(t.Context(), "jobs", "one").Err())
	application.Wait()
	testenv.Eventually(t, "the node to sync", func() bool { return m.Status().Mode == node.ModeConnected })
}

func TestRefusedLoginIsNamedAndHealsWithoutARestart(t *testing.T) {
	t.Parallel()
	for cause, fault := range map[string][]any{
		"wrong password":     {"resetpass", ">another"},
		"missing permission": {"-mget"},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			const password = "open-sesame"
			server := testenv.StartRedisTLS(t)
			createUser(t, server, password, fault...)
			m := StartMember(t, QuotaConfig(t, 10), dialAsUser(server, password))
			testenv.Eventually(t, "the cause to be named", func() bool {
				if d := m.MustRule("api").Allow(t.Context(), Customer); !d.Fallback {
					t.Fatalf("without Redis: %+v", d)
				}
				return strings.HasPrefix(m.Status().StoreError, cause) && strings.Contains(m.Logged(), cause)
			})
			if strings.Contains(m.Logged()+m.Status().StoreError, password) {
				t.Error("the password is shown")
			}
			createUser(t, server, password)
			testenv.Eventually(t, "the node to sync", func() bool { return !m.MustRule("api").Allow(t.Context(), Customer).Fallback })
		})
	}
}

func TestFlushedScriptsGoUnnoticed(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f := StartFleet(t, 3, QuotaConfig(t, 30), DialAddr(server.Addr))
	admin, next := server.Client(), f.InTurn("api", Customer)
	Send(40, func(i int) node.Decision {
		Must(t, admin.ScriptFlush(t.Context()).Err())
		return next(i)
	}).Want(t, 30)
}

func TestFullMemoryIsAnOutageThatLosesNothing(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--maxmemory-policy", "noeviction")
	config := QuotaConfig(t, 30)
	config.Gossip = nil // the shares stay even, whichever node fails first
	f := StartFleet(t, 2, config, DialAddr(server.Addr))
	admin, next := server.Client(), f.InTurn("api", Customer)
	Send(10, next).Want(t, 10)

	Must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	if got := Send(10, next); got.Admitted != 10 || got.Fallbacks != 10 {
		t.Errorf("%v; want all admitted from the shares", got)
	}
	for _, m := range f.Nodes {
		m.AwaitCause("out of memory")
	}

	Must(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	f.Nodes[0].AwaitUsed(Customer, 20)
	f.Settle()
	WantLeft(t, 10, next)
}

// awaitRepair waits, with no traffic, until every node has found that Redis lost data.
func (f *Fleet) awaitRepair() {
	f.t.Helper()
	Within(f.t, 2*time.Second, "every node to report the loss", func() bool {
		return !slices.ContainsFunc(f.Nodes, func(m *Member) bool {
			return m.Status().Rollbacks == 0 || !strings.Contains(m.Logged(), "lost data")
		})
	})
}

func TestQuotaSurvivesARestartFromAnOlderSnapshot(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f := StartFleet(t, 3, QuotaConfig(t, 1000), DialAddr(server.Addr))
	next := f.InTurn("api", Customer)
	Spend(t, 200, next)
	f.Nodes[0].AwaitUsed(Customer, 200)
	server.Snapshot()
	Spend(t, 700, next)
	f.Nodes[0].AwaitUsed(Customer, 900)

	server.RestartFromSnapshot()
	f.awaitRepair()
	f.Observer().AwaitUsed(Customer, 900)
	f.AwaitMode(node.ModeConnected)
	WantLeft(t, 100, next)
}

func TestQuotaIsRestoredOnceAfterAnEmptyRestart(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f := StartFleet(t, 5, QuotaConfig(t, 1000), DialAddr(server.Addr))
	next := f.InTurn("api", Customer)
	Spend(t, 300, next)
	for _, m := range f.Nodes {
		m.AwaitUsed(Customer, 300)
	}

	server.Restart()
	f.awaitRepair()
	f.Settle()
	f.Observer().AwaitUsed(Customer, 300)
	WantLeft(t, 700, next)
}

func TestQuotaSurvivesASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t)
	f := StartFleet(t, 3, QuotaConfig(t, 30), func() redis.UniversalClient { return sentinel.Client() })
	next := f.InTurn("api", Customer)
	Send(12, next).Want(t, 12)
	sentinel.Failover()
	for _, m := range f.Nodes {
		m.AwaitUsed(Customer, 12)
	}
	f.Settle()
	WantLeft(t, 18, next)
}

func TestNodesLeaveADemotedPrimary(t *testing.T) {
	t.Parallel()
	old, promoted := testenv.StartRedis(t), testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, old.Addr)
	f := StartFleet(t, 3, QuotaConfig(t, 30), DialAddr(proxy.Addr))
	next := f.InTurn("api", Customer)
	Send(12, next).Want(t, 12)

	proxy.Retarget(promoted.Addr) // the open connections stay with the old primary
	host, port, err := net.SplitHostPort(promoted.Addr)
	Must(t, err)
	Must(t, old.Client().Do(t.Context(), "REPLICAOF", host, port).Err())
	Within(t, 2*time.Second, "every node to meet the refusal and move", func() bool {
		return f.All(func(s node.Status) bool { return s.StoreError != "" && s.Mode == node.ModeConnected })
	})
	StartMember(t, f.config, DialAddr(promoted.Addr)).AwaitUsed(Customer, 12)
	WantLeft(t, 18, next)
}

func TestEveryRecordExpiresThoughConnectionsAreCutMidWrite(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	f := StartFleet(t, 2, ConfigOf(t, ExactRule("api", "{rate: 10/2s}")), DialAddr(proxy.Addr))
	rules, admin, keys := f.Rules("api"), server.Client(), NumberedKeys(1000)
	withoutTTL := redis.NewScript(`
		local names, lasting = redis.call('KEYS', '*'), 0
		for _, name in ipairs(names) do
			if redis.call('PTTL', name) == -1 then lasting = lasting + 1 end
		end
		return {#names, lasting}`)

	random, most := rand.New(rand.NewPCG(1, 2)), int64(0)
	for group := range slices.Chunk(keys, 200) {
		f.AwaitMode(node.ModeConnected)
		cut := group[random.IntN(len(group))]
		ForKeys(group, func(key string) Tally {
			if key == cut {
				proxy.Cut()
			}
			return Send(2, func(i int) node.Decision { return rules[i].AllowN(t.Context(), key, 5) })
		})
		counts, err := withoutTTL.Run(t.Context(), admin, nil).Int64Slice()
		Must(t, err)
		if most = max(most, counts[0]); counts[1] > 0 {
			t.Errorf("%d of %d keys have no TTL", counts[1], counts[0])
		}
	}
	if most < 100 || f.All(func(s node.Status) bool { return s.StoreError == "" }) {
		t.Errorf("Redis had at most %d keys; want many, and some syncs cut", most)
	}

	f.AwaitMode(node.ModeConnected)
	time.Sleep(2 * time.Second) // the bucket's period
	ForKeys(keys, func(key string) Tally { return Send(1, f.InTurn("api", key)) }).Want(t, len(keys))
}
