package localbucket

import (
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/allowance"
	"github.com/weir/weir/localbucket/internal/lump"
	"github.com/weir/weir/policy"
)

const (
	// A sliding window or log loses whatever is unspent or unreported at each
	// moment, so it syncs this many times in a period.
	slidingSyncs = 40
)

// Settings are what the plans of one rule have in common.
type Settings struct {
	Tolerance    policy.Tolerance
	SyncInterval allocation.Micros
	MaxWait      allocation.Micros
	OnOutage     policy.OutageAction
	Mode         policy.Mode
	// Shared, if not nil, is the limit of all the rule's keys together. Their own
	// buckets know nothing of it.
	Shared *Plan
	// Metering is nil for records that are not those of a rule's keys.
	Metering *Metering
}

// A Plan is a set of limits ready to decide by. It is immutable.
type Plan struct {
	Settings
	// Limits has one element for each tier, or just the limit that blocks.
	Limits []policy.Limit
	// InFlight is the limit on requests in flight, if there is one. It is no tier,
	// and buckets know nothing of it.
	InFlight *policy.Limit

	space    *Space
	tiers    []allocation.Tier
	mode     mode
	blocked  bool
	windowed bool
	// lasting says that some tier Lasts, and quota that such a tier is a window, which is
	// worth guarding against a loss of Redis's data while its key is idle.
	lasting, quota bool
	leases         bool
	hasQuota       bool // some tier IsQuota
	// An approximate plan samples its rates and counts its quotas. It may have either, or both.
	samples, counts bool
	longestWait     micros // of a lump's report for a batch
	maxQuota        tokens // the largest capacity of a quota
	tightest        uint8  // the tier with the least capacity
	maxCost         tokens // that capacity
	queue           int    // the leaky bucket's index, or -1
	interval        micros
	rate            float64 // tokens a microsecond that every tier sustains

	allowance   allowance.Terms             // the whole fleet's
	lumps       *atomic.Pointer[lump.Terms] // for the fleet's size when they were last used
	fingerprint uint32                      // by which notices name the limits
}

// NewPlan prepares limits that policy.ValidateLimits accepts, for the keys of s.
func (s *Space) NewPlan(limits []policy.Limit, settings Settings) (*Plan, error) {
	if err := settings.Mode.Check(limits); err != nil {
		return nil, err
	}
	p := &Plan{Settings: settings, space: s, queue: -1, interval: settings.SyncInterval, rate: math.Inf(1)}
	for _, l := range limits {
		switch {
		case l.Unlimited:
		case l.InFlight > 0:
			p.InFlight = &policy.Limit{InFlight: l.InFlight}
		case l.Rate.Count == 0:
			return &Plan{Settings: settings, space: s, Limits: []policy.Limit{l}, blocked: true}, nil
		default:
			tier, err := allocation.NewTier(l)
			if err != nil {
				return nil, err
			}
			p.Limits = append(p.Limits, l)
			p.add(tier)
		}
	}
	switch {
	case !p.Counts():
	case s.table.alone:
		p.mode = soloMode
	case settings.Mode == policy.Approximate:
		p.prepareEstimates()
	default:
		p.allowance, p.leases = allowance.ForFleet(p.tiers, float64(p.Tolerance)), p.queue < 0
	}
	hash := fnv.New32a()
	for i := range p.tiers {
		t := &p.tiers[i]
		_, _ = fmt.Fprintln(hash, int64(t.ID()), int64(t.Count), int64(t.Capacity), p.Limits[i].Zone, t.StartsOn)
	}
	p.fingerprint = hash.Sum32()
	return p, nil
}

func (p *Plan) add(t allocation.Tier) {
	if len(p.tiers) == 0 || t.Capacity < p.maxCost {
		p.tightest, p.maxCost = uint8(len(p.tiers)), t.Capacity
	}
	rate := float64(t.Count) / float64(t.Period)
	interval := float64(t.Capacity) / (4 * rate)
	switch t.Kind {
	case allocation.LeakyBucket:
		p.queue = len(p.tiers)
	case allocation.SlidingWindow, allocation.SlidingLog:
		interval = float64(t.Period) / slidingSyncs
	}
	if p.lasting = p.lasting || t.Lasts(); !t.IsBucket() {
		p.windowed, p.quota = true, p.quota || t.Lasts()
	}
	p.tiers, p.hasQuota = append(p.tiers, t), p.hasQuota || t.IsQuota()
	p.rate = min(p.rate, rate)
	p.interval = micros(min(float64(p.interval), interval))
}

// prepareEstimates has short windows carry their debt, or a client could get ahead in each.
//
// At the default interval, a report may wait as long as an idle node's poll takes to come, so quiet
// keys cause no calls of their own. Not so under a short window, which dates a report by its arrival.
func (p *Plan) prepareEstimates() {
	p.mode, p.lumps, p.longestWait = approximateMode, new(atomic.Pointer[lump.Terms]), 3*p.SyncInterval
	for i := range p.tiers {
		t := &p.tiers[i]
		if t.Carries = !t.IsBucket() && !t.Lasts(); t.IsQuota() {
			p.counts, p.maxQuota = true, max(p.maxQuota, t.Capacity)
		} else {
			p.samples = true
		}
		if t.Carries {
			p.longestWait = p.SyncInterval
		}
	}
	p.resizeLumps(p.space.table.fleet.Load().Nodes, 1)
}

// Screen decides a request that needs no bucket, and reports whether it did.
func (p *Plan) Screen(cost allocation.Tokens, out *Outcome) bool {
	switch {
	case cost > 0 && cost <= p.maxCost:
		return false
	case cost < 0:
		*out = Outcome{Verdict: NegativeCost}
	case cost == 0 || len(p.Limits) == 0:
		*out = Outcome{Verdict: Free, Tier: p.tightest, Remaining: p.maxCost}
	case p.blocked:
		*out = Outcome{Verdict: Blocked}
	default:
		*out = Outcome{Verdict: TooLarge, Tier: p.tightest}
	}
	return true
}

// Capacity returns the most that a tier can have available, or zero if the
// plan blocks or exempts.
func (p *Plan) Capacity(tier uint8) allocation.Tokens {
	if int(tier) >= len(p.tiers) {
		return 0
	}
	return p.tiers[tier].Capacity
}

// Counts reports whether the plan has any use for a bucket.
func (p *Plan) Counts() bool { return len(p.tiers) > 0 }

// IsLoneRate reports whether the plan has one tier and no quota, so that an Outcome says all.
func (p *Plan) IsLoneRate() bool { return len(p.tiers) == 1 && !p.hasQuota && p.Shared == nil }

// Queues reports whether the plan gives its requests a Delay.
func (p *Plan) Queues() bool { return p.Counts() && p.queue >= 0 }

// TakesStandIn reports whether a peer's ledger may decide the plan's requests while Redis is down.
func (p *Plan) TakesStandIn() bool { return p.OnOutage == policy.Local || p.OnOutage == policy.Share }

// Rule returns the name of the plan's rule.
func (p *Plan) Rule() string { return p.space.name }

// sameLimits reports whether a lease and an allowance under p are good under q.
func (p *Plan) sameLimits(q *Plan) bool {
	return p == q || (p.mode == q.mode && p.Tolerance == q.Tolerance && slices.Equal(p.Limits, q.Limits))
}

// tierLike returns the index of the tier with t's identity, or -1.
func (p *Plan) tierLike(t *allocation.Tier) int {
	return slices.IndexFunc(p.tiers, func(own allocation.Tier) bool { return own.ID() == t.ID() })
}

// hasTiersOf reports whether a view under p keeps all that one under q knows.
func (p *Plan) hasTiersOf(q *Plan) bool {
	return !slices.ContainsFunc(q.tiers, func(t allocation.Tier) bool { return p.tierLike(&t) < 0 })
}
