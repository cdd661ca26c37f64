package engine

import (
	"testing"

	"github.com/weir/weir/localbucket"
)

// loseRedis has Redis fall silent, and waits until the node knows.
func (r *rig) loseRedis() {
	r.silent = everything
	r.sleep(2 * second)
}

// query reads or resets "k" under a plan, and waits for the outcome.
func (r *rig) query(plan string, purpose Purpose) {
	request := &Request{Checks: []Check{{Limiter: r.limiter.Plan(plan), Key: "k"}}, Purpose: purpose, Wake: func() {}}
	for !r.Advance(request, r.now) {
		r.settle()
		r.sleep(ms)
	}
}

func TestAReadUnderALargerPlanDoesNotRefillAShare(t *testing.T) {
	r := newRig(t, "limits: 10/hour, plans: {large: 100000/hour}, tolerance: 0", Config{})
	r.loseRedis()
	equal(t, "admitted", r.admitted("k", 10), 10)
	r.query("large", Read)
	r.sleep(10 * second)
	equal(t, "admitted after the read", r.admitted("k", 10) <= 1, true) // a share may overdraw by one
}

func TestAnOutageLeavesNoDebtThatHasBeenRefilled(t *testing.T) {
	settle := func(correction tokens) func(*rig, Result) {
		return func(r *rig, out Result) {
			if out.Verdict == localbucket.Admitted {
				out.Settle("k", correction, r.now)
			}
		}
	}
	switchPlans := func(r *rig, _ Result) {
		r.limiter = r.limiter.Plan(map[string]string{"": "pro"}[r.limiter.planName])
	}
	for name, c := range map[string]struct {
		rule  string
		after func(*rig, Result)
	}{
		"costs are raised":             {"limits: 10/s", settle(2)},
		"costs are raised, fails open": {"limits: 10/s, on_outage: open", settle(2)},
		"some costs are refunded": {"limits: 10/s", func(r *rig, out Result) {
			if r.now/second%2 == 0 && r.now%second < 100*ms {
				settle(-1)(r, out)
			}
		}},
		"two plans in turn":             {"limits: 10/s, plans: {pro: 11/s}", switchPlans},
		"two plans in turn, fails open": {"limits: 10/s, plans: {pro: 11/s}, on_outage: open", switchPlans},
		"a window that carries, fails open": {
			"limits: [{rate: 10/s, algorithm: fixed-window}], mode: approximate, on_outage: open", func(*rig, Result) {},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.rule, Config{})
			r.loseRedis()
			for range 60 * 40 {
				c.after(r, r.allow("k"))
				r.sleep(second / 40)
			}
			r.elsewhere(0, true) // or the ledger would take the view of a lone node for the truth
			r.silent = nil
			r.sleep(5 * second)
			equal(t, "admitted once Redis is back", r.admitted("k", 10), 10)
		})
	}
}

func TestAQuotaHearsOfWhatWasSettledInAnOutage(t *testing.T) {
	r := newRig(t, quota, Config{})
	before := r.allow("k")
	r.loseRedis()
	for range 10 {
		new(r.allow("k")).Settle("k", 4, r.now)
		new(r.allow("k")).Settle("k", -1, r.now)
	}
	before.Settle("k", -1, r.now)
	r.silent = nil
	r.sleep(5 * second)
	equal(t, "charged", r.charged(), 50)
}
