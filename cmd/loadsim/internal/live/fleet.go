package live

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/redisurl"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

const (
	settlePoll  = 20 * time.Millisecond
	settleLimit = time.Minute
	// warmUp fills the allowances of a limit that refills in a second.
	warmUp = time.Second
)

// A fleet's slices are by node. Each has a client of its own, as a process would.
type fleet struct {
	clients []redis.UniversalClient
	nodes   []*node.Node
	rules   [][]*node.Rule
	metrics []*prometheus.Registry
}

// startFleet returns once the nodes agree on their fractions and see each other.
func startFleet(ctx context.Context, redisURL string, c *sim.Config, logger *slog.Logger) (f *fleet, err error) {
	config := node.Config{
		Policy: &policy.Policy{Rules: c.Rules()}, Prefix: "loadsim-" + strings.ToLower(rand.Text()[:12]),
		SyncInterval: c.SyncInterval, MaxWait: c.MaxWait, ExpectedNodes: c.Nodes, Logger: logger,
	}
	if !c.NoGossip {
		config.Gossip = &gossip.Config{Bind: "127.0.0.1:0", Secret: rand.Text()}
	}
	f = new(fleet)
	for i := 0; i < max(c.Nodes, 1) && err == nil; i++ {
		err = f.add(ctx, redisURL, config)
	}
	if err == nil {
		err = f.settle(ctx, !c.NoGossip)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *fleet) add(ctx context.Context, redisURL string, config node.Config) (err error) {
	if config.Redis, err = redisurl.Open(redisURL); err != nil {
		return err
	}
	f.clients = append(f.clients, config.Redis)
	if len(f.nodes) == 0 { // a node would start with Redis down, and wait for it
		if _, err := readClock(ctx, config.Redis); err != nil {
			return err
		}
	}
	n, err := node.New(config)
	if err != nil {
		return err
	}
	f.nodes = append(f.nodes, n)
	rules := make([]*node.Rule, len(config.Policy.Rules))
	for i := range rules {
		if rules[i], err = n.Rule(config.Policy.Rules[i].Name); err != nil {
			return err
		}
	}
	registry := prometheus.NewRegistry()
	f.rules, f.metrics = append(f.rules, rules), append(f.metrics, registry)
	return registry.Register(n.Collector())
}

// checkAt returns a check as a node takes it. Nodes count from 1.
func (f *fleet) checkAt(number int, c *sim.Check) node.Check {
	rule := f.rules[number-1][c.Rule]
	if c.Rate != (policy.Rate{}) {
		rule = rule.WithLimits(policy.Limit{Rate: c.Rate})
	} else if c.Plan != "" {
		rule = rule.Plan(c.Plan)
	}
	return rule.Check(c.Key, c.Cost)
}

func (f *fleet) settle(ctx context.Context, gossips bool) error {
	size := len(f.nodes)
	unsettled := func(n *node.Node) bool {
		s := n.Status()
		return s.Nodes != size || s.Fraction*float64(size) < 0.99 || gossips && len(s.Peers) != size-1
	}
	for began := time.Now(); ; {
		i := slices.IndexFunc(f.nodes, unsettled)
		if i < 0 {
			return sleep(ctx, warmUp)
		}
		switch s := f.nodes[i].Status(); {
		case s.Mode == node.ModeDegraded && time.Since(began) > clockTimeout:
			return fmt.Errorf("cannot use Redis: %s", s.StoreError)
		case time.Since(began) > settleLimit:
			return fmt.Errorf("%d nodes did not settle in %v: node %d counts %d, with %d peers and a fraction of %.3f",
				size, settleLimit, i+1, s.Nodes, len(s.Peers), s.Fraction)
		}
		if err := sleep(ctx, settlePoll); err != nil {
			return err
		}
	}
}

// A storeLoad is the work that a fleet has sent to Redis.
type storeLoad struct{ ops, batches, notices int64 }

func (f *fleet) storeLoad() (load storeLoad, err error) {
	for _, registry := range f.metrics {
		families, err := registry.Gather()
		if err != nil {
			return load, err
		}
		for _, family := range families {
			switch histogram := family.GetMetric()[0].GetHistogram(); family.GetName() {
			case "weir_sync_batch_keys":
				load.ops += int64(histogram.GetSampleSum())
			case "weir_sync_duration_seconds":
				load.batches += int64(histogram.GetSampleCount())
			case "weir_notices_sent_total":
				for _, metric := range family.GetMetric() {
					load.notices += int64(metric.GetCounter().GetValue())
				}
			}
		}
	}
	return load, nil
}

// close ignores errors: they only mean that leases are left to expire, under a
// prefix that nothing uses again.
func (f *fleet) close() {
	var closing sync.WaitGroup
	for _, n := range f.nodes {
		closing.Go(func() { _ = n.Close() })
	}
	closing.Wait()
	for _, client := range f.clients {
		_ = client.Close()
	}
}
