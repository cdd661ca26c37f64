package report

import (
	"encoding/json"
	"io"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A score is the settings and figures of one run.
type score struct {
	Nodes          int         `json:"nodes"`
	Mode           policy.Mode `json:"mode,omitempty"` // if the rule names one
	SyncIntervalMS float64     `json:"sync_interval_ms"`
	Tolerance      float64     `json:"tolerance"`
	DurationMS     float64     `json:"duration_ms"`

	Requests          int64   `json:"requests"`
	Keys              int64   `json:"keys"`
	Denied            int64   `json:"denied"`
	ExactDenied       int64   `json:"exact_denied"`
	Offered           int64   `json:"offered"`
	Admitted          int64   `json:"admitted"`
	Exact             int64   `json:"exact"`
	EvenSplit         int64   `json:"even_split"`
	Excess            int64   `json:"excess"`
	Error             float64 `json:"error"`
	Waited            int64   `json:"waited"`
	LongestWaitMS     float64 `json:"longest_wait_ms"`
	Fallbacks         int64   `json:"fallbacks"`
	StoreOps          int64   `json:"store_ops"`
	StoreOpsPerSecond float64 `json:"store_ops_per_second"`
	Heartbeats        *int64  `json:"heartbeats"` // a live run does not count them
	Batches           int64   `json:"batches"`
	Notices           int64   `json:"notices"`
	PeerMessages      int64   `json:"peer_messages,omitempty"`
	PeakInFlight      int64   `json:"peak_in_flight,omitempty"`
	MeanInFlight      float64 `json:"mean_in_flight,omitempty"`
	fairnessJSON
	*redisJSON
}

type fairnessJSON struct {
	WithinLimit   int64   `json:"within_limit"`
	WronglyDenied int64   `json:"wrongly_denied"`
	HarmedKeys    int64   `json:"harmed_keys"`
	WorstHarm     float64 `json:"worst_harm"`
	LimitedKeys   int64   `json:"limited_keys"`
	KeyErrorMin   float64 `json:"key_error_min"`
	KeyErrorMax   float64 `json:"key_error_max"`
	PeakBursts    float64 `json:"peak_bursts"`
}

type setupJSON struct {
	Live      bool       `json:"live"`
	Seed      uint64     `json:"seed"`
	MaxWaitMS float64    `json:"max_wait_ms"`
	UptimeMS  *float64   `json:"uptime_ms,omitempty"`
	Faults    []string   `json:"faults"`
	Trace     *traceJSON `json:"trace,omitempty"`
}

type traceJSON struct {
	Format   string        `json:"format"`
	Time     string        `json:"time"`
	TimeUnit string        `json:"time_unit"`
	TimeAt   string        `json:"time_at"`
	Key      string        `json:"key"`
	Cost     string        `json:"cost"`
	Speed    float64       `json:"speed"`
	Skipped  int           `json:"skipped"`
	Problems []problemJSON `json:"problems"`
	Start    time.Time     `json:"start,omitzero"`
	Warnings []string      `json:"warnings"`
}

type problemJSON struct {
	File   string `json:"file,omitempty"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

type timelineJSON struct {
	SlotMS float64    `json:"slot_ms"`
	Slots  []slotJSON `json:"slots"`
}

type slotJSON struct {
	Requests  int64   `json:"requests"`
	Offered   int64   `json:"offered"`
	Admitted  int64   `json:"admitted"`
	Exact     int64   `json:"exact"`
	EvenSplit int64   `json:"even_split"`
	Waited    int64   `json:"waited"`
	Fallbacks int64   `json:"fallbacks"`
	Released  int64   `json:"released"`
	Nodes     []int64 `json:"nodes"`

	NodesOffered  []int64 `json:"nodes_offered"`
	Denied        int64   `json:"denied"`
	ExactDenied   int64   `json:"exact_denied"`
	WronglyDenied int64   `json:"wrongly_denied"`
}

// WriteJSON writes one object, on one line.
func (r *Run) WriteJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(struct {
		score
		setupJSON
		Rules    []ruleJSON   `json:"rules"`
		Teams    []teamJSON   `json:"teams,omitempty"`
		Timeline timelineJSON `json:"timeline"`
	}{r.score(), r.json(), rulesJSON(r.Result), teamsJSON(r.Result), timelineOf(&r.Result.Timeline)})
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (r *Run) score() score {
	s := r.Result
	heartbeats := &s.Heartbeats
	if r.Live {
		heartbeats = nil
	}
	peak, mean := r.inFlight()
	return score{
		Nodes: r.Config.Nodes, SyncIntervalMS: milliseconds(r.syncInterval()), Tolerance: float64(r.tolerance()),
		DurationMS: milliseconds(s.Duration), Requests: s.Requests, Keys: s.Keys,
		Offered: s.Offered, Admitted: s.Admitted, Exact: s.Exact, EvenSplit: s.EvenSplit, Excess: s.Excess, Error: s.Error,
		Waited: s.Waited, LongestWaitMS: milliseconds(s.LongestWait), Fallbacks: s.Fallbacks,
		StoreOps: s.StoreOps, StoreOpsPerSecond: perSecond(s.StoreOps, s.Duration), Heartbeats: heartbeats, Batches: s.Batches,
		Mode: r.Config.Rule.Mode, Denied: s.Denied, ExactDenied: s.ExactDenied, Notices: s.Notices, fairnessJSON: fairnessJSON(s.Fairness),
		PeerMessages: s.PeerMessages, PeakInFlight: peak, MeanInFlight: mean, redisJSON: r.redisJSON(),
	}
}

func (s *Setup) json() setupJSON {
	out := setupJSON{Live: s.Live, Seed: s.Config.Seed, MaxWaitMS: milliseconds(s.maxWait()), Faults: []string{}}
	for _, f := range s.Config.Faults {
		out.Faults = append(out.Faults, f.String())
	}
	if uptime := s.Config.Uptime; uptime != nil {
		out.UptimeMS = new(milliseconds(*uptime))
	}
	out.Trace = s.Source.json()
	return out
}

func (s *Source) json() *traceJSON {
	if s == nil {
		return nil
	}
	out := &traceJSON{
		Format: string(s.Format), Time: s.Columns.Time, TimeUnit: unitName(s.TimeUnit), Key: s.Columns.Key, Cost: s.Columns.Cost,
		TimeAt: "start", Speed: s.Speed, Skipped: s.Skipped, Problems: []problemJSON{}, Warnings: append(append([]string{}, s.Warnings...), s.Notes...),
	}
	if s.TimeAtEnd {
		out.TimeAt = "end"
	}
	if s.dated() {
		out.Start = s.Start
	}
	for _, p := range s.Problems {
		out.Problems = append(out.Problems, problemJSON(p))
	}
	return out
}

func timelineOf(t *sim.Timeline) timelineJSON {
	out := timelineJSON{SlotMS: milliseconds(t.Slot)}
	for _, s := range t.Slots {
		out.Slots = append(out.Slots, slotJSON{
			Requests: s.Requests, Offered: s.Offered, Admitted: s.Admitted, Exact: s.Exact, EvenSplit: s.EvenSplit,
			Waited: s.Waited, Fallbacks: s.Fallbacks, Released: s.Released, Nodes: s.Nodes,
			NodesOffered: s.NodesOffered, Denied: s.Denied, ExactDenied: s.ExactDenied, WronglyDenied: s.WronglyDenied,
		})
	}
	return out
}
