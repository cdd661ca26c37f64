package recipes

import (
	"context"
	"fmt"
	"net/http"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
)

// Notify returns an OnThreshold that writes to the customer. After a crash a threshold can
// come again, so send should drop a message whose id it has had.
func Notify(send func(id, customer, text string)) func(node.Threshold) {
	return func(t node.Threshold) {
		send(t.ID, t.Key, fmt.Sprintf("You have used %v of your %d requests until %s.", t.Level, t.Limit, t.PeriodEnd.Format("January 2")))
	}
}

// MeteredAPI serves an API under each customer's plan, and their usage page.
func MeteredAPI(n *node.Node, api http.Handler, customerOf func(*http.Request) Customer) (http.Handler, error) {
	rule, err := n.Rule("metered")
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/v1/", httplimit.Middleware(n, CustomerOptions(customerOf))(api))
	mux.Handle("GET /usage", UsagePage(rule, customerOf))
	return mux, nil
}

// Bill records each customer's last whole month. Billing days differ, so run it daily, and
// have record ignore a customer and period that it already has.
func Bill(ctx context.Context, metered *node.Rule, record func(node.UsageRow) error) error {
	for row, err := range metered.ListUsage(ctx, node.PreviousPeriod) {
		if err == nil {
			err = record(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
