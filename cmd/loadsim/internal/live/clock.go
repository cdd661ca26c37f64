package live

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	clockSamples = 20
	clockTimeout = 10 * time.Second
)

// A clockReading ties Redis's clock to this process's, give or take doubt.
type clockReading struct {
	local, redis time.Time
	doubt        time.Duration
}

// at returns Redis's time at a local instant.
func (c clockReading) at(local time.Time) time.Time { return c.redis.Add(local.Sub(c.local)) }

// readClock keeps the quickest of several round trips.
func readClock(ctx context.Context, client redis.UniversalClient) (clockReading, error) {
	ctx, cancel := context.WithTimeout(ctx, clockTimeout)
	defer cancel()
	var best clockReading
	for i := range clockSamples {
		sent := time.Now()
		now, err := client.Time(ctx).Result()
		if err != nil {
			return best, fmt.Errorf("cannot use Redis: %w", err)
		}
		half := time.Since(sent) / 2
		if doubt := half + time.Microsecond; i == 0 || doubt < best.doubt { // Redis counts in microseconds
			best = clockReading{local: sent.Add(half), redis: now, doubt: doubt}
		}
	}
	return best, nil
}

// drift is how far the audit takes two clocks of working machines to part: 100 parts in a million.
func drift(over time.Duration) time.Duration { return over / 10_000 }
