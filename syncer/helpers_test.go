package syncer

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

// future is where fake clocks start: late enough that Redis expires nothing by
// its own. It is 2060-01-01T00:00:00Z.
const future = 2840140800 * allocation.Second

const hour = 3600 * allocation.Second

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSyncer(t testing.TB, client redis.UniversalClient) *Syncer {
	t.Helper()
	s, err := New(client, "weir")
	check(t, err)
	return s
}

func keyOf(i int) allocation.KeyID { return allocation.NewKeyID("rule", strconv.Itoa(i)) }

// keyIn returns the ith key of a tag.
func keyIn(tag, i int) allocation.KeyID {
	key := keyOf(i)
	key[0] = byte(tag)
	return key
}

func (s *Syncer) nameOf(key allocation.KeyID) string { return string(s.names.appendRecord(nil, key)) }

// slowBucket holds 1000 tokens, and refills none within a test.
func slowBucket() []allocation.Tier {
	return []allocation.Tier{{Kind: allocation.TokenBucket, Count: 1, Capacity: 1000, Period: 24 * hour}}
}

// asking returns a batch that asks one token of each key's slowBucket.
func asking(keys ...allocation.KeyID) *allocation.Batch {
	b := &allocation.Batch{Node: 1, Seq: 1}
	for _, key := range keys {
		b.Syncs = append(b.Syncs, allocation.Sync{Key: key, Tiers: slowBucket(), Asks: []allocation.Ask{{Cost: 1}}})
	}
	return b
}

func beating(node allocation.NodeID, seq int64, address string) *allocation.Batch {
	return &allocation.Batch{Node: node, Seq: seq, Heartbeat: &allocation.Heartbeat{Address: address}}
}

func mustExchange(t testing.TB, s *Syncer, b *allocation.Batch) allocation.Reply {
	t.Helper()
	reply, err := s.Exchange(t.Context(), b)
	check(t, err)
	return reply
}

func exchangeWithin(t testing.TB, s *Syncer, limit time.Duration, b *allocation.Batch) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	_, err := s.Exchange(ctx, b)
	return err
}

// wantUsed checks the use of every key in a reply.
func wantUsed(t testing.TB, reply allocation.Reply, want allocation.Tokens) {
	t.Helper()
	for i, result := range reply.Results {
		if got := result.States[0].Used; got != want {
			t.Fatalf("key %d has used %d, want %d", i, got, want)
		}
	}
}

func wantCause(t testing.TB, err error, want Cause) {
	t.Helper()
	if got := Classify(err); got != want {
		t.Fatalf("the cause of %v is %q, want %q", err, got, want)
	}
}

// commandStats returns how often a server has run a command, and for how long.
func commandStats(t testing.TB, client *redis.Client, command string) (calls, micros int) {
	t.Helper()
	info := client.InfoMap(t.Context(), "commandstats")
	check(t, info.Err())
	if line := info.Item("Commandstats", "cmdstat_"+command); line != "" {
		_, err := fmt.Fscanf(strings.NewReader(line), "calls=%d,usec=%d", &calls, &micros)
		check(t, err)
	}
	return calls, micros
}

func manyKeys(n int) []allocation.KeyID {
	keys := make([]allocation.KeyID, n)
	for i := range keys {
		keys[i] = keyOf(i)
	}
	return keys
}
