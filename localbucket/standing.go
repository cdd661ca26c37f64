package localbucket

import (
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// viewLife is how old a view of a quota may be before a request has it renewed. The view lacks
// what the other nodes had yet to report, so with reviewAfter it is at most 10 s behind.
const viewLife = 5 * allocation.Second

// A Standing is what a tier has left, and when it will be full.
type Standing struct {
	Remaining  allocation.Tokens
	ResetAfter allocation.Micros
}

// Standings has an element for each tier of a plan. It is no part of an Outcome, so
// that a plan of one tier pays nothing for it.
type Standings [policy.MaxTiers]Standing

// knowsQuotas reports whether the view of the key's quotas is fit to show to its client. It
// must rest on an answer of the key's own ledger, from no earlier than viewLife before the
// previous request. A peer that stands in for Redis has only a part of the count.
func (t *Turn) knowsQuotas() bool {
	b := t.b
	return b.plan.mode == soloMode || (b.knowsLedger() && b.flags&(behind|moved) == 0 && b.away() == nil && !t.cutOff())
}

// describeQuotas says whether the key's quotas are known. If the view has grown old, they
// are not for later requests, until the ledger has answered.
func (t *Turn) describeQuotas(out *Outcome) {
	out.KnowsQuotas = out.Source != FromFallback && t.knowsQuotas()
	if t.viewIsOld() {
		t.b.flags |= behind
	}
}

// viewIsOld goes by the record's last change, which is no later than the answer.
func (t *Turn) viewIsOld() bool {
	return t.view().Now-t.b.view.Revision > viewLife && (t.a == nil || t.now >= t.a.trustUntil)
}

// mustLearnQuotas reports whether spending is to be reported soon, for the sake of the answer.
func (t *Turn) mustLearnQuotas() bool {
	b := t.b
	return b.plan.hasQuota && (!b.knowsLedger() || b.flags&(behind|moved) != 0 || t.viewIsOld())
}

// Standings reads every tier of a key that has just been decided under a plan of several.
// It takes no lock while the key's gate is armed. It reports false if the key has since
// been evicted, or come under other limits.
func (b *Bucket) Standings(p *Plan, out *Standings) bool {
	if b == nil {
		return false
	}
	if b.standingsAtGate(p, out) {
		return true
	}
	b.mu.Lock()
	ok := b.standingsAtGate(p, out)
	if !ok && b.flags&evicted == 0 && b.plan.sameLimits(p) {
		t := Turn{b: b}
		t.standings(out)
		ok = true
	}
	b.mu.Unlock()
	return ok
}

func (t *Turn) standings(out *Standings) {
	v := t.view()
	for i := range v.Tiers {
		out[i] = Standing{max(v.Available(i), 0), v.UntilFull(i)}
	}
}

// gateStandings are the Standings as of a gate's arming.
type gateStandings [policy.MaxTiers]struct{ remaining, resetAfter atomic.Int64 }

func (g *gate) storeStandings(t *Turn) {
	stored := g.standings.Load()
	if stored == nil {
		stored = new(gateStandings)
		g.standings.Store(stored)
	}
	var all Standings
	t.standings(&all)
	for i := range t.b.plan.tiers {
		stored[i].remaining.Store(int64(all[i].Remaining))
		stored[i].resetAfter.Store(int64(all[i].ResetAfter))
	}
}

// standingsAtGate reports false unless the gate was armed for the plan, in one generation,
// throughout the reading.
func (b *Bucket) standingsAtGate(p *Plan, out *Standings) bool {
	a := b.activity.Load()
	if a == nil {
		return false
	}
	g := &a.gate
	word := g.word.Load()
	if word&oneGeneration == 0 || g.plan.Load() != p {
		return false
	}
	stored, spent := g.standings.Load(), tokens(word&maxGateTokens)
	for i := range p.tiers {
		refill := micros(float64(spent) * refillPerToken(&p.tiers[i]))
		out[i] = Standing{max(tokens(stored[i].remaining.Load())-spent, 0), micros(stored[i].resetAfter.Load()) + refill}
	}
	return g.word.Load()/oneGeneration == word/oneGeneration && b.activity.Load() == a
}

// refillPerToken returns by how many microseconds a token puts off the tier's being full.
func refillPerToken(tier *allocation.Tier) float64 {
	if !tier.IsBucket() {
		return 0
	}
	return float64(tier.Period) / float64(tier.Count)
}
