package inflight

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/deadline"
)

type micros = allocation.Micros

const (
	// leaseInterval is how often a node reports a lease, and renewInterval any other
	// slots. Two renewals in a row can be lost before SlotLife runs out.
	leaseInterval = 100 * allocation.Millisecond
	renewInterval = 1500 * allocation.Millisecond
	// grantLife is how long a grant admits requests, from when it was asked for. The
	// rest of SlotLife is left for the first renewal of the last of them.
	grantLife = 2 * allocation.Second
	// A node reports at once if more than one in hoardPart of its slots could be given back.
	hoardPart = 8
	// retryInterval is how often a key looks whether a ledger that was out of reach is
	// back, and rejoinTime the longest that any node takes to find that it is.
	retryInterval = 250 * allocation.Millisecond
	rejoinTime    = 1750 * allocation.Millisecond
	// linger is how long a key without slots is remembered, for its demand.
	linger = 2 * leaseInterval

	// A client that ends a request on one node and at once starts the next on another
	// can outrun the report of the first. So a refused request asks once more, up to
	// secondLook later, unless the key has been denied within leaseInterval.
	secondLook = 10 * allocation.Millisecond
)

type name struct{ rule, key string }

// A key is the slots of one rule and client key on a node.
type key struct {
	name name
	id   allocation.KeyID

	running int64
	waiting []*Claim // in order of arrival
	demand  demand
	// limit is that of the latest request. Plans can give one key several.
	limit              int64
	usedAt, floodUntil micros
	// After an outage the node keeps to its share until shareUntil. The ledger has forgotten
	// the other nodes, and would give their slots to the first that reaches it.
	share      int64
	shareUntil micros

	// grant is the last answer, lowered to what later reports have promised to keep.
	// It was given under grantLimit.
	grant      allocation.SlotGrant
	grantLimit int64
	grantUntil micros
	// held is what the ledger holds for the node, unless doubtful: a report has
	// failed, and may or may not have been applied.
	held     int64
	doubtful bool
	sentAt   micros
	sending  bool // it is queued or on its way; a key has one report at a time

	due deadline.Timer[micros, *key]
}

// covers reports whether the grant has a slot for a claim.
func (k *key) covers(c *Claim, now micros) bool {
	return !c.Look && now < k.grantUntil && k.running < min(k.grant.Allowed, c.Limit) && c.Limit >= k.grantLimit
}

// decide settles a claim without the ledger, and reports whether it could.
func (k *key) decide(c *Claim, now micros) bool {
	switch {
	case c.Look:
	case now < k.shareUntil && k.running >= k.share:
		k.deny(c, Local, now)
	case k.covers(c, now):
		k.admit(c, Local)
	case k.running >= c.Limit, k.grant.Scarce && c.Limit == k.grantLimit && now < k.grantUntil:
		k.deny(c, Local, now)
	}
	return c.outcome.Verdict != Waiting
}

func (k *key) admit(c *Claim, source Source) {
	k.running++
	k.demand.admit(k.running)
	c.outcome = Outcome{Taken, source, k.grant.Others + k.running}
}

func (k *key) deny(c *Claim, source Source, now micros) {
	k.demand.denied++
	k.floodUntil = now + leaseInterval
	c.outcome = Outcome{Full, source, max(k.grant.Others+k.running, c.Limit)}
}

// wake wakes the waiting claims to which settle gives an outcome.
func (k *key) wake(settle func(*Claim)) {
	k.waiting = slices.DeleteFunc(k.waiting, func(c *Claim) bool {
		if settle(c); c.outcome.Verdict == Waiting {
			return false
		}
		c.Wake()
		return true
	})
}

// report says what the node holds and wants, and gives up the rest of its grant.
func (k *key) report(mayLease bool, now micros) allocation.SlotReport {
	r := allocation.SlotReport{Key: k.id, Limit: k.limit, Keep: k.running}
	if len(k.waiting) > 0 {
		r.Limit = k.waiting[0].Limit
	}
	for _, c := range k.waiting {
		if c.asked = c.Limit == r.Limit; c.asked && !c.Look {
			r.Need = max(r.Need, k.running) + 1
		}
	}
	if mayLease {
		r.Demand = min(k.demand.estimate(k.running, now), r.Limit)
	}
	if k.grant.Leased && r.Demand > 0 && now < k.grantUntil {
		r.Keep = max(r.Keep, k.grant.Allowed)
	}
	k.grant.Allowed, k.sentAt = min(k.grant.Allowed, r.Keep), now
	return r
}

// complete takes in the answer to a report, and decides the claims that it asked for.
func (k *key) complete(r *allocation.SlotReport, g allocation.SlotGrant, now micros) {
	k.grant, k.grantLimit, k.grantUntil = g, r.Limit, k.sentAt+grantLife
	k.held, k.doubtful = max(r.Keep, g.Allowed), false
	flooded := now < k.floodUntil
	k.wake(func(c *Claim) {
		switch {
		case c.Look && c.asked:
			c.outcome = Outcome{Seen, Asked, g.Others + k.running}
		case k.decide(c, now):
			c.outcome.Source = Asked
		case !c.asked || now >= k.grantUntil:
		case c.askAt == 0 && !flooded:
			c.askAt = now + max(min(secondLook, (c.deadline-now)/2), 1)
		case k.sentAt >= c.askAt:
			k.deny(c, Asked, now)
		}
	})
	// Nothing is free, so a node that leases need not ask again before it renews.
	k.grant.Scarce = g.Scarce || (g.Leased && g.Allowed < r.Need)
}

// reportAt returns when the ledger should next hear of the key, or never.
func (k *key) reportAt(mayLease bool, now micros) micros {
	at := allocation.Never
	for _, c := range k.waiting {
		if at = min(at, c.askAt); at <= now {
			return now
		}
	}
	switch {
	case k.running == 0 && now >= k.sentAt+allocation.SlotLife: // the ledger has forgotten the node
		return at
	case k.doubtful || k.running > k.held:
		return now
	case k.grant.Leased && mayLease && !k.hoards():
		return min(at, k.sentAt+leaseInterval)
	case k.running < k.held:
		return now
	case k.running > 0:
		return min(at, k.sentAt+renewInterval)
	}
	return at
}

// hoards reports whether so much of what the ledger holds for the node is beyond its lease,
// and unused, that other nodes should not have to wait for the next renewal.
func (k *key) hoards() bool {
	return k.held-max(k.running, k.grant.Allowed) > max(k.held/hoardPart, 2)
}
