package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/puzpuzpuz/xsync/v4"
	"github.com/sethvargo/go-limiter/memorystore"
	"golang.org/x/time/rate"

	"github.com/weir/weir/policy"
)

// A setup is what a case asks of every contender: a token bucket, shared by some nodes.
type setup struct {
	count int64
	per   time.Duration
	burst int64 // zero means the count
	nodes int   // zero means one
	cost  int64 // of each request, for Weir and redis_rate; zero means one
	spent int   // how many keys have used their bursts up when a playback starts

	// For Weir alone.
	mode    policy.Mode
	strict  bool // tolerance 0, and so no allowance
	patient bool // waits for Redis as long as redis_rate does, not just MaxWait
	gossips bool
	maxKeys int
	monthly int64 // a quota beside the bucket, if not zero
}

func (s setup) limit() policy.Limit {
	return policy.Limit{Rate: policy.Rate{Count: s.count, Per: s.per}, Burst: s.burst}
}

func (s setup) capacity() int64 { return cmp.Or(s.burst, s.count) }

func (s setup) perSecond() float64 { return float64(s.count) / s.per.Seconds() }

// roomy is a limit that no machine reaches.
func roomy() setup { return setup{count: 10e9, per: time.Second} }

// An allowFunc is how every contender is called, the floor included.
type allowFunc func(key string) bool

// A contender adds its nodes to an empty fleet. The fast ones make their allowFunc in
// a named function: in the closure of a function that was itself inlined, Go inlines
// nothing, as it would in a user's handler.
type contender struct {
	name  string
	start func(*fleet) error
}

// A fleet is a running contender.
type fleet struct {
	setup
	bench   *bench
	allow   []allowFunc // one for each node
	weirs   []*weirNode
	errors  atomic.Int64
	closers []func() error
}

func (b *bench) start(c contender, s setup) (*fleet, error) {
	s.nodes = max(s.nodes, 1)
	f := &fleet{setup: s, bench: b}
	if err := c.start(f); err != nil {
		f.close()
		return nil, fmt.Errorf("starting %s: %w", c.name, err)
	}
	return f, nil
}

func (f *fleet) stop() {
	for _, end := range f.closers {
		_ = end() // the measurement is over
	}
	f.closers = nil
}

// close stops the fleet and empties Redis.
func (f *fleet) close() {
	f.stop()
	f.bench.store.FlushAll(context.Background())
}

// failures counts a peer's errors, or Weir's fallbacks.
func (f *fleet) failures() float64 { return float64(f.errors.Load()) + f.counters()["fallback"] }

// floor is the least that a keyed limiter can do. It admits everything.
func floor() contender { return contender{"floor", startFloor} }

func startFloor(f *fleet) error {
	counters, epoch := xsync.NewMap[string, *atomic.Int64](), time.Now()
	f.allow = append(f.allow, func(key string) bool {
		counter, found := counters.Load(key)
		if !found {
			counter, _ = counters.LoadOrStore(key, new(atomic.Int64))
		}
		counter.Add(int64(time.Since(epoch)))
		return true
	})
	return nil
}

func timeRate() contender { return contender{"x/time/rate", startTimeRate} }

func startTimeRate(f *fleet) error {
	limiters := xsync.NewMap[string, *rate.Limiter]()
	f.allow = append(f.allow, func(key string) bool {
		limiter, found := limiters.Load(key)
		if !found {
			limiter, _ = limiters.LoadOrStore(key, f.exactLimiter())
		}
		return limiter.Allow()
	})
	return nil
}

func (s setup) exactLimiter() *rate.Limiter {
	return rate.NewLimiter(rate.Limit(s.perSecond()), int(s.capacity()))
}

func goLimiter() contender { return contender{"go-limiter", startGoLimiter} }

func startGoLimiter(f *fleet) error {
	ctx := context.Background()
	limiter, err := memorystore.New(&memorystore.Config{Tokens: uint64(f.count), Interval: f.per})
	if err != nil {
		return err
	}
	f.closers = append(f.closers, func() error { return limiter.Close(ctx) })
	f.allow = append(f.allow, func(key string) bool {
		_, _, _, ok, err := limiter.Take(ctx, key)
		if err != nil {
			f.errors.Add(1)
		}
		return ok
	})
	return nil
}

func redisRate() contender { return contender{"redis_rate", startRedisRate} }

func startRedisRate(f *fleet) error {
	limit := redis_rate.Limit{Rate: int(f.count), Burst: int(f.capacity()), Period: f.per}
	for range f.nodes {
		client := f.bench.store.connect()
		limiter := redis_rate.NewLimiter(client)
		f.closers = append(f.closers, client.Close)
		f.allow = append(f.allow, func(key string) bool {
			result, err := limiter.AllowN(context.Background(), key, limit, int(max(f.cost, 1)))
			if err != nil {
				f.errors.Add(1)
				return false
			}
			return result.Allowed > 0
		})
	}
	return nil
}
