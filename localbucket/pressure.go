package localbucket

import "github.com/weir/weir/allocation"

const (
	// A key is at its limit for pressureLife after a denial's RetryAfter, or longestPressure
	// after the denial if that is sooner.
	pressureLife    = 15 * allocation.Second
	longestPressure = 3600 * allocation.Second
	// partMemory is about how far back a node remembers what it admitted of such a key.
	partMemory = 30 * allocation.Second
)

// A pressure is what a node remembers of a key that has been at its limit. Only such a
// key is held to a part of its limit when the node cannot know what the others admit.
type pressure struct {
	since, until micros
	admitted     float64 // since then

	// A key that has overspent a long window by surprise is guarded until some instant.
	guardedUntil micros
}

func (p *pressure) active(now micros) bool { return now < max(p.until, p.guardedUntil) }

// denied notes a denial. One that is a guess keeps up a pressure, but starts none.
func (p *pressure) denied(out *Outcome, now micros) {
	if now >= p.until {
		if out.Source == FromFallback {
			return
		}
		p.since, p.admitted = now, 0
	}
	p.until = max(p.until, now+min(out.RetryAfter+pressureLife, longestPressure))
}

// admit notes a cost that the ledger has had its say in.
func (p *pressure) admit(cost tokens, now micros) {
	if p.admitted += float64(cost); now-p.since > partMemory {
		p.since, p.admitted = (p.since+now)/2, p.admitted/2
	}
}

// part returns how much of a limit with some rate the key has had on this node until an
// instant, or the whole if it is not at its limit.
func (p *pressure) part(rate float64, upTo, now micros) allocation.Fraction {
	if now >= p.until {
		return 1
	}
	// One request is as likely to be chance as to be a sign of many.
	span := float64(max(upTo-p.since, allocation.Second))
	return allocation.Fraction(min(max(p.admitted-1, 0)/(rate*span), 1))
}

// startGuard guards the key for two windows from when it opens.
func (t *Turn) startGuard(window *allocation.Tier, opensAt micros) {
	p := &t.b.withExtra().pressure
	p.guardedUntil = max(p.guardedUntil, opensAt+2*window.Period)
}

// renewGuard follows an answer. A key stays guarded while its rushes use up most of a window.
func (t *Turn) renewGuard() {
	if t.a.denied && t.guarded() { // the other nodes may have yet to report their parts
		t.a.syncBy(never)
	}
	for i, v := 0, t.view(); i < len(v.Tiers) && t.guarded(); i++ {
		if window := &v.Tiers[i]; window.Forgives() && v.Used(i) > window.Capacity/2 && 2*t.a.rush*tokens(t.fleet.Nodes) > window.Capacity {
			t.startGuard(window, t.now+window.Period)
		}
	}
}

func (t *Turn) guarded() bool { return t.b.extra() != nil && t.now < t.b.extra().pressure.guardedUntil }

// guard narrows what a node may admit of a guarded key to an even part of the room, for
// each answer of the ledger. One request always fits.
func (p *pressure) guard(t *Turn, room tokens) tokens {
	if t.now >= p.guardedUntil || t.a == nil {
		return room
	}
	if unanswered := t.a.admitted + t.a.flight.admitted; unanswered > 0 {
		return min(room, (room+unanswered)/tokens(t.fleet.Nodes)-unanswered)
	}
	return room
}
