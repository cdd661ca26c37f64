package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A strain is a multiple of the per-customer workload, which two cores must be able
// to offer a contender while they also run Redis.
type strain struct {
	contender
	times     int
	primaries int // of a Cluster, or zero for a plain server
}

func (b *bench) capacity() error {
	span := b.span(40)
	b.heading("One Redis core", "The per-customer workload on %d nodes for %v, with several times the customers and so the requests. "+
		"Capacity is the requests served for each second of Redis's CPU time. A published message has the notices that cannot wait. Bounded mode waits for "+
		"Redis as long as redis_rate does.", b.Nodes, span)
	var rows []row
	for _, s := range []strain{
		{weirApproximate(), 3, 0}, {weirApproximate(), 24, 0}, {weirApproximate(), 24, 1}, {weirApproximate(), 24, 3},
		{weirBounded(), 3, 0}, {weirBounded(), 3, 1}, {redisRate(), 3, 0},
	} {
		p, err := b.playStrain(s, span)
		if err != nil {
			return err
		}
		b.require(p.failures <= negligible*float64(len(p.requests)), "%s: %.0f errors or fallbacks in %d calls", s.name, p.failures, len(p.requests))
		if s.primaries > 0 {
			s.name += ", Cluster of " + strconv.Itoa(s.primaries)
		}
		if s.primaries > 1 {
			b.atMost("Capacity: the busiest primary's CPU time over the mean", float64(s.primaries)*float64(p.busiestCPU)/float64(p.redisCPU), 1.2, "×")
		}
		seconds, requests := p.elapsed.Seconds(), float64(len(p.requests))
		rows = append(rows, row{
			s.name, figure(requests / seconds), figure(p.counters[keyOps] / seconds), figure(p.counters[roundTrips] / seconds),
			figure(p.counters[noticesSent] / seconds), figure(p.publishes / seconds),
			percent(p.busiestCPU.Seconds() / seconds), figure(requests / p.redisCPU.Seconds()),
		})
	}
	return b.table(row{"Contender", "Requests/s", "Key operations/s", "Round trips/s", "Notices/s", "Published/s", "Busiest primary, part of a core", "Capacity, requests/s"}, rows)
}

func (b *bench) playStrain(s strain, span time.Duration) (*playback, error) {
	requests, err := b.moreCustomers(s.times, span)
	if err != nil {
		return nil, err
	}
	limit := customerLimit(b.Nodes)
	limit.patient = true
	if s.primaries == 0 {
		return b.play(s.contender, limit, requests)
	}
	cluster, err := startCluster(s.primaries)
	if err != nil {
		return nil, fmt.Errorf("starting a Cluster: %w", err)
	}
	defer cluster.close()
	return (&bench{options: b.options, store: cluster}).play(s.contender, limit, requests)
}

// moreCustomers merges the requests of several sets of customers. More load on the
// same customers would only add denials, which cost Weir's Redis nothing.
func (b *bench) moreCustomers(times int, span time.Duration) ([]sim.Request, error) {
	var all []sim.Request
	config := b.customerTraffic(policy.Bounded, span)
	for set := range times {
		config.Seed++
		requests, err := requestsOf(config)
		if err != nil {
			return nil, err
		}
		for _, r := range requests {
			r.Key += "/" + strconv.Itoa(set)
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b sim.Request) int { return cmp.Compare(a.At, b.At) })
	return all, nil
}
