package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/lease"
)

// A leasing is the lease of a bounded key that asks the ledger, and what sizes the next.
// A key that changes to approximate mode keeps it only until it is accounted for.
type leasing struct {
	lease.Lease
	demand   allocation.Demand
	others   tokens // what other nodes held, at the last answer
	overload overload
	// servedUntil is how far what the key has borrowed here would go at its own rate.
	servedUntil micros
}

// An overload is a stretch in which the key's leases were paced, but for short breaks.
type overload struct{ first, last micros }

// leasing returns nil if the key has none.
func (t *Turn) leasing() *leasing {
	if t.a == nil {
		return nil
	}
	return t.a.leasing
}

func (t *Turn) startLeasing() *leasing {
	a := t.activate()
	if a.leasing == nil {
		a.leasing = &leasing{demand: allocation.NewDemand(t.now), overload: overload{last: -never / 2}}
	}
	return a.leasing
}

// open reports whether the ledger is waiting for an account of the lease. l may be nil.
func (l *leasing) open() bool { return l != nil && l.Open() }

// pinned returns what is set aside for requests that are still undecided. l may be nil.
func (l *leasing) pinned() tokens {
	if l == nil {
		return 0
	}
	return l.Pinned()
}

// offer counts requests, admitted or not, as demand.
func (l *leasing) offer(t *Turn, requests int64, cost tokens) {
	// A paced lease was sized for less, and would deny the difference until its end.
	if l.demand.Add(requests, cost); l.Paced(t.now) && !t.a.state.Underway() && l.demand.Surging() {
		t.a.hurry()
	}
}

func (l *leasing) denyFromPace(t *Turn, cost tokens, out *Outcome) {
	if l.Left(t.now) >= cost {
		_, tier := t.pool()
		t.deny(out, FromLease, l.ReleaseTime(cost)-t.now, tier)
		return
	}
	wait, tier := t.waitFor(cost)
	t.deny(out, FromLease, max(wait, l.PaceEnd()-t.now), tier)
}

func (l *leasing) spend(t *Turn, cost tokens) {
	if low := l.Spend(cost); low && !t.a.state.Underway() {
		t.a.hurry()
	}
}

// request accounts for the lease and sizes the next.
func (l *leasing) request(t *Turn, asks []allocation.Ask) allocation.LeaseRequest {
	plan, interval := t.b.plan, t.interval()
	l.demand.Update(t.now, interval)
	r := allocation.LeaseRequest{Life: 3 * max(plan.SyncInterval, interval)}
	if plan.leases && !t.fleet.Closing {
		r.Floor = l.demand.Floor(plan.rate*float64(interval), t.fleet.Nodes)
		if pool, _ := t.pool(); r.Floor == 0 || pool >= r.Floor {
			r.Want = l.demand.Want()
		}
	}
	if r.Want > 0 {
		r.Demand = l.demand.PerSecond(interval)
	}
	if !l.Request(&r, asks, t.now) {
		return allocation.LeaseRequest{}
	}
	return r
}

func (l *leasing) take(t *Turn, r *allocation.Result, sent micros) {
	a := t.a
	rhythm := lease.Rhythm{UsualCost: l.demand.MeanCost(), Tick: l.tick(t, r.Paced), RoundTrip: t.fleet.RoundTrip}
	a.nextSync = sent + rhythm.Tick
	if low := l.Grant(r, rhythm, t.now); low {
		a.hurry()
	} else if r.Paced {
		a.syncBy(a.nextSync)
	}
}

// A paced key runs one tick behind the ledger, and what it has not released when an
// overload ends is lost. So the tick is a small part of the overload's age so far, and
// smaller still for a key whose last overload was short.
const (
	ticksPerOverload = 8
	ticksPerBurst    = 32
	// overloadBreak is the intervals without pacing that end an overload. Shorter breaks
	// come when the traffic moves to another node.
	overloadBreak = 3
	// The tick is at least 1/fastestTick of the interval, and tickPerNode for each
	// node, which bounds what one key costs Redis.
	fastestTick = 16
	tickPerNode = allocation.Millisecond / 2
)

// tick returns the time from this sync to the next.
func (l *leasing) tick(t *Turn, paced bool) micros {
	o, interval := &l.overload, t.interval()
	if t.b.plan.estimates() {
		return interval
	}
	b := t.b.bounded()
	ongoing := t.now-o.last <= overloadBreak*interval
	if !paced {
		if ongoing {
			b.bursty = o.last-o.first < ticksPerBurst*interval
		}
		return interval
	}
	if o.last = t.now; !ongoing {
		o.first = t.now
	}
	tick := (t.now - o.first) / ticksPerOverload
	if b.bursty {
		tick = (t.now - o.first) / ticksPerBurst
	}
	nodes := micros(t.fleet.Nodes)
	oneRequestEach := micros(min(float64(nodes)*float64(l.demand.MeanCost())/t.b.plan.rate, float64(interval)))
	return min(max(tick, interval/fastestTick, nodes*tickPerNode, 2*t.fleet.RoundTrip, oneRequestEach), interval)
}
