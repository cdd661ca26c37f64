package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// The figures of the promise to customers. Every bound in this file follows from them and
// from the scenario, and none from how the engine works. The exceptions are in excuses.go.
const (
	// spreadTime is how long an override or a reset takes to hold on every node.
	spreadTime = 2 * time.Second
	// reportTime is how long a node may take to report what it has served.
	reportTime = 11 * time.Second
	// banTime is how long a flood may go on once it has had the denials that earn a ban.
	banTime = 5 * time.Second
	// modestDenials and punctualDenials are the parts of their requests that such customers
	// may lose, beyond one request.
	modestDenials, punctualDenials = 0.005, 0.10
	// estimatedDenials is that part for one at the very limit of an approximate rule, which has no room for noise.
	estimatedDenials = 0.20
	// floodError is how far under its rate a flood may be held.
	floodError = 0.10
)

// A stretch is a customer's answers in a part of one term that has no change under way.
type stretch struct {
	term
	limit   policy.Limit // the term's rate
	answers []answer
}

func (s *customerScenario) check(t *Trial) {
	inTransit := s.inTransit()
	for _, c := range s.customers { // a queue can let all that it holds go at once
		inTransit[c.key] += int64(c.pace * perSecond(s.Rule.Limits[0]) * s.Rule.Queue.Wait.Seconds())
	}
	for _, c := range s.customers {
		if s.checkCounted(t, c); c.habit == prepaid {
			s.checkPrepaid(t, c)
			continue
		}
		s.checkNotBanned(t, c)
		if c.habit != flooding && !s.staysInDebt(c) {
			s.checkNotThrottled(t, c)
		}
		for _, p := range s.stretches(c, waitedLong) {
			s.checkRetryAfter(t, c, &p, inTransit[c.key])
		}
		for _, p := range s.stretches(c, keptToLimit) {
			switch {
			case p.override == override.Block:
				s.checkBlocked(t, c, &p)
			case c.habit != flooding:
			case p.override == "" && s.Rule.Ban.For > 0:
				s.checkFloodBanned(t, c, &p, inTransit[c.key])
			default:
				s.checkFloodRate(t, c, &p, inTransit[c.key])
			}
		}
	}
}

// staysInDebt reports whether a customer is charged for its denials, and has no rate to spare to pay for them.
func (s *customerScenario) staysInDebt(c *customer) bool {
	return s.Rule.Charge == policy.ChargeAlways && c.habit != modest
}

// stretches returns those of a customer in which a question is asked.
func (s *customerScenario) stretches(c *customer, q question) (all []stretch) {
	for _, t := range c.terms(s.reloads, s.Traffic.Duration) {
		if t.from > 0 {
			t.from += spreadTime + reloadTime
		}
		open := false
		for _, a := range c.answers {
			if a.at < t.from || a.at >= t.to || s.excused(q, c, a.at, a.at) {
				open = false
				continue
			}
			if !open {
				all, open = append(all, stretch{term: t, limit: s.limitsOf(t.plan)[0]}), true
				all[len(all)-1].from = a.at
			}
			last := &all[len(all)-1]
			last.to, last.answers = a.at, append(last.answers, a)
		}
	}
	return all
}

// checkNotBanned demands that only a flood is banned, and none while it has an override.
func (s *customerScenario) checkNotBanned(t *Trial, c *customer) {
	answers := c.answers
	if c.habit == flooding {
		answers = nil
		for _, p := range s.stretches(c, wasBanned) {
			if p.override != "" {
				answers = append(answers, p.answers...)
			}
		}
	}
	if i := slices.IndexFunc(answers, func(a answer) bool { return a.banned && !s.isStarting(a.at) }); i >= 0 {
		t.violate("%v was banned at %v, which an exact limiter would not have done", c, answers[i].at)
	}
}

// isStarting reports whether a node has only just started, and may not have read the overrides and bans.
func (s *customerScenario) isStarting(at time.Duration) bool {
	return slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.Kind == Restart && at >= f.From && at < f.From+s.SyncInterval })
}

// checkNotThrottled counts denials, and for a modest customer time in a queue too. Changes
// of limit are no excuse, since the customer keeps to the lower one. A block is.
func (s *customerScenario) checkNotThrottled(t *Trial, c *customer) {
	var asked int
	var throttled []time.Duration
	for _, a := range c.answers {
		if a.banned || c.mayBeBlocked(a.at) || s.hasLargerLumps(a.at) || s.excused(wasThrottled, c, a.at, a.at) {
			continue
		}
		if asked++; !a.allowed || (a.queued && c.habit == modest) {
			throttled = append(throttled, a.at)
		}
	}
	part := modestDenials
	if c.habit == punctual {
		if part = punctualDenials; c.pace == 1 && s.Rule.Mode == policy.Approximate {
			part = estimatedDenials
		}
		// A sliding tier has no burst to absorb jitter, so at its very limit one request a period may not fit.
		if l := s.limitsOf(smallPlan)[0]; c.pace == 1 && (l.Algorithm == policy.SlidingLog || l.Algorithm == policy.SlidingWindow) {
			part += 1 / float64(l.Rate.Count)
		}
	}
	if float64(len(throttled)) > 1+s.lostToLargerLumps(c)+part*float64(asked) {
		t.violate("%v had %d of %d requests throttled, from %v to %v", c, len(throttled), asked, throttled[0], throttled[len(throttled)-1])
	}
}

func (c *customer) mayBeBlocked(at time.Duration) bool {
	return latest(c.changes, at).kind == override.Block || latest(c.changes, at-spreadTime).kind == override.Block
}

// checkRetryAfter allows a customer within its limit the time in which a whole burst refills,
// twice over. A flood may also have its head start to pay back.
func (s *customerScenario) checkRetryAfter(t *Trial, c *customer, p *stretch, inTransit int64) {
	if p.override == override.Block || s.staysInDebt(c) {
		return
	}
	tokens := 2 * float64(burstOf(p.limit))
	if c.habit == flooding {
		tokens += s.greatestHeadStart(c, p, inTransit)
	}
	longest := time.Duration(tokens / perSecond(p.limit) * float64(time.Second))
	if i := slices.IndexFunc(p.answers, func(a answer) bool { return !a.banned && a.retryAfter > longest }); i >= 0 {
		t.violate("%v was told at %v to wait %v; want at most %v", c, p.answers[i].at, p.answers[i].retryAfter, longest)
	}
}

func (s *customerScenario) checkBlocked(t *Trial, c *customer, p *stretch) {
	if i := slices.IndexFunc(p.answers, func(a answer) bool { return a.allowed && !s.isStarting(a.at) }); i >= 0 {
		t.violate("%v was admitted at %v in spite of its block", c, p.answers[i].at)
	}
}

// lead returns how far ahead of a limit's refill a key may get.
func (s *customerScenario) lead(l policy.Limit, inTransit int64) float64 {
	if s.Rule.Mode == policy.Approximate {
		return s.headStart(l, inTransit)
	}
	bursts := 2.0 // a span may reach into two windows
	if isBucket(l) {
		bursts = 1
	}
	return bursts * (1 + s.tolerance()) * float64(burstOf(l))
}

// greatestHeadStart is the lead under the largest limit that a customer has had by the end of a stretch.
func (s *customerScenario) greatestHeadStart(c *customer, p *stretch, inTransit int64) (most float64) {
	for _, t := range c.terms(s.reloads, s.Traffic.Duration) {
		if t.from <= p.to {
			most = max(most, s.lead(s.limitsOf(t.plan)[0], inTransit))
		}
	}
	return most
}

// checkFloodRate demands that a flood gets the rate that is now in force. It may be a head
// start above that, or below it by the debt that it began with.
func (s *customerScenario) checkFloodRate(t *Trial, c *customer, p *stretch, inTransit int64) {
	admitted, refill := float64(admittedIn(p.answers)), perSecond(p.limit)*(p.to-p.from).Seconds()
	most, least := refill+s.lead(p.limit, inTransit), (1-floodError)*refill-s.greatestHeadStart(c, p, inTransit)
	if s.Rule.Mode == policy.Bounded {
		most += s.tolerance() * refill
	}
	if admitted > most {
		t.violate("%v got %.0f requests from %v to %v under %v; want at most %.0f", c, admitted, p.from, p.to, p.limit.Rate, most)
	}
	if admitted < least && !s.staysInDebt(c) {
		t.violate("%v got only %.0f requests from %v to %v under %v; want at least %.0f", c, admitted, p.from, p.to, p.limit.Rate, least)
	}
}

func admittedIn(answers []answer) (tokens int64) {
	for _, a := range answers {
		if a.allowed {
			tokens += a.cost
		}
	}
	return tokens
}

// checkFloodBanned demands a ban soon after a flood has sent its rate, its head start and
// the requests whose denials earn one.
func (s *customerScenario) checkFloodBanned(t *Trial, c *customer, p *stretch, inTransit int64) {
	enough, earned := s.lead(p.limit, inTransit)+float64(s.Rule.Ban.After.Count), s.Traffic.Duration
	for i, a := range p.answers {
		if float64(i)-(1+windowError)*perSecond(p.limit)*(a.at-p.from).Seconds() > enough {
			earned = min(earned, a.at)
		}
		if a.at > earned+banTime && !a.banned && !s.isStarting(a.at) {
			t.violate("%v had earned a ban by %v, and had none at %v", c, earned, a.at)
			return
		}
	}
}

// checkPrepaid demands that a reset gives a customer its whole quota and, in bounded mode, no more.
func (s *customerScenario) checkPrepaid(t *Trial, c *customer) {
	got := admittedIn(slices.DeleteFunc(slices.Clone(c.answers), func(a answer) bool { return a.at < s.resetAt }))
	if got > prepaidQuota && s.MoreRules[0].Mode == policy.Bounded {
		t.violate("%v was admitted %d tokens after its reset, with a quota of %d", c, got, prepaidQuota)
	}
	if got < prepaidQuota && !s.excused(wasThrottled, c, s.resetAt, s.Traffic.Duration) {
		t.violate("%v was admitted only %d tokens after its reset, with a quota of %d", c, got, prepaidQuota)
	}
}

func (s *customerScenario) checkCounted(t *Trial, c *customer) {
	var since time.Duration
	if c.habit == prepaid {
		since = s.resetAt
	}
	switch off := max(c.served-c.recorded, c.recorded-c.served-c.doubtful-s.lostAsks()); {
	case !s.hasQuota(c):
	case !c.wasRead:
		t.violate("the use of %v could not be read", c)
	case off > 0 && !s.excused(wasCounted, c, since, s.Traffic.Duration):
		t.violate("%v was served %d tokens, and its quota shows %d", c, c.served, c.recorded)
	}
}
