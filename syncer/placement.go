package syncer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

var (
	errIgnoresTags = errors.New("the proxy in front of Redis sends keys with one hash tag to different shards, " +
		"each of which would grant the whole limit; turn on its hash tags, {}, or connect to Redis directly")
	errNoHello = errors.New("the server answers PING but hangs up at HELLO, as twemproxy does, " +
		"and go-redis opens every connection with HELLO; connect to Redis directly, or use Redis Cluster")
)

// whereScript tells the shards of a proxy apart. A proxy routes it by KEYS[1], and
// the first call to reach a shard leaves that name there as the shard's mark. Every
// call returns the mark, so neither their order nor other nodes' calls matter.
const whereScript = `local mark = redis.call('MGET', KEYS[2])[1] or KEYS[1]
redis.call('SET', KEYS[2], mark, 'PX', 10000)
return mark`

const (
	// sameTagCalls are too many to reach one shard by chance.
	sameTagCalls = 64
	helloTimeout = time.Second
)

// learnPlacement finds out how a single address places keys, unless that is known.
// A proxy may route a script by its first key and say nothing of the others. Batches
// that mixed tags would then leave a copy of a record on every shard.
//
// A refusal is not remembered, so a node recovers once the proxy is put right.
func (s *Syncer) learnPlacement(ctx context.Context) error {
	if s.cluster != nil || s.placementKnown.Load() {
		return nil
	}
	var written atomic.Bool
	server := &s.servers[0]
	return server.call(ctx, &written, func() error {
		err := s.testPlacement(ctx, &written)
		for errors.Is(err, errClosedWhileIdle) { // each uses up one closed connection
			err = s.testPlacement(ctx, &written)
		}
		if connectionLost(err) && !written.Load() && hangsUpAtHello(ctx, (*server.pool.Load()).Options()) {
			return errNoHello
		}
		return err
	})
}

// testPlacement runs whereScript from many keys of one tag, and from a key of each
// other tag, in one round trip.
func (s *Syncer) testPlacement(ctx context.Context, written *atomic.Bool) error {
	mark := string(s.names.appendTag(nil, 0)) + "shard"
	var commands []command
	ask := func(tag int) {
		// A hash, since some proxies keep similar names together.
		first := fmt.Sprintf("%s%x", s.names.appendTag(nil, tag), allocation.NewKeyID("shard", strconv.Itoa(len(commands))))
		commands = append(commands, command{redis.NewStringCmd(ctx, "eval", whereScript, 2, first, mark, payload{written: written})})
	}
	for range sameTagCalls {
		ask(0)
	}
	for tag := 1; tag <= allocation.ControlTag; tag++ {
		ask(tag)
	}
	if err := s.send(ctx, commands); err != nil && !redis.HasErrorPrefix(err, "CROSSSLOT") {
		return err
	}
	// A call that was refused returns no mark, and counts as having gone elsewhere.
	elsewhere := func(c command) bool { return c.Err() != nil || c.Val() != commands[0].Val() }
	if slices.ContainsFunc(commands[:sameTagCalls], elsewhere) {
		return errIgnoresTags
	}
	if slices.ContainsFunc(commands[sameTagCalls:], elsewhere) {
		s.byTag.Store(true)
	}
	s.placementKnown.Store(true)
	return nil
}

// hangsUpAtHello tells a proxy that does not know HELLO from one that has no Redis
// behind it, which hangs up at anything. The client cannot, as it begins with HELLO.
func hangsUpAtHello(ctx context.Context, options *redis.Options) bool {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	conn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline) // fails only if the writes do too
	replies := bufio.NewReader(conn)
	ask := func(command string) error {
		if _, err := io.WriteString(conn, command); err != nil {
			return err
		}
		_, err := replies.ReadSlice('\n')
		return err
	}
	return ask("*1\r\n$4\r\nPING\r\n") == nil && connectionLost(ask("*2\r\n$5\r\nHELLO\r\n$1\r\n2\r\n"))
}
