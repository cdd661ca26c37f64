// Package live plays the simulator's traffic through real nodes in this process, with
// a real Redis and real gossip on loopback, and scores it as the simulator does.
//
// The exact limiter gets each request when it is really made, so a machine that falls
// behind the schedule changes the traffic, not the error. The audit never reports an
// excess that did not happen. It can miss one that is smaller than what the limit
// refills while the calls that made it were in flight.
//
// A run uses a new random key prefix, and leaves its records to expire.
package live

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// Run plays a Config against the Redis at a URL. It has no faults to play, ignores
// the Config's RTT and Start, and does not count heartbeats. The nodes tell the
// logger of trouble with Redis.
func Run(ctx context.Context, redisURL string, config sim.Config, logger *slog.Logger) (*sim.Result, error) {
	if len(config.Faults) > 0 {
		return nil, errors.New("a live run cannot play faults")
	}
	calls, err := sim.Calls(config)
	if err != nil {
		return nil, err
	}
	if config.Rule.Name = cmp.Or(config.Rule.Name, "simulated"); config.Match == nil {
		config.Rule.OnBreach = policy.Reject
	}
	f, err := startFleet(ctx, redisURL, &config, logger)
	if err != nil {
		return nil, err
	}
	defer f.close()
	return f.score(ctx, config, calls)
}

func (f *fleet) score(ctx context.Context, config sim.Config, calls iter.Seq[sim.Call]) (*sim.Result, error) {
	before, err := f.storeLoad()
	if err != nil {
		return nil, err
	}
	first, err := readClock(ctx, f.clients[0])
	if err != nil {
		return nil, err
	}
	p := &player{fleet: f, began: time.Now(), duration: config.Traffic.Duration, progress: config.Progress, audit: newAudit(&config)}
	p.holdsSlots = slices.ContainsFunc(config.Rules(), func(r policy.Rule) bool { return r.CapsInFlight() })
	config.Start = first.at(p.began)
	if p.scorer, err = sim.NewScorer(config); err != nil {
		return nil, err
	}
	if err := p.play(ctx, calls); err != nil {
		return nil, err
	}
	took := time.Since(p.began)
	after, err := f.storeLoad()
	if err != nil {
		return nil, err
	}
	doubt := first.doubt + drift(took)
	if last, err := readClock(ctx, f.clients[0]); err == nil { // a Redis that is gone costs no result
		doubt = max(first.doubt, last.at(p.began).Sub(config.Start).Abs()+last.doubt)
	}

	result := p.scorer.Result()
	result.Duration = max(result.Duration, p.lastCall)
	excesses := p.audit.excess(config.Start, doubt)
	result.Excess = 0
	for i, excess := range excesses {
		rule := &result.Rules[i]
		rule.Excess = max(excess, rule.SlotExcess)
		result.Excess = max(result.Excess, rule.Excess)
	}
	result.StoreOps, result.Batches, result.Notices = after.ops-before.ops, after.batches-before.batches, after.notices-before.notices
	return result, nil
}
