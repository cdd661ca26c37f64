package localbucket

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/lease"
)

// weighBounded admits only what a lease or the allowance covers. The view can deny,
// and so spare the ledger an ask that it would refuse.
func (t *Turn) weighBounded(cost tokens, out *Outcome) {
	switch a := t.a; {
	case a != nil && a.lease.Released(t.now) >= cost:
		out.Verdict, out.Source = Admitted, FromLease
	case t.allowanceLeft() >= cost:
		out.Verdict, out.Source = Admitted, FromAllowance
	case a == nil:
	case a.lease.Paced(t.now) && !a.retry.kept(cost, t.now):
		t.denyFromPace(cost, out)
	case a.lease.Left(t.now) >= cost:
		out.Verdict, out.Source = Admitted, FromLease
	case t.now < a.trustUntil:
		t.denyFromMemory(cost, out)
	}
}

// kept reports whether a request may be the client that was last denied, back
// at the time it was told. Pacing does not turn that one away again.
func (r retry) kept(cost tokens, now micros) bool { return cost <= r.cost && now >= r.at }

func (t *Turn) denyFromPace(cost tokens, out *Outcome) {
	l := &t.a.lease
	if l.Left(t.now) >= cost {
		_, tier := t.pool()
		t.deny(out, FromLease, l.ReleaseTime(cost)-t.now, tier)
		return
	}
	wait, tier := t.waitFor(cost)
	t.deny(out, FromLease, max(wait, l.PaceEnd()-t.now), tier)
}

// denyFromMemory denies a request that the ledger's last answer rules out, even by
// the time an ask would arrive. A large cost that only others' leases keep out asks
// all the same, so that the ledger makes room for the next.
func (t *Turn) denyFromMemory(cost tokens, out *Outcome) {
	if left, _ := t.view().Least(); cost <= left && cost > 1 && cost >= t.b.plan.maxCost/largeCost {
		return
	}
	if wait, tier := t.waitFor(cost); wait > t.fleet.RoundTrip {
		t.denyFromView(out, FromMemory, wait, tier)
	}
}

// largeCost is the ledger's measure of one: at least an eighth of the capacity.
const largeCost = 8

func (t *Turn) spendLease(cost tokens) {
	if low := t.a.lease.Spend(cost); low && !t.a.state.Underway() {
		t.a.hurry()
	}
}

// leaseRequest accounts for the lease and sizes the next.
func (t *Turn) leaseRequest(asks []allocation.Ask) allocation.LeaseRequest {
	a, plan, interval := t.a, t.b.plan, t.interval()
	r := allocation.LeaseRequest{Life: 3 * max(plan.SyncInterval, interval)}
	if plan.method == leasing && plan.queue < 0 && !t.fleet.Closing {
		r.Floor = a.demand.Floor(plan.rate*float64(interval), t.fleet.Nodes)
		if pool, _ := t.pool(); r.Floor == 0 || pool >= r.Floor {
			r.Want = a.demand.Want()
		}
	}
	if r.Want > 0 {
		r.Demand = a.demand.PerSecond(interval)
	}
	if !a.lease.Request(&r, asks, t.now) {
		return allocation.LeaseRequest{}
	}
	return r
}

func (t *Turn) takeLease(r *allocation.Result, sent micros) {
	a := t.a
	rhythm := lease.Rhythm{UsualCost: a.demand.MeanCost(), Tick: t.tick(r.Paced), RoundTrip: t.fleet.RoundTrip}
	a.nextSync = sent + rhythm.Tick
	if low := a.lease.Grant(r, rhythm, t.now); low {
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
func (t *Turn) tick(paced bool) micros {
	a, b, interval := t.a, t.b, t.interval()
	o := &a.overload
	ongoing := t.now-o.last <= overloadBreak*interval
	if !paced {
		if ongoing {
			if b.flags &^= bursty; o.last-o.first < ticksPerBurst*interval {
				b.flags |= bursty
			}
		}
		return interval
	}
	if o.last = t.now; !ongoing {
		o.first = t.now
	}
	tick := (t.now - o.first) / ticksPerOverload
	if b.flags&bursty != 0 {
		tick = (t.now - o.first) / ticksPerBurst
	}
	nodes := micros(t.fleet.Nodes)
	oneRequestEach := micros(min(float64(nodes)*float64(a.demand.MeanCost())/b.plan.rate, float64(interval)))
	return min(max(tick, interval/fastestTick, nodes*tickPerNode, 2*t.fleet.RoundTrip, oneRequestEach), interval)
}
