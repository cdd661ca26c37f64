package notices

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/weir/weir/internal/testenv"
)

// A listener is a Channel that remembers what it has heard.
type listener struct {
	*Channel

	mu    sync.Mutex
	heard []string
}

func open(t *testing.T, client redis.UniversalClient, prefix string) *listener {
	l := &listener{}
	l.Channel = Open(client, prefix, func(payload []byte) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.heard = append(l.heard, string(payload))
	})
	t.Cleanup(l.Close)
	return l
}

func dial(t *testing.T, options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (l *listener) notices() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.heard)
}

func (l *listener) await(t *testing.T, what string, done func(Stats) bool) {
	t.Helper()
	testenv.Eventually(t, what, func() bool { return done(l.Stats()) })
}

func subscribed(s Stats) bool { return s.Subscribed }

// awaitBroadcast repeats a notice from the first listener until all have heard it.
func awaitBroadcast(t *testing.T, notice string, all ...*listener) {
	t.Helper()
	testenv.Eventually(t, "all to hear "+notice, func() bool {
		all[0].Publish([]byte(notice))
		return !slices.ContainsFunc(all, func(l *listener) bool { return !slices.Contains(l.notices(), notice) })
	})
}

func TestEveryNodeHearsEveryNoticeInOrder(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedisTLS(t)
	a, b := open(t, server.Client(), "weir"), open(t, server.Client(), "weir:")
	a.await(t, "a subscription", subscribed)
	b.await(t, "a subscription", subscribed)
	want := []string{"", "\x00\xff\r\n", strings.Repeat("x", MaxPayload)}
	for i := range 500 {
		want = append(want, strconv.Itoa(i))
	}
	a.Publish(make([]byte, MaxPayload+1))
	var buffer []byte
	for _, notice := range want {
		buffer = append(buffer[:0], notice...)
		a.Publish(buffer)
	}
	for _, l := range []*listener{a, b} {
		testenv.Eventually(t, "the notices", func() bool { return slices.Equal(l.notices(), want) })
	}
	a.await(t, "the counts", func(s Stats) bool { return s.Published == 503 && s.Received == 503 && s.Dropped == 1 })
	if got := server.Client().PubSubChannels(t.Context(), "*").Val(); !slices.Equal(got, []string{"weir:v1:notices"}) {
		t.Errorf("the channels are %q", got)
	}
}

func TestFleetsWithAnotherPrefixOrDatabaseHearNothing(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	fleets := []*listener{
		open(t, server.Client(), "weir"),
		open(t, server.Client(), "other"),
		open(t, dial(t, &redis.Options{Addr: server.Addr, DB: 1}), "weir"),
	}
	for _, l := range fleets {
		l.await(t, "a subscription", subscribed)
	}
	for range 2 { // what a fleet hears in the second round follows all of the first
		for i, l := range fleets {
			before := l.Stats().Received
			l.Publish([]byte{byte(i)})
			l.await(t, "its own notice", func(s Stats) bool { return s.Received > before })
		}
	}
	for i, l := range fleets {
		if got := strings.Join(l.notices(), ""); strings.Trim(got, string(rune(i))) != "" {
			t.Errorf("fleet %d heard %q", i, got)
		}
	}
}

func TestQueuedNoticesShareARoundTrip(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	l := open(t, dial(t, &redis.Options{Addr: proxy.Addr}), "weir")
	proxy.Delay(100 * time.Millisecond) // one by one, they would outlast the test's patience
	for range 1000 {
		l.Publish([]byte("hint"))
	}
	l.await(t, "all to be published", func(s Stats) bool { return s.Published == 1000 })
}

func TestSilentServerIsNoticedAndNothingPilesUp(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	l := open(t, dial(t, &redis.Options{Addr: proxy.Addr, ReadTimeout: -1}), "weir")
	awaitBroadcast(t, "before", l)
	proxy.Swallow()
	before := l.Stats().Dropped
	for range 10 * queueLength {
		l.Publish([]byte("lost"))
	}
	if dropped := l.Stats().Dropped - before; dropped < 8*queueLength-1 {
		t.Errorf("only %d notices were dropped", dropped)
	}
	l.await(t, "the silence to be noticed", func(s Stats) bool { return !s.Subscribed && s.Err != nil })
	proxy.Heal()
	awaitBroadcast(t, "after", l)
}

func TestIdleConnectionThatRedisClosedLosesNoNotice(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedisTLS(t)
	l := open(t, server.Client(), "weir")
	l.Publish([]byte("first"))
	l.await(t, "the first notice", func(s Stats) bool { return s.Published == 1 })
	if killed := server.Client().ClientKillByFilter(t.Context(), "TYPE", "normal").Val(); killed == 0 {
		t.Fatal("no connection was closed")
	}
	l.Publish([]byte("second"))
	l.await(t, "the second notice", func(s Stats) bool { return s.Published == 2 })
}

func TestNoticesFollowASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t)
	a, b := open(t, sentinel.Client(), "weir"), open(t, sentinel.Client(), "weir")
	awaitBroadcast(t, "before", a, b)
	sentinel.Failover()
	awaitBroadcast(t, "after", a, b)
}

func TestNoticesOutliveAClusterShard(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t, "--cluster-require-full-coverage", "no")
	a, b := open(t, cluster.Client(), "weir"), open(t, cluster.Client(), "weir")
	used := cluster.Shard(cluster.Slot("0" + a.name))
	plain := open(t, cluster.Primaries[(used+1)%3].Client(), "weir")
	awaitBroadcast(t, "before", a, b, plain)
	cluster.Primaries[used].Kill()
	awaitBroadcast(t, "after", a, b, plain)
	awaitBroadcast(t, "from a plain client", plain, a, b)
}

func TestMissingPermissionIsReported(t *testing.T) {
	t.Parallel()
	for _, lack := range []string{"-publish", "-subscribe", "-ping", "resetchannels"} {
		t.Run(lack, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			setUser := func(more ...any) {
				rules := []any{"ACL", "SETUSER", "weir", "on", ">secret", "resetchannels", "&weir:*", "+publish", "+subscribe", "+ping"}
				if err := server.Client().Do(t.Context(), append(rules, more...)...).Err(); err != nil {
					t.Fatal(err)
				}
			}
			setUser(lack)
			l := open(t, dial(t, &redis.Options{Addr: server.Addr, Username: "weir", Password: "secret"}), "weir")
			l.Publish([]byte("refused"))
			l.await(t, "the refusal", func(s Stats) bool { return redis.IsPermissionError(errors.Unwrap(s.Err)) })
			setUser()
			awaitBroadcast(t, "allowed", l)
		})
	}
}

// It is not parallel, since it looks at all goroutines.
func TestCloseLeavesNothingBehindASilentServer(t *testing.T) {
	server := testenv.StartRedis(t)
	client := dial(t, &redis.Options{Addr: server.Addr, ReadTimeout: -1})
	others := goleak.IgnoreCurrent()
	connected := open(t, client, "weir")
	awaitBroadcast(t, "before", connected)
	server.Pause()
	connecting := open(t, client, "weir")
	for _, l := range []*listener{connected, connecting} {
		l.Publish(bytes.Repeat([]byte("x"), MaxPayload))
		testenv.Eventually(t, "the notice to leave the queue", func() bool { return len(l.queue) == 0 })
	}
	connected.Close()
	connecting.Close()
	goleak.VerifyNone(t, others) // it gives up long before answerTimeout
}
