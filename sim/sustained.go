package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/policy"
)

// The figures of approximate mode. A key's slack is the tolerance's part of a tier's burst.
const (
	// A node has under half a slack unreported. For all nodes together, the rounding
	// errors have a standard deviation of at most half a slack; noiseSlacks is six of those.
	lumpSlacks  = 0.5
	noiseSlacks = 3
	// noticeTrips is the round trips from a report to the notice that it brings on,
	// with one spent waiting for the key's last sync, and as much again for jitter and batching.
	noticeTrips = 6
	// cushionRequests is how far each node without Redis may overdraw its share.
	cushionRequests = 4
	// sustainedTime is added to a scenario, so that a head start is small beside the refill.
	sustainedTime = 16 * time.Second
)

// approximated returns the scenario in approximate mode, half the time with errands. Any
// second rule is in either mode.
func (s scenario) approximated(d dice) *scenario {
	s.Rule.Mode, s.Rule.MaxWait = policy.Approximate, nil
	s.Rule.Tolerance = new(pick[policy.Tolerance](d, 0, 0.3, 1, 1))
	s.Rule.Limits = withoutQueue(s.Rule.Limits)
	if s.second != nil {
		second := *s.second
		if second.MaxWait = nil; d.oneIn(2) {
			second.Mode, second.Limits = policy.Approximate, withoutQueue(second.Limits)
		}
		s.second = &second
	}
	s.extra = sustainedTime
	if d.oneIn(2) {
		s.drawTraffic(d)
		return &s
	}
	busy := s.withErrands(d)
	busy.Rule.Plans[otherPlan] = withoutQueue(busy.Rule.Plans[otherPlan])
	return busy
}

func withoutQueue(limits []policy.Limit) []policy.Limit {
	limits = slices.Clone(limits)
	for i := range limits {
		if limits[i].Algorithm == policy.LeakyBucket {
			limits[i].Algorithm = policy.TokenBucket
		}
	}
	return limits
}

// checkApproximate demands that no request waits, that none falls back while Redis is
// healthy, and that each key keeps to its rate wherever the faults have held steady.
func (s *scenario) checkApproximate(t *Trial, j journal) {
	if t.Result.Waited > 0 && !s.mayWait() {
		t.violate("%d requests waited in approximate mode", t.Result.Waited)
	}
	s.checkNoFallback(t)
	points := slices.Concat([]time.Duration{-recoveryTime}, s.turningPoints(), []time.Duration{s.Traffic.Duration})
	for i := 1; i < len(points); i++ {
		from := points[i-1] + recoveryTime
		if s.errands.changeLimits() {
			from = max(from, s.healed+recoveryTime)
		}
		if p := s.spellBetween(from, points[i]); p.to-p.from >= shortestSpan && s.sustains(&p) {
			t.sustained++
			s.checkSustained(t, j, &p)
		}
	}
	if !s.secondBinds {
		s.checkNotStarved(t)
	}
}

// mayWait reports whether an approximate scenario has a bounded rule too.
func (s *scenario) mayWait() bool { return s.second != nil && s.second.Mode != policy.Approximate }

func (s *scenario) checkNoFallback(t *Trial) {
	for i, slot := range t.Result.Timeline.Slots {
		from := time.Duration(i) * chaosSlot
		troubled := func(f Fault) bool {
			// A request that waits for a bounded rule can be decided after its node has closed.
			closes := f.is(Leave) && s.mayWait() && from <= f.From
			if s.NoRedis { // any node may hold part of the ledger
				return f.From <= from+chaosSlot && from < max(f.From, f.To)+takeOverTime
			}
			return f.From <= from+chaosSlot+s.patience() && (closes || (f.cutsOffRedis() && from < f.To+recoveryTime))
		}
		if slot.Fallbacks > 0 && !slices.ContainsFunc(s.Faults, troubled) {
			t.violate("at %v, with Redis healthy, %d requests fell back", from, slot.Fallbacks)
			return
		}
	}
}

// sustains reports whether a spell is one in which the rate is promised. A report that
// is lost is not sent again, and a rule that fails open has no limit without Redis.
func (s *scenario) sustains(p *spell) bool {
	return !slices.ContainsFunc(p.faults, func(f Fault) bool {
		return f.is(Lossy, RedisSlow) || (s.Rule.OnOutage == policy.Open && f.is(RedisDown, RedisSilent, Isolate))
	})
}

// checkSustained demands that in no part of a spell does a key get further ahead of
// any tier's refill than its head start.
func (s *scenario) checkSustained(t *Trial, j journal, p *spell) {
	ledger, shares := s.parts(p)
	ledger /= 1 + s.tolerance() // here the tolerance adds to the head start, not to the rate
	inTransit := s.inTransit()
	for key, events := range j.inOrder {
		for _, l := range s.Rule.Limits {
			most := ledger * s.headStart(l, inTransit[key])
			if shares > 0 {
				most += (outageBursts + shares) * float64(burstOf(l))
				most += float64(int64(s.Nodes) * (cushionRequests + 1) * s.maxCost)
			}
			perSecond := (ledger + shares*(1+outageError)) * float64(l.Rate.Count) / l.Rate.Per.Seconds()
			if lead, at := greatestLead(events, p, perSecond); lead > most {
				t.violate("at %v key %s was %.0f tokens ahead of %v, with a head start of %.0f", at, key, lead, l.Rate, most)
				return
			}
		}
	}
}

// headStart returns how far ahead of a tier's refill a key may get while Redis is healthy:
//
//   - the burst, and for a window one more, since a span may reach into two;
//   - the slack, and a lump by which a closed key's debt may pass it;
//   - what the nodes have not reported, because it is less than a lump;
//   - what comes while a report and its notice are on their way.
//
// A quota forgives its debt when its window ends, which happens once in a scenario.
func (s *scenario) headStart(l policy.Limit, inTransit int64) float64 {
	burst := float64(burstOf(l))
	slacks := 1 + lumpSlacks + min(lumpSlacks*float64(s.Nodes), noiseSlacks)
	ahead := burst + slacks*s.tolerance()*burst + float64(inTransit)
	switch {
	case isBucket(l):
		return ahead
	case l.Rate.Per >= policy.Day:
		return 2 * ahead
	default:
		return ahead + burst
	}
}

// inTransit returns the most that each key is offered in the time from an admission to
// the notice that its report brings on.
func (s *scenario) inTransit() map[string]int64 {
	delay, oldest := s.SyncInterval+noticeTrips*s.RTT, s.Traffic.Requests
	recent, most := make(map[string]int64), make(map[string]int64)
	for _, r := range s.Traffic.Requests {
		for ; oldest[0].At < r.At-delay; oldest = oldest[1:] {
			recent[oldest[0].Key] -= oldest[0].Cost
		}
		recent[r.Key] += r.Cost
		most[r.Key] = max(most[r.Key], recent[r.Key])
	}
	return most
}

// greatestLead returns the most by which the admissions of any part of a spell exceed a
// refill, and when that part ends.
func greatestLead(events []event, p *spell, perSecond float64) (greatest float64, at time.Duration) {
	lead, last := 0.0, p.from
	for _, e := range events {
		if e.at < p.from || e.at >= p.to {
			continue
		}
		lead, last = max(lead-perSecond*(e.at-last).Seconds(), 0)+float64(e.cost), e.at
		if lead > greatest {
			greatest, at = lead, e.at
		}
	}
	return greatest, at
}

// checkNotStarved demands that a healed fleet admits what an exact limiter does. A key
// may begin the span by paying back its head start.
func (s *scenario) checkNotStarved(t *Trial) {
	p := s.spellBetween(s.healed+recoveryTime, s.Traffic.Duration)
	got := t.Result.Timeline.Sum(p.from, p.to)
	least := s.floor(got.Exact, windowError)
	for _, inTransit := range s.inTransit() {
		least -= s.headStart(s.Rule.Limits[0], inTransit)
	}
	if t.recoveries++; float64(got.Admitted) < least {
		t.violate("from %v, with every fault healed, the fleet admitted %d tokens where an exact limiter admits %d; want at least %.0f",
			p.from, got.Admitted, got.Exact, least)
	}
}
