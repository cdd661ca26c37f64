package recipes

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func TestAMeteredAPIFromRequestToBill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which begins on January 1
		database := map[string]Customer{
			"a": {ID: "acme", PerSecond: 5, PerMonth: 10, BillingDay: 17},
			"b": {ID: "initech", PerSecond: 5, PerMonth: 1000},
		}
		mail := make(chan string, 10)
		n := must(node.New(node.Config{
			Policy:      must(policy.Parse([]byte(policyOf("metered")))),
			OnThreshold: Notify(func(_, customer, text string) { mail <- customer + ": " + text }),
		}))
		defer n.Close()
		site := must(MeteredAPI(n, http.HandlerFunc(ok), func(r *http.Request) Customer { return database[r.Header.Get("Authorization")] }))
		mailed := func(want string) {
			t.Helper()
			if time.Sleep(15 * time.Second); len(mail) != 1 {
				t.Fatalf("%d messages, want %q", len(mail), want)
			}
			if got := <-mail; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}

		expect(t, site, "GET /v1/a", "b", 200, 200)
		expect(t, site, "GET /v1/a", "a", append(times(5, 200), 429)...)
		time.Sleep(time.Second)
		expect(t, site, "GET /v1/a", "a", times(3, 200)...)
		mailed("acme: You have used 80% of your 10 requests until January 17.")
		if page := send(site, "GET /usage", "a").Body.String(); !strings.Contains(page, `"limit":"10/month","used":8`) {
			t.Errorf("the page is %s", page)
		}
		expect(t, site, "GET /v1/a", "a", 200, 200, 429)
		mailed("acme: You have used 100% of your 10 requests until January 17.")

		time.Sleep(32 * policy.Day)
		expect(t, site, "GET /v1/a", "a", 200)
		var bills []string
		err := Bill(t.Context(), must(n.Rule("metered")), func(row node.UsageRow) error {
			bills = append(bills, fmt.Sprint(row.Key, " ", row.Used, row.PeriodEnd.Format(" Jan 2")))
			return nil
		})
		if slices.Sort(bills); err != nil || !slices.Equal(bills, []string{"acme 10 Jan 17", "initech 2 Feb 1"}) {
			t.Errorf("the bills are %q, with the error %v", bills, err)
		}
	})
}
