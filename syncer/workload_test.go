package syncer

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// A workload draws the batches of a small, unruly fleet.
type workload struct {
	*rand.Rand
	now   allocation.Micros
	pace  allocation.Micros // a usual gap between batches
	calm  bool              // whether the clock and the plans keep steady, so that logs fill
	brief bool              // whether all periods are short, so that records expire
	// crowded says whether there are more nodes than a record remembers.
	crowded bool
	zones   []*time.Location
	plans   [][]allocation.Tier
	keys    []workloadKey
	seq     int64
	sent    []*allocation.Batch
	views   map[viewID]*view
}

type workloadKey struct {
	id   allocation.KeyID
	plan int
	// plain keys are only asked, as by nodes with sparse traffic.
	plain bool
	// counted keys mostly report in approximate mode, under a calendar quota.
	counted bool
}

type viewID struct {
	node allocation.NodeID
	key  allocation.KeyID
}

// A view is what a node remembers of a key.
type view struct {
	tiers   []allocation.Tier
	result  allocation.Result
	spent   allocation.Tokens
	charges []allocation.Charge
}

func newWorkload(t *testing.T, seed uint64) *workload {
	w := &workload{Rand: rand.New(rand.NewPCG(seed, 0)), views: map[viewID]*view{}, calm: seed%8 == 0, brief: seed%3 == 1, crowded: seed%5 == 2}
	w.now = future + allocation.Micros(w.Int64N(int64(365*24*hour)))
	w.pace = pick(w, 300, 20*allocation.Millisecond, 300*allocation.Millisecond, 3*allocation.Second)
	for _, name := range []string{"UTC", "America/Santiago", "America/Havana", "Asia/Kathmandu", "Australia/Lord_Howe"} {
		zone, err := time.LoadLocation(name)
		check(t, err)
		w.zones = append(w.zones, zone)
	}
	w.plans = [][]allocation.Tier{{w.tier(allocation.TokenBucket)}}
	for range 6 {
		w.plans = append(w.plans, w.plan())
	}
	if w.calm {
		w.plans[1] = []allocation.Tier{{Kind: allocation.SlidingLog, Count: 1e6, Capacity: 1e6, Period: 200 * w.pace}}
	}
	for i := range 4 {
		w.keys = append(w.keys, workloadKey{id: keyOf(int(seed)*4 + i), plan: i, plain: i == 0})
	}
	if !w.brief {
		w.plans = append(w.plans, w.countedPlan())
		w.keys = append(w.keys, workloadKey{id: keyOf(1<<20 + int(seed)), plan: len(w.plans) - 1, counted: true})
	}
	return w
}

func pick[T any](w *workload, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *workload) oneIn(n int) bool { return w.IntN(n) == 0 }

// upTo draws from 0 to limit, small amounts as often as large ones.
func (w *workload) upTo(limit allocation.Tokens) allocation.Tokens {
	return allocation.Tokens(w.Int64N(max(int64(limit)>>pick(w, 0, 0, 2, 4, 7, 30), 1) + 1))
}

func (w *workload) tier(kind allocation.Kind) allocation.Tier {
	t := allocation.Tier{Kind: kind, Count: pick[allocation.Tokens](w, 1, 7, 100, 1000, 999_983, 1<<40+1, policy.MaxCount)}
	t.Period = allocation.ToMicros(pick(w, time.Millisecond, 77*time.Millisecond, time.Second, 7*time.Second, time.Minute, time.Hour, policy.MaxPeriod))
	if t.Capacity = t.Count; t.IsBucket() && w.oneIn(2) {
		t.Capacity = pick[allocation.Tokens](w, 1, 40, 5000, policy.MaxCount)
	}
	if w.brief {
		t.Period = min(t.Period, 2*allocation.Second)
	} else if kind == allocation.FixedWindow && w.oneIn(2) {
		t.Period, t.Zone = allocation.ToMicros(pick(w, policy.Day, policy.Week, policy.Month)), pick(w, w.zones...)
		if t.Period.Duration() == policy.Month {
			t.StartsOn = int(t.Count % 32)
		}
	}
	t.Carries = !t.IsBucket() && t.Period < hour && w.oneIn(3)
	return t
}

func (w *workload) plan() []allocation.Tier {
	var plan []allocation.Tier
	for range pick(w, 1, 1, 1, 2, 3, policy.MaxTiers) {
		t := w.tier(allocation.Kind(1 + w.IntN(5)))
		if !slices.ContainsFunc(plan, func(other allocation.Tier) bool { return other.ID() == t.ID() }) {
			plan = append(plan, t)
		}
	}
	return plan
}

func (w *workload) countedPlan() []allocation.Tier {
	quota, rate := w.tier(allocation.FixedWindow), w.tier(allocation.TokenBucket)
	for quota.Zone == nil || rate.IsQuota() {
		quota, rate = w.tier(allocation.FixedWindow), w.tier(allocation.TokenBucket)
	}
	return pick(w, []allocation.Tier{quota}, []allocation.Tier{rate, quota}, []allocation.Tier{quota, rate})
}

// count draws the usual sync of a counted key.
func (w *workload) count(b *allocation.Batch, key *workloadKey) allocation.Sync {
	tiers, v := w.plans[key.plan], w.view(b.Node, key.id)
	scale := pick(w, tiers...).Capacity/50 + 1
	s := allocation.Sync{
		Key: key.id, Tiers: tiers, Report: w.upTo(scale), Count: 1 + w.upTo(scale), CountAt: pick(w, w.now, w.now, w.now+w.pace, w.now-w.pace),
		Meter: &allocation.Meter{Rule: "rule", ID: key.id, Levels: []int{50, 100}}, Seen: make([]allocation.State, len(tiers)),
	}
	if w.oneIn(30) {
		s.Meter.Name = "name"
	}
	if slices.Equal(v.tiers, tiers) {
		s.Revision = v.result.Revision
		for i, seen := range v.result.States {
			seen.Used = min(max(seen.Used+w.upTo(scale)*pick[allocation.Tokens](w, -1, 0, 1), 0), 1<<52)
			s.Seen[i] = seen
		}
	}
	return s
}

// resized returns the same tiers with other counts and zones.
func (w *workload) resized(plan []allocation.Tier) []allocation.Tier {
	plan = slices.Clone(plan)
	for i := range plan {
		t, other := &plan[i], w.tier(plan[i].Kind)
		if t.Count, t.Capacity = other.Count, other.Capacity; t.Zone != nil {
			t.Zone = pick(w, w.zones...)
		}
	}
	return plan
}

// nextInstant favours the instants at which the ledger changes its mind.
func (w *workload) nextInstant() allocation.Micros {
	gap := allocation.Micros(w.Int64N(int64(2 * w.pace)))
	if w.calm {
		return w.now + gap
	}
	switch w.IntN(60) {
	case 0:
		return w.now - pick(w, 1, gap, 5*allocation.Second, hour, 70*24*hour)
	case 1:
		return w.now + pick(w, 40*allocation.Second, 2*hour, 24*hour, 70*24*hour)
	case 2, 3:
		return w.now
	case 4, 5:
		return w.now + pick[allocation.Micros](w, 1, 2, 4, 30, 31)*allocation.Second - pick[allocation.Micros](w, 0, 1)
	case 6:
		t := pick(w, w.plans[pick(w, w.keys...).plan]...)
		if _, end := t.Window(w.now); end-w.now < 40*24*hour {
			return end - pick(w, 0, 1, gap)
		}
	}
	return w.now + gap
}

func (w *workload) batch() *allocation.Batch {
	if len(w.sent) > 0 && w.oneIn(12) {
		return w.sent[max(len(w.sent)-1-w.IntN(8), 0)]
	}
	w.seq++
	b := &allocation.Batch{Node: pick[allocation.NodeID](w, 1, 1, 1, 255, 1<<52-1), Seq: w.seq}
	if w.crowded {
		b.Node = allocation.NodeID(1 + w.IntN(80))
	}
	if w.oneIn(3) {
		b.Heartbeat = &allocation.Heartbeat{
			Using: allocation.WholeFleet / pick[allocation.Parts](w, 1, 2, 3, 1<<31), Address: pick(w, "", "a:1"), Leave: w.oneIn(8),
		}
	}
	for i := range w.keys {
		if !w.oneIn(4) {
			b.Syncs = append(b.Syncs, w.sync(b, &w.keys[i]))
		}
	}
	if slices.ContainsFunc(b.Syncs, func(s allocation.Sync) bool { return s.Count != 0 }) {
		b.Receipt, b.Settled = b.Seq, max(b.Seq-pick[int64](w, 0, 1, 5, 50), 0)
	}
	w.sent = append(w.sent, b)
	if w.oneIn(15) {
		return w.batch() // this one is lost, or overtaken
	}
	return b
}

func (w *workload) sync(b *allocation.Batch, key *workloadKey) allocation.Sync {
	switch {
	case w.calm:
	case w.oneIn(100):
		w.plans[key.plan] = w.resized(w.plans[key.plan])
	case !key.plain && !key.counted && w.oneIn(15):
		key.plan = w.IntN(len(w.plans))
	}
	if key.counted && !w.oneIn(150) {
		return w.count(b, key)
	}
	s := allocation.Sync{Key: key.id, Tiers: w.plans[key.plan]}
	scale := pick(w, s.Tiers...).Capacity
	if w.calm {
		scale = scale/1000 + 1
	}
	for range pick(w, 0, 1, 1, 1, 2, 6) {
		s.Asks = append(s.Asks, allocation.Ask{Cost: max(w.upTo(scale), 1), Hold: !key.plain && w.oneIn(5)})
	}
	if w.oneIn(4) {
		s.Report = w.upTo(scale) * pick[allocation.Tokens](w, 1, 1, 1, 1, -1)
	}
	if w.oneIn(4) && slices.ContainsFunc(s.Tiers, func(t allocation.Tier) bool { return t.IsQuota() }) {
		t := pick(w, s.Tiers...)
		start, _ := t.Window(w.now)
		s.Count = w.upTo(scale) * pick[allocation.Tokens](w, 1, 1, 1, 1, -1)
		s.CountAt = pick(w, w.now, w.now, w.now+w.pace, w.now-w.pace, start, start-1)
	}
	if !key.plain && !w.oneIn(6) {
		s.Meter = &allocation.Meter{Rule: "rule", ID: key.id, Name: pick(w, "", "a\x00b", "a\x00b"), Levels: pick(w, nil, []int{1, 80, 100})}
	}
	if !key.plain || w.oneIn(150) {
		w.report(b, &s, scale)
	}
	return s
}

func (w *workload) report(b *allocation.Batch, s *allocation.Sync, scale allocation.Tokens) {
	v := w.view(b.Node, s.Key)
	if w.oneIn(2) {
		// Lua's doubles count a running total exactly up to 2^53.
		v.spent = (v.spent + w.upTo(v.result.Lease)) % (1 << 53)
		s.Lease = allocation.LeaseRequest{
			Life: pick(w, 1, w.pace, allocation.Second), Spent: v.spent, Keep: w.upTo(v.result.Lease),
			Pinned: pick(w, 0, 0, w.upTo(scale)), Want: w.upTo(scale), Demand: w.upTo(scale),
			Floor: pick(w, 0, 0, w.upTo(scale)), Paced: v.result.Paced, Unanswered: w.upTo(v.result.Lease),
			Age: pick(w, 0, w.pace/3, w.pace, hour),
		}
	}
	if w.oneIn(2) {
		v.charges = nil
	}
	for range pick(w, 0, 0, 0, 0, 1, 2) {
		t := pick(w, s.Tiers...)
		start, _ := t.Window(w.now)
		v.charges = append(v.charges, allocation.Charge{
			Number: b.Seq, Tier: pick(w, 0, 0, t.ID()), Tokens: w.upTo(scale) * pick[allocation.Tokens](w, 1, 1, -1),
			At: pick(w, allocation.Never, w.now, v.result.Now, w.now-t.Period, w.now-w.pace, start, start-1, start-t.Period, start-t.Period-1),
		})
	}
	if w.oneIn(10) {
		v.charges = append(v.charges, allocation.Charge{Number: b.Seq, Tokens: -w.upTo(scale), At: v.result.Now, Undo: true})
	}
	s.Passive, s.Look = w.oneIn(8), w.oneIn(20)
	if w.oneIn(300) {
		v.charges = append(v.charges, allocation.Charge{Number: b.Seq, Tokens: 1 << 52, At: w.now})
	}
	s.Charges, s.Reset = slices.Clone(v.charges), !w.calm && w.oneIn(60)
	if !w.calm && w.oneIn(20) { // the node has heard of a reset, which the record may lack
		s.Resets = []allocation.Reset{{At: w.now - pick[allocation.Micros](w, 1, allocation.Second, hour), Period: pick(w, 0, s.Tiers[0].Period)}}
	}
	if s.Reset && w.oneIn(2) {
		s.ResetPeriod = s.Tiers[len(s.Tiers)-1].Period
	}
	if slices.Equal(v.tiers, s.Tiers) && w.oneIn(2) {
		s.Revision, s.Moved = v.result.Revision, w.oneIn(8)
		for _, seen := range v.result.States {
			seen.Used = min(max(seen.Used+w.upTo(scale)*pick[allocation.Tokens](w, -1, 0, 1), 0), 1<<52)
			seen.Log = nil // which the script is not sent
			s.Seen = append(s.Seen, seen)
		}
		if w.oneIn(10) {
			s.Revision = w.now // as if Redis had lost writes
		}
	}
}

func (w *workload) view(node allocation.NodeID, key allocation.KeyID) *view {
	id := viewID{node, key}
	if w.views[id] == nil {
		w.views[id] = new(view)
	}
	return w.views[id]
}

func (w *workload) learn(b *allocation.Batch, reply allocation.Reply) {
	for i, result := range reply.Results {
		if v := w.view(b.Node, b.Syncs[i].Key); !result.Stale {
			v.tiers, v.result = b.Syncs[i].Tiers, result
		}
	}
}
