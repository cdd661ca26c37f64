package admin_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func TestExplainIsRightOrSaysWhatItCannotKnow(t *testing.T) {
	n := newNode(t, `rules:
- {name: api, key: "header:K", limits: 1000/year, limits_from: "header:L", tolerance: 0, plans: {pro: 5/year, none: 0}, overrides: {ada: pro, eve: none}}
- {name: code, match: {path: /code}, limits: [9/year, 4/month], cost: 3, tolerance: 0}`)
	h, front := admin.Handler(n, admin.Config{TrustLoopback: true}), httplimit.Middleware(n, httplimit.Options{})(http.NotFoundHandler())
	for range 3 {
		ask(front, "GET /", "", "K: bob", "L: 2/year")
	}
	code, err := n.Rule("code")
	check(t, err)
	code.AllowN(t.Context(), "k", 3)
	says := func(route, form string, parts ...string) {
		t.Helper()
		w := ask(h, "POST "+route, form)
		for _, part := range parts {
			expect(t, w, 200, part)
		}
	}
	says("/explain", "rule=api&key=bob", `"source":"request"`, `"limits":["2/year"]`, `"remaining":0`, `"allowed":2,"denied":1`)
	says("/usage", "rule=api&key=bob", `"limit":2,"used":2,"remaining":0`)
	says("/explain", "rule=api&key=stranger", `"source":"unknown"`, "may not be the key's")
	says("/usage", "rule=api&key=stranger", "may not be the key's")
	says("/explain", "rule=api&key=stranger&limit=7/year", `"source":"given"`, `"limit":7`)
	says("/explain", "rule=api&key=ada&limit=7/year", `"source":"file_override"`, `"limit":5`)
	says("/explain", "rule=api&key=eve", `"blocked":true`)
	says("/explain", "rule=code&key=k", `"source":"rule"`, `"binds":1`, `"retry_after_seconds":13`)

	code.WithLimits(policy.Limit{Rate: policy.Rate{Count: 6, Per: time.Hour}}).Allow(t.Context(), "own")
	says("/usage", "rule=code&key=own", `"rate":"6/hour"`)
	says("/usage", "rule=code&key=stranger", "may not be the key's")

	says("/override", "rule=api&key=bob&block")
	says("/explain", "rule=api&key=bob", `"source":"override"`, `"blocked":true`, `"limit":2,"used":2`)
	says("/reset", "rule=api&key=bob", `"erased":[{"rate":"2/year"`, "still blocked")
	says("/override", "rule=api&key=bob&plan=pro")
	says("/explain", "rule=api&key=bob", `"source":"override","plan":"pro"`, `"limit":5,"used":0`)
}

func TestAnOverrideKeepsTheBill(t *testing.T) {
	n := newNode(t, `rules: [{name: api, key: "header:K", limits: 5/s, limits_from: "header:L", plans: {fast: 900/s}}]`)
	h := admin.Handler(n, admin.Config{TrustLoopback: true})
	api, err := n.Rule("api")
	check(t, err)
	bill := policy.Limit{Rate: policy.Rate{Count: 1000, Per: policy.Month}, Algorithm: policy.FixedWindow, StartsOn: 15}
	customer := api.WithLimits(policy.Limit{Rate: policy.Rate{Count: 10, Per: time.Second}}, bill)
	customer.AllowN(t.Context(), "ada", 7)

	const kept, lost = "algorithm: fixed-window, starts_on: 15}", "no longer held to {rate: 1000/month"
	for _, c := range []struct{ form, want string }{
		{"key=ada&limit=500/s", lost},
		{"key=ada&plan=fast", lost},
		{"key=ada&limit={rate: 2M/month, burst: 5}", "counted afresh"},
		{"id=" + override.NewID("ada").String() + "&limit=50/s&limit=2M/month", kept},
		{"key=ada&limit=50/s&limit=2M/month", kept},
		{"key=stranger&limit=500/s", "own limits are not known"},
		{"key=stranger&limit=2M/month", "is a token bucket"},
	} {
		expect(t, ask(h, "POST /override", "rule=api&"+c.form), 200, c.want)
	}
	expect(t, ask(h, "POST /usage", "rule=api&key=ada"), 200, `"limit":2000000,"used":7`)
}

func TestExplainSaysWhichDenialsWereGuesses(t *testing.T) {
	store := testenv.StartProxy(t, testenv.StartRedis(t).Options().Addr)
	store.Refuse()
	client := redis.NewClient(&redis.Options{Addr: store.Addr})
	defer client.Close()
	p, err := policy.Parse([]byte("rules: [{name: api, key: bearer, limits: 2/month}]"))
	check(t, err)
	n, err := node.New(node.Config{Policy: p, Redis: client})
	check(t, err)
	defer n.Close()
	api, err := n.Rule("api")
	check(t, err)
	for range 5 {
		api.Allow(t.Context(), "ada")
	}
	expect(t, ask(admin.Handler(n, admin.Config{TrustLoopback: true}), "POST /explain", "rule=api&key=ada"), 200, "3 were guesses")
}

func TestOverrideRoutesRefuseMistakes(t *testing.T) {
	n := newNode(t, "rules: [{name: api, limits: 1/s, plans: {pro: 2/s}}, {name: keyed, key: bearer, limits: 1/s}]")
	h := admin.Handler(n, admin.Config{TrustLoopback: true})
	for form, want := range map[string]string{
		"key=k":                          "exactly one of a plan",
		"key=k&block=false":              "exactly one of a plan",
		"key=k&block=perhaps":            "true or false",
		"key=&block":                     "exactly one of a key",
		"key=k&shadow":                   "exactly one of a key",
		"shadow&block":                   "whole rule",
		"id=k&block":                     "32 hexadecimal",
		"key=k&limit=fast":               "a count and a period",
		"key=k&limit={rate: 1/s, b: 2}":  "unknown field",
		"key=k&limit=1/s&limit=2/s":      "limits[1]",
		"key=k&limit=1/s&plan=pro":       "not both",
		"key=k&block&for=24":             "a number and a unit",
		"key=k&block&for=":               "for: ",
		"key=k&block&for=0s":             "for: ",
		"key=2001:db8::/80&block&for=1d": "give the /64",
	} {
		expect(t, ask(h, "POST /override", "rule=api&"+form), 400, want)
	}
	expect(t, ask(h, "POST /override", "rule=api&key=k&plan=gold"), 404, "it has [pro]")
	expect(t, ask(h, "POST /override", "rule=web&key=k&block"), 404, "no such rule")
	expect(t, ask(h, "GET /overrides?rule=web", ""), 404, "no such rule")
	expect(t, ask(h, "GET /overrides", ""), 200, `{"overrides":[],"total":0}`)
	expect(t, ask(h, "POST /override", "rule=keyed&key=10.0.0.0/8&block"), 200, "covers no network")

	check(t, n.SetPolicy(&policy.Policy{Rules: n.Policy().Rules[:1]}))
	expect(t, ask(h, "GET /overrides", ""), 200, `"ignored":"the policy has no such rule"`)
	expect(t, ask(h, "POST /override/remove", "rule=keyed&key=10.0.0.0/8"), 200, `"total":1`)
}

func TestResetSaysWhatItErasedAndKept(t *testing.T) {
	n := newNode(t, "rules: [{name: api, limits: [3/day, {rate: 9/month, algorithm: fixed-window}]}]")
	h := admin.Handler(n, admin.Config{TrustLoopback: true})
	api, err := n.Rule("api")
	check(t, err)
	api.AllowN(t.Context(), "k", 2)
	for form, want := range map[string]string{"": "one tier", "&tier=": "tier: ", "&tier=soon": "tier: ", "&tier=day&tier=month": "one tier", "&tier=s": "its limits are 3/day, {"} {
		expect(t, ask(h, "POST /reset/tier", "rule=api&key=k"+form), 400, want)
	}
	w := ask(h, "POST /reset/tier", "rule=api&key=k&tier=3/day")
	expect(t, w, 200, `"erased":[{"rate":"3/day","algorithm":"token-bucket","limit":3,"used":2`)
	expect(t, w, 200, `"kept":[{"rate":"9/month"`)
	expect(t, ask(h, "POST /reset", "rule=api&key=k&tier=24h"), 200, `"kept":[{"rate":"9/month","algorithm":"fixed-window","limit":9,"used":2`)
	expect(t, ask(h, "POST /override", "rule=api&key=k&limit=9/day"), 200, "no longer held to {rate: 9/month")
}

func TestRoutesTakeAnySpellingOfAKeyThatIgnoresCase(t *testing.T) {
	n := newNode(t, "rules: [{name: api, key: bearer, ignore_case: true, limits: 9/year, plans: {pro: 20/year}, overrides: {Bob: pro}}]")
	h := admin.Handler(n, admin.Config{TrustLoopback: true})
	api, err := n.Rule("api")
	check(t, err)
	api.AllowN(t.Context(), "Ada", 3)
	expect(t, ask(h, "POST /usage", "rule=api&key=ADA"), 200, `"used":3`)
	expect(t, ask(h, "POST /explain", "rule=api&key=bOB"), 200, `"source":"file_override"`)
	expect(t, ask(h, "POST /override", "rule=api&key=aDa&block"), 200, "block")
	expect(t, ask(h, "POST /explain", "rule=api&key=adA"), 200, `"blocked":true`)
	expect(t, ask(h, "POST /reset", "rule=api&key=AdA"), 200, `"erased":[{"rate":"9/year"`)
	expect(t, ask(h, "POST /usage", "rule=api&key=ada"), 200, `"used":0`)
}

func TestAnOverrideFromBeforeIgnoreCaseIsShownAsIgnored(t *testing.T) {
	const rule = "rules: [{name: api, key: bearer, show_keys: true, limits: 9/year"
	n := newNode(t, rule+"}]")
	h := admin.Handler(n, admin.Config{TrustLoopback: true})
	expect(t, ask(h, "POST /override", "rule=api&key=Ada&block"), 200, "Ada")
	p, err := policy.Parse([]byte(rule + ", ignore_case: true}]"))
	check(t, err)
	check(t, n.SetPolicy(p))
	expect(t, ask(h, "GET /overrides", ""), 200, "before the rule had ignore_case")
}
