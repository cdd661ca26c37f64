package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/syncer"
)

// A Node is one process's part of a fleet. It is safe for concurrent use.
type Node struct {
	epoch      time.Time // the zero of the engine's clock
	onDecision func(Event)
	engine     *engine.Engine
	id         allocation.NodeID
	prefix     string
	log        *slog.Logger

	syncer  *syncer.Syncer // nil without Redis
	mesh    *gossip.Mesh   // nil without gossip
	notices noticeChannel

	policy  atomic.Pointer[policy.Policy]
	rulesMu sync.Mutex
	rules   map[string]*Rule // the policy's
	// states also has the rules that were removed, for as long as anyone holds one.
	states map[string]weak.Pointer[ruleState]
	reload reloadState

	metrics *metrics
	control *control.Control

	notifier *notifier // nil without OnThreshold

	driver driver
	closed func() error
}

type reloadState struct {
	check func(*policy.Policy) error
	hash  string
	err   error
}

// New starts a node. It does not wait for Redis, and is no error if Redis is down.
func New(config Config) (*Node, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	n := &Node{
		epoch:      time.Now(),
		onDecision: config.OnDecision,
		id:         allocation.NodeID(1 + rand.Int64N(1<<52-1)),
		prefix:     cmp.Or(config.Prefix, defaultPrefix),
		log:        cmp.Or(config.Logger, slog.Default()),
		states:     make(map[string]weak.Pointer[ruleState]),
		reload:     reloadState{check: config.CheckPolicy},
	}
	n.metrics, n.notices.client = newMetrics(n), config.Redis
	n.driver.init()
	n.control = control.New(control.Config{Drive: n.drive, Now: n.now, Alone: config.Redis == nil && config.Gossip == nil, Log: n.log})
	if err := n.connect(&config); err != nil {
		n.driver.stop()
		return nil, err
	}
	n.adopt(config.Policy)
	n.control.Start(n.engine)
	n.closed = sync.OnceValue(n.close)
	n.notifier = startNotifier(n, config.OnThreshold)
	n.start()
	return n, nil
}

func (n *Node) connect(config *Config) (err error) {
	name := ""
	if config.Gossip != nil {
		name = n.name()
	}
	n.engine, n.driver.engine, err = engine.New(engine.Config{
		Policy:        config.Policy,
		Node:          n.id,
		SyncInterval:  allocation.ToMicros(config.SyncInterval),
		MaxWait:       allocation.ToMicros(config.MaxWait),
		MaxKeys:       config.MaxKeys,
		ExpectedNodes: config.ExpectedNodes,
		Clock:         allocation.Micros(n.epoch.UnixMicro()),
		Name:          name,
		NoRedis:       config.Redis == nil,
		Wake:          n.driver.wakeUp,
		OnOverride:    n.control.OnOverride,
		OnBan:         n.control.OnBan,
	})
	if err == nil && config.Redis != nil {
		n.syncer, err = syncer.New(config.Redis, n.prefix)
	}
	if err != nil || config.Gossip == nil {
		return err
	}
	n.mesh, err = gossip.Start(*config.Gossip, gossip.Options{
		Name: n.name(), Fleet: n.prefix, Logger: n.log, OnEvent: n.onPeerEvent, OnMessage: n.onPeerMessage,
	})
	if err == nil {
		n.drive(func(d *engine.Driver) { d.SetAddress(n.mesh.Addr()) })
	}
	return err
}

func (n *Node) name() string { return strconv.FormatInt(int64(n.id), 36) }

func (n *Node) now() allocation.Micros { return allocation.ToMicros(time.Since(n.epoch)) }

// Rule returns the rule of a name. The handle follows the policy through
// reloads; while the policy has no such rule, it admits everything.
func (n *Node) Rule(name string) (*Rule, error) {
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	if r := n.rules[name]; r != nil {
		return r, nil
	}
	var names []string
	for _, r := range n.Policy().Rules {
		names = append(names, r.Name)
	}
	return nil, fmt.Errorf("no rule %q: the policy has %q", name, names)
}

// Policy returns the policy in force, which must not be changed. The pointer
// differs after each SetPolicy.
func (n *Node) Policy() *policy.Policy { return n.policy.Load() }

// SetPolicy puts a new policy in force, or returns why it cannot and keeps the
// old one. Keys keep what they have used. The node shares the policy's maps
// and slices from then on.
func (n *Node) SetPolicy(p *policy.Policy) error {
	err := vet(p, n.reload.check)
	n.rulesMu.Lock()
	defer n.rulesMu.Unlock()
	if err == nil {
		err = n.engine.SetPolicy(p)
	}
	if n.reload.err = err; err == nil {
		n.adopt(p)
	}
	return err
}

// adopt follows the engine to a new policy.
func (n *Node) adopt(p *policy.Policy) {
	rules := make(map[string]*Rule, len(p.Rules))
	for i := range p.Rules {
		name := p.Rules[i].Name
		if rules[name] = n.rules[name]; rules[name] == nil {
			rules[name] = &Rule{n.engine.Limiter(name), n.stateOf(name)}
		}
		if p.Rules[i].Mode == policy.Approximate {
			n.openNotices()
		}
	}
	n.rules = rules
	maps.DeleteFunc(n.states, func(_ string, s weak.Pointer[ruleState]) bool { return s.Value() == nil })
	own := *p
	own.Rules = slices.Clone(p.Rules)
	n.control.SetPolicy(&own, func(rule string) *activity.Recorder { return n.rules[rule].state.activity })
	n.policy.Store(&own)
	n.reload.hash = p.Hash()
}

func (n *Node) stateOf(rule string) *ruleState {
	s := n.states[rule].Value()
	if s == nil {
		s = &ruleState{node: n, name: rule, counts: newCounts(), activity: activity.NewRecorder()}
		n.states[rule] = weak.Make(s)
	}
	return s
}

// WatchPolicy keeps the node's policy the same as a file, until ctx ends or the
// node is closed. A file that cannot be used is logged and shown by Status, and
// the old policy stays in force.
func (n *Node) WatchPolicy(ctx context.Context, path string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.driver.ctx, cancel)()
	policy.Watch(ctx, path, n.Policy(), func(p *policy.Policy, err error) {
		if err == nil {
			err = n.SetPolicy(p)
		}
		if err == nil {
			n.log.Info("weir: policy reloaded", "path", path, "hash", p.Hash())
			return
		}
		n.rulesMu.Lock()
		n.reload.err = err
		n.rulesMu.Unlock()
		n.log.Error("weir: policy not reloaded; the old one stays in force", "path", path, "error", err)
	})
}

// Close reports the node's spending, returns its leases, hands its part of the ledger to
// its peers and leaves the fleet. If Redis is down, a peer keeps the report until it is back.
// If nobody answers, Close returns an error within a second, and the leases are charged in
// full. It may be called again. Later decisions fall back.
func (n *Node) Close() error { return n.closed() }

// alone reports whether the node has neither Redis nor gossip.
func (n *Node) alone() bool { return n.syncer == nil && n.mesh == nil }
