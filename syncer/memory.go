package syncer

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Memory is how full a server is, in bytes.
type Memory struct {
	Used int64
	Max  int64 // zero for no limit
}

// Memory returns the memory of the server, or on Cluster of the fullest primary.
// It needs INFO. Nothing else does, so an ACL may deny that command.
func (s *Syncer) Memory(ctx context.Context) (Memory, error) {
	var (
		mu      sync.Mutex
		fullest Memory
	)
	measure := func(server redis.Cmdable) error {
		m, err := memoryOf(ctx, server)
		mu.Lock()
		defer mu.Unlock()
		if m.fill() > fullest.fill() || m.fill() == fullest.fill() && m.Used > fullest.Used {
			fullest = m
		}
		return err
	}
	err := s.memoryRunner.Run(ctx, func() error {
		if s.cluster == nil {
			return measure(s.client)
		}
		return s.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error { return measure(primary) })
	}, nil)
	if err != nil {
		return Memory{}, err
	}
	return fullest, nil
}

func (m Memory) fill() float64 {
	if m.Max == 0 {
		return 0
	}
	return float64(m.Used) / float64(m.Max)
}

func memoryOf(ctx context.Context, server redis.Cmdable) (Memory, error) {
	info := server.InfoMap(ctx, "memory")
	if err := info.Err(); err != nil {
		return Memory{}, err
	}
	used, err := strconv.ParseInt(info.Item("Memory", "used_memory"), 10, 64)
	if err != nil {
		return Memory{}, fmt.Errorf("used_memory in INFO: %w", err)
	}
	limit, _ := strconv.ParseInt(info.Item("Memory", "maxmemory"), 10, 64) // some hosts leave it out
	return Memory{Used: used, Max: limit}, nil
}
