package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/policy"
)

// Config sets up a Node. Only Policy is required.
type Config struct {
	Policy *policy.Policy

	// Redis holds the fleet's ledger: one server, Sentinel or Cluster. It need not
	// be up yet, and stays the caller's to close. With nil the peers hold the ledger in
	// memory. A node that has no Gossip either limits alone, and can run under testing/synctest.
	Redis redis.UniversalClient

	// Prefix starts every Redis key and names the fleet. Nodes share limits if
	// they share a Redis and a prefix. The default is "weir".
	Prefix string

	// SyncInterval is how often a busy key renews its lease, from 1 ms to 10 s.
	// A longer one means less work for Redis and larger leases, which follow
	// moving traffic more slowly. Limits with a small burst sync more often by
	// themselves. Under an approximate rule, a quiet key's report waits for up to
	// three intervals, and at most for the 600 ms between a node's polls. The
	// default is 200 ms.
	SyncInterval time.Duration

	// MaxWait is the longest that a decision waits for Redis, up to a minute.
	// Below Redis's slowest usual answer, decisions fall back for no reason; far
	// above it, a failing Redis slows the first requests more. The default is
	// 20 ms. A rule's max_wait replaces it, and may be zero.
	MaxWait time.Duration

	// Gossip connects the node to its peers, which stand in for Redis while that is down,
	// or if there is none. With nil, each node then follows on_outage by itself.
	Gossip *gossip.Config

	// ExpectedNodes is the fleet's size for a node that starts with Redis down,
	// and so the divisor of its even shares. It needs Redis or Gossip. The default is 1.
	ExpectedNodes int

	// MaxKeys bounds the keys in memory, over all rules. A quiet one takes 120 to
	// 200 bytes beside its text. Past the bound the least used give way, and new
	// keys ask Redis more often. The default is a million.
	MaxKeys int

	// Logger hears of outages, recoveries, policy changes, overrides and bans, and
	// of a client key only if its rule has ShowKeys. Nil means slog.Default.
	Logger *slog.Logger

	// CheckPolicy, if set, may refuse a valid policy, at the start and at each
	// reload: for instance one that names a function which the program lacks.
	CheckPolicy func(*policy.Policy) error

	// OnDecision, if set, is called with every decision before the caller gets it,
	// on the caller's goroutine.
	OnDecision func(Event)

	// OnThreshold, if set, is called when a key reaches a level of its rule's NotifyAt, on one
	// of the nodes that have it set. Up to 64 calls run at once, and no request waits for
	// them. After a crash, a threshold may come again with the same ID.
	OnThreshold func(Threshold)
}

// An Event is a decision and the request that it was for.
type Event struct {
	Key      string
	Cost     int64
	Decision Decision
	// Context is the one that the caller passed, with its trace and its values.
	Context context.Context
}

const (
	defaultPrefix   = "weir"
	maxSyncInterval = 10 * time.Second
)

func (c *Config) validate() error {
	errs := []error{vet(c.Policy, c.CheckPolicy)}
	if d := c.SyncInterval; d != 0 && (d < time.Millisecond || d > maxSyncInterval) {
		errs = append(errs, fmt.Errorf("sync interval is %v, want 1ms to %v", d, maxSyncInterval))
	}
	if d := c.MaxWait; d != 0 && (d < time.Microsecond || d > time.Minute) {
		errs = append(errs, fmt.Errorf("max wait is %v, want 1µs to 1m; to never wait, give the rule max_wait: 0", d))
	}
	if c.MaxKeys < 0 {
		errs = append(errs, fmt.Errorf("max keys is %d, want a positive number", c.MaxKeys))
	}
	if c.ExpectedNodes < 0 {
		errs = append(errs, fmt.Errorf("expected nodes is %d, want a positive number", c.ExpectedNodes))
	}
	if c.ExpectedNodes > 1 && c.Gossip == nil && c.Redis == nil {
		errs = append(errs, fmt.Errorf("expected nodes is %d, but a node without Redis or gossip limits alone", c.ExpectedNodes))
	}
	return errors.Join(errs...)
}

// vet returns why a policy cannot be used, if it cannot.
func vet(p *policy.Policy, check func(*policy.Policy) error) error {
	if p == nil {
		return errors.New("no policy: load one with policy.Load, or build a policy.Policy")
	}
	if err := p.Validate(); err != nil || check == nil {
		return err
	}
	return check(p)
}
