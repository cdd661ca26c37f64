package engine

import (
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

const (
	ms    = allocation.Millisecond
	quota = "limits: [{rate: 100000/month, algorithm: fixed-window}], tolerance: 0"
)

// elsewhere runs a sync of the key "k" as another node, and returns the use of its last tier.
func (r *rig) elsewhere(after micros, reset bool) tokens {
	sync := allocation.Sync{Key: allocation.NewKeyID("r", "k"), Reset: reset}
	for _, limit := range r.limiter.PlanFor("k").Limits {
		tier, _ := allocation.NewTier(limit)
		sync.Tiers = append(sync.Tiers, tier)
	}
	states := r.ledger.Apply(&allocation.Batch{Node: 2, Seq: 1, Syncs: []allocation.Sync{sync}}, epoch+r.now+after).Results[0].States
	return states[len(states)-1].Used
}

// charged returns the use of "k" once every lease has expired.
func (r *rig) charged() tokens { return r.elsewhere(5*second, false) }

func TestCancellingSurvivesASoftRuleWhoseKeyHasGoneQuiet(t *testing.T) {
	r := newRig(t, "limits: [{rate: 1/hour}], on_breach: shadow}, {name: s, limits: [{rate: 5/min}]", Config{})
	r.admitted("k", 2)
	r.sleep(995 * ms)
	r.silent = everything
	request := r.request("k", 1)
	request.Checks = append(request.Checks, Check{Limiter: r.Limiter("s"), Key: "k", Cost: 1})
	equal(t, "done at once", r.Advance(request, r.now), false)
	r.settle()
	r.sleep(10 * ms)
	r.Cancel(request, r.now)
	equal(t, "verdict", request.Checks[1].Verdict, localbucket.Cancelled)
}

func TestCloseReturnsALeaseThatWasStillOnItsWay(t *testing.T) {
	r := newRig(t, quota, Config{})
	r.silent = func(b *Batch) bool { return len(b.Syncs) > 0 }
	for range 50 {
		r.Advance(r.request("k", 1), r.now)
	}
	r.settle()
	r.Close(r.now)
	r.settle()
	equal(t, "drained too soon", r.Drained(), false)
	r.answer(r.held[0])
	r.silent, r.held = nil, nil
	r.settle()
	equal(t, "drained", r.Drained(), true)
	equal(t, "charged", r.charged(), 50)
}

func TestEvictionSparesALeaseThatIsNotAccountedFor(t *testing.T) {
	r := newRig(t, "limits: [{rate: 100000/s, algorithm: fixed-window}, {rate: 100000/month, algorithm: fixed-window}], tolerance: 0", Config{MaxKeys: 1})
	admitted := 0
	for r.sleep(50 * ms); r.now < 1100*ms; r.sleep(ms) {
		if r.now == second { // the lease has ended with its window
			r.allow("other")
		}
		admitted += r.admitted("k", 1)
	}
	r.sleep(5 * second)
	equal(t, "charged", r.charged(), tokens(admitted))
}

func TestARuleThatNeverWaitsHearsOfResetsAndRefunds(t *testing.T) {
	r := newRig(t, "limits: [{rate: 5/day, algorithm: fixed-window}], max_wait: 0", Config{})
	for range 20 {
		out := r.allow("k")
		equal(t, "verdict after refunds", out.Verdict, localbucket.Admitted)
		out.Settle("k", -1, r.now)
		r.settle()
		r.sleep(second)
	}
	equal(t, "admitted", r.admitted("k", 10), 5)
	r.sleep(second)
	r.elsewhere(0, true)
	admitted := 0
	for range 20 {
		r.sleep(100 * ms)
		admitted += r.admitted("k", 1)
	}
	equal(t, "admitted within 2 s of a reset", admitted, 5)
}

func TestAChargeWhoseAnswerIsLostCountsOnceAfterALongOutage(t *testing.T) {
	for _, correction := range []tokens{995, -1} {
		r := newRig(t, quota, Config{})
		r.admitted("k", 1)
		out := r.allow("k")
		r.sleep(300 * ms)
		r.silent = everything
		out.Settle("k", correction, r.now)
		r.settle()
		r.ledger.Apply(&r.held[0].Batch, epoch+r.now)
		r.sleep(600 * second)
		r.silent = nil
		r.sleep(3 * second)
		equal(t, "charged", r.charged(), 2+correction)
	}
}

func TestALeasesTotalStaysWithinLuasIntegers(t *testing.T) {
	r := newRig(t, "limits: [{rate: 1000000000000/s, burst: 1000000000000000}], tolerance: 0", Config{SyncInterval: 10 * second})
	var most, total tokens
	for ; total < 1<<53+1<<50; r.sleep(second) {
		const cost = 9e11
		request := r.request("k", cost)
		for !r.Advance(request, r.now) {
			r.settle()
		}
		if r.settle(); !request.Allowed {
			t.Fatalf("denied after %d tokens", total)
		}
		for _, b := range r.sent {
			for _, s := range b.Syncs {
				most = max(most, s.Lease.Spent)
			}
		}
		r.sent, total = nil, total+cost
	}
	equal(t, "the total came near the bound and kept under it", most >= 1<<52 && most < 1<<53, true)
}

func TestReadsUnderOtherPlansDoNotSplitTheAsksBetweenThem(t *testing.T) {
	r := newRig(t, quota+", plans: {a: 1/s, b: 2/s}", Config{})
	for _, plan := range []string{"a", "b", "a"} {
		r.Advance(r.request("k", 1), r.now)
		r.Advance(&Request{Checks: []Check{{Limiter: r.limiter.Plan(plan), Key: "k"}}, Purpose: Read, Wake: func() {}}, r.now)
	}
	r.silent = everything
	r.settle()
	equal(t, "asks in the first sync", len(r.held[0].Syncs[0].Asks), 3)
}

func TestALargePlansUnreportedSpendingDoesNotCloseASmallOne(t *testing.T) {
	const month = "{rate: 1000M/month, algorithm: fixed-window}"
	r := newRig(t, "mode: approximate, limits: [100000/s, "+month+"], plans: {small: [1/s, "+month+"]}", Config{})
	equal(t, "admitted", r.admitted("k", 100), 100)
	r.sleep(second)
	r.limiter = r.limiter.Plan("small")
	for range 5 {
		equal(t, "admitted under the small plan", r.admitted("k", 1), 1)
		r.sleep(2 * second)
	}
	equal(t, "charged", r.charged(), 105)
}
