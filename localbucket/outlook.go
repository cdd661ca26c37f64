package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/allowance"
	"github.com/weir/weir/policy"
)

// An Outlook is what one node of a fleet can decide without waiting for Redis, in bounded mode.
type Outlook struct {
	// Allowance is the most tokens that the node may spend of a key before it tells
	// the ledger, and Refill how many it gains in a second. A new node starts with none.
	Allowance, Refill float64
	// Leases says that a key which spends its whole rate, evenly over the nodes, gets leases.
	Leases bool
}

// Foresee returns the Outlook of requests of one cost, under limits that all have a rate above zero.
func Foresee(limits []policy.Limit, settings Settings, nodes int, cost allocation.Tokens) (Outlook, error) {
	p := Plan{queue: -1, interval: settings.SyncInterval, rate: math.Inf(1)}
	for _, l := range limits {
		tier, err := allocation.NewTier(l)
		if err != nil {
			return Outlook{}, err
		}
		p.add(tier)
	}
	fleet, n := allowance.ForFleet(p.tiers, float64(settings.Tolerance)), float64(nodes)

	steady := 1000 * allocation.Second // long enough for the estimate to forget its start
	demand := allocation.NewDemand(0)
	demand.Add(int64(p.rate*float64(steady)/n/float64(cost)), 0)
	demand.Update(steady, max(p.interval, allocation.Millisecond))

	return Outlook{fleet.Size / n, fleet.Rate * float64(allocation.Second) / n, demand.Busy() && p.queue < 0}, nil
}
