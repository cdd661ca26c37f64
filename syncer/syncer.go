package syncer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/syncer/internal/runner"
)

// A Syncer is one node's way to the ledger in Redis. It is safe for concurrent
// use, and needs no closing.
type Syncer struct {
	client  redis.UniversalClient
	cluster clusterClient // nil unless the client is for a Cluster
	names   namespace
	script  script

	claimScript *redis.Script

	// byTag is whether a script call may touch only one hash tag. It is set from the
	// start on Cluster, and else by learnPlacement or a later CROSSSLOT.
	byTag          atomic.Bool
	placementKnown atomic.Bool

	topology                     topology
	servers                      [allocation.Tags + 1]server // by shard
	topologyRunner, memoryRunner runner.Runner

	// fakeNow, which only tests set, replaces Redis's clock.
	fakeNow func() allocation.Micros
}

// clusterClient is a *redis.ClusterClient, or a type that embeds one.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	OnNewNode(do func(*redis.Client))
	ReloadState(ctx context.Context)
}

// New returns a Syncer whose keys begin with prefix and a colon. It does no I/O.
// The client is for one address, Sentinel or Cluster, and stays the caller's to close.
// New adds a dial hook to it, which detects TLS connections that Redis has closed.
func New(client redis.UniversalClient, prefix string) (*Syncer, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("the Redis client is nil")
	}
	names, err := newNamespace(prefix)
	if err != nil {
		return nil, err
	}
	s := &Syncer{client: client, names: names, script: newScript(), claimScript: redis.NewScript(lua("claim"))}
	switch client := client.(type) {
	case clusterClient:
		s.cluster = client
		s.byTag.Store(true)
		client.OnNewNode(func(server *redis.Client) { checkTLSConnections(server) })
	case pooledClient:
		s.servers[0].use(client)
	case *redis.Ring:
		return nil, errors.New("a redis.Ring cannot hold a limit, since nodes may disagree on where a key lives; use a redis.ClusterClient")
	default:
		return nil, fmt.Errorf("a Redis client of type %T is not supported; use a *redis.Client or a *redis.ClusterClient", client)
	}
	return s, nil
}

// PoolStats returns the counters of the client's connection pools. It does no I/O,
// unless a Cluster's client has yet to load its map.
func (s *Syncer) PoolStats() redis.PoolStats { return *s.client.PoolStats() }
