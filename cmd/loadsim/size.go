package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/sim"
)

// Bounds on one run, each of which takes some minutes to simulate.
const (
	maxRequests   = 1_000_000_000
	maxHeartbeats = 100_000_000
	// maxGossipNodes holds with faults or without Redis, since only then does a large fleet gossip.
	maxGossipNodes = 1000
	// awakeSeconds is about how long a fleet stays awake for a lone request.
	awakeSeconds = 20
)

// maxGridRequests bounds all the runs of a sweep together.
const maxGridRequests = 10 * maxRequests

func requestsOf(c sim.Config) float64 {
	if c.Traffic.Recording != nil {
		return float64(c.Traffic.Recording.Len())
	}
	return c.Traffic.Load*c.Traffic.Duration.Seconds() + float64(len(c.Traffic.Requests))
}

// uptimeOf returns zero for the usual warm-up, which is cheap.
func uptimeOf(c *sim.Config) time.Duration { return *cmp.Or(c.Uptime, new(time.Duration)) }

// checkRun refuses a run that is invalid or too large, or that has a fault which never happens.
func checkRun(c sim.Config) error {
	seconds, nodes := c.Traffic.Duration.Seconds(), c.Nodes
	requests, uptime := requestsOf(c), uptimeOf(&c).Seconds()
	for _, f := range c.Faults {
		if f.From >= c.Traffic.Duration {
			return fmt.Errorf("--fault %.100s never happens: the traffic ends at %v", f, c.Traffic.Duration)
		}
		if f.Kind == sim.Join {
			nodes = max(nodes, f.Nodes[len(f.Nodes)-1])
		}
	}
	switch {
	case len(c.NodeRTTs) > nodes:
		return fmt.Errorf("--rtt has %d values for %d nodes: want at most one for each", len(c.NodeRTTs), nodes)
	case requests > maxRequests:
		return fmt.Errorf("--load %v for --duration %v makes %.3g requests: want at most %s",
			c.Traffic.Load, c.Traffic.Duration, requests, humanize.Comma(maxRequests))
	case float64(nodes)*min(seconds, requests*awakeSeconds) > maxHeartbeats:
		return fmt.Errorf("--nodes %d for %v is too much to simulate: want nodes × seconds of at most %s",
			nodes, c.Traffic.Duration, humanize.Comma(maxHeartbeats))
	case float64(nodes)*(uptime+min(seconds, requests*uptime)) > maxHeartbeats: // the fleet wakes that long before a request
		return fmt.Errorf("--nodes %d with --uptime %v is too much to simulate: want nodes × seconds of at most %s",
			nodes, *c.Uptime, humanize.Comma(maxHeartbeats))
	case c.NoRedis && nodes > maxGossipNodes:
		return fmt.Errorf("gossip among %d nodes is too much to simulate: with --no-redis, want --nodes of at most %d", nodes, maxGossipNodes)
	case len(c.Faults) > 0 && !c.NoGossip && nodes > maxGossipNodes:
		return fmt.Errorf("gossip among %d nodes is too much to simulate: with --fault, want --nodes of at most %d, or --no-gossip",
			nodes, maxGossipNodes)
	}
	_, err := sim.Arrivals(c)
	return err
}
