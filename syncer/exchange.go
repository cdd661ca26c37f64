package syncer

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

// An exchange is one batch on its way through Redis. Only the goroutine that
// called Exchange touches it.
type exchange struct {
	batch     *allocation.Batch
	reply     allocation.Reply
	calendars calendars
	fakeNow   allocation.Micros
}

// A call is the part of a batch that one run of the script serves.
type call struct {
	syncs     []int // indexes into the batch
	heartbeat bool

	withSource bool // the server did not know the script
	redated    bool // the request's calendars did not cover the server's date
}

// Exchange applies a batch to the ledger in Redis. It returns as soon as ctx
// ends, whatever the client's own timeouts, and keeps no reference to the batch.
//
// After an error, any part of the batch may have been applied, or may yet be,
// but none twice. On Cluster a batch should keep to one shard (see
// [Syncer.Shards]), since it waits for all that it touches and fails with any.
func (s *Syncer) Exchange(ctx context.Context, b *allocation.Batch) (allocation.Reply, error) {
	if err := validate(b); err != nil {
		return allocation.Reply{}, err
	}
	x := &exchange{batch: b, reply: emptyReply(b)}
	if s.fakeNow != nil {
		x.fakeNow = s.fakeNow()
	}
	for calls := s.divide(b); len(calls) > 0; {
		var err error
		if calls, err = s.round(ctx, x, calls); err != nil {
			s.refreshTopology(ctx)
			return allocation.Reply{}, err
		}
	}
	return x.reply, nil
}

// divide gives a batch one call, or on a sharded Redis one for each tag.
func (s *Syncer) divide(b *allocation.Batch) []call {
	whole := call{syncs: make([]int, len(b.Syncs)), heartbeat: b.Heartbeat != nil}
	for i := range whole.syncs {
		whole.syncs[i] = i
	}
	if !s.byTag.Load() {
		return []call{whole}
	}
	return whole.tagByTag(b)
}

// tagByTag splits a call into one for each tag. The heartbeat is in the first tag.
func (c call) tagByTag(b *allocation.Batch) []call {
	syncs, heartbeat := c.syncs, c.heartbeat
	if len(syncs) == 0 {
		return []call{c}
	}
	tag := func(i int) int { return b.Syncs[i].Key.Tag() }
	slices.SortFunc(syncs, func(i, j int) int { return tag(i) - tag(j) })
	calls := make([]call, 0, len(syncs)+1)
	if heartbeat && tag(syncs[0]) != 0 {
		calls = append(calls, call{})
	}
	for len(syncs) > 0 {
		n := 1
		for n < len(syncs) && tag(syncs[n]) == tag(syncs[0]) {
			n++
		}
		calls, syncs = append(calls, call{syncs: syncs[:n]}), syncs[n:]
	}
	calls[0].heartbeat = heartbeat
	return calls
}

// round sends calls in one round trip, and returns those to send next.
func (s *Syncer) round(ctx context.Context, x *exchange, calls []call) ([]call, error) {
	x.calendars = calendars{around: wallClock() + allocation.Micros(s.clockOffset.Load())}
	commands := make([]command, len(calls))
	var written atomic.Bool
	for i := range calls {
		commands[i] = s.command(ctx, x, &calls[i], &written)
	}
	send := func() error {
		if err := s.send(ctx, commands); !written.Load() || !hasRemedy(err) {
			return err
		}
		return nil // each command holds its own error
	}
	if err := s.serverFor(x.batch).call(ctx, &written, send); err != nil {
		return nil, err
	}
	var next []call
	for i, c := range calls {
		if err := s.receive(x, &c, commands[i]); err != nil {
			again := s.retries(x.batch, c, err)
			if again == nil {
				return nil, err
			}
			next = append(next, again...)
		}
	}
	return next, nil
}

// send returns the error of the first command that failed.
func (s *Syncer) send(ctx context.Context, commands []command) error {
	if s.cluster == nil && len(commands) == 1 {
		return s.client.Process(ctx, commands[0])
	}
	pipeline := s.client.Pipeline()
	for _, c := range commands {
		_ = pipeline.Process(ctx, c) // only queues it
	}
	_, err := pipeline.Exec(ctx)
	return err
}

// hasRemedy reports whether a command's error is one that retries knows.
func hasRemedy(err error) bool {
	return redis.HasErrorPrefix(err, "NOSCRIPT") || redis.HasErrorPrefix(err, "CROSSSLOT") ||
		redis.IsTryAgainError(err) || errors.Is(err, errClosedWhileIdle)
}

func (s *Syncer) receive(x *exchange, c *call, answered command) error {
	reply, err := answered.Result()
	if err != nil {
		return err
	}
	now, err := x.decode(c, reply)
	if now != 0 {
		s.clockOffset.Store(int64(now - wallClock()))
	}
	return err
}

// retries returns the calls to make in place of one that failed: none, unless
// the error proves that it changed nothing. The retries end, since each remedy is
// tried once, or uses up one of the pool's closed connections.
func (s *Syncer) retries(b *allocation.Batch, c call, err error) []call {
	switch {
	case errors.Is(err, errClosedWhileIdle):
		return []call{c}
	case redis.HasErrorPrefix(err, "NOSCRIPT") && !c.withSource:
		c.withSource = true
		return []call{c}
	case errors.Is(err, errCalendar) && !c.redated:
		c.redated = true
		return []call{c}
	case redis.IsTryAgainError(err):
		return c.keyByKey()
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		s.byTag.Store(true)
		if calls := c.tagByTag(b); len(calls) > 1 {
			return calls
		}
	}
	return nil
}

// keyByKey splits a call whose slot is migrating, since a single key is always
// on one server or the other. It returns nil if there is nothing to split.
func (c call) keyByKey() []call {
	var calls []call
	for i := range c.syncs {
		calls = append(calls, call{syncs: c.syncs[i : i+1]})
	}
	if c.heartbeat {
		calls = append(calls, call{heartbeat: true})
	}
	if len(calls) < 2 {
		return nil
	}
	return calls
}

func wallClock() allocation.Micros { return allocation.Micros(time.Now().UnixMicro()) }
