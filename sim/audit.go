package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/sim/exact"
)

// An audit replays admissions in order of time, to find each rule's peak and excess.
// They are recorded out of order, but none is timed before its request, so
// all that precede the oldest undecided request can be replayed and forgotten.
type audit struct {
	start    int64 // in Unix microseconds
	admitted queue[admission]
	slots    slotAudit

	// open is the requests from the oldest undecided one, whose number is first.
	open   []openRequest
	first  int
	latest time.Duration

	// losses is when Redis is yet to lose data. What it lost is outside the
	// guarantee, so each loss starts a new era once the leases and fractions
	// that it forgot have run out, which takes aftermath.
	losses    []micros
	aftermath micros
	era       int32
	blindTill micros
}

type admission struct {
	charge
	fallback bool
}

type openRequest struct {
	at      time.Duration
	decided bool
}

func newAudit(c *Config) audit {
	a := audit{start: c.Start.UnixMicro(), era: 1, aftermath: allocation.HeartbeatLife + 5*allocation.ToMicros(c.SyncInterval)}
	a.slots = slotAudit{faults: c.Faults, duration: c.Traffic.Duration, keys: make(map[*scoredKey]*flights)}
	for _, f := range c.Faults {
		if f.losesData() {
			a.losses = append(a.losses, allocation.ToMicros(max(f.From, f.To)))
		}
	}
	slices.Sort(a.losses)
	return a
}

// expect notes an undecided request, and returns its number.
func (a *audit) expect(at time.Duration) int {
	a.open, a.latest = append(a.open, openRequest{at: at}), at
	return a.first + len(a.open) - 1
}

func (a *audit) admit(one admission, at time.Duration) { a.admitted.push(allocation.ToMicros(at), one) }

// resolve notes that a request has been decided.
func (a *audit) resolve(number int) {
	a.open[number-a.first].decided = true
	undecided := slices.IndexFunc(a.open, func(r openRequest) bool { return !r.decided })
	if undecided < 0 {
		a.first, a.open = a.first+len(a.open), a.open[:0]
		a.replay(allocation.ToMicros(a.latest))
		return
	}
	a.first, a.open = a.first+undecided, a.open[undecided:]
	a.replay(allocation.ToMicros(a.open[0].at))
}

func (a *audit) replay(upTo micros) {
	a.slots.replay(upTo)
	for a.admitted.due(upTo) {
		at, next := a.admitted.pop()
		for ; len(a.losses) > 0 && a.losses[0] <= at; a.losses = a.losses[1:] {
			a.era, a.blindTill = a.era+1, a.losses[0]+a.aftermath
		}
		rule, key, now := next.rule, next.key, a.start+int64(at)
		key.open--
		_, bursts := key.spent.Force(next.whole, next.vouched, now)
		rule.peak = max(rule.peak, bursts)
		if !rule.bounded || next.fallback || at < a.blindTill {
			continue
		}
		if key.era != a.era {
			key.era, key.audited = a.era, exact.Use{}
		}
		if overdraft, _ := key.audited.Force(next.widened, next.vouched, now); overdraft > rule.deepest {
			rule.deepest, rule.deepestAt = overdraft, at
		}
	}
}
