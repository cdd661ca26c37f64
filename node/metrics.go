package node

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/syncer"
)

// memoryTimeout is how long a scrape waits to hear how full Redis is.
const memoryTimeout = 250 * time.Millisecond

// Collector returns the node's metrics, for the caller to register. Each has
// the label fleet, which is Config.Prefix. No label holds a client key.
func (n *Node) Collector() prometheus.Collector { return n.metrics }

// metrics keeps the histograms, and reads everything else when it is scraped.
type metrics struct {
	node         *Node
	checks       *prometheus.HistogramVec
	checkSeconds [sources]prometheus.Observer
	syncSeconds  prometheus.Histogram
	batchKeys    prometheus.Histogram
	syncErrors   *prometheus.CounterVec
	readings     map[string]reading
}

// A reading is a metric whose value is kept elsewhere.
type reading struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func sourceName(s localbucket.Source) string {
	return [sources]string{"policy", "lease", "allowance", "remembered", "ask", "fallback", "estimate", "peer"}[s]
}

func (o outcome) String() string {
	return [outcomes]string{"allowed", "denied", "degraded", "shadowed"}[o]
}

func newMetrics(n *Node) *metrics {
	fleet := prometheus.Labels{"fleet": n.prefix}
	histogram := func(name, help string, buckets []float64) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Namespace: "weir", Name: name, Help: help, ConstLabels: fleet, Buckets: buckets}
	}
	m := &metrics{
		node: n,
		checks: prometheus.NewHistogramVec(histogram("check_duration_seconds",
			"Time to decide, for one decision in 256.", prometheus.ExponentialBuckets(62.5e-9, 4, 13)), []string{"source"}),
		syncSeconds: prometheus.NewHistogram(histogram("sync_duration_seconds",
			"Round trips to Redis, failed ones included.", prometheus.ExponentialBuckets(125e-6, 2, 14))),
		batchKeys: prometheus.NewHistogram(histogram("sync_batch_keys",
			"Keys in each round trip. The sum is the key operations in Redis.", prometheus.ExponentialBuckets(1, 2, 7))),
		syncErrors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: "weir", Name: "sync_errors_total", Help: "Failed round trips to Redis.", ConstLabels: fleet,
		}, []string{"cause"}),
		readings: describeReadings(fleet),
	}
	for source := range sources {
		m.checkSeconds[source] = m.checks.WithLabelValues(sourceName(source))
	}
	for _, usual := range []syncer.Cause{syncer.Timeout, syncer.Unreachable} {
		m.syncErrors.WithLabelValues(string(usual))
	}
	return m
}

func describeReadings(fleet prometheus.Labels) map[string]reading {
	readings := make(map[string]reading)
	add := func(kind prometheus.ValueType, name, help string, labels ...string) {
		readings[name] = reading{prometheus.NewDesc("weir_"+name, help, labels, fleet), kind}
	}
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	add(counter, "decisions_total", "Decisions, by what they rested on.", "rule", "outcome", "source")
	add(counter, "overdraft_tokens_total", "Tokens that were admitted here and proved to be over the limit.", "rule")
	add(counter, "decisions_waited_total", "Decisions that waited for Redis. Divide by weir_decisions_total for their part.", "rule")
	add(counter, "reports_total", "Reports to Redis of what approximate rules have admitted.")
	add(counter, "notices_total", "Notices that a key of an approximate rule is closed or open: sent, or received from any node.", "result")
	add(counter, "notice_messages_dropped_total", "Messages of notices that could not be sent.")
	add(gauge, "notices_unheard", "1 while the node cannot hear notices.")
	add(gauge, "overrides", "Overrides in force on this node.")
	add(gauge, "bans", "Bans in force on this node.")
	add(gauge, "shadow_switch", "1 while the rule is switched to shadow at run time.", "rule")
	add(gauge, "overrides_stale", "1 while the node cannot read changes to overrides and bans.")
	add(gauge, "closed_keys", "Keys of approximate rules that are closed.")
	add(gauge, "redis_slow_shards", "Redis shards that answer later than MaxWait.")
	add(gauge, "in_flight", "Requests on this node that hold a slot of an in_flight limit.", "rule")
	add(counter, "in_flight_denials_total", "Requests that found no slot, also those that degrade or shadow let through.", "rule")
	add(counter, "borrowed_total", "Requests that were admitted beyond their key's guarantee, under a shared limit.", "rule")
	add(gauge, "breakers_open", "Redis shards that are failing.")
	add(gauge, "ledger_groups", "The 128 groups of keys, by who keeps their counts for this node: redis, relayed, peers, here or nobody.", "holder")
	add(gauge, "ledger_records", "Keys whose counts this node keeps for the fleet.")
	add(gauge, "redis_shards", "Redis primaries in use.")
	add(counter, "redis_rollbacks_total", "Times that Redis was found to have lost data.")
	add(gauge, "redis_memory_used_bytes", "Memory in use on the fullest Redis primary.")
	add(gauge, "redis_memory_max_bytes", "Its maxmemory, or 0 for none.")
	add(gauge, "redis_pool_connections", "Connections in the Redis client's pool.", "state")
	add(counter, "redis_pool_timeouts_total", "Waits for a connection that timed out.")
	add(gauge, "fleet_nodes", "The fleet's size, as this node knows it.")
	add(gauge, "gossip_peers", "Other nodes that gossip sees.")
	add(counter, "gossip_messages_total", "Gossip messages, by what became of them.", "result")
	add(gauge, "keys", "Keys in memory.")
	add(counter, "evictions_total", "Keys dropped: idle, or forced out by MaxKeys.", "reason")
	add(gauge, "waiters", "Requests that are waiting: for Redis, or in a rule's queue.", "for")
	add(gauge, "policy_info", "Always 1. The label is the same on nodes with the same policy.", "hash")
	add(gauge, "policy_reload_failed", "1 while the last new policy stands refused.")
	return readings
}

func (m *metrics) observeSync(keys int, took time.Duration, err error) {
	m.syncSeconds.Observe(took.Seconds())
	if keys > 0 {
		m.batchKeys.Observe(float64(keys))
	}
	if err != nil {
		m.syncErrors.WithLabelValues(string(syncer.Classify(err))).Inc()
	}
}

func (m *metrics) kept() []prometheus.Collector {
	return []prometheus.Collector{m.checks, m.syncSeconds, m.batchKeys, m.syncErrors}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, c := range m.kept() {
		c.Describe(out)
	}
	for _, r := range m.readings {
		out <- r.desc
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	for _, c := range m.kept() {
		c.Collect(out)
	}
	s := scrape{m, out}
	status := s.engine()
	s.rules(status.Shadows)
	if m.node.syncer != nil {
		s.redis(status.Mode)
	}
	if m.node.mesh != nil {
		s.gossip(len(status.Peers))
	}
}

type scrape struct {
	*metrics
	out chan<- prometheus.Metric
}

// put cannot fail: names and labels are our own, or validated with the policy.
func (s scrape) put(name string, value float64, labels ...string) {
	r := s.readings[name]
	s.out <- prometheus.MustNewConstMetric(r.desc, r.kind, value, labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s scrape) rules(shadows []string) {
	s.node.rulesMu.Lock()
	rules := slices.Collect(maps.Values(s.node.rules))
	s.node.rulesMu.Unlock()
	inFlight := s.node.engine.InFlight()
	for _, r := range rules {
		s.put("shadow_switch", oneIf(slices.Contains(shadows, r.state.name)), r.state.name)
		s.put("borrowed_total", float64(r.state.borrowed.Load()), r.state.name)
		s.put("in_flight", float64(inFlight[r.state.name]), r.state.name)
		s.put("in_flight_denials_total", float64(r.state.slotDenials.Load()), r.state.name)
		s.put("overdraft_tokens_total", float64(r.limiter.Overdraft()), r.state.name)
		s.put("decisions_waited_total", float64(r.state.waited.Load()), r.state.name)
		for source := range sources {
			for o := range outcomes {
				// The usual outcomes are there from the start, so that rates see their first count.
				if n := r.state.counts.sum(source, o); n > 0 || o <= denied {
					s.put("decisions_total", float64(n), r.state.name, o.String(), sourceName(source))
				}
			}
		}
	}
}

func (s scrape) engine() Status {
	status, stats := s.node.status()
	s.put("breakers_open", float64(status.ShardsDown))
	s.put("redis_slow_shards", float64(status.ShardsSlow))
	s.ledger(status.Ledger, stats.Records)
	s.put("reports_total", float64(stats.Reports))
	s.put("notices_total", float64(stats.NoticesSent), "sent")
	s.put("notices_total", float64(stats.NoticesReceived), "received")
	s.put("notice_messages_dropped_total", float64(s.node.noticeStats().Dropped))
	s.put("notices_unheard", oneIf(status.NoticeError != ""))
	s.put("overrides", float64(status.Overrides))
	s.put("bans", float64(status.Bans))
	s.put("overrides_stale", oneIf(status.OverrideError != ""))
	s.put("closed_keys", float64(stats.ClosedKeys))
	s.put("redis_shards", float64(status.Shards))
	s.put("redis_rollbacks_total", float64(status.Rollbacks))
	s.put("fleet_nodes", float64(status.Nodes))
	s.put("keys", float64(stats.Keys))
	s.put("evictions_total", float64(stats.Expired), "idle")
	s.put("evictions_total", float64(stats.Evicted), "forced")
	s.put("waiters", float64(stats.Waiters), "redis")
	s.put("waiters", float64(stats.Queued), "queue")
	s.put("policy_info", 1, status.PolicyHash)
	s.put("policy_reload_failed", oneIf(status.PolicyError != ""))
	return status
}

func (s scrape) ledger(l Ledger, records int) {
	for holder, groups := range map[string]int{"redis": l.Redis, "relayed": l.Relayed, "peers": l.Peers, "here": l.Here, "nobody": l.Nobody} {
		s.put("ledger_groups", float64(groups), holder)
	}
	s.put("ledger_records", float64(records))
}

func (s scrape) redis(mode Mode) {
	pool := s.node.syncer.PoolStats()
	s.put("redis_pool_connections", float64(pool.IdleConns), "idle")
	s.put("redis_pool_connections", max(float64(pool.TotalConns)-float64(pool.IdleConns), 0), "busy")
	s.put("redis_pool_timeouts_total", float64(pool.Timeouts))
	if mode != ModeConnected && mode != ModeSlow {
		return
	}
	ctx, cancel := context.WithTimeout(s.node.driver.ctx, memoryTimeout)
	defer cancel()
	if memory, err := s.node.syncer.Memory(ctx); err == nil {
		s.put("redis_memory_used_bytes", float64(memory.Used))
		s.put("redis_memory_max_bytes", float64(memory.Max))
	}
}

func (s scrape) gossip(peers int) {
	stats := s.node.mesh.Stats()
	s.put("gossip_peers", float64(peers))
	s.put("gossip_messages_total", float64(stats.Sent), "sent")
	s.put("gossip_messages_total", float64(stats.Received), "received")
	s.put("gossip_messages_total", float64(stats.Malformed), "malformed")
	s.put("gossip_messages_total", float64(stats.Dropped), "dropped")
}
