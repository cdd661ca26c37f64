package report

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/sim"
)

// redisJSON sizes a Redis. An operation is a key operation, a heartbeat, a message of
// notices or a node's copy of one. A live run measures none of it.
type redisJSON struct {
	MeanOps     float64 `json:"redis_mean_ops_per_second"`
	BusyOps     float64 `json:"redis_busy_ops_per_second"`
	PeakOps     float64 `json:"redis_peak_ops_per_second"`
	PeakBatches int64   `json:"redis_peak_batches_per_second"`
	Polls       int64   `json:"redis_polls"`
	Messages    int64   `json:"redis_notice_messages"`
	Deliveries  int64   `json:"redis_notice_deliveries"`
	Reads       float64 `json:"redis_override_reads_per_second"`
	Records     int64   `json:"redis_records"`
	Bytes       int64   `json:"redis_bytes"`
}

func (r *Run) redisJSON() *redisJSON {
	if r.Live {
		return nil
	}
	p, peak := tuning.Point{Result: r.Result}, r.Result.Peak
	return &redisJSON{
		MeanOps: p.OpsPerSecond(), BusyOps: p.BusyOps(), PeakOps: p.PeakOps(), PeakBatches: peak.Batches,
		Polls: r.Result.Polls, Messages: r.Result.Broadcasts, Deliveries: r.Result.Deliveries,
		Reads: float64(r.Config.Nodes) / engine.PollEvery.Duration().Seconds(), Records: peak.Records, Bytes: peak.Bytes,
	}
}

// opsPerRequest leaves out polls, which depend on the time and not on the requests.
func opsPerRequest(r *sim.Result) float64 { return ratio(r.StoreOps-r.Polls, r.Requests) }

// ledger tells what the run asked of Redis, and of the peers that did its work.
func (r *Run) ledger() (facts []fact) {
	if !r.Config.NoRedis {
		facts = r.redis()
	}
	if s := r.Result; r.Config.NoRedis || (len(r.Config.Faults) > 0 && s.PeerMessages > 0) {
		facts = append(facts, fact{"Peers", fmt.Sprintf("%s between nodes, or %s a request",
			plural(s.PeerMessages, "message"), amount(ratio(s.PeerMessages, s.Requests)))})
	}
	return facts
}

// redis tells what the run asked of Redis.
func (r *Run) redis() []fact {
	s := r.Result
	work := fmt.Sprintf("%s, or %s a request", plural(s.StoreOps-s.Polls, "key operation"), amount(opsPerRequest(s)))
	load := r.redisJSON()
	if load == nil {
		return []fact{{"Redis", work + "; a live run includes polls, and measures no heartbeats, peak or memory"}}
	}
	facts := []fact{
		{"Redis", fmt.Sprintf("%s operations a second on average, %s in the busiest 20 s, and a peak of %s",
			amount(load.MeanOps), amount(load.BusyOps), amount(load.PeakOps))},
		{Value: work},
	}
	if s.Polls > 0 {
		facts = append(facts, fact{Value: plural(s.Polls, "poll") + ": each node rereads its latest long quota, to notice lost data"})
	}
	if s.Broadcasts > 0 {
		facts = append(facts, fact{Value: fmt.Sprintf("%s of notices, which Redis copies to every node: %s copies a second, each counted as an operation",
			plural(s.Broadcasts, "message"), amount(perSecond(s.Deliveries, s.Duration)))})
	}
	return append(facts,
		fact{Value: plural(s.Heartbeats, "heartbeat") + ": about one a second from each node, busy or not"},
		fact{Value: amount(load.Reads) + " looks a second for new overrides, bans and closed keys, in those round trips if there are any"},
		fact{Value: fmt.Sprintf("at most %s, in about %s", plural(load.Records, "record"), humanize.Bytes(uint64(load.Bytes)))})
}
