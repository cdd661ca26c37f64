package syncer

import (
	"context"
	"errors"
	"slices"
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
	redated    bool // the server's clock was outside the calendars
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
			s.doubtTopology(ctx)
			return allocation.Reply{}, err
		}
	}
	return x.reply, nil
}

// divide gives a batch one call, or on Cluster one for each tag.
func (s *Syncer) divide(b *allocation.Batch) []call {
	syncs, heartbeat := make([]int, len(b.Syncs)), b.Heartbeat != nil
	for i := range syncs {
		syncs[i] = i
	}
	if s.cluster == nil || len(syncs) == 0 {
		return []call{{syncs: syncs, heartbeat: heartbeat}}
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
	for i := range calls {
		commands[i] = s.command(ctx, x, &calls[i])
	}
	if err := s.gateFor(x.batch).run(ctx, func() error { return s.send(ctx, commands) }); err != nil {
		return nil, err
	}
	var next []call
	for i, c := range calls {
		if err := s.receive(x, &c, commands[i]); err != nil {
			again := c.retries(err)
			if again == nil {
				return nil, err
			}
			next = append(next, again...)
		}
	}
	return next, nil
}

// send leaves the refusals that have a remedy in the commands.
func (s *Syncer) send(ctx context.Context, commands []command) error {
	var err error
	if s.cluster == nil && len(commands) == 1 {
		err = s.client.Process(ctx, commands[0])
	} else {
		pipeline := s.client.Pipeline()
		for _, c := range commands {
			_ = pipeline.Process(ctx, c) // only queues it
		}
		_, err = pipeline.Exec(ctx)
	}
	if redis.HasErrorPrefix(err, "NOSCRIPT") || redis.IsTryAgainError(err) {
		return nil
	}
	return err
}

func (s *Syncer) receive(x *exchange, c *call, answered command) error {
	payload, err := answered.Result()
	if err != nil {
		return err
	}
	now, err := x.decode(c, payload)
	if now != 0 {
		s.clockOffset.Store(int64(now - wallClock()))
	}
	return err
}

// retries returns the calls to make in place of one that failed: none, unless
// the error proves that it changed nothing. Each remedy is tried once.
func (c call) retries(err error) []call {
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT") && !c.withSource:
		c.withSource = true
		return []call{c}
	case errors.Is(err, errCalendar) && !c.redated:
		c.redated = true
		return []call{c}
	case redis.IsTryAgainError(err):
		return c.keyByKey()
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
