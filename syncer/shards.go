package syncer

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/allocation"
)

// A topology numbers a Cluster's primaries.
type topology struct {
	mu        sync.Mutex
	primaries [allocation.Tags]string // addresses, by shard; empty for a free number
	shards    [allocation.Tags]int    // by tag
}

// Shards returns, for each tag, the number of the primary that serves it: all
// zero unless on Cluster. A primary keeps its number while it serves any tag, and
// a new one takes the lowest that is free, so a promoted replica inherits it.
//
// It reads the client's own map of the Cluster, and so does I/O only until that
// has loaded once. Call it every second or so to follow changes.
func (s *Syncer) Shards(ctx context.Context) ([allocation.Tags]int, error) {
	if s.cluster == nil {
		return [allocation.Tags]int{}, nil
	}
	var owners [allocation.Tags]string
	err := s.topologyGate.run(ctx, func() error {
		for tag := range owners {
			primary, err := s.cluster.MasterForKey(ctx, string(s.names.appendTag(nil, tag)))
			if err != nil {
				return err
			}
			owners[tag] = primary.Options().Addr
		}
		return nil
	})
	if err != nil {
		return [allocation.Tags]int{}, err
	}
	return s.topology.update(&owners), nil
}

func (t *topology) update(owners *[allocation.Tags]string) [allocation.Tags]int {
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

// gateFor returns the gate of the shard to which a batch goes.
func (s *Syncer) gateFor(b *allocation.Batch) *gate {
	tag := 0
	if len(b.Syncs) > 0 {
		tag = b.Syncs[0].Key.Tag()
	}
	s.topology.mu.Lock()
	defer s.topology.mu.Unlock()
	return &s.shardGates[s.topology.shards[tag]]
}

// doubtTopology has the client refresh its map in the background. Left alone, it
// can go on calling a silent primary for a minute after a failover.
func (s *Syncer) doubtTopology(ctx context.Context) {
	if s.cluster != nil {
		s.cluster.ReloadState(ctx)
	}
}
