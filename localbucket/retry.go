package localbucket

import "github.com/weir/weir/allocation"

// UntilRoom returns how long until a key has room for a cost, by what the node last knew of it.
func (p *Plan) UntilRoom(key string, cost allocation.Tokens, now allocation.Micros) allocation.Micros {
	var t Turn
	b := p.Find(key)
	if b == nil || cost > p.maxCost || !p.space.table.Lock(b, now, &t) {
		return 0
	}
	defer t.Unlock()
	if !b.plan.sameLimits(p) {
		return 0
	}
	wait, _ := t.waitFor(cost)
	return wait
}

// Postpone makes a denial's times count its own cost, which has been charged all the same.
func (p *Plan) Postpone(key string, cost allocation.Tokens, now allocation.Micros, denial *Outcome) {
	var (
		t     Turn
		again Outcome
	)
	if p.Lock(key, now, &t) {
		if t.weigh(p, cost, &again); again.Verdict == Denied {
			t.refuse(cost, &again)
		}
		t.Unlock()
	}
	switch tier := &p.tiers[denial.Tier]; {
	case again.Verdict == Denied:
		denial.RetryAfter, denial.ResetAfter = again.RetryAfter, again.ResetAfter
	case tier.Kind != allocation.FixedWindow || len(p.tiers) > 1: // a lone window ends when it would have
		more := micros(float64(cost) * float64(tier.Period) / float64(tier.Count))
		denial.RetryAfter, denial.ResetAfter = denial.RetryAfter+more, denial.ResetAfter+more
	}
}

// UntilWindowEnds returns how long after an instant on the ledger's clock a fixed window
// forgets its debt. For other tiers that depends on the key's use, and it returns zero.
func (p *Plan) UntilWindowEnds(tier uint8, at allocation.Micros) allocation.Micros {
	if t := &p.tiers[tier]; t.Kind == allocation.FixedWindow {
		_, end := t.Window(at)
		return end - at
	}
	return 0
}

// Doubt returns how many denials by a tier a client within its limit can meet, for its
// costs: some at once, and more in each microsecond.
//
// In approximate mode, the noise of the lumps can close a key that an exact limiter never
// denies, and it then stays closed for a pause. In either mode, a sliding tier dates a request
// by its report, and so frees it up to an interval late, and a window can end with tokens leased
// to another node. If denials are charged, a client at
// its limit never pays off that noise, so only what it sends beyond its rate is sure.
func (p *Plan) Doubt(tier uint8, cost allocation.Tokens, chargesDenials bool) (requests, perMicro float64) {
	const slacks, mostLost = 3, 0.25
	t, lost := &p.tiers[tier], 0.0
	rate := float64(t.Count) / float64(t.Period) / float64(cost)
	if !t.IsBucket() && p.mode != soloMode {
		lost = min(2*float64(p.SyncInterval)/float64(t.Period), mostLost)
		requests = lost * float64(t.Count) / float64(cost)
	}
	if p.estimates() {
		terms := p.lumps.Load()
		requests += slacks*float64(terms.Slack[tier])/float64(cost) + rate*float64(terms.Pause(p.tiers, int(tier)))
		if terms.Size > 1 {
			lost += mostLost
		}
	}
	if chargesDenials && (p.estimates() || lost > 0) {
		lost = 1
	}
	return requests, lost * rate
}
