package sim

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/policy"
)

// The figures of the promise. Every bound in this file follows from them and
// from the scenario, and none from how the engine works.
const (
	steadyAfter  = 5 * time.Second
	outageError  = 0.05
	outageBursts = 2
	bucketError  = 0.01
	windowError  = 0.05
	// takeOverTime is how long the fleet has to replace a node that held part of the ledger.
	takeOverTime = 10 * time.Second
	// forgetTime is how long Redis counts a process that has ended, and a heartbeat more.
	forgetTime = 5 * time.Second
)

const (
	// shortestSpan is the least that is worth measuring.
	shortestSpan = 2 * time.Second
	// A limit is small beside the fleet if a node's part of the burst is fewer
	// requests than this. Its shares then go unused between arrivals.
	smallShare = 4
)

// checkGuarantees leaves the bound of a fleet without Redis to checkOutages if it has faults,
// since its counts are in memory.
func (s *scenario) checkGuarantees(t *Trial, w *world) {
	for i, rule := range t.Result.Rules {
		if rule.Excess > 0 && (!s.NoRedis || len(s.Faults) == 0) && (i > 0 || !s.errands.changeLimits()) { // or checkBound is the judge
			t.violate("rule %q has an excess of %d tokens at %v", rule.Name, rule.Excess, w.scorer.rules[i].deepestAt.Duration())
		}
	}
	if t.Result.LongestWait > s.patience() {
		t.violate("a request waited %v, past the max wait of %v", t.Result.LongestWait, s.patience())
	}
}

// A spell is a stretch of whole slots in which the faults do not change.
type spell struct {
	from, to time.Duration
	faults   []Fault
}

func (s *scenario) spellBetween(from, to time.Duration) spell {
	p := spell{from: (from + chaosSlot - 1).Truncate(chaosSlot), to: to.Truncate(chaosSlot)}
	for _, f := range s.Faults {
		if (f.From <= from && from < f.To) || (f.Kind == Join && from < f.From) {
			p.faults = append(p.faults, f)
		}
	}
	return p
}

func (p *spell) suffers(node int, kinds ...FaultKind) bool {
	return slices.ContainsFunc(p.faults, func(f Fault) bool { return f.is(kinds...) && f.affects(node) })
}

func (s *scenario) checkOutages(t *Trial) {
	if s.patience() == 0 {
		return // every decision is a fallback, with or without an outage
	}
	points := s.turningPoints()
	for i := 1; i < len(points); i++ {
		// What arrives in the last moments is decided after them.
		p := s.spellBetween(points[i-1]+steadyAfter, points[i]-s.patience())
		if p.to-p.from < shortestSpan {
			continue
		}
		got := t.Result.Timeline.Sum(p.from, p.to)
		if s.Rule.OnOutage != policy.Open || (s.NoRedis && !slices.ContainsFunc(p.faults, func(f Fault) bool { return f.is(Lossy) })) {
			t.ceilings++
			if most := s.ceiling(&p); float64(got.Admitted) > most {
				t.violate("from %v to %v the fleet admitted %d tokens, and may admit %.0f", p.from, p.to, got.Admitted, most)
			}
		}
		if s.keepsRate(&p) {
			t.floors++
			if least := s.floor(got.Exact, outageError); float64(got.Admitted) < least {
				t.violate("from %v to %v, without Redis, the fleet admitted %d tokens where an exact limiter admits %d; want at least %.0f",
					p.from, p.to, got.Admitted, got.Exact, least)
			}
		}
	}
}

// ceiling returns the most that the fleet may admit in a spell.
func (s *scenario) ceiling(p *spell) float64 {
	ledgers, shares := s.parts(p)
	most := math.Inf(1)
	for _, l := range s.Rule.Limits {
		burst, periods := float64(burstOf(l)), float64(p.to-p.from+s.patience())/float64(l.Rate.Per)
		if !isBucket(l) {
			periods = math.Ceil(periods)
		}
		refill := periods * float64(l.Rate.Count)
		tier := ledgers * (refill + burst)
		if shares > 0 {
			tier += shares*(1+outageError)*refill + outageBursts*burst + float64(int64(s.Nodes)*s.maxCost)
		}
		most = min(most, tier)
	}
	return most * float64(s.keys)
}

// parts returns how many times the limit may be admitted through ledgers, and through
// shares. Redis is one ledger, and each side of a split that cannot reach it holds another.
// A node with a slow or lossy line may use all of them.
func (s *scenario) parts(p *spell) (ledgers, shares float64) {
	var serving, connected, alone []int
	for node := 1; node <= s.Nodes; node++ {
		if p.suffers(node, Crash, Leave, Pause, Join) {
			continue
		}
		if serving = append(serving, node); !s.NoRedis && !p.suffers(node, RedisDown, RedisSilent, Isolate) {
			connected, ledgers = append(connected, node), 1
		}
	}
	takesPeers := s.NoRedis || (!s.NoGossip && s.Rule.OnOutage != policy.Closed)
	for _, node := range serving {
		side := p.sideOf(node, serving)
		switch unsteady := slices.ContainsFunc(p.faults, func(f Fault) bool { return f.is(Lossy, RedisSlow) && (takesPeers || f.affects(node)) }); {
		case unsteady && takesPeers:
			ledgers++
			alone = append(alone, node)
		case !unsteady && slices.Contains(connected, node):
		case unsteady || !takesPeers || (side == 1 && !s.NoRedis):
			alone = append(alone, node)
		case p.sideOf(node, connected) == 0:
			ledgers += 1 / float64(side)
		}
	}
	for _, node := range alone {
		shares += s.shareOf(node, p, serving)
	}
	return ledgers * (1 + s.tolerance()), shares
}

// shareOf returns the most of the limit that a node may admit when nobody answers it.
func (s *scenario) shareOf(node int, p *spell, serving []int) float64 {
	switch {
	case s.Rule.OnOutage == policy.Closed:
		return 0
	case s.Rule.OnOutage != policy.Share:
		return 1
	case s.NoGossip: // then nobody tells a node that is cut off of those that come (back)
		return 1 / float64(max(s.everPresent(serving, p.from), 1))
	}
	fleet, side := len(serving)-p.strangers(node, serving, s.Faults), p.sideOf(node, serving)
	if 2*side > fleet { // a majority takes over the shares of the rest
		fleet = min(fleet, side)
	}
	return 1 / float64(fleet)
}

// strangers counts those among some nodes that came too late for one to hear of
// them before gossip split.
func (p *spell) strangers(node int, among []int, script []Fault) (count int) {
	for _, other := range among {
		cameAfter := func(split Fault) bool {
			return other != node && split.separates(node, other) && slices.ContainsFunc(script, func(f Fault) bool {
				came := max(f.From, f.To)
				return f.is(Crash, Leave, Pause, Join) && f.affects(other) && came <= p.from && came+latestMerge.Duration() > split.From
			})
		}
		if slices.ContainsFunc(p.faults, cameAfter) {
			count++
		}
	}
	return count
}

// everPresent counts those among some nodes that have not been away before an instant.
func (s *scenario) everPresent(among []int, before time.Duration) (count int) {
	past := spell{faults: slices.DeleteFunc(slices.Clone(s.Faults), func(f Fault) bool { return f.From > before })}
	for _, node := range among {
		if !past.suffers(node, Crash, Leave, Pause, Join) {
			count++
		}
	}
	return count
}

// sideOf counts those among some nodes that gossip with one, itself included.
func (p *spell) sideOf(node int, among []int) (count int) {
	for _, other := range among {
		if !slices.ContainsFunc(p.faults, func(f Fault) bool { return other != node && f.separates(node, other) }) {
			count++
		}
	}
	return count
}

// keepsRate reports whether a spell is one in which the fleet promises to admit at the limit's
// rate without Redis: every key is overloaded, and either peers hold the ledger or chance
// spreads the traffic as the shares are.
func (s *scenario) keepsRate(p *spell) bool {
	serving := 0
	for node := 1; node <= s.Nodes; node++ {
		if (!s.NoRedis && !p.suffers(node, RedisDown, RedisSilent)) || p.suffers(node, Partition, Isolate, Lossy, RedisSlow) {
			return false
		}
		if !p.suffers(node, Crash, Leave, Pause, Join) {
			serving++
		}
	}
	first, perKey := s.Rule.Limits[0], s.load/float64(s.keys)
	overloaded := s.even && perKey*float64(s.meanCost())*first.Rate.Per.Seconds() >= 2*float64(first.Rate.Count)
	switch {
	case !overloaded || s.secondBinds || (!s.NoRedis && (s.Rule.OnOutage == policy.Open || s.Rule.OnOutage == policy.Closed)):
		return false
	case !s.NoGossip:
		return serving > 1
	}
	// Redis may have counted an old process beside its successor, who cannot tell it from a node that is still there.
	roomy := burstOf(first) >= smallShare*int64(s.Nodes)*s.meanCost()
	return serving == s.Nodes && s.processesEnded(p) == 0 && s.Traffic.Skew == 0 && roomy && s.Rule.OnOutage == policy.Share
}

// processesEnded counts those that ended before a spell did, and that a node may not
// have heard the last of from Redis.
func (s *scenario) processesEnded(p *spell) (count int) {
	for _, f := range s.Faults {
		forgotten := f.From + forgetTime
		hides := func(other Fault) bool { return other.cutsOffRedis() && other.From < forgotten }
		if f.is(Crash, Leave, Restart) && f.From < p.to && slices.ContainsFunc(s.Faults, hides) {
			count += len(f.Nodes)
		}
	}
	return count
}

// floor returns the least that the fleet may admit where an exact limiter admits
// so much. The two begin the spell with different levels, so either may be a
// burst ahead, of any tier that the traffic can fill; and each node may be a
// request behind.
func (s *scenario) floor(exact int64, margin float64) float64 {
	var burst int64
	for _, l := range s.Rule.Limits {
		offered := s.load * float64(s.meanCost()) * min(l.Rate.Per, s.Traffic.Duration).Seconds()
		if 4*offered > float64(burstOf(l)) {
			burst = max(burst, burstOf(l))
		}
	}
	return (1-margin)*float64(exact) - float64(int64(s.keys)*(burst+int64(s.Nodes)*s.maxCost))
}

// checkRecovery looks for too little only: without fallbacks, too much is an excess.
func (s *scenario) checkRecovery(t *Trial) {
	if s.patience() == 0 {
		return
	}
	p := s.spellBetween(s.healed+recoveryTime, s.Traffic.Duration)
	got := t.Result.Timeline.Sum(p.from, p.to)
	if got.Fallbacks > 0 {
		t.violate("from %v, with every fault healed, %d requests fell back", p.from, got.Fallbacks)
	}
	if s.secondBinds {
		return // the floor allows for one rule's burst
	}
	margin := bucketError
	if slices.ContainsFunc(s.Rule.Limits, func(l policy.Limit) bool { return !isBucket(l) }) {
		margin = windowError
	}
	t.recoveries++
	if least := s.floor(got.Exact, margin); float64(got.Admitted) < least {
		t.violate("from %v, with every fault healed, the fleet admitted %d tokens where an exact limiter admits %d; want at least %.0f",
			p.from, got.Admitted, got.Exact, least)
	}
}

func isBucket(l policy.Limit) bool {
	return l.Algorithm == "" || l.Algorithm == policy.TokenBucket || l.Algorithm == policy.LeakyBucket
}
