package node

import (
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

// A Mode is how a node is deciding.
type Mode string

// The modes.
const (
	// ModeAlone has neither Redis nor gossip, by choice.
	ModeAlone Mode = "alone"
	// ModePeers has no Redis, by choice, and shares the ledger with its peers.
	ModePeers Mode = "peers"
	// ModeStarting has yet to hear from Redis or, if there is none, to find its peers.
	ModeStarting Mode = "starting"
	// ModeConnected keeps the guarantee.
	ModeConnected Mode = "connected"
	// ModeSlow gets Redis's answers later than MaxWait, or than some rule's max_wait.
	// Requests that would wait for one fall back at once.
	ModeSlow Mode = "slow"
	// ModeDegraded has lost Redis, or a shard of it, and falls back for those keys. Status.Ledger
	// says on what.
	ModeDegraded Mode = "degraded"
	// ModeClosed has been closed.
	ModeClosed Mode = "closed"
)

// A Ledger says who keeps the counts. Keys are hashed into 128 groups, and each field is a
// number of those.
type Ledger struct {
	// Redis has these, and the node reaches them by itself. It reaches Relayed through a peer.
	Redis   int `json:"redis"`
	Relayed int `json:"relayed"`
	// Peers hold these in memory, and this node holds Here.
	Peers int `json:"peers"`
	Here  int `json:"here"`
	// Nobody answers for these, so their keys follow on_outage.
	Nobody int `json:"nobody"`
}

func ledgerOf(h *engine.Health) Ledger {
	return Ledger{
		Redis: h.Tags[engine.ToRedis], Relayed: h.Tags[engine.ViaPeer], Peers: h.Tags[engine.ToPeer], Here: h.Tags[engine.ToSelf],
		Nobody: h.Tags[engine.NoPath],
	}
}

// Status is a node's view of itself and its fleet.
type Status struct {
	// Name is the node's name among its peers, new at each start.
	Name   string `json:"name"`
	Mode   Mode   `json:"mode"`
	Ledger Ledger `json:"ledger"`
	// Nodes is the fleet's size, this node included.
	Nodes int `json:"nodes"`
	// Peers are the names of the other nodes that gossip sees.
	Peers []string `json:"peers"`
	// GossipAddr is where they reach this one.
	GossipAddr string `json:"gossip_addr,omitempty"`
	// Fraction is the node's part of each rule's tolerance: about 1/Nodes once the
	// fleet has settled, and zero without a recent heartbeat.
	Fraction float64 `json:"fraction"`
	Keys     int     `json:"keys"`

	// Shards counts Redis's primaries, and ShardsDown those that are failing.
	Shards     int `json:"shards"`
	ShardsDown int `json:"shards_down"`
	// ShardsSlow counts those that answer, but later than MaxWait.
	ShardsSlow int `json:"shards_slow"`
	// StoreError is the last error from Redis, led by its cause, such as "wrong
	// password". It stays after Redis is back.
	StoreError   string    `json:"store_error,omitempty"`
	StoreErrorAt time.Time `json:"store_error_at,omitzero"`
	// Rollbacks counts the times that Redis was found to have lost data.
	Rollbacks int64 `json:"rollbacks"`
	// NoticeError says why the node cannot hear which keys of approximate rules the
	// other nodes have closed. Those rules then work, but less accurately.
	NoticeError string `json:"notice_error,omitempty"`

	// Overrides and Bans count those that are in force here.
	Overrides int `json:"overrides"`
	Bans      int `json:"bans"`
	// Shadows names the rules that were switched to shadow at run time.
	Shadows []string `json:"shadows,omitempty"`
	// OverrideError says why the node may lack the latest changes to those three.
	OverrideError string `json:"override_error,omitempty"`

	// PolicyHash is the same on nodes with the same policy.
	PolicyHash string `json:"policy_hash"`
	// PolicyError says why the last new policy was refused, until one is accepted.
	PolicyError string `json:"policy_error,omitempty"`
}

// Status returns how the node stands now. It does no I/O.
func (n *Node) Status() Status {
	status, _ := n.status()
	return status
}

func (n *Node) status() (Status, engine.Stats) {
	n.driver.mu.Lock()
	stats, store, reachable := n.driver.engine.Stats(n.now()), n.driver.store, n.driver.engine.Reachable()
	n.driver.mu.Unlock()
	s := Status{
		Name: n.name(), Mode: n.mode(&store, &stats.Health), Ledger: ledgerOf(&stats.Health), Shards: stats.Shards,
		Nodes: stats.Nodes, Peers: []string{}, Fraction: float64(stats.Fraction),
		Keys: stats.Keys, ShardsDown: stats.ShardsDown, ShardsSlow: stats.ShardsSlow, NoticeError: n.noticeError(),
		StoreErrorAt: store.errAt, Rollbacks: stats.Rollbacks,
	}
	if n.mesh != nil {
		s.Peers, s.GossipAddr = append(s.Peers, n.mesh.Peers()...), n.mesh.Addr()
	}
	if store.err != nil {
		s.StoreError = string(store.cause) + ": " + store.err.Error()
	}
	set := n.control.Stats()
	if s.Overrides, s.Bans, s.Shadows = set.Overrides, set.Bans, set.Shadows; !reachable {
		s.OverrideError = ErrUnavailable.Error()
	}
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	if s.PolicyHash = n.reload.hash; n.reload.err != nil {
		s.PolicyError = n.reload.err.Error()
	}
	return s, stats
}

func (n *Node) mode(store *storeState, health *engine.Health) Mode {
	switch {
	case n.driver.ctx.Err() != nil:
		return ModeClosed
	case n.alone():
		return ModeAlone
	case n.syncer == nil && health.Tags[engine.NoPath] == allocation.Tags:
		return ModeStarting
	case n.syncer == nil:
		return ModePeers
	case store.down:
		return ModeDegraded
	case !store.reached:
		return ModeStarting
	case store.slow:
		return ModeSlow
	default:
		return ModeConnected
	}
}
