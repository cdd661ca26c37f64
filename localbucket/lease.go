package localbucket

import (
	"math"

	"github.com/weir/weir/allocation"
)

// A lease is the right to spend up to a ceiling. Spending is one running total
// over all of a key's leases, so that reporting it twice charges nothing twice.
type lease struct {
	spent, ceiling tokens
	answered       tokens // the total that the ledger has acknowledged
	pinned         tokens // set aside for claims that hold
	low            tokens // the total at which to sync early
	until          micros
	escrow         tokens // what the ledger holds for it, as far as the node knows
	unsure         bool   // an unanswered sync may have granted more
	pace           pace
}

// maxTotal keeps a lease's running total exact in Lua's doubles.
const maxTotal = 1 << 52

// A pace releases a lease evenly, so that scarce tokens do not pass in clumps.
type pace struct {
	from, until micros // until is zero when the lease is not paced
	base        tokens // the total released at from
	perMicro    float64
}

// A promise is the last denial's word that a cost would fit at some instant.
type promise struct {
	at   micros
	cost tokens
}

// left returns what remains for requests without a hold.
func (l *lease) left(now micros) tokens {
	if now >= l.until {
		return 0
	}
	return max(l.ceiling-l.spent-l.pinned, 0)
}

func (l *lease) paced(now micros) bool { return now < l.pace.until }

// released returns how much of what is left may be spent now.
func (l *lease) released(now micros) tokens {
	left := l.left(now)
	if l.paced(now) {
		left = min(left, l.pace.base+tokens(float64(now-l.pace.from)*l.pace.perMicro)-l.spent)
	}
	return left
}

// releaseTime returns when a paced lease will have released cost.
func (l *lease) releaseTime(cost tokens) micros {
	return l.pace.from + micros(math.Ceil(float64(l.spent+cost-l.pace.base)/l.pace.perMicro)) + 1
}

// surrender gives up all that is not pinned.
func (l *lease) surrender() {
	l.ceiling, l.pace.until = min(l.ceiling, l.spent+l.pinned), 0
}

// open reports whether the ledger is waiting for an account of the lease.
func (l *lease) open() bool { return l.escrow > 0 || l.unsure }

func (t *Turn) spendLease(cost tokens) {
	l := &t.a.lease
	if l.spent += cost; l.spent >= l.low && !t.a.enqueued {
		t.a.urgent = true
	}
}

// leaseRequest accounts for the lease and sizes the next. Asks go without the
// old lease, so that they can draw on its tokens.
func (t *Turn) leaseRequest(asks []allocation.Ask) allocation.LeaseRequest {
	a, plan, interval := t.a, t.b.plan, t.interval()
	l := &a.lease
	want := a.demand.Want()
	floor := a.demand.Floor(plan.rate*float64(interval), t.fleet.Nodes)
	if pool, _ := t.pool(); plan.queue >= 0 || t.fleet.Closing || (floor > 0 && pool < floor) {
		want = 0
	}
	if l.spent >= maxTotal { // close the lease, and then count from zero
		if want = 0; !l.open() && l.pinned == 0 && l.answered == l.spent {
			*l = lease{}
		}
	}
	paced := l.pace.perMicro > 0
	if want == 0 || len(asks) > 0 {
		l.surrender()
	}
	if want == 0 && !l.open() && !anyHold(asks) {
		return allocation.LeaseRequest{}
	}
	request := allocation.LeaseRequest{
		Life:  max(3*plan.SyncInterval, 3*interval),
		Spent: l.spent, Unanswered: l.spent - l.answered, Want: want, Floor: floor, Paced: paced,
	}
	if want > 0 {
		request.Demand = a.demand.PerSecond(interval)
	}
	if t.now < l.until {
		request.Keep = max(l.ceiling-l.spent, 0)
		request.Pinned = min(l.pinned, request.Keep)
	}
	return request
}

func anyHold(asks []allocation.Ask) bool {
	for _, ask := range asks {
		if ask.Hold {
			return true
		}
	}
	return false
}

// takeLease installs a granted lease. Its life counts from when the sync was
// sent, so the node stops spending before the ledger's clock ends the lease.
func (t *Turn) takeLease(f *flight, r *allocation.Result) {
	l, interval, usual := &t.a.lease, t.interval(), t.a.demand.MeanCost()
	l.answered, l.ceiling, l.escrow, l.unsure = f.spent, f.spent+r.Lease, r.Escrow, false
	l.until = f.sent + r.Life - micros(float64(r.Life)*driftMargin) - min(r.Life-1, 1)
	l.low, l.pace = math.MaxInt64, pace{}
	switch size := r.Lease - l.pinned; {
	case r.Paced:
		slack := 2*t.fleet.RoundTrip + interval/8
		l.pace = pace{
			from: t.now, until: min(f.sent+interval+slack, l.until),
			base: f.spent + l.pinned + usual, perMicro: float64(max(size, 1)) / float64(interval),
		}
		t.a.restless = true
	case size > 0:
		l.low = l.ceiling - max(size/4, usual)
		t.a.urgent = t.a.urgent || (l.spent > f.spent && l.spent >= l.low)
	}
}
