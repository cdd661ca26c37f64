package recipes

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// A Customer is a row of your database.
type Customer struct {
	ID                  string
	PerSecond, PerMonth int64
	BillingDay          int
}

// Limits returns what the customer has paid for.
func (c Customer) Limits() []policy.Limit {
	return []policy.Limit{
		{Rate: policy.Rate{Count: c.PerSecond, Per: time.Second}},
		{Rate: policy.Rate{Count: c.PerMonth, Per: policy.Month}, Algorithm: policy.FixedWindow, StartsOn: c.BillingDay},
	}
}

// CustomerOptions supplies func:customer. For a stranger, customerOf returns no ID.
func CustomerOptions(customerOf func(*http.Request) Customer) httplimit.Options {
	return httplimit.Options{
		KeyFuncs: map[string]func(*http.Request) string{
			"customer": func(r *http.Request) string { return customerOf(r).ID },
		},
		LimitFuncs: map[string]func(*http.Request) []policy.Limit{
			"customer": func(r *http.Request) []policy.Limit { return customerOf(r).Limits() },
		},
	}
}

// UsagePage tells customers where they stand in each of their limits.
func UsagePage(api *node.Rule, customerOf func(*http.Request) Customer) http.HandlerFunc {
	type row struct {
		Limit        string `json:"limit"`
		Used         int64  `json:"used"`
		ResetSeconds int64  `json:"reset_seconds"`
	}
	return func(w http.ResponseWriter, r *http.Request) {
		c := customerOf(r)
		if c.ID == "" {
			http.Error(w, "Sign in to see your usage.", http.StatusUnauthorized)
			return
		}
		tiers, err := api.WithLimits(c.Limits()...).Usage(r.Context(), c.ID)
		if err != nil {
			http.Error(w, "Usage is not available now.", http.StatusServiceUnavailable)
			return
		}
		var rows []row
		for _, t := range tiers {
			rows = append(rows, row{t.Tier.Rate.String(), t.Used, int64(t.ResetAfter.Seconds())})
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(rows)
	}
}
