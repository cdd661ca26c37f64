package recipes

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func TestPlansFromADatabaseAndTheirUsagePage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // it is midnight on 1 January
		database := map[string]Customer{"secret": {ID: "acme", PerSecond: 10, PerMonth: 3, BillingDay: 17}}
		customerOf := func(r *http.Request) Customer { return database[r.Header.Get("Authorization")] }
		n := start(t, policyOf("customers"))
		api := httplimit.Middleware(n, CustomerOptions(customerOf))(http.HandlerFunc(ok))
		page := UsagePage(must(n.Rule("customers")), customerOf)

		expect(t, api, "GET /v1/a", "stranger", 401)
		expect(t, page, "GET /usage", "stranger", 401)
		expect(t, api, "GET /v1/a", "secret", 200, 200, 200, 429)
		database["secret"] = Customer{ID: "acme", PerSecond: 10, PerMonth: 5, BillingDay: 17}
		time.Sleep(time.Second)
		expect(t, api, "GET /v1/a", "secret", 200, 200, 429)

		const want = `{"limit":"5/month","used":5,"reset_seconds":1382399}` // to the 17th
		if got := send(page, "GET /usage", "secret").Body.String(); !strings.Contains(got, want) {
			t.Errorf("the page is %s, without %s", got, want)
		}
	})
}

func TestUsersShareTheLimitOfTheirOrganisation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := httplimit.Options{VerifyJWT: func(token string) (map[string]any, error) {
			org, user, _ := strings.Cut(token, ".")
			return map[string]any{"org": org, "sub": user}, nil
		}}
		api := httplimit.Middleware(start(t, policyOf("organisation")), options)(http.HandlerFunc(ok))
		expect(t, api, "GET /", "Bearer acme.ann", append(times(60, 200), times(50, 429)...)...)
		expect(t, api, "GET /", "Bearer acme.bob", append(times(40, 200), 429)...)
		expect(t, api, "GET /", "Bearer other.ann", 200)
	})
}

func TestAShadowRuleOnlyReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		over := map[string]int{}
		n := must(node.New(node.Config{
			Policy: must(policy.Parse([]byte(policyOf("search-next")))),
			OnDecision: func(e node.Event) {
				if e.Decision.OverLimit {
					over[e.Decision.Rule]++
				}
			},
		}))
		defer n.Close()
		expect(t, httplimit.Middleware(n, httplimit.Options{})(http.HandlerFunc(ok)), "GET /search", "", times(50, 200)...)
		if over["search"] != 0 || over["search-next"] != 30 {
			t.Errorf("over the limit: %v", over)
		}
	})
}

func TestTheLimitRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := must(policy.Parse([]byte("rules: [{name: api, limits: 2/hour}]")))
		n := must(node.New(node.Config{Policy: p}))
		defer n.Close()
		handler := httplimit.Middleware(n, httplimit.Options{})(http.HandlerFunc(ok))

		expect(t, handler, "GET /", "", 200, 200, 429)
		time.Sleep(30 * time.Minute) // takes no real time
		expect(t, handler, "GET /", "", 200, 429)
	})
}

func TestLimitsInCodeAsWithRedisRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, rule := t.Context(), must(start(t, "rules: [{name: api, limits: 1/s}]").Rule("api"))
		for i := range 21 {
			limit := policy.Limit{Rate: policy.Rate{Count: 10, Per: time.Second}, Burst: 20}
			d := rule.WithLimits(limit).Allow(ctx, "project:123")
			if d.Allowed != (i < 20) || d.Remaining != int64(max(19-i, 0)) || !d.Allowed && d.RetryAfter != 100*time.Millisecond {
				t.Errorf("request %d: %+v", i+1, d)
			}
		}
	})
}
