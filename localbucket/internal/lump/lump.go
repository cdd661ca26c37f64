// Package lump is the arithmetic of approximate mode: how much a node spends
// before it reports, and how far into debt a key may seem before it is closed.
//
// A node reports a whole lump of tokens whenever its count of a key passes a
// multiple of the lump. The count starts at a random offset, so the ledger's total
// is right on average at every moment, even for a key that each node sees once.
// Its error is noise, and the slack is there so that noise alone closes no key.
package lump

import (
	"math"
	"math/bits"
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

const (
	// A tier that refills within quickRefill may have tolerance × capacity as slack.
	// One that takes four times as long has half of that, and so on down to leastSlack
	// of it: an hour's limit must not be overspent by an hour.
	quickRefill = 2 * allocation.Second
	leastSlack  = 0.01
	// noiseMargin is the slack that a tier needs, in standard deviations of the noise.
	noiseMargin = 2.5
	// A lump of ampleSize already spares Redis nine operations in ten. Of the room for
	// a larger one, half goes to accuracy.
	ampleSize = 10
	// A lump of more than mostRequests would save Redis nothing that matters, and could fill
	// the whole of a smaller plan that its key moves to.
	// Under a bucket that refills more than that in briefRefill, it is gone too soon to do so.
	mostRequests = 48
	briefRefill  = 10 * allocation.Millisecond
	// A key's leeway is the slack that its tolerance allows. Under a small limit that is too few
	// requests to wait for, so there it is up to leewayRequests, but no more than a burst or
	// what refills in leewayRefill.
	leewayRequests = 24
	leewayRefill   = 4 * allocation.Second
	// A limit whose leeway would be under tinyLeeway requests, as for logins, gets none.
	tinyLeeway = 8

	// unreportedQuota is the part of a quota that all nodes together may have yet to report.
	unreportedQuota = 0.005
	// longestPause is how much longer than its debt a key may stay closed.
	longestPause = allocation.Second
	// affordablePause is the part of a sliding tier's period that is worth losing to a pause.
	affordablePause = 0.04
)

// Terms are the lump and the slack of one plan in a fleet of some size.
type Terms struct {
	Nodes int
	// Size is the lump, in tokens. At 1 every request is reported, and there is no slack.
	Size tokens
	// Cost is the largest that the terms are for.
	Cost tokens
	// Slack is the debt, in each tier, at which a key is closed.
	Slack [policy.MaxTiers]tokens
	// A node reports a quota when it has counted QuotaStep. The fleet may spend
	// QuotaSlack while reports are on their way.
	QuotaStep, QuotaSlack tokens

	// The bounds of Leeway, and its measure for each token of a request.
	leastLeeway, mostLeeway, leewayPerToken float64
	// harmless is a lump that every rate forgets within briefRefill.
	harmless tokens
}

// NewTerms picks a lump whose noise is at most half of the slack that the tolerance
// allows each rate. Quotas have neither.
func NewTerms(tiers []allocation.Tier, tolerance float64, nodes int) *Terms {
	spread, size, quota := math.Sqrt(float64(nodes)/6), float64(policy.MaxCount), float64(policy.MaxCount)
	harmless := float64(policy.MaxCount)
	for i := range tiers {
		if tiers[i].IsQuota() {
			quota = min(quota, float64(tiers[i].Capacity))
			continue
		}
		noise := allowedSlack(&tiers[i], tolerance) / 2 / caution(&tiers[i])
		size = min(size, noise, max(noise/spread, noise*noise/float64(tiers[i].Capacity)))
		harmless = min(harmless, refilledBriefly(&tiers[i]))
	}
	if size = min(size, (size+ampleSize)/2); !slices.ContainsFunc(tiers, func(t allocation.Tier) bool { return !t.IsQuota() }) {
		size = 1
	}
	t := &Terms{Nodes: nodes, Size: max(tokens(size), 1), harmless: tokens(harmless)}
	t.QuotaStep, t.QuotaSlack = max(tokens(unreportedQuota*quota)/tokens(nodes), 1), tokens(unreportedQuota*quota)
	if t.measureLeeway(tiers, tolerance); t.Size == 1 {
		return t
	}
	for i := range tiers {
		if !tiers[i].IsQuota() {
			// In a large fleet, no more nodes have a count than there were requests.
			noise := min(size*max(spread, 1), math.Sqrt(size*float64(tiers[i].Capacity)))
			t.Slack[i] = tokens(min(allowedSlack(&tiers[i], tolerance), noiseMargin*noise*caution(&tiers[i])))
		}
	}
	return t
}

func (t *Terms) measureLeeway(tiers []allocation.Tier, tolerance float64) {
	t.leastLeeway, t.mostLeeway, t.leewayPerToken = policy.MaxCount, policy.MaxCount, tolerance*leewayRequests
	for i := range tiers {
		tier := &tiers[i]
		if tier.IsQuota() {
			continue
		}
		// With no slack, a late report could close a key by filling the next window, or a small bucket.
		if t.Size == 1 && (!tier.IsBucket() || refillTime(tier) < float64(allocation.Second)) {
			t.leastLeeway, t.mostLeeway = 0, 0
		}
		most := allowedSlack(tier, tolerance)
		if t.leastLeeway = min(t.leastLeeway, most); !tier.Lasts() {
			most = tolerance * float64(tier.Capacity) * max(float64(leewayRefill)/refillTime(tier), 1)
		}
		t.mostLeeway = min(t.mostLeeway, most)
	}
}

// Leeway returns how much a key may spend of its rates, in requests of some cost, while
// reports and notices wait for batches that go anyway. It is paid back like any debt.
func (t *Terms) Leeway(cost tokens) allocation.Tokens {
	leeway := tokens(max(t.leastLeeway, min(t.mostLeeway, t.leewayPerToken*float64(cost))))
	if t.Size == 1 && leeway < tinyLeeway*cost {
		return 0
	}
	return leeway
}

// Unreported returns how much of its leeway a key may spend while a report waits. That is all of the
// slack that its tolerance allows, but only a third of a small limit's leeway, which is several bursts.
func (t *Terms) Unreported(cost tokens) float64 {
	leeway := float64(t.Leeway(cost))
	return max(leeway/3, min(leeway, t.leastLeeway))
}

// For returns terms whose lump is at most a few dozen requests of some cost, rounded up.
func (t Terms) For(cost tokens) *Terms {
	if t.Cost = 1 << bits.Len64(uint64(cost-1)); t.Cost < t.Size/mostRequests {
		t.Size = min(max(mostRequests*t.Cost, t.harmless), t.Size)
	} else {
		t.Cost = math.MaxInt64
	}
	return &t
}

// caution returns how much less noise a tier can bear. A steady client within its limit
// leaves a bucket nearly full, so its burst absorbs noise too. It keeps a short window
// nearly used up, and only the slack is left.
func caution(t *allocation.Tier) float64 {
	if t.Carries {
		return 1.5
	}
	return 1
}

func allowedSlack(t *allocation.Tier, tolerance float64) float64 {
	return tolerance * float64(t.Capacity) * max(min(math.Sqrt(float64(quickRefill)/refillTime(t)), 1), leastSlack)
}

func refilledBriefly(t *allocation.Tier) float64 {
	if !t.IsBucket() {
		return 0
	}
	return float64(t.Count) * float64(briefRefill) / float64(t.Period)
}

func refillTime(t *allocation.Tier) float64 {
	return float64(t.Capacity) * float64(t.Period) / float64(t.Count)
}

// Pause returns how long a key stays closed after the debt of tier i is back to the
// slack. It keeps notices few. A bucket loses nothing by it, because it refills meanwhile.
// A sliding tier loses whatever it frees and nobody spends, unless that pays off debt.
func (t *Terms) Pause(tiers []allocation.Tier, i int) allocation.Micros {
	part := 0.5 // of the time in which the tier refills
	switch tiers[i].Kind {
	case allocation.TokenBucket: // it opens with a token, and must not fill up before the next request comes
		part = min(part, float64(max(tiers[i].Capacity-3, 0))/float64(tiers[i].Capacity))
	case allocation.FixedWindow:
		return 0
	case allocation.SlidingWindow, allocation.SlidingLog:
		if t.Size == 1 { // a steady client within its limit fills it after each request
			return 0
		}
		part = max(part*float64(t.Slack[i])/float64(tiers[i].Capacity), affordablePause)
	}
	return micros(min(part*refillTime(&tiers[i]), float64(longestPause)))
}
