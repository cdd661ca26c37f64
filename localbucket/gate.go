package localbucket

import (
	"math"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
)

const (
	// gateLife is how long a gate stays armed, and so how stale Remaining can be.
	gateLife = allocation.Millisecond
	// A closure's denial is repeated for up to closedGateLife, for a key that would come again in
	// that time, or until the closure changes.
	closedGateLife = 250 * allocation.Millisecond
	// A gate costs about as much as hotPasses turns. It is armed for a key that
	// used the last one that much, or that comes again within hotGap, now and usually.
	hotPasses = 4
	hotGap    = 32
)

// A gate's word, from the lowest bit: tokens admitted, requests admitted,
// requests denied, and a generation that is odd while the gate is armed.
const (
	tokenBits, countBits = 26, 12

	maxGateTokens = 1<<tokenBits - 1
	maxGateCount  = 1<<countBits - 1
	oneAdmitted   = 1 << tokenBits
	oneDenied     = oneAdmitted << countBits
	oneGeneration = oneDenied << countBits
)

// A gate's label has the outcome's source, above it the tier, and then these bits.
const (
	standInLabel = 1 << (16 + iota)
	knowsQuotasLabel
)

// A gate repeats a turn's decision for a moment, without the lock.
// A turn arms it with some tokens, or with a denial; requests count themselves
// through it in one word; the next turn shuts it and books what they did.
//
// The terms are only written while the gate is shut, and each arming has a new
// generation. So a request whose swap of the word succeeds read a whole set of
// terms, and one that was still in force.
type gate struct {
	word atomic.Uint64

	plan    atomic.Pointer[Plan]
	expires atomic.Int64
	budget  atomic.Int64                    // tokens to admit or, if negative, the one cost to deny
	closure atomic.Pointer[closure.Closure] // on which a denial rests, if any
	label   atomic.Uint32
	// The outcome as of the arming, with instants for spans.
	remaining, retryAt, resetAt, clock atomic.Int64
	resetPerToken                      atomic.Uint64                 // the bits of a float64
	standings                          atomic.Pointer[gateStandings] // nil until a plan has several tiers

	armed bool // under the bucket's lock
}

// Repeat decides a request if the key's gate is armed for its plan and cost. A nil
// bucket has no gate.
func (b *Bucket) Repeat(p *Plan, cost allocation.Tokens, now allocation.Micros, out *Outcome) bool {
	if b == nil {
		return false
	}
	a := b.activity.Load()
	if a == nil || cost <= 0 || cost > p.maxCost {
		return false
	}
	g := &a.gate
	for {
		word := g.word.Load()
		if word&oneGeneration == 0 || int64(now) >= g.expires.Load() || g.plan.Load() != p {
			return false
		}
		if b.activity.Load() != a { // the gate has gone to another key
			return false
		}
		budget, label := tokens(g.budget.Load()), g.label.Load()
		remaining, reset, clock := tokens(g.remaining.Load()), micros(g.resetAt.Load())-now, micros(g.clock.Load())
		verdict, retry, next := Admitted, micros(0), word+oneAdmitted+uint64(cost)
		if budget < 0 {
			if cost != -budget || word/oneDenied&maxGateCount == maxGateCount {
				return false
			}
			if c := g.closure.Load(); c != nil && !p.space.table.closures.Unchanged(b.prefix, c) {
				return false
			}
			verdict, retry, next = Denied, micros(g.retryAt.Load())-now, word+oneDenied
		} else {
			spent := tokens(word&maxGateTokens) + cost
			if spent > budget || word/oneAdmitted&maxGateCount == maxGateCount {
				return false
			}
			remaining = max(remaining-spent, 0)
			reset += micros(float64(spent) * math.Float64frombits(g.resetPerToken.Load()))
		}
		if g.word.CompareAndSwap(word, next) {
			out.Verdict, out.Source, out.Tier = verdict, Source(label), uint8(label>>8)
			out.Remaining, out.RetryAfter, out.ResetAfter = remaining, retry, max(reset, 0)
			out.Delay, out.At = 0, now+clock
			out.StandIn, out.KnowsQuotas = label&standInLabel != 0, label&knowsQuotasLabel != 0
			return true
		}
	}
}

// hot reports whether the key is busy enough to gain by a gate.
func (t *Turn) hot() bool { return t.gap < hotGap && t.b.cadence.gap() < hotGap }

// armClosedGate lets the requests that follow repeat a closure's denial, until one might be admitted.
func (t *Turn) armClosedGate(cost tokens, out *Outcome) {
	until := t.closed.Until
	if t.now < t.closed.Promised {
		until = t.closed.Promised
	}
	t.a.gate.closure.Store(t.closed)
	t.a.gate.open(t, -cost, min(until, t.now+closedGateLife), out)
}

// armGate lets the requests that follow repeat an outcome.
func (t *Turn) armGate(cost tokens, out *Outcome) {
	gate := &t.activate().gate
	t.a.keepUntil = max(t.a.keepUntil, t.now+answerLife) // or the driver would be woken to end the activity
	if out.Verdict == Denied {
		gate.open(t, -cost, t.now+min(gateLife, out.RetryAfter), out)
	} else if budget, until := t.gateBudget(out.Source); budget > 0 && t.b.plan.queue < 0 {
		gate.open(t, min(budget, maxGateTokens), min(until, t.now+min(gateLife, t.view().UntilEdge())), out)
	}
}

// gateBudget returns how much can be spent from a source, and until when, before
// something needs a turn.
func (t *Turn) gateBudget(source Source) (budget tokens, until micros) {
	switch source {
	case FromLease:
		return t.a.leasing.Budget(t.now)
	case FromFallback:
		return 0, 0
	default:
		return t.ownBudget()
	}
}

func (g *gate) open(t *Turn, budget tokens, expires micros, out *Outcome) {
	if len(t.b.plan.tiers) > 1 {
		g.storeStandings(t)
	}
	g.plan.Store(t.b.plan)
	g.expires.Store(int64(expires))
	g.budget.Store(int64(budget))
	label := uint32(out.Source) | uint32(out.Tier)<<8
	if out.StandIn {
		label |= standInLabel
	}
	if out.KnowsQuotas {
		label |= knowsQuotasLabel
	}
	g.label.Store(label)
	g.remaining.Store(int64(out.Remaining))
	g.retryAt.Store(int64(t.now + out.RetryAfter))
	g.resetAt.Store(int64(t.now + out.ResetAfter))
	g.clock.Store(int64(t.b.view.Clock))
	g.resetPerToken.Store(math.Float64bits(refillPerToken(&t.b.plan.tiers[out.Tier])))
	g.armed = true
	g.word.Add(oneGeneration)
}

// shutGate shuts the gate and books what passed, as late as it can have passed.
func (t *Turn) shutGate(now micros) {
	g := &t.a.gate
	generation := g.word.Load() &^ (oneGeneration - 1)
	word := g.word.Swap(generation + oneGeneration)
	if g.armed = false; g.closure.Load() != nil {
		g.closure.Store(nil)
	}
	spent := tokens(word & maxGateTokens)
	admitted, denied := int64(word/oneAdmitted&maxGateCount), int64(word/oneDenied&maxGateCount)
	if admitted+denied == 0 {
		return
	}
	if admitted+denied >= hotPasses && t.gap < 2*gateLife {
		t.gap = 0
	} else {
		t.gap /= micros(admitted + denied + 1)
	}
	t.advance(max(min(now, micros(g.expires.Load())-1), t.b.view.Touched()))
	if admitted > 0 {
		t.spend(Source(g.label.Load()), spent)
	}
	t.offer(admitted+denied, spent+tokens(denied)*-tokens(min(g.budget.Load(), 0)))
}
