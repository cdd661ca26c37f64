package main

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const ruleName, planName = "api", "pro"

type weirNode struct {
	*node.Node
	rule    *node.Rule
	redis   io.Closer
	metrics *prometheus.Registry
}

func weir() contender { return weirCalled("Weir", byRule) }

func weirApproximate() contender {
	return contender{"Weir, approximate", func(f *fleet) error {
		if f.mode = policy.Approximate; f.cost > 0 {
			return weirCalled("", func(rule *node.Rule, _ policy.Limit) allowFunc {
				return func(key string) bool { return rule.AllowN(context.Background(), key, f.cost).Allowed }
			}).start(f)
		}
		return weir().start(f)
	}}
}

// weirBounded is weir, for a table that has both modes.
func weirBounded() contender { return contender{"Weir, bounded", weir().start} }

func byRule(rule *node.Rule, _ policy.Limit) allowFunc {
	ctx := context.Background()
	return func(key string) bool { return rule.Allow(ctx, key).Allowed }
}

func byPlan(rule *node.Rule, _ policy.Limit) allowFunc {
	ctx := context.Background()
	return func(key string) bool { return rule.Plan(planName).Allow(ctx, key).Allowed }
}

func byLimits(rule *node.Rule, limit policy.Limit) allowFunc {
	ctx := context.Background()
	return func(key string) bool { return rule.WithLimits(limit).Allow(ctx, key).Allowed }
}

// weirCalled is Weir as users run it: on Redis, syncing, with its metrics registered.
func weirCalled(name string, call func(*node.Rule, policy.Limit) allowFunc) contender {
	return contender{name, func(f *fleet) error {
		for range f.nodes {
			w, err := f.startWeir()
			if err != nil {
				return err
			}
			f.weirs, f.allow = append(f.weirs, w), append(f.allow, call(w.rule, f.limit()))
		}
		return await("the nodes to find each other", func() bool {
			return !slices.ContainsFunc(f.weirs, func(w *weirNode) bool {
				status := w.Status()
				return status.Nodes != f.nodes || status.Fraction < 0.99/float64(f.nodes) || (f.gossips && len(status.Peers) < f.nodes-1)
			})
		})
	}}
}

func (s setup) rule(name string) policy.Rule {
	limits := []policy.Limit{s.limit()}
	if s.monthly > 0 {
		limits = append(limits, policy.Limit{Rate: policy.Rate{Count: s.monthly, Per: policy.Month}, Algorithm: policy.FixedWindow})
	}
	rule := policy.Rule{Name: name, Mode: s.mode, Limits: limits, Plans: map[string][]policy.Limit{planName: limits}}
	if s.strict {
		rule.Tolerance = new(policy.Tolerance(0))
	}
	return rule
}

func (f *fleet) startWeir() (*weirNode, error) {
	client, maxWait := f.bench.store.connect(), f.bench.MaxWait
	if f.patient {
		maxWait = max(maxWait, 3*time.Second)
	}
	f.closers = append(f.closers, client.Close)
	config := node.Config{
		Policy: &policy.Policy{Rules: []policy.Rule{f.rule(ruleName)}},
		Redis:  client, Prefix: f.prefix(), MaxWait: maxWait, MaxKeys: f.maxKeys, Logger: slog.New(slog.DiscardHandler),
	}
	if f.gossips {
		config.Gossip = &gossip.Config{Bind: anyLoopbackPort, Secret: "so that it pays for encryption"}
	}
	n, err := node.New(config)
	if err != nil {
		return nil, err
	}
	f.closers = slices.Insert(f.closers, 0, n.Close)
	w := &weirNode{Node: n, redis: client, metrics: prometheus.NewRegistry()}
	if w.rule, err = n.Rule(ruleName); err != nil {
		return nil, err
	}
	return w, w.metrics.Register(n.Collector())
}

// prefix lets a strict fleet run beside a default one.
func (s setup) prefix() string {
	if s.strict {
		return "zero"
	}
	return "weir"
}

// counters holds a Weir fleet's decisions by source, its evictions by reason
// ("idle", "forced"), its notices and messages, and its work in Redis. It is empty for a peer.
type counters map[string]float64

const keyOps, roundTrips, noticesSent = "key operations", "round trips", "sent"

func (f *fleet) counters() counters {
	sums := make(counters)
	for _, w := range f.weirs {
		families, err := w.metrics.Gather()
		if err != nil {
			f.errors.Add(1)
		}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				switch family.GetName() {
				case "weir_sync_batch_keys":
					sums[keyOps] += m.GetHistogram().GetSampleSum()
					sums[roundTrips] += float64(m.GetHistogram().GetSampleCount())
				case "weir_gossip_messages_total":
					for _, label := range m.GetLabel() {
						sums["messages "+label.GetValue()] += m.GetCounter().GetValue()
					}
				case "weir_decisions_total", "weir_evictions_total", "weir_notices_total":
					for _, label := range m.GetLabel() {
						sums[label.GetValue()] += m.GetCounter().GetValue()
					}
				}
			}
		}
	}
	return sums
}

func (c counters) since(before counters) counters {
	for name, n := range before {
		c[name] -= n
	}
	return c
}
