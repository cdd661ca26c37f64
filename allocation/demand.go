package allocation

import "math"

// A node leases a key once it sees startLeasing requests an interval, and until
// it sees under stopLeasing. Below that a sync each interval costs more than
// asking for each request.
const (
	startLeasing = 2.5
	stopLeasing  = 1.25
)

// Demand estimates what one node is offered of one key, denials included.
type Demand struct {
	requests, tokens       float64 // in an interval, smoothed
	newRequests, newTokens float64 // since the last update
	surge                  float64 // tokens that the latest rate would need
	updated                Micros
	leasing                bool
}

// NewDemand returns an estimate that starts at now.
func NewDemand(now Micros) Demand { return Demand{updated: now} }

// Add counts offered requests and their total cost.
func (d *Demand) Add(requests int64, tokens Tokens) {
	d.newRequests += float64(requests)
	d.newTokens += float64(tokens)
}

// Update folds in what was added. Each interval halves the weight of the past.
func (d *Demand) Update(now, interval Micros) {
	elapsed := float64(max(now-d.updated, 1)) / float64(interval)
	past := math.Exp2(-elapsed)
	weight := (1 - past) / elapsed
	d.requests = float64(d.requests*past) + float64(d.newRequests*weight)
	d.tokens = float64(d.tokens*past) + float64(d.newTokens*weight)
	// When traffic jumps, the smoothed figure lags by intervals. The latest
	// rate leads instead, but a lease at most quadruples on its word.
	d.surge = d.newTokens * min(1/elapsed, 4)
	// Silence from a busy node means that its traffic has moved.
	if d.newRequests == 0 && d.requests*elapsed >= startLeasing {
		d.requests, d.tokens = d.requests/8, d.tokens/8
	}
	d.newRequests, d.newTokens, d.updated = 0, 0, now
	d.leasing = d.requests >= startLeasing || (d.leasing && d.requests >= stopLeasing)
}

// Busy reports whether the key is worth a lease.
func (d *Demand) Busy() bool { return d.leasing }

// Rising reports whether enough has been added to make the key worth a lease.
func (d *Demand) Rising() bool { return d.newRequests*math.Ln2 >= startLeasing }

// Surging reports whether more has been added than chance explains in one interval.
func (d *Demand) Surging() bool { return d.newRequests > 2*d.requests+4 }

// Pending reports whether anything was added since the last update.
func (d *Demand) Pending() bool { return d.newRequests > 0 }

// PerSecond returns the tokens offered in a second, rounded up.
func (d *Demand) PerSecond(interval Micros) Tokens {
	return whole(max(d.tokens, d.surge) * float64(Second) / float64(interval))
}

// MeanCost returns the cost of a usual request, at least 1.
func (d *Demand) MeanCost() Tokens {
	if d.requests < 1e-9 {
		return 1
	}
	return max(whole(math.Round(d.tokens/d.requests)), 1)
}

// Want returns the lease that should outlast the next interval: half as much
// again as the demand, and two standard deviations of Poisson arrivals.
func (d *Demand) Want() Tokens {
	if !d.leasing {
		return 0
	}
	tokens := max(d.tokens, d.surge)
	return whole(float64(1.5*tokens) + float64(2*math.Sqrt(tokens*float64(d.MeanCost()))))
}

// Floor returns the pool below which a limit is too small to lease, and so is
// kept exactly: 16 requests a node, unless an interval refills one for each.
func (d *Demand) Floor(refill float64, nodes int) Tokens {
	round := float64(d.MeanCost()) * float64(nodes)
	if refill >= round {
		return 0
	}
	return whole(16 * round)
}

// whole rounds up, within the range of a limit.
func whole(tokens float64) Tokens { return Tokens(math.Ceil(min(tokens, saturation/4))) }
