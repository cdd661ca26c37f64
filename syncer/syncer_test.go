package syncer

import (
	"crypto/tls"
	"encoding/hex"
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

func TestNewRefusesWhatCannotWork(t *testing.T) {
	addr := testenv.FreeAddr(t)
	client, ring := redis.NewClient(&redis.Options{Addr: addr}), redis.NewRing(&redis.RingOptions{})
	defer client.Close()
	defer ring.Close()
	for _, c := range []struct {
		client       redis.UniversalClient
		prefix, want string
	}{
		{nil, "weir", "nil"},
		{(*redis.Client)(nil), "weir", "nil"},
		{ring, "weir", "Ring"},
		{struct{ redis.UniversalClient }{client}, "weir", "not supported"},
		{client, "", "from 1 to 64"},
		{client, strings.Repeat("x", 65), "from 1 to 64"},
		{client, "a{b}", `"a{b}"`},
		{client, "a*", `"a*"`},
		{client, "a b", `"a b"`},
		{client, "a\n", `"a\n"`},
		{client, "a\xff", `"a\xff"`},
	} {
		if _, err := New(c.client, c.prefix); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("New(%T, %q) = %v, want an error with %s", c.client, c.prefix, err, c.want)
		}
	}
	for _, prefix := range []string{"shop:eu", "shop:eu:"} {
		s, err := New(struct{ *redis.Client }{client}, prefix)
		check(t, err)
		if name := s.names.roster(); !strings.HasPrefix(name, "shop:eu:v1:{") {
			t.Errorf("the prefix %q gave the name %q", prefix, name)
		}
	}
}

func TestMalformedBatchesAreRefusedUnsent(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(t)})
	defer client.Close()
	s := newSyncer(t, client)
	for name, spoil := range map[string]func(*allocation.Batch){
		"repeated key":  func(b *allocation.Batch) { b.Syncs[1].Key = b.Syncs[0].Key },
		"no tier":       func(b *allocation.Batch) { b.Syncs[1].Tiers = nil },
		"no period":     func(b *allocation.Batch) { b.Syncs[1].Tiers[0].Period = 0 },
		"extra view":    func(b *allocation.Batch) { b.Syncs[1].Seen = make([]allocation.State, 2) },
		"negative cost": func(b *allocation.Batch) { b.Syncs[1].Asks[0].Cost = -1 },
		"too large":     func(b *allocation.Batch) { *b = *asking(manyKeys(maxSyncs + 1)...) },
	} {
		b := asking(keyOf(1), keyOf(2))
		spoil(b)
		if _, err := s.Exchange(t.Context(), b); !errors.Is(err, errBadBatch) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestLargestBatchIsOneScriptCall(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, b := newSyncer(t, client), asking(manyKeys(64)...)
	for i := range b.Syncs {
		b.Syncs[i].Asks = slices.Repeat([]allocation.Ask{{Cost: 3}}, 256)
	}
	b.Heartbeat = &allocation.Heartbeat{}
	wantUsed(t, mustExchange(t, s, b), 768)
	check(t, client.ConfigResetStat(t.Context()).Err())
	wantUsed(t, mustExchange(t, s, b), 999)
	if calls, _ := commandStats(t, client, "evalsha"); calls != 1 {
		t.Errorf("%d script calls", calls)
	}
}

func TestConcurrentCallersShareOneLimit(t *testing.T) {
	t.Parallel()
	s := newSyncer(t, testenv.StartRedis(t).Client())
	var callers sync.WaitGroup
	var granted [8]int
	for i := range granted {
		callers.Go(func() {
			for range 150 {
				if reply, err := s.Exchange(t.Context(), asking(keyOf(1))); err != nil {
					t.Error(err)
				} else if reply.Results[0].Granted[0] {
					granted[i]++
				}
			}
		})
	}
	callers.Wait()
	total := 0
	for _, n := range granted {
		total += n
	}
	if total != 1000 {
		t.Errorf("granted %d of a limit of 1000", total)
	}
}

func everyKind() []allocation.Tier {
	var tiers []allocation.Tier
	for kind := allocation.TokenBucket; kind <= allocation.LeakyBucket; kind++ {
		tiers = append(tiers, allocation.Tier{Kind: kind, Count: 100, Capacity: 100, Period: 366 * 24 * hour})
	}
	return tiers
}

func TestDenialsWriteNothingAndWritesHaveATTL(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, b := settledSyncer(t, client), asking(keyOf(1), keyOf(2))
	b.Syncs[0].Asks[0].Cost, b.Syncs[1].Asks[0].Cost, b.Syncs[1].Tiers = 1000, 100, everyKind()
	mustExchange(t, s, b)
	mustExchange(t, s, beating(1, 1, "a:1"))
	mustExchange(t, s, beating(2, 1, ""))
	writes := func() string {
		return client.InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	before := writes()
	b.Syncs = append(b.Syncs, allocation.Sync{Key: keyOf(3), Tiers: everyKind(), Asks: []allocation.Ask{{Cost: 101}}})
	for i, result := range mustExchange(t, s, b).Results {
		if result.Granted[0] {
			t.Errorf("sync %d was granted", i)
		}
	}
	if after := writes(); after != before || before == "" {
		t.Errorf("writes went from %q to %q", before, after)
	}
	keyspace := client.InfoMap(t.Context(), "keyspace").Item("Keyspace", "db0")
	if !regexp.MustCompile(`^keys=(2,expires=2|3,expires=3),`).MatchString(keyspace) {
		t.Errorf("the keyspace is %s", keyspace)
	}
}

// goldenRecord is a version 1 record as goldenBatch leaves it. It must open for
// as long as the names say v1.
const (
	goldenName   = "weir:v1:{dyl}:MMO018Qsm_Ga016vWAgZ9w"
	goldenRecord = "010501000000c00602870e3d0a00007fcf17170a00007fcf17170a0000000000000000000000000000" +
		"01005a4f15e6006400000000000064000000000000170000000000000000000000000000007fcf17170a80c4f2860e3d0a00" +
		"02005a4f15e6006400000000000064000000000000170000000000000040c912adff090080b4bc6f1c0a0080b4bc6f1c0a00" +
		"03005a4f15e600640000000000006400000000000017000000000000000000000000000080b4bc6f1c0a00c09f6632390a00" +
		"04005a4f15e6006400000000000064000000000000170000000000000000000000000000007fcf17170a80c48879da330a02ffff7ecf17170a0300000000000000007fcf17170a14000000000000" +
		"05005a4f15e6006400000000000064000000000000170000000000000000000000000000007fcf17170a80c4f2860e3d0a00" +
		"4d0000000000000500000000000000040000000000000000000000000000000900000000000040428ecf17170a1e00000000000000"
)

func goldenBatch() *allocation.Batch {
	return &allocation.Batch{Node: 77, Seq: 5, Syncs: []allocation.Sync{{
		Key: allocation.NewKeyID("api", "customer-42"), Tiers: everyKind(), Asks: []allocation.Ask{{Cost: 20}},
		Lease:   allocation.LeaseRequest{Life: allocation.Second, Want: 9, Demand: 30},
		Charges: []allocation.Charge{{Number: 4, Tokens: 3, At: future - 1}},
	}}}
}

func TestVersion1RecordOpens(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s := newSyncer(t, client)
	record, err := hex.DecodeString(goldenRecord)
	check(t, err)
	check(t, client.Set(t.Context(), goldenName, record, 0).Err())
	s.fakeNow = func() allocation.Micros { return future }
	if !mustExchange(t, s, goldenBatch()).Results[0].Stale {
		t.Error("the holder's sequence number was lost")
	}
	peek := goldenBatch()
	peek.Node, peek.Syncs[0] = 78, allocation.Sync{Key: peek.Syncs[0].Key, Tiers: everyKind()}
	r := mustExchange(t, s, peek).Results[0]
	if r.Spare != 68 || r.Others != 9 || r.Revision != future {
		t.Errorf("got %s", show(r))
	}
	for i, state := range r.States {
		if state.Used != 23 {
			t.Errorf("tier %d has used %d, want 23", i, state.Used)
		}
	}
	if log := *r.States[3].Log; !slices.Equal(log, allocation.Log{{At: future - 1, Tokens: 3}, {At: future, Tokens: 20}}) {
		t.Errorf("the log is %v", log)
	}
}

func TestForeignValuesCountAsAbsent(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, b := newSyncer(t, client), asking(keyOf(1), keyOf(2), keyOf(3))
	golden, err := hex.DecodeString(goldenRecord)
	check(t, err)
	values := []string{"hello", "\x02" + string(golden[1:]), string(golden) + "x", strings.Repeat("\x01", 91), strings.Repeat("\xff", 91)}
	for n := range golden {
		values = append(values, string(golden[:n]))
	}
	for i, value := range values {
		check(t, client.Del(t.Context(), s.nameOf(keyOf(2)), s.nameOf(keyOf(3))).Err())
		check(t, client.Set(t.Context(), s.nameOf(keyOf(1)), value, 0).Err())
		check(t, client.RPush(t.Context(), s.nameOf(keyOf(2)), value).Err())
		check(t, client.Set(t.Context(), s.names.roster(), value, 0).Err())
		b.Heartbeat = &allocation.Heartbeat{}
		reply := mustExchange(t, s, b)
		if wantUsed(t, reply, 1); reply.Membership.Nodes != 1 {
			t.Fatalf("value %d: the fleet has %d nodes", i, reply.Membership.Nodes)
		}
		wantUsed(t, mustExchange(t, s, b), 2)
	}
}

func TestDamagedRecordFailsNoBatch(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, b := newSyncer(t, client), goldenBatch()
	s.fakeNow = func() allocation.Micros { return future + hour }
	b.Seq++
	for i := range len(goldenRecord) / 2 {
		for _, damage := range []byte{0, 0x7f, 0xff} {
			record, err := hex.DecodeString(goldenRecord)
			check(t, err)
			record[i] = damage
			check(t, client.Set(t.Context(), goldenName, record, 0).Err())
			if _, err := s.Exchange(t.Context(), b); err != nil {
				t.Fatalf("with byte %d set to %#x: %v", i, damage, err)
			}
		}
	}
}

func TestCalendarFollowsTheServersClock(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, b := newSyncer(t, client), asking(keyOf(1), keyOf(2))
	mustExchange(t, s, beating(1, 1, ""))
	check(t, client.ConfigResetStat(t.Context()).Err())
	s.fakeNow = func() allocation.Micros { return future + hour }
	b.Syncs[1].Tiers = []allocation.Tier{{Kind: allocation.FixedWindow, Count: 9, Capacity: 9, Period: 24 * hour, Zone: time.FixedZone("", -7200)}}
	for i, wantCalls := range []int{2, 3} { // only the first batch is sent twice: its reply gives the server's date
		reply := mustExchange(t, s, b)
		wantUsed(t, reply, allocation.Tokens(i+1))
		b.Now = reply.Now
		if end := reply.Results[1].States[0].At; end != future+2*hour {
			t.Errorf("the day ends at %d", end)
		}
		if calls, _ := commandStats(t, client, "evalsha"); calls != wantCalls {
			t.Errorf("%d script calls, want %d", calls, wantCalls)
		}
	}
}

func TestPeersFormARingOfTheLiveNodesThatGossip(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, now := newSyncer(t, client), future
	s.fakeNow = func() allocation.Micros { return now }
	var seq int64
	beat := func(node allocation.NodeID, want ...string) {
		t.Helper()
		address := strconv.Itoa(int(node))
		if node == 300 {
			address = ""
		}
		seq++
		if got := mustExchange(t, s, beating(node, seq, address)).Membership.Peers; !slices.Equal(got, want) {
			t.Errorf("node %d got the peers %q, want %q", node, got, want)
		}
	}
	beat(255)
	beat(7, "255")
	beat(300)
	now += allocation.Second
	beat(256, "7", "255")
	beat(70000, "7", "255", "256")
	beat(9, "255", "256", "70000")
	beat(256, "70000", "7", "9")
	now += allocation.HeartbeatLife - allocation.Second
	beat(256, "70000", "9")
	if entries := client.ZCard(t.Context(), s.names.roster()).Val(); entries != 3*3+1 {
		t.Errorf("three nodes take %d entries", entries)
	}
	// Redis 6.2 has no EXPIRETIME.
	const expiry = `return redis.call('TIME')[1] + redis.call('TTL', KEYS[1])`
	second, err := client.Eval(t.Context(), expiry, []string{s.names.roster()}).Int64()
	if off := second - int64((now+allocation.HeartbeatLife)/allocation.Second); off < -1 || off > 0 { // TIME rounds down
		t.Errorf("the roster expires %d s late (%v)", off, err)
	}
}

// documentedACL returns the rules that the package doc gives, for the password "secret".
func documentedACL(t *testing.T, cluster bool) []any {
	doc, err := os.ReadFile("doc.go")
	check(t, err)
	line := string(regexp.MustCompile(`ACL SETUSER .*`).Find(doc))
	if cluster {
		line += string(regexp.MustCompile(`On Cluster, add( [^.]*)`).FindSubmatch(doc)[1])
	}
	var command []any
	for word := range strings.FieldsSeq(strings.Replace(line, "PASSWORD", "secret", 1)) {
		command = append(command, word)
	}
	return command
}

func TestDocumentedACLIsEnoughAndMinimal(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedisTLS(t)
	admin, acl := server.Client(), documentedACL(t, false)
	options := server.Options()
	options.Username, options.Password = "weir", "secret"
	client := redis.NewClient(options)
	defer client.Close()
	s, b := newSyncer(t, client), asking(keyOf(1))
	b.Heartbeat = &allocation.Heartbeat{Address: "a:1"}
	tryWith := func(rules ...any) error {
		check(t, admin.Do(t.Context(), slices.Concat(acl, rules)...).Err())
		check(t, admin.ScriptFlush(t.Context()).Err())
		check(t, admin.Set(t.Context(), s.names.roster(), "foreign", 0).Err())
		_, first := s.Exchange(t.Context(), b)
		b.Seq++
		_, second := s.Exchange(t.Context(), b)
		return errors.Join(first, second)
	}
	check(t, tryWith())
	_, err := s.Memory(t.Context())
	wantCause(t, err, MissingPermission)
	for _, word := range acl {
		if command, ok := strings.CutPrefix(word.(string), "+"); ok {
			wantCause(t, tryWith("-"+command), MissingPermission)
		}
	}
	wantCause(t, tryWith("resetkeys"), MissingPermission)
}

func TestRefusalsAreClassified(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedisTLS(t)
	for name, c := range map[string]struct {
		adjust func(*redis.Options)
		want   Cause
	}{
		"unknown user": {func(o *redis.Options) { o.Username, o.Password = "nobody", "secret" }, WrongPassword},
		"untrusted":    {func(o *redis.Options) { o.TLSConfig = &tls.Config{} }, TLSFailure},
		"no server":    {func(o *redis.Options) { o.Addr, o.DialerRetries = testenv.FreeAddr(t), 1 }, Unreachable},
	} {
		options := server.Options()
		c.adjust(options)
		client := redis.NewClient(options)
		if _, err := newSyncer(t, client).Exchange(t.Context(), asking(keyOf(1))); Classify(err) != c.want {
			t.Errorf("%s: the cause of %v is %q, want %q", name, err, Classify(err), c.want)
		}
		check(t, client.Close())
	}
}
