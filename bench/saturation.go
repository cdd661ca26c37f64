package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/policy"
)

// saturatedShare is the part of the time for which Redis may run: so little that two cores can overload it.
const saturatedShare = 0.02

func (b *bench) saturation() error {
	span := b.span(40)
	b.heading("A saturated Redis", "The per-customer workload on %d nodes for %v, with several times the customers and so the requests. "+
		"Redis is stopped for all but %s of the time, which it gets a millisecond at a time. redis_rate gets the first quarter of its requests.",
		b.Nodes, span, percent(saturatedShare))
	defer b.store.throttle(saturatedShare)()
	var rows []row
	for _, s := range []strain{{weirApproximate(), 3, 0}, {weirApproximate(), 12, 0}, {weirApproximate(), 24, 0}, {weirApproximate(), 48, 0}, {redisRate(), 1, 0}} {
		if s.name == redisRate().name {
			span /= 4
		}
		p, err := b.playStrain(s, span)
		if err != nil {
			return err
		}
		score, err := p.score(b.customerTraffic(policy.Approximate, span))
		if err != nil {
			return err
		}
		seconds := p.elapsed.Seconds()
		rows = append(rows, row{
			s.name, figure(float64(s.times) * b.Load), figure(float64(len(p.requests)) / seconds), figure(p.counters[keyOps] / seconds),
			percent(p.redisCPU.Seconds() / seconds), fmt.Sprintf("%+.2f%%", 100*score.Error), fmt.Sprint(p.failures),
		})
	}
	return b.table(row{"Contender", "Offered/s", "Served/s", "Key operations/s", "Part of a core", "Error", "Errors or fallbacks"}, rows)
}

// throttle lets Redis run for only a share of the time, until end is called.
func (s *store) throttle(share float64) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			began := time.Now()
			time.Sleep(time.Millisecond)
			_ = s.freeze(time.Duration(float64(time.Since(began)) * (1/share - 1))) // fails only if Redis is gone, as the run then does
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
