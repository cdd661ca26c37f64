// Package redisledger is the ledger of package inflight in Redis: a Lua script that
// gives the same answers as [inflight.Ledger]. It needs the servers and permissions
// that package syncer does, and no more.
//
// Each script call is about one key, so it runs on any shard and through a slot's
// migration. A repeat changes nothing, so the client may retry as it likes.
//
// A record is a string that expires [inflight.Life] after its last report, named as
// the key's record of tokens is, with ":slots" added. It has 29 bytes for each node,
// as little-endian integers: node (7), seq (7), held (4), demand (4), and the Unix
// microsecond of its report (7). A value of another type or length counts as no record.
package redisledger

import (
	"context"
	_ "embed" // for the script
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/internal/rediskey"
	"github.com/weir/weir/internal/runner"
)

//go:embed slots.lua
var source string

// A Ledger is one node's way to the fleet's slots. It is safe for concurrent use.
type Ledger struct {
	client  redis.UniversalClient
	names   rediskey.Namespace
	script  *redis.Script
	runners [allocation.Tags]runner.Runner // by shard
	// fakeNow, which only tests set, replaces Redis's clock.
	fakeNow func() allocation.Micros
}

// New returns the ledger of the fleet with a prefix. It does no I/O.
func New(client redis.UniversalClient, prefix string) (*Ledger, error) {
	names, err := rediskey.NewNamespace(prefix)
	if err != nil {
		return nil, err
	}
	return &Ledger{client: client, names: names, script: redis.NewScript(source)}, nil
}

// Exchange applies a batch, and returns a grant for each report. It returns as soon
// as ctx ends, which the client would not. After an error, any part of the batch may
// have been applied, or may yet be.
func (l *Ledger) Exchange(ctx context.Context, b *inflight.Batch) ([]inflight.Grant, error) {
	var grants []inflight.Grant
	err := l.runners[b.Shard].Run(ctx, func() (err error) {
		if grants, err = l.send(ctx, b, l.script.EvalSha); redis.HasErrorPrefix(err, "NOSCRIPT") {
			grants, err = l.send(ctx, b, l.script.Eval)
		}
		return err
	}, nil)
	if err == nil {
		return grants, nil
	}
	// Left alone, a Cluster's client can go on calling a silent primary for a minute.
	if cluster, ok := l.client.(interface{ ReloadState(context.Context) }); ok {
		cluster.ReloadState(ctx)
	}
	return nil, err
}

type evaluator func(ctx context.Context, c redis.Scripter, keys []string, args ...any) *redis.Cmd

func (l *Ledger) send(ctx context.Context, b *inflight.Batch, eval evaluator) ([]inflight.Grant, error) {
	pipeline, replies := l.client.Pipeline(), make([]*redis.Cmd, len(b.Reports))
	for i, r := range b.Reports {
		args := []any{int64(b.Node), b.Seq, r.Limit, r.Keep, r.Need, r.Demand}
		if l.fakeNow != nil {
			args = append(args, int64(l.fakeNow()))
		}
		replies[i] = eval(ctx, pipeline, []string{l.nameOf(r.Key)}, args...)
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return nil, err
	}
	return decode(replies)
}

func (l *Ledger) nameOf(key allocation.KeyID) string {
	return string(append(l.names.AppendRecord(nil, key), ":slots"...))
}

func decode(replies []*redis.Cmd) ([]inflight.Grant, error) {
	grants := make([]inflight.Grant, len(replies))
	for i, reply := range replies {
		n, err := reply.Int64Slice()
		if err != nil {
			return nil, err
		}
		if len(n) != 4 {
			return nil, fmt.Errorf("the script for slots returned %d numbers, not 4", len(n))
		}
		grants[i] = inflight.Grant{Allowed: n[0], Others: n[1], Leased: n[2] == 1, Scarce: n[3] == 1}
	}
	return grants, nil
}
