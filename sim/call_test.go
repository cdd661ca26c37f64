package sim

import (
	"testing"
	"time"

	"github.com/weir/weir/policy"
)

func TestCorrectionsAndChargesOfDenialsReachFleetAndReferenceAlike(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		charge     policy.Charging
		correction int64
		denied     int64
	}{
		// Twenty requests of 10 tokens come 2 s apart, and 5 tokens refill between two.
		"as estimated":   {denied: 7}, // the burst lasts for seven, then every other one fits
		"refunded":       {correction: -10},
		"cheaper":        {correction: -6},
		"far dearer":     {correction: 1000, denied: 19},
		"denials charge": {charge: policy.ChargeAlways, denied: 13},
	} {
		config := Config{
			Rule: policy.Rule{
				Limits: []policy.Limit{{Rate: policy.Rate{Count: 150, Per: time.Minute}, Burst: 42}},
				Charge: c.charge, Tolerance: new(policy.Tolerance(0)),
			},
			Match: func(checks []Check, _ int, r Request) []Check {
				return append(checks, Check{Key: r.Key, Cost: 10, Correction: c.correction})
			},
		}
		for i := range 20 {
			config.Traffic.Requests = append(config.Traffic.Requests, Request{At: 2 * time.Duration(i) * time.Second, Key: "k"})
		}
		got, err := Run(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		if got.ExactDenied != c.denied || got.Denied != c.denied || got.Excess != 0 {
			t.Errorf("%s: denied %d, exactly %d, with an excess of %d; want %d", name, got.Denied, got.ExactDenied, got.Excess, c.denied)
		}
	}
}
