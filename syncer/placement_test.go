package syncer

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

// A shardingProxy sends each script to one of two servers by its first key, and
// ignores the other keys. It answers every other command with an error.
type shardingProxy struct {
	addr     string
	shards   [2]*redis.Client
	hashTags atomic.Bool
}

func startShardingProxy(t *testing.T) *shardingProxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p := &shardingProxy{addr: listener.Addr().String()}
	for i := range p.shards {
		p.shards[i] = testenv.StartRedis(t).Client()
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.serve(t, conn)
		}
	}()
	return p
}

func (p *shardingProxy) serve(t *testing.T, conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for args := readCommand(in); args != nil; args = readCommand(in) {
		if args[0] != "eval" && args[0] != "evalsha" {
			_, _ = io.WriteString(conn, "-ERR unsupported command\r\n")
			continue
		}
		key := args[3].(string)
		if p.hashTags.Load() {
			key = key[strings.Index(key, "{"):strings.Index(key, "}")]
		}
		if reply, err := p.shards[sha256.Sum256([]byte(key))[0]%2].Do(t.Context(), args...).Text(); err != nil {
			_, _ = fmt.Fprintf(conn, "-%v\r\n", err)
		} else {
			_, _ = fmt.Fprintf(conn, "$%d\r\n%s\r\n", len(reply), reply)
		}
	}
}

// readCommand returns nil at the end of the input.
func readCommand(in *bufio.Reader) (args []any) {
	var count, size int
	_, _ = fmt.Fscanf(in, "*%d\r\n", &count)
	for range count {
		_, _ = fmt.Fscanf(in, "$%d\r\n", &size)
		arg := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(in, arg); err != nil {
			return nil
		}
		args = append(args, string(arg[:size]))
	}
	return args
}

// settledSyncer returns a Syncer that has tested its server, and left no trace of that.
func settledSyncer(t *testing.T, client *redis.Client) *Syncer {
	t.Helper()
	s := newSyncer(t, client)
	check(t, s.learnPlacement(t.Context()))
	check(t, client.FlushAll(t.Context()).Err())
	check(t, client.ConfigResetStat(t.Context()).Err())
	return s
}

func syncerAt(t *testing.T, addr string) *Syncer {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return newSyncer(t, client)
}

func TestProxyThatRoutesByFirstKeyKeepsOneCount(t *testing.T) {
	p := startShardingProxy(t)
	p.hashTags.Store(true)
	keys := manyKeys(40)
	var nodes sync.WaitGroup
	for first := range 8 { // each starts its batch with another key
		s := syncerAt(t, p.addr)
		nodes.Go(func() {
			if _, err := s.Exchange(t.Context(), asking(append(keys[first:40:40], keys[:first]...)...)); err != nil {
				t.Error(err)
			}
		})
	}
	nodes.Wait()
	wantUsed(t, mustExchange(t, syncerAt(t, p.addr), asking(keys...)), 9)
	for i, shard := range p.shards {
		if n := shard.DBSize(t.Context()).Val(); n < 10 || n > 30 {
			t.Errorf("shard %d has %d keys, want about half of %d", i, n, len(keys))
		}
	}
}

func TestProxyThatIgnoresHashTagsIsRefusedUntilPutRight(t *testing.T) {
	p := startShardingProxy(t)
	s, batch := syncerAt(t, p.addr), asking(manyKeys(40)...)
	for range 2 {
		_, err := s.Exchange(t.Context(), batch)
		wantCause(t, err, ProxyIgnoresTags)
	}
	p.hashTags.Store(true)
	for _, shard := range p.shards {
		if n := shard.DBSize(t.Context()).Val(); n != 1 {
			t.Errorf("a shard has %d keys, want only its mark", n)
		}
	}
	wantUsed(t, mustExchange(t, s, batch), 1)
	if !s.byTag.Load() {
		t.Error("batches mix tags")
	}
}

func TestOneServerIsTestedOnceAndGetsWholeBatches(t *testing.T) {
	client := testenv.StartRedis(t).Client()
	s := newSyncer(t, client)
	mustExchange(t, s, asking(keyOf(0)))
	if ttl := client.TTL(t.Context(), "weir:v1:{atB}:shard").Val(); ttl <= 0 {
		t.Errorf("the mark has a TTL of %v", ttl)
	}
	check(t, client.ConfigResetStat(t.Context()).Err())
	mustExchange(t, s, asking(manyKeys(allocation.Tags)...))
	tests, _ := commandStats(t, client, "eval")
	if batches, _ := commandStats(t, client, "evalsha"); tests != 0 || batches != 1 {
		t.Errorf("a later batch took %d EVAL and %d EVALSHA, want 0 and 1", tests, batches)
	}
}

func TestTwemproxyIsNamed(t *testing.T) {
	program, dir := testenv.Need(t, "nutcracker"), t.TempDir()
	addr, config := testenv.FreeAddr(t), filepath.Join(dir, "nutcracker.yml")
	check(t, os.WriteFile(config, fmt.Appendf(nil, "weir:\n  listen: %s\n  redis: true\n  hash_tag: \"{}\"\n  servers:\n   - %s:1\n",
		addr, testenv.StartRedis(t).Addr), 0o600))
	host, statsPort, _ := net.SplitHostPort(testenv.FreeAddr(t))
	testenv.StartProcess(t, exec.Command(program, "-c", config, "-a", host, "-s", statsPort))
	testenv.Eventually(t, "twemproxy to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	_, err := syncerAt(t, addr).Exchange(t.Context(), asking(keyOf(0)))
	wantCause(t, err, ProxyRefusesHello)
}

func TestProxyThatHangsUpAtAnythingIsUnreachable(t *testing.T) {
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	proxy.Refuse()
	_, err := syncerAt(t, proxy.Addr).Exchange(t.Context(), asking(keyOf(0)))
	wantCause(t, err, Unreachable)
}
