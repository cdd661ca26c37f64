package replay

import (
	"maps"
	"slices"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
	"github.com/weir/weir/sim/exact"
)

// leastSweep is how many keys a rule must have before it pays to look for idle ones.
const leastSweep = 1 << 12

// A limiter decides the rows of a log exactly, in order of time.
type limiter struct {
	*Policy
	rules []limitedRule

	// These are of the latest row.
	checks  []sim.Check
	claims  []exact.Claim // one for each check
	refusal *gateway.Denial
	denied  bool // by a limit
}

type limitedRule struct {
	*exact.Rule
	uses    map[string]*exact.Use
	sweepAt int
}

func newLimiter(p *Policy) *limiter {
	l := &limiter{Policy: p}
	for i := range p.Rules {
		l.rules = append(l.rules, limitedRule{exact.NewRule(&p.Rules[i], exact.Whole()), map[string]*exact.Use{}, leastSweep})
	}
	return l
}

func (l *limiter) decide(row trace.Request, now, lasts int64) {
	l.checks, l.refusal = l.read(l.checks[:0], row)
	l.claims = l.claims[:0]
	for i := range l.checks {
		check := &l.checks[i]
		rule := &l.rules[check.Rule]
		l.claims = append(l.claims, rule.Claim(check, rule.use(check.Key, now)))
		l.claims[i].Lasts = lasts
	}
	l.denied = !exact.Decide(l.claims, now)
}

// use forgets idle keys now and then, so that memory follows the active ones.
func (r *limitedRule) use(key string, now int64) *exact.Use {
	use := r.uses[key]
	if use == nil {
		if len(r.uses) >= r.sweepAt {
			maps.DeleteFunc(r.uses, func(_ string, u *exact.Use) bool { return u.Idle(now) })
			r.sweepAt = max(r.sweepAt, 2*len(r.uses)) // a map does not shrink, and so neither does the cost of a sweep
		}
		use = new(exact.Use)
		r.uses[key] = use
	}
	return use
}

// refuser returns the index of the rule that refused the latest row.
func (l *limiter) refuser() int {
	return slices.IndexFunc(l.Rules, func(r policy.Rule) bool { return r.Name == l.refusal.Decision.Rule })
}

// A clock gives the time at which a row is played, in Unix microseconds, as the simulator does.
type clock struct {
	start     int64
	recording sim.Recording
}

func clockOf(c *sim.Config) clock { return clock{c.StartTime().UnixMicro(), c.Traffic.Recording} }

func (c clock) at(index int) int64 { return c.start + c.recording.Request(index).At.Microseconds() }

// lasts returns for how many microseconds a row is in flight.
func (c clock) lasts(index int) int64 { return c.recording.Request(index).Duration.Microseconds() }
