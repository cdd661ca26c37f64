package admin_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(t *testing.T, rules string) *node.Node {
	t.Helper()
	p, err := policy.Parse([]byte(rules))
	check(t, err)
	n, err := node.New(node.Config{Policy: p, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(func() { check(t, n.Close()) })
	return n
}

// ask calls a route, such as "GET /top", as a program on this machine would, but for
// changes. Each is "Name: value" for a header, or for Host or Peer.
func ask(h http.Handler, route, form string, changes ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, "http://127.0.0.1:9180"+path, strings.NewReader(form))
	r.RemoteAddr = "127.0.0.1:50000"
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, change := range changes {
		switch name, value, _ := strings.Cut(change, ": "); name {
		case "Host":
			r.Host = value
		case "Peer":
			r.RemoteAddr = value
		default:
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func expect(t *testing.T, w *httptest.ResponseRecorder, status int, inBody string) {
	t.Helper()
	if w.Code != status || !strings.Contains(w.Body.String(), inBody) {
		t.Errorf("got %d %s, want %d with %s", w.Code, w.Body, status, inBody)
	}
}

func TestWhoMaySeeKeysAndChangeState(t *testing.T) {
	n := newNode(t, "rules: [{name: api, limits: 1/s}]")
	loopback, token := admin.Config{TrustLoopback: true}, admin.Config{Token: "sesame\n", TrustLoopback: true}
	for name, c := range map[string]struct {
		config  admin.Config
		changes []string
		want    int
	}{
		"nobody by default":       {admin.Config{}, nil, 403},
		"nobody by a blank token": {admin.Config{Token: " "}, []string{"Authorization: Bearer "}, 403},
		"a local program":         {loopback, nil, 200},
		"by name":                 {loopback, []string{"Host: localhost:9180"}, 200},
		"over IPv6":               {loopback, []string{"Host: [::1]:9180", "Peer: [::1]:50000"}, 200},
		"a typed address":         {loopback, []string{"Sec-Fetch-Site: none"}, 200},
		"another machine":         {loopback, []string{"Peer: 192.0.2.1:50000"}, 403},
		"through a local proxy":   {loopback, []string{"X-Forwarded-For: 192.0.2.1"}, 403},
		"a rebound name":          {loopback, []string{"Host: localhost.example.test:9180"}, 403},
		"another site's form":     {loopback, []string{"Origin: null"}, 403},
		"another port's page":     {loopback, []string{"Sec-Fetch-Site: same-site"}, 403},
		"the token":               {token, []string{"Authorization: bearer sesame", "Peer: 192.0.2.1:50000"}, 200},
		"a wrong token":           {token, []string{"Authorization: Bearer sesam"}, 401},
		"no token, though local":  {token, nil, 401},
	} {
		t.Run(name, func(t *testing.T) {
			h := admin.Handler(n, c.config)
			for _, route := range []string{"GET /top", "POST /usage", "POST /explain", "POST /reset", "POST /reset/tier", "GET /overrides", "POST /override", "POST /override/remove"} {
				expect(t, ask(h, route, "rule=api&key=a&block&tier=s", c.changes...), c.want, "{")
			}
			for _, route := range []string{"GET /metrics", "GET /healthz", "GET /status"} {
				expect(t, ask(h, route, "", c.changes...), 200, "{")
			}
		})
	}
}

func TestUsageAndResetFindTheMiddlewaresKeys(t *testing.T) {
	long := strings.Repeat("k", 1000)
	for name, c := range map[string]struct {
		key     string
		request []string
		typed   []string
	}{
		"an address":         {"ip", []string{"Peer: 192.0.2.1:1"}, []string{"192.0.2.1"}},
		"an IPv6 address":    {"ip", []string{"Peer: [2001:db8::1]:1"}, []string{"2001:DB8::2"}},
		"its network":        {"ip", []string{"Peer: [2001:db8::1]:1"}, []string{"2001:db8::/64"}},
		"a long key":         {"bearer", []string{"Authorization: Bearer " + long}, []string{long}},
		"bytes":              {"'header:K'", []string{"K: \xff&+"}, []string{"\xff&+"}},
		"several parts":      {"['header:K', ip]", []string{"K: a,b", "Peer: [2001:db8::1]:1"}, []string{"a,b", "2001:db8::1"}},
		"the address, if no": {"bearer, on_missing_key: ip", []string{"Peer: [2001:db8::1]:1"}, []string{"2001:db8::1"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "rules: [{name: api, limits: 2/week, tolerance: 0, key: "+c.key+"}]")
			h, form := admin.Handler(n, admin.Config{TrustLoopback: true}), url.Values{"rule": {"api"}, "key": c.typed}.Encode()
			expect(t, ask(httplimit.Middleware(n, httplimit.Options{})(http.NotFoundHandler()), "GET /", "", c.request...), 404, "")
			expect(t, ask(h, "POST /usage", form), 200, `"limit":2,"used":1,"remaining":1`)
			expect(t, ask(h, "POST /reset", form), 200, `"reset":true`)
			expect(t, ask(h, "POST /usage", form), 200, `"used":0`)
		})
	}
}

func TestUsageFollowsPlansAndRefusesMistakes(t *testing.T) {
	h := admin.Handler(newNode(t, `rules: [{name: api, key: bearer, limits: 1/s, plan: free,
  plans: {free: 2/s, pro: 3/s, staff: unlimited}, overrides: {ada: staff}}]`), admin.Config{TrustLoopback: true})
	expect(t, ask(h, "POST /usage", "rule=api&key=a"), 200, `"rate":"2/s","algorithm":"token-bucket"`)
	expect(t, ask(h, "POST /usage", "rule=api&key=a&plan=pro"), 200, `"rate":"3/s"`)
	expect(t, ask(h, "POST /usage", "rule=api&key=ada&plan=pro"), 200, `"tiers":[]`)
	expect(t, ask(h, "POST /usage", "rule=api&key=a&plan=gold"), 404, "no such plan")
	expect(t, ask(h, "POST /usage", "rule=web&key=a"), 404, "the policy has [api]")
	expect(t, ask(h, "POST /usage?rule=api&key=a", ""), 400, "the body must be")
	expect(t, ask(h, "POST /usage", "rule=api&key="+strings.Repeat("k", 64<<10)), 400, "65536 bytes")
	expect(t, ask(h, "GET /reset?rule=api&key=a", ""), 405, "")
	expect(t, ask(h, "GET /top?limit=-1", ""), 400, "positive")
	expect(t, ask(h, "GET /top", ""), 200, `{"offenders":[]}`)
}

func TestOpenRoutesShowNoKeyOfARefusedPolicy(t *testing.T) {
	n := newNode(t, "rules: [{name: api, limits: 1/s}]")
	bad := n.Policy().Rules[0]
	bad.Overrides = map[string]string{"hunter2": "absent"}
	if n.SetPolicy(&policy.Policy{Rules: []policy.Rule{bad}}) == nil {
		t.Fatal("the policy was accepted")
	}
	h := admin.Handler(n, admin.Config{Token: "sesame"})
	expect(t, ask(h, "GET /status", ""), 200, `"policy_error":"the new policy was refused; the cause is in the log"`)
	expect(t, ask(h, "GET /status", "", "Authorization: Bearer sesame"), 200, "absent")
}

func TestClosedNodeIsUnhealthy(t *testing.T) {
	n := newNode(t, "rules: [{name: api, limits: 1/s}]")
	check(t, n.Close())
	expect(t, ask(admin.Handler(n, admin.Config{}), "GET /healthz", ""), 503, "closed")
}

func TestSeriesDoNotGrowWithKeys(t *testing.T) {
	n := newNode(t, `rules:
- {name: a, limits: 1/s, plans: {pro: 9/s}, overrides: {customer-3: pro, customer-300: pro}}
- {name: b, limits: 5/day}
- {name: c, limits: {rate: 5/day, algorithm: fixed-window}}`)
	seriesAfter := func(keys int) (series int) {
		for i := range keys {
			rule, err := n.Rule(string("abc"[i%3]))
			check(t, err)
			if i%7 == 0 {
				rule = rule.WithLimits(policy.Limit{Rate: policy.Rate{Count: int64(i + 1), Per: policy.Day}})
			}
			rule.Allow(t.Context(), fmt.Sprint("customer-", i))
		}
		page := ask(admin.Handler(n, admin.Config{}), "GET /metrics", "").Body.String()
		if strings.Contains(page, "customer") {
			t.Errorf("a key is in:\n%s", page)
		}
		return strings.Count(page, "\nweir_")
	}
	if few, many := seriesAfter(10), seriesAfter(100_000); few != many || few == 0 {
		t.Errorf("%d series with 10 keys, and %d with 100,000", few, many)
	}
}
