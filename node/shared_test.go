package node_test

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/weir/weir/node"
)

const provider = "shared_limit: 100/day, limits: 10/day, tolerance: 0, plans: {big: 80/day, free: unlimited, banned: 0}"

func TestSharedLimit(t *testing.T) {
	virtual(t, "a key borrows down to half, and guarantees take the rest", func(t *testing.T) {
		n, r := lone(t, provider)
		equal(t, "within the guarantee", admitted(t, r, "batch", 9), 9)
		equal(t, "the last of it is borrowed", r.Allow(t.Context(), "batch").Borrowed, false)
		d := r.Allow(t.Context(), "batch")
		equal(t, "the next is borrowed", d.Allowed && d.Borrowed && !d.OverLimit, true)
		equal(t, "its limit", d.Limit, 100)
		equal(t, "borrowed after that", admitted(t, r, "batch", 100), 39)
		equal(t, "a newcomer", admitted(t, r, "small", 100), 10)

		equal(t, "a guarantee larger than what is left", admitted(t, r.Plan("big"), "big", 100), 40)
		d = r.Plan("big").Allow(t.Context(), "big")
		equal(t, "reason", d.Reason, node.ReasonOverLimit)
		equal(t, "the tier that binds", d.Tier.Rate.Count, 100)
		equal(t, "its guarantee left", remaining(t, r.Plan("big"), "big"), 40)
		equal(t, "metric", testutil.CollectAndCompare(n.Collector(), strings.NewReader(`
# HELP weir_borrowed_total Requests that were admitted beyond their key's guarantee, under a shared limit.
# TYPE weir_borrowed_total counter
weir_borrowed_total{fleet="weir",rule="r"} 40
`), "weir_borrowed_total"), nil)
	})
	virtual(t, "an unlimited key keeps to it, and a blocked one borrows nothing", func(t *testing.T) {
		_, r := lone(t, provider)
		equal(t, "blocked", r.Plan("banned").Allow(t.Context(), "k").Reason, node.ReasonBlocked)
		equal(t, "unlimited borrows", r.Plan("free").Allow(t.Context(), "k").Borrowed, false)
		equal(t, "unlimited", admitted(t, r.Plan("free"), "k", 200), 99)
	})
	virtual(t, "an override at run time changes the guarantee, or blocks", func(t *testing.T) {
		_, r := lone(t, provider)
		equal(t, "before", admitted(t, r, "k", 200), 50)
		setOverride(t, r, "j", node.Override{Plan: "big"})
		equal(t, "under a plan", admitted(t, r, "j", 30), 30)
		setOverride(t, r, "i", node.Override{Limits: perYear(500)})
		equal(t, "under its own, still within the shared limit", admitted(t, r, "i", 200), 20)
		time.Sleep(24 * time.Hour)
		setOverride(t, r, "k", node.Override{Block: true})
		equal(t, "blocked", admitted(t, r, "k", 9), 0)
	})
	virtual(t, "a cost above the guarantee borrows, and one above the limit never fits", func(t *testing.T) {
		_, r := lone(t, provider)
		equal(t, "101", r.AllowN(t.Context(), "k", 101).Reason, node.ReasonCostTooLarge)
		equal(t, "70 of a full bucket", r.AllowN(t.Context(), "k", 70).Borrowed, true)
		d := r.AllowN(t.Context(), "k", 20)
		equal(t, "20 more", d.Reason, node.ReasonOverLimit)
		time.Sleep(d.RetryAfter)
		equal(t, "after RetryAfter", r.AllowN(t.Context(), "k", 20).Borrowed, true)
	})
	virtual(t, "Settle corrects what was charged", func(t *testing.T) {
		_, r := lone(t, provider)
		r.Reserve(t.Context(), "k", 8).Settle(5)
		r.Reserve(t.Context(), "k", 30).Settle(2)
		r.Reserve(t.Context(), "k", 6).Settle(13)
		equal(t, "guarantee left", remaining(t, r, "k"), 5)
		equal(t, "shared left", admitted(t, r.Plan("free"), "other", 200), 80)
	})
	virtual(t, "Peek sees what can be borrowed, and spends nothing", func(t *testing.T) {
		_, r := lone(t, provider)
		admitted(t, r, "k", 49)
		for range 3 {
			equal(t, "with one to borrow", r.Peek(t.Context(), "k").Allowed, true)
		}
		equal(t, "admitted", admitted(t, r, "k", 9), 1)
		equal(t, "with none", r.Peek(t.Context(), "k").Allowed, false)
	})
	virtual(t, "a request that another rule or a slot denies spends none of it", func(t *testing.T) {
		n := start(t, node.Config{Policy: parse(t, "rules: [{name: r, "+provider+"}, {name: cap, limits: {in_flight: 3}}]")})
		r, slots := ruleOf(t, n, "r"), ruleOf(t, n, "cap")
		for range 10 {
			n.AcquireAll(t.Context(), r.Check("a", 5), r.Check("b", 1), slots.Check("k", 1))
		}
		equal(t, "shared left", admitted(t, r.Plan("free"), "other", 200), 82)
	})
	virtual(t, "under degrade, what cannot be borrowed goes ahead uncharged", func(t *testing.T) {
		_, r := lone(t, provider+", on_breach: degrade")
		equal(t, "admitted", admitted(t, r, "batch", 200), 200)
		equal(t, "over the limit", r.Allow(t.Context(), "batch").OverLimit, true)
		equal(t, "a guaranteed cost over the limit", r.Plan("big").AllowN(t.Context(), "big", 51).OverLimit, true)
		equal(t, "its guarantee left", remaining(t, r.Plan("big"), "big"), 80)
		equal(t, "one that fits", r.Plan("big").AllowN(t.Context(), "big", 50).OverLimit, false)
	})
	virtual(t, "a borrower that waits gets the shared rate", func(t *testing.T) {
		_, r := lone(t, "shared_limit: 100/s, limits: 1/s, tolerance: 0")
		began := time.Now()
		for range 550 {
			equal(t, "allowed", r.Wait(t.Context(), "k").Allowed, true)
		}
		equal(t, "time", time.Since(began).Round(100*time.Millisecond), 5*time.Second)
	})
}
