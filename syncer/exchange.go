package syncer

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

// An exchange is one batch on its way through Redis. Only the goroutine that
// called Exchange touches it.
type exchange struct {
	batch     *allocation.Batch
	names     namespace
	reply     allocation.Reply
	calendars calendars
	fakeNow   allocation.Micros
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
	if err := s.learnPlacement(ctx); err != nil {
		return allocation.Reply{}, err
	}
	x := &exchange{batch: b, names: s.names, reply: emptyReply(b)}
	x.reply.Now = b.Now
	if s.fakeNow != nil {
		x.fakeNow = s.fakeNow()
	}
	calls := []call{wholeBatch(b)}
	if s.byTag.Load() {
		calls = calls[0].tagByTag()
	}
	for len(calls) > 0 {
		var err error
		if calls, err = s.round(ctx, x, calls); err != nil {
			s.refreshTopology(ctx)
			return allocation.Reply{}, err
		}
	}
	return x.reply, nil
}

// round sends calls in one round trip, and returns those to send next.
func (s *Syncer) round(ctx context.Context, x *exchange, calls []call) ([]call, error) {
	x.calendars = calendars{around: x.reply.Now}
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
	if err := s.serverFor(&calls[0]).call(ctx, &written, send); err != nil {
		return nil, err
	}
	var next []call
	for i, c := range calls {
		if err := x.receive(&c, commands[i]); err != nil {
			if redis.IsTryAgainError(err) && len(c.parts) == 1 && c.parts[0].kind == journalPart {
				x.reply.Pages[c.parts[0].index].Failed = true // its two keys are on different servers
				continue
			}
			again := s.retries(c, err)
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

func (x *exchange) receive(c *call, answered command) error {
	reply, err := answered.Result()
	if err != nil {
		return err
	}
	return x.decode(c, reply)
}

// retries returns the calls to make in place of one that failed: none, unless
// the error proves that it changed nothing. The retries end, since each remedy is
// tried once, or uses up one of the pool's closed connections.
func (s *Syncer) retries(c call, err error) []call {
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
		return c.partByPart()
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		s.byTag.Store(true)
		if calls := c.tagByTag(); len(calls) > 1 {
			return calls
		}
	}
	return nil
}
