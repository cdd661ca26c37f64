package sim

import (
	"slices"
	"time"

	"github.com/weir/weir/allocation"
)

// An audit replays admissions through the widened limits, in order of time.
// They are recorded out of order, but none is timed before its request, so
// all that precede the oldest undecided request can be replayed and forgotten.
type audit struct {
	start     int64 // in Unix microseconds
	admitted  queue[admission]
	deepest   float64
	deepestAt micros

	// open is the requests from the oldest undecided one, whose number is first.
	open   []openRequest
	first  int
	latest time.Duration

	// losses is when Redis is yet to lose data. What it lost is outside the
	// guarantee, so each loss starts a new era once the leases and fractions
	// that it forgot have run out, which takes aftermath.
	losses    []micros
	aftermath micros
	era       int
	blindTill micros
}

type admission struct {
	key  *scoredKey
	cost int64
}

type openRequest struct {
	at      time.Duration
	decided bool
}

func newAudit(c *Config) audit {
	a := audit{start: c.Start.UnixMicro(), era: 1, aftermath: allocation.HeartbeatLife + 5*allocation.ToMicros(c.SyncInterval)}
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

func (a *audit) admit(key *scoredKey, cost int64, at time.Duration) {
	a.admitted.push(allocation.ToMicros(at), admission{key, cost})
}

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
	for a.admitted.due(upTo) {
		at, next := a.admitted.pop()
		for ; len(a.losses) > 0 && a.losses[0] <= at; a.losses = a.losses[1:] {
			a.era, a.blindTill = a.era+1, a.losses[0]+a.aftermath
		}
		if at < a.blindTill {
			continue
		}
		key := next.key
		if key.era != a.era {
			key.era, key.audited = a.era, newReference(key.scales.widened)
		}
		if overdraft := key.audited.force(next.cost, a.start+int64(at)); overdraft > a.deepest {
			a.deepest, a.deepestAt = overdraft, at
		}
	}
}
