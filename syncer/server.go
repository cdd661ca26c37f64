package syncer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/syncer/internal/runner"
)

var errPoolExhausted = errors.New("every connection of the Redis client's pool was in use")

// A server is the way to one primary, through the client's pool of connections to it.
type server struct {
	runner.Runner
	pool atomic.Pointer[pooledClient] // on Cluster, nil until Shards has found the primary
	// lostConnection is set from when a connection is found closed until the pool's
	// idle ones have been tested.
	lostConnection atomic.Bool
}

// pooledClient is a *redis.Client, or a type that embeds one.
type pooledClient interface {
	redis.UniversalClient
	Options() *redis.Options
}

// use says which client reaches the primary.
func (s *server) use(client pooledClient) {
	if old := s.pool.Swap(&client); old == nil || (*old).Options() != client.Options() {
		checkTLSConnections(client)
	}
}

// call runs send, which must set written before it writes to a connection. A call
// that ends while it waits for a full pool is blamed on the pool, unless it is this
// server's own unanswered calls that hold the connections.
func (s *server) call(ctx context.Context, written *atomic.Bool, send func() error) error {
	waitingForPool := func() bool { return !written.Load() && s.Stranded() == 0 && s.poolIsFull() }
	return s.Run(ctx, func() error {
		err := s.try(ctx, send)
		if connectionLost(err) && !written.Load() {
			err = s.try(ctx, send)
		}
		// A deadline that passes on a connection comes as a *net.OpError.
		_, onConnection := errors.AsType[*net.OpError](err)
		switch {
		case errors.Is(err, context.DeadlineExceeded) && !onConnection && waitingForPool():
			return fmt.Errorf("%w: %w", errPoolExhausted, err)
		case poolRefused(err) && s.Stranded() > 0:
			return runner.ErrSilent // it is Redis's silence that has filled the pool
		}
		return err
	}, waitingForPool)
}

// try runs send once, on a pool that has been tested since it last lost a connection.
func (s *server) try(ctx context.Context, send func() error) error {
	if s.lostConnection.Swap(false) {
		s.dropClosedConnections(ctx)
	}
	err := send()
	if connectionLost(err) {
		s.lostConnection.Store(true)
	}
	return err
}

func (s *server) poolIsFull() bool {
	pool := s.pool.Load()
	if pool == nil {
		return false
	}
	stats := (*pool).PoolStats()
	return int(stats.TotalConns)-int(stats.IdleConns) >= (*pool).Options().PoolSize
}

// dropClosedConnections pings on all idle connections at once, so that the client
// discards the dead ones. What killed one, such as a load balancer's idle timeout,
// has usually killed others. Each would fail a batch if it gives no sign until it
// is used, or is a TLS connection but no [checkedConn].
func (s *server) dropClosedConnections(ctx context.Context) {
	pool := s.pool.Load()
	if pool == nil {
		return
	}
	client, stats := *pool, (*pool).PoolStats()
	ping := func() command { return command{redis.NewStringCmd(ctx, "ping")} }
	var pings sync.WaitGroup
	for range stats.IdleConns {
		pings.Go(func() { _ = client.Process(ctx, ping()) })
	}
	if stats.PipelineStats != nil { // pipelines have a pool of their own
		for range stats.PipelineStats.IdleConns {
			pings.Go(func() {
				_, _ = client.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Process(ctx, ping()) })
			})
		}
	}
	pings.Wait()
}

// connectionLost reports whether an open connection was closed or reset.
func connectionLost(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func poolRefused(err error) bool {
	return errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}
