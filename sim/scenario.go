package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/policy"
)

// A scenario ends with a healed fleet, which gets recoveryTime for late messages
// and dead leases to pass, and is then measured for recoveredTime.
const (
	recoveryTime  = 6 * time.Second
	recoveredTime = 8 * time.Second
	chaosSlot     = 100 * time.Millisecond
	// chaosLoad, in requests a second, keeps a scenario quick.
	chaosLoad = 1200
)

// A scenario is all that Chaos draws from a seed.
type scenario struct {
	Config
	load    float64 // requests a second
	keys    int
	even    bool // the keys are equally popular
	maxCost int64
	healed  time.Duration
	// blackout has the whole fleet lose Redis for long, with one busy key.
	blackout bool

	second      *policy.Rule // that every request must also pass, under one key
	secondBinds bool
	drift, skew micros

	errands *errands      // nil for none
	extra   time.Duration // for which the healed fleet is measured, beyond recoveredTime
}

type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) span(least, most time.Duration) time.Duration {
	return (least + time.Duration(d.Int64N(int64(most-least)))).Round(time.Millisecond)
}

func drawScenario(seed uint64) *scenario {
	const ms = time.Millisecond
	d := dice{newRand(seed, chaosStream)}
	s := &scenario{
		Config: Config{
			Seed: seed, Slot: chaosSlot, Nodes: pick(d, 1, 2, 3, 3, 5, 5, 8, 8, 12), NoGossip: d.oneIn(8),
			SyncInterval: pick(d, 50*ms, 200*ms, 200*ms, 500*ms), MaxWait: pick(d, 20*ms, 20*ms, 100*ms, 500*ms),
			RTT: pick(d, ms/5, ms, ms, 4*ms),
			// A day, a week and a month all end in the first seconds.
			Start: time.Date(2029, time.October, 1, 0, 0, 0, 0, time.UTC).Add(-d.span(time.Second, 10*time.Second)),
		},
		keys: pick(d, 1, 1, 1, 3, 40), maxCost: pick[int64](d, 1, 1, 1, 5, 1000),
		drift: pick[micros](d, 0, 100), skew: pick[micros](d, 0, 5e6),
	}
	perSecond, overload := pick[int64](d, 4, 20, 100, 200, 400), pick(d, 0.5, 0.9, 3, 3, 3, 10)
	// Chance alone would seldom meet all the terms on which the rate is promised.
	if s.blackout = d.oneIn(4); s.blackout {
		s.keys, perSecond, overload = 1, pick[int64](d, 100, 200), 3
	}
	s.even, s.load = s.keys < 10, min(float64(perSecond*int64(s.keys))*overload, chaosLoad)
	s.Rule = s.drawRule(d, perSecond)
	if d.oneIn(5) {
		s.secondBinds = d.oneIn(2)
		if perSecond = int64(s.load)/2 + 1; !s.secondBinds {
			perSecond = 100 * chaosLoad
		}
		second := s.Rule
		second.Name, second.Limits = "second", []policy.Limit{s.drawLimit(d, perSecond, time.Second)}
		s.second = &second
	}
	s.drawFaults(d)
	s.drawTraffic(d)
	return s
}

func (s *scenario) drawRule(d dice, perSecond int64) policy.Rule {
	rule := policy.Rule{
		Name: "first", Limits: []policy.Limit{s.drawLimit(d, perSecond, pick(d, time.Second, time.Second, 2*time.Second))},
		Tolerance: new(pick[policy.Tolerance](d, 0, 0, 0.05, 0.05, 0.3, 1)),
		OnOutage:  pick(d, policy.Local, policy.Local, policy.Share, policy.Share, policy.Open, policy.Closed),
	}
	if d.oneIn(4) {
		tier := s.drawLimit(d, perSecond*pick[int64](d, 2, 3, 400)/4, 5*time.Second)
		if tier.Algorithm == policy.LeakyBucket { // a rule has one queue at most
			tier.Algorithm = policy.TokenBucket
		}
		rule.Limits = append(rule.Limits, tier)
	}
	if d.oneIn(6) {
		quota := policy.Rate{Count: perSecond * s.meanCost() * pick[int64](d, 10, 100_000), Per: pick(d, policy.Day, policy.Week, policy.Month)}
		rule.Limits = append(rule.Limits, policy.Limit{Rate: quota, Algorithm: policy.FixedWindow})
	}
	if d.oneIn(20) {
		rule.MaxWait = new(time.Duration)
	}
	return rule
}

func (s *scenario) meanCost() int64 { return (s.maxCost + 1) / 2 }

func (s *scenario) drawLimit(d dice, perSecond int64, period time.Duration) policy.Limit {
	l := policy.Limit{
		Rate: policy.Rate{Count: perSecond * s.meanCost() * int64(period/time.Second), Per: period},
		Algorithm: pick(d, policy.TokenBucket, policy.TokenBucket, policy.TokenBucket,
			policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog, policy.LeakyBucket),
	}
	if l.Algorithm == policy.TokenBucket || l.Algorithm == policy.LeakyBucket {
		l.Burst = max(l.Rate.Count/pick[int64](d, 1, 2, 4, 10), 2*s.maxCost)
	}
	return l
}

// drawFaults scripts a few faults that overlap at random, and often an outage
// that outlasts them for long enough to be measured.
func (s *scenario) drawFaults(d dice) {
	for range d.IntN(5) {
		length := pick(d, 100*time.Millisecond, time.Second, 3*time.Second, 12*time.Second)
		s.addFault(d, pick(d, faultKinds()...), d.span(0, 8*time.Second), d.span(length/4, length))
	}
	if s.blackout {
		from := d.span(time.Second, 8*time.Second)
		s.healed = max(s.healed, from) + d.span(10*time.Second, 14*time.Second)
		s.Faults = append(s.Faults, Fault{Kind: pick(d, RedisDown, RedisSilent), From: from, To: s.healed})
	} else if len(s.Faults) == 0 || d.oneIn(3) {
		from, steady := d.span(time.Second, 8*time.Second), d.span(9*time.Second, 13*time.Second)
		s.addFault(d, pick(d, RedisDown, RedisDown, RedisSilent, RedisSilent, Isolate), from, max(s.healed-from, 0)+steady)
		if d.oneIn(4) {
			s.addFault(d, pick(d, Partition, Crash, Pause, Leave), from+d.span(0, time.Second), s.healed-from)
		}
	}
}

func (s *scenario) addFault(d dice, kind FaultKind, from, length time.Duration) {
	f := Fault{Kind: kind, From: from, To: from + length}
	if f.is(Crash, Leave, Restart, Pause, Join, Partition, Isolate) || (!f.losesData() && d.oneIn(3)) {
		for _, i := range d.Perm(s.Nodes)[:1+d.IntN(max(s.Nodes*2/3, 1))] {
			f.Nodes = append(f.Nodes, i+1)
		}
		slices.Sort(f.Nodes)
	}
	switch kind {
	case RedisWipe, Restart, Join:
		f.To = 0
	case RedisSlow:
		f.Latency = pick(d, 10*time.Millisecond, 150*time.Millisecond, 2*time.Second)
	case Lossy:
		f.Loss = pick(d, 0.01, 0.1, 0.5)
	}
	s.Faults, s.healed = append(s.Faults, f), max(s.healed, f.From, f.To)
}

func (s *scenario) drawTraffic(d dice) {
	load := Traffic{Load: s.load, Duration: s.healed + recoveryTime + recoveredTime + s.extra, Keys: s.keys}
	if !s.even {
		load.Zipf = 1.1
	}
	s.Traffic = Traffic{Duration: load.Duration, Skew: pick(d, 0, 0, 0.6, 0.9, 1)}
	if s.Traffic.Skew > 0 && d.oneIn(3) {
		s.Traffic.Move = pick(d, 300*time.Millisecond, 2*time.Second)
	}
	for r := range load.poisson(s.Seed) {
		r.Cost = 1 + d.Int64N(s.maxCost)
		s.Traffic.Requests = append(s.Traffic.Requests, r)
	}
}

// withoutRedis returns the scenario for a fleet that has none, with more nodes that come and go.
func (s scenario) withoutRedis(d dice) *scenario {
	s.NoRedis, s.NoGossip, s.Rule.MaxWait = true, false, nil
	s.Faults = slices.DeleteFunc(slices.Clone(s.Faults), func(f Fault) bool {
		return f.is(RedisDown, RedisSilent, RedisSlow, RedisWipe, RedisRollback)
	})
	s.addChurn(d, 0)
	s.healed += engine.WarmUp.Duration() // a new node has yet to take its part
	if s.second = nil; d.oneIn(2) {
		s.Rule.Mode, s.Rule.Tolerance, s.Rule.Limits, s.extra = policy.Approximate, new(policy.Tolerance(1)), withoutQueue(s.Rule.Limits), sustainedTime
	}
	s.secondBinds = false
	s.drawTraffic(d)
	return &s
}

// withChurn returns the scenario with an outage in which nodes come and go.
func (s scenario) withChurn(d dice) *scenario {
	from := d.span(time.Second, 4*time.Second)
	s.NoGossip, s.Faults, s.healed = false, nil, 0
	s.addChurn(d, from)
	s.healed += d.span(time.Second, 10*time.Second)
	s.Faults = append(s.Faults, Fault{Kind: pick(d, RedisDown, RedisSilent), From: from, To: s.healed})
	s.drawTraffic(d)
	return &s
}

func (s *scenario) addChurn(d dice, from time.Duration) {
	for range 1 + d.IntN(3) {
		s.addFault(d, pick(d, Crash, Leave, Restart, Join, Partition, Pause), from+d.span(0, 8*time.Second), d.span(time.Second, 12*time.Second))
	}
}

// turningPoints returns the instants at which a fault starts or ends, in order.
func (s *scenario) turningPoints() []time.Duration {
	var points []time.Duration
	for _, f := range s.Faults {
		points = append(points, f.From, cmp.Or(f.To, f.From))
	}
	slices.Sort(points)
	return slices.Compact(points)
}
