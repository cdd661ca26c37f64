package replay

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/sim"
	"github.com/weir/weir/sim/exact"
)

// checkEvery is how many rows pass between looks at the context.
const checkEvery = 1 << 14

// An Impact is whom a policy throttles, and when.
type Impact struct {
	// Denied counts the requests that a limit denies.
	Requests, Denied int64
	// Clients counts all of them, and ClientsBy names the column or source that tells them apart.
	Clients   int64
	ClientsBy string
	// Throttled are the clients with any request denied, the most denied first.
	Throttled []Client
	// Rules follow those of the Policy.
	Rules []RuleImpact
	// Baseline is nil without one.
	Baseline *Change
	Calendar Calendar
}

// A RuleImpact is one rule's part in an Impact.
type RuleImpact struct {
	// Clients counts those that the rule finds over its limit.
	Clients int64
	// Refused counts the requests that it answers with 400 or 401, before any limit
	// decides: they lack its key, or have a value that it cannot read.
	Refused int64
	// Banned counts the keys that earn the rule's ban at least once.
	Banned int64
}

// A Change sets a policy beside the one that it would replace.
type Change struct {
	// Denied, Throttled and Refused count what the baseline does.
	Denied, Throttled, Refused int64
	// Newly are the clients that only the policy throttles, and NoLonger those that only the baseline does.
	Newly, NoLonger []Client
}

// A Denial is one rule's objection to one request.
type Denial struct {
	At                time.Duration // on the log's clock, since its first request
	Client, Rule, Key string
	Cost              int64
	// Outcome is "denied", "banned", "shadow" or "degrade" for a request over the limit, or else
	// the gateway's code for its refusal.
	Outcome string
}

// An Assessment is the question that Assess answers.
type Assessment struct {
	Policy *Policy
	// Baseline, if set, is bound to the same log.
	Baseline *Policy
	// KeyGiven says that --key named the clients.
	KeyGiven bool
	// Each, if set, gets every denial in order of time.
	Each func(Denial) error
}

type assessor struct {
	Assessment
	impact   Impact
	limiters []*limiter // of the policy, and then of any baseline
	roster   *roster
	over     []map[int]struct{}    // the clients that each rule finds over its limit
	banned   []map[string]struct{} // the keys that each rule bans
}

// Assess plays a log through the exact limiter, at the times that a Config gives its rows.
func Assess(ctx context.Context, question Assessment, config *sim.Config) (*Impact, error) {
	a, log, clock := newAssessor(question), question.Policy.log, clockOf(config)
	for i, row := range log.Requests {
		if i%checkEvery == 0 {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			if config.Progress != nil {
				config.Progress(float64(i) / float64(len(log.Requests)))
			}
		}
		if err := a.play(row, clock.at(i), clock.lasts(i)); err != nil {
			return nil, err
		}
	}
	return a.finish(), nil
}

func newAssessor(q Assessment) *assessor {
	log := q.Policy.log
	a := &assessor{Assessment: q, limiters: []*limiter{newLimiter(q.Policy)}}
	a.impact = Impact{Requests: int64(len(log.Requests)), Rules: make([]RuleImpact, len(q.Policy.Rules)), Calendar: newCalendar(log)}
	if q.Baseline != nil {
		a.limiters, a.impact.Baseline = append(a.limiters, newLimiter(q.Baseline)), new(Change)
	}
	for range q.Policy.Rules {
		a.banned = append(a.banned, map[string]struct{}{})
		a.over = append(a.over, map[int]struct{}{})
	}
	a.roster = newRoster(log, q.KeyGiven, a.limiters)
	return a
}

func (a *assessor) play(row trace.Request, now, lasts int64) error {
	for _, l := range a.limiters {
		l.decide(row, now, lasts)
	}
	client, denied, before := a.roster.identify(row, a.limiters), a.limiters[0].denied, false
	period := a.impact.Calendar.periodAt(row.At)
	if period.Requests++; denied {
		period.Denied++
		a.impact.Denied++
	}
	if change := a.impact.Baseline; change != nil {
		if before = a.limiters[1].denied; before {
			change.Denied++
		} else if a.limiters[1].refusal != nil {
			change.Refused++
		}
	}
	a.roster.count(client, denied, before)
	return a.blame(row, client)
}

// blame counts, and passes on, each rule's objection to the latest row.
func (a *assessor) blame(row trace.Request, client int) error {
	l := a.limiters[0]
	if l.refusal != nil {
		a.impact.Rules[l.refuser()].Refused++
		return a.tell(Denial{At: row.At, Client: a.roster.name(client), Rule: l.refusal.Decision.Rule, Outcome: l.refusal.Code})
	}
	for i := range l.checks {
		if !l.claims[i].Over {
			continue
		}
		check := &l.checks[i]
		if client != nobody {
			a.over[check.Rule][client] = struct{}{}
		}
		rule, outcome := &l.Rules[check.Rule], "denied"
		if exact.Soft(rule) {
			outcome = string(rule.OnBreach)
		} else if l.claims[i].Banned {
			outcome, a.banned[check.Rule][check.Key] = "banned", struct{}{}
		}
		if err := a.tell(Denial{row.At, a.roster.name(client), rule.Name, check.Key, check.Cost, outcome}); err != nil {
			return err
		}
	}
	return nil
}

func (a *assessor) tell(d Denial) error {
	if a.Each == nil {
		return nil
	}
	return a.Each(d)
}

func (a *assessor) finish() *Impact {
	impact := a.impact // a copy, so that the assessor can be freed
	impact.Clients, impact.ClientsBy = int64(len(a.roster.names)), a.roster.by
	impact.Throttled = a.roster.list(func(c clientCounts) bool { return c.denied > 0 })
	for i, clients := range a.over {
		impact.Rules[i].Clients, impact.Rules[i].Banned = int64(len(clients)), int64(len(a.banned[i]))
	}
	if change := impact.Baseline; change != nil {
		change.Newly = slices.DeleteFunc(slices.Clone(impact.Throttled), func(c Client) bool { return c.Before > 0 })
		change.NoLonger = a.roster.list(func(c clientCounts) bool { return c.denied == 0 && c.before > 0 })
		change.Throttled = int64(len(impact.Throttled) - len(change.Newly) + len(change.NoLonger))
	}
	return &impact
}

// Refused counts the requests that any rule refuses before the limits decide.
func (i *Impact) Refused() (requests int64) {
	for _, rule := range i.Rules {
		requests += rule.Refused
	}
	return requests
}
