package syncer

import (
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

// A topology gives each primary of a Cluster a small, stable number: its shard.
type topology struct {
	mu        sync.Mutex
	primaries [allocation.Tags + 1]string // addresses, by shard; empty for a free number
	shards    allocation.Shards           // by tag
}

// Shards returns, for each tag, the number of the primary that serves it: all
// zero unless on Cluster. A primary keeps its number while it serves any tag, and
// a new one takes the lowest that is free, so a promoted replica inherits it.
//
// It reads the client's own map of the Cluster, and so does I/O only until that
// has loaded once. Call it every second or so to follow changes.
func (s *Syncer) Shards(ctx context.Context) (allocation.Shards, error) {
	if s.cluster == nil {
		return allocation.Shards{}, nil
	}
	var (
		owners  [allocation.Tags + 1]string
		clients [allocation.Tags + 1]*redis.Client
	)
	err := s.topologyRunner.Run(ctx, func() error {
		for tag := range owners {
			primary, err := s.cluster.MasterForKey(ctx, string(s.names.appendTag(nil, tag)))
			if err != nil {
				return err
			}
			owners[tag], clients[tag] = primary.Options().Addr, primary
		}
		return nil
	}, nil)
	if err != nil {
		return allocation.Shards{}, err
	}
	shards := s.topology.update(&owners)
	for tag, shard := range shards {
		s.servers[shard].use(clients[tag])
	}
	return shards, nil
}

func (t *topology) update(owners *[allocation.Tags + 1]string) allocation.Shards {
	t.mu.Lock()
	defer t.mu.Unlock()
	for shard, primary := range t.primaries {
		if !slices.Contains(owners[:], primary) {
			t.primaries[shard] = ""
		}
	}
	for tag, owner := range owners {
		shard := slices.Index(t.primaries[:], owner)
		if shard < 0 {
			shard = slices.Index(t.primaries[:], "")
		}
		t.primaries[shard], t.shards[tag] = owner, shard
	}
	return t.shards
}

// serverFor returns the primary to which a call goes.
func (s *Syncer) serverFor(c *call) *server {
	tag := 0
	if len(c.parts) > 0 {
		tag = c.parts[0].tag
	}
	s.topology.mu.Lock()
	defer s.topology.mu.Unlock()
	return &s.servers[s.topology.shards[tag]]
}

// refreshTopology has the client reload its map in the background. Left alone, it
// can go on calling a silent primary for a minute after a failover.
func (s *Syncer) refreshTopology(ctx context.Context) {
	if s.cluster != nil {
		s.cluster.ReloadState(ctx)
	}
}
