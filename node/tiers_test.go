package node_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// Time stands still in the bubble, so all but the first few requests pass through the gate.
func TestADecisionHasEveryTierAndAllocatesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := policy.Parse([]byte("rules: [{name: r, limits: [1000/s, 3600/h, 86400/day]}]"))
		if err != nil {
			t.Fatal(err)
		}
		n, err := node.New(node.Config{Policy: p})
		if err != nil {
			t.Fatal(err)
		}
		defer n.Close()
		rule, _ := n.Rule("r")
		var used int64
		allow := func() {
			d, tiers := rule.Allow(t.Context(), "k"), 0
			if d.Allowed {
				used++
			}
			for s := range d.Tiers() {
				refill := time.Duration(used) * (s.Tier.Rate.Per / time.Duration(s.Limit))
				if tiers++; !s.Known || s.Remaining != s.Limit-used || s.ResetAfter != refill {
					t.Fatalf("after %d requests: %+v", used, s)
				}
			}
			if tiers != 3 {
				t.Fatalf("got %d tiers, want 3", tiers)
			}
		}
		if allocations := testing.AllocsPerRun(1100, allow); allocations > 0 || used != 1000 {
			t.Errorf("%d admitted, with %v allocations each", used, allocations)
		}
	})
}
