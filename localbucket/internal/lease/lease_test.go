package lease

import (
	"testing"

	"github.com/weir/weir/allocation"
)

const (
	ms   = allocation.Millisecond
	life = 600 * ms
)

func rhythm() Rhythm { return Rhythm{UsualCost: 1, Tick: 100 * ms, RoundTrip: ms} }

func request(l *Lease, want tokens, now micros) allocation.LeaseRequest {
	r := allocation.LeaseRequest{Life: life, Want: want}
	l.Request(&r, nil, now)
	return r
}

func answer(size tokens) *allocation.Result {
	return &allocation.Result{Lease: size, Escrow: size, Life: life}
}

// granted returns a lease that was asked for and granted at the instant 0.
func granted(size tokens) *Lease {
	l := new(Lease)
	request(l, size, 0)
	l.Grant(answer(size), rhythm(), 0)
	return l
}

func wantLeft(t *testing.T, l *Lease, now micros, want tokens) {
	t.Helper()
	if got := l.Left(now); got != want {
		t.Errorf("%d tokens are left at %v, want %d", got, now.Duration(), want)
	}
}

// The ledger may have begun the lease just as it was asked, by a clock that runs fast.
func TestLeaseEndsBeforeTheLedgersHoweverLateTheAnswer(t *testing.T) {
	const asked, end = 50 * ms, 50*ms + life - life/1024
	for _, delay := range []micros{0, 300 * ms, 2 * life} {
		var l Lease
		request(&l, 100, asked)
		l.Grant(answer(100), rhythm(), asked+delay)
		wantLeft(t, &l, end-ms, 100)
		wantLeft(t, &l, end, 0)
		if l.Honours(1, end) {
			t.Errorf("an answer after %v: a pinned cost outlives the lease", delay.Duration())
		}
	}
}

func TestSpendingDuringARequestComesOutOfTheNextLease(t *testing.T) {
	l := granted(100)
	l.Spend(30)
	if r := request(l, 50, 10*ms); r.Spent != 30 || r.Keep != 70 || r.Age != 10*ms {
		t.Errorf("requested %+v", r)
	}
	l.Spend(45)
	if low := l.Grant(answer(50), rhythm(), 11*ms); !low {
		t.Error("a lease with a tenth left is not running low")
	}
	wantLeft(t, l, 11*ms, 5)
}

func TestSpendingIsRepeatedUntilItIsAnswered(t *testing.T) {
	l := granted(100)
	l.Spend(30)
	request(l, 100, ms)
	l.Lost()
	l.Spend(5)
	if r := request(l, 100, 2*ms); r.Spent != 35 || r.Unanswered != 35 {
		t.Errorf("after a lost answer, requested %+v", r)
	}
	l.Grant(answer(100), rhythm(), 3*ms)
	if r := request(l, 100, life+2*ms); r.Spent != 35 || r.Unanswered != 0 || r.Keep != 0 {
		t.Errorf("after the lease ended, requested %+v", r)
	}
}

func TestLedgerHearsOfALeaseOnlyIfItMayHoldOne(t *testing.T) {
	var l Lease
	tells := func(asks ...allocation.Ask) bool { return l.Request(&allocation.LeaseRequest{Life: life}, asks, 0) }
	if tells(allocation.Ask{Cost: 1}) || !tells(allocation.Ask{Cost: 1, Hold: true}) {
		t.Error("a hold needs a lease, and a plain ask does not")
	}
	if l.Lost(); !tells() {
		t.Error("a request that was lost may have been granted")
	}
	if l.Grant(answer(0), rhythm(), 0); tells() {
		t.Error("a closed lease is reported again")
	}
}

func TestAskGivesUpAllThatIsNotPinned(t *testing.T) {
	l := granted(100)
	l.Pin(10)
	wantLeft(t, l, 0, 90)
	r := allocation.LeaseRequest{Life: life, Want: 100}
	if l.Request(&r, []allocation.Ask{{Cost: 95}}, ms); r.Keep != 10 || r.Pinned != 10 {
		t.Errorf("requested %+v", r)
	}
	if wantLeft(t, l, ms, 0); !l.Honours(10, ms) || l.Honours(11, ms) {
		t.Error("the lease must honour what is pinned, and no more")
	}
}

func TestBudgetStopsJustBeforeTheLeaseRunsLow(t *testing.T) {
	l := granted(100)
	budget, _ := l.Budget(0)
	if budget != 74 || l.Spend(budget) || !l.Spend(1) {
		t.Errorf("the budget is %d; want 74, and the lease low at 75", budget)
	}
}

func TestPacedLeaseIsReleasedEvenlyOverATick(t *testing.T) {
	var l Lease
	request(&l, 100, 0)
	l.Grant(&allocation.Result{Lease: 100, Life: life, Paced: true}, rhythm(), 0)
	for cost := tokens(2); cost <= 100; cost++ {
		at := l.ReleaseTime(cost)
		if l.Released(at) != cost || l.Released(at-ms) != cost-1 || at/ms != micros(cost-1) {
			t.Fatalf("%d tokens are promised at %v, when %d are released", cost, at.Duration(), l.Released(at))
		}
	}
	if end := l.PaceEnd(); end <= rhythm().Tick || l.Paced(end) || l.Released(end-1) != 100 {
		t.Errorf("the pace ends at %v with %d released", end.Duration(), l.Released(end-1))
	}
}

func TestHugeTotalRestartsOnlyOnceTheLeaseIsClosed(t *testing.T) {
	l := granted(maxTotal + 10)
	l.Spend(maxTotal)
	if r := request(l, 100, ms); r.Want != 0 || r.Keep != 0 || r.Spent != maxTotal {
		t.Errorf("to close the lease, requested %+v", r)
	}
	l.Grant(answer(0), rhythm(), ms)
	request(l, 100, 2*ms)
	if r := request(l, 100, 3*ms); r.Want != 100 || r.Spent != 0 {
		t.Errorf("afterwards, requested %+v", r)
	}
}
