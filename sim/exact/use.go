package exact

import "github.com/weir/weir/policy"

// A Use is what one key has spent under one rule, at one scale. The zero Use has
// spent nothing.
type Use struct {
	limits  *Limits // under which it was last looked at
	meters  []meter // one for each of their gauges
	running *running
	record  *record // nil until the key is denied under a rule that bans
}

// adopt moves a key to other limits, as the policy's manual describes: a tier of
// the same algorithm and period keeps its use, and a new one inherits.
func (u *Use) adopt(limits *Limits, now int64) {
	if u.limits == limits {
		return
	}
	meters := make([]meter, len(limits.gauges))
	for i := range meters {
		meters[i] = u.meterFor(&limits.gauges[i], now)
	}
	u.limits, u.meters = limits, meters
}

func (u *Use) meterFor(g *gauge, now int64) meter {
	isBucket := g.limit.Algorithm == policy.TokenBucket || g.limit.Algorithm == policy.LeakyBucket
	inherited := 0.0
	for i, m := range u.meters {
		old := &u.limits.gauges[i]
		used := m.used(old, now) // what has passed refilled at the old rate
		if g.countsLike(old) {
			return m
		}
		if isBucket || old.period <= g.period {
			inherited = max(inherited, old.tokens(used))
		}
	}
	m := newMeter(g.limit.Algorithm)
	if tokens := int64(min(inherited, g.tokens(g.capacity))); tokens > 0 {
		m.used(g, now)
		m.add(g, tokens, now)
	}
	return m
}

func (u *Use) fits(limits *Limits, cost, now int64) bool {
	if cost == 0 || len(limits.gauges) == 0 {
		return true
	}
	u.adopt(limits, now)
	fits := cost <= policy.MaxCount // a larger one could overflow
	for i, m := range u.meters {
		g := &limits.gauges[i]
		fits = fits && m.used(g, now).plus(g.token.times(cost)).over(g.capacity) == wide{}
	}
	return fits
}

// add charges a cost, as debt if it does not fit.
func (u *Use) add(limits *Limits, cost, now int64) {
	if cost == 0 || len(limits.gauges) == 0 {
		return
	}
	u.adopt(limits, now)
	for i, m := range u.meters {
		m.used(&limits.gauges[i], now)
		m.add(&limits.gauges[i], min(cost, policy.MaxCount), now)
	}
}

// Force charges a cost whether or not it fits. It returns the tokens by which the
// tightest tier is then overdrawn, and how full the fullest is: 1 is at its capacity.
func (u *Use) Force(limits *Limits, cost, now int64) (overdraft, fullness float64) {
	if len(limits.gauges) == 0 {
		return 0, 0
	}
	u.adopt(limits, now)
	for i, m := range u.meters {
		g := &limits.gauges[i]
		used := m.used(g, now).plus(g.token.times(cost))
		m.add(g, cost, now)
		overdraft = max(overdraft, g.tokens(used.over(g.capacity)))
		fullness = max(fullness, used.float()/max(g.capacity.float(), g.token.float()))
	}
	return overdraft, fullness
}

// Idle reports whether the zero Use would decide the same from now on.
func (u *Use) Idle(now int64) bool {
	for i, m := range u.meters {
		if m.used(&u.limits.gauges[i], now) != (wide{}) {
			return false
		}
	}
	return u.inFlight(now) == 0 && u.record.idle(now)
}
