package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func TestHeadersDescribeEveryTierOfEveryRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httplimit.Options{}, "name: site, limits: 50/s", "name: trial, limits: 70/s, on_breach: shadow",
			"name: api, limits: [5/s, {rate: 100/month, algorithm: fixed-window}]")
		expectHeaders(t, s.get("/"), map[string]string{ // the bubble starts on 1 January
			"X-RateLimit-Limit": "5", "X-RateLimit-Remaining": "4",
			"RateLimit":        `"api";r=4;t=1, "api/second";r=4;t=1, "api/month";r=99;t=2678400, "site";r=49;t=1`,
			"RateLimit-Policy": `"api";q=5;w=1, "api/second";q=5;w=1, "api/month";q=100;w=2628000, "site";q=50;w=1`,
		})
		s.expect([]int{200, 200, 200, 200}, "/")
		expectHeaders(t, s.get("/"), map[string]string{
			"Retry-After": "1", "RateLimit": `"api";r=0;t=1, "api/second";r=0;t=1, "api/month";r=95;t=2678400`,
		})
	})
}

func TestTiersOfOnePeriodHaveDifferentNames(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: [5/90s, {rate: 9/90s, algorithm: sliding-log}]")
	expectHeaders(t, s.get("/"), map[string]string{
		"RateLimit-Policy": `"r";q=5;w=90, "r/90-second";q=5;w=90, "r/90-second/sliding-log";q=9;w=90`,
	})
}

func getFrom(n *node.Node) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	httplimit.Middleware(n, httplimit.Options{})(http.NotFoundHandler()).ServeHTTP(w, request("/"))
	return w
}

func TestANodeLeavesOutAQuotaUntilItKnowsIt(t *testing.T) {
	store := testenv.StartRedis(t)
	for _, mode := range []string{"approximate", "bounded"} {
		config := node.Config{
			Policy: parse(t, "name: r, limits: [1e6/s, 10k/month], mode: "+mode), Redis: store.Client(), Prefix: mode, MaxWait: time.Minute,
		}
		first := start(t, config)
		equal(t, "spent", must(first.Rule("r")).AllowN(t.Context(), "192.0.2.1", 3000).Allowed, true)
		equal(t, "closed", first.Close(), nil)

		second, deadline := start(t, config), time.Now().Add(time.Minute)
		for served := 1; ; served++ {
			header := getFrom(second).Header()
			if strings.Contains(header.Get("RateLimit"), "r/month") {
				if left := must(strconv.Atoi(header.Get("X-RateLimit-Remaining"))); left > 7000 || left < 7000-served {
					t.Errorf("%s: after %d requests, %s", mode, served, header.Get("RateLimit"))
				}
				break
			}
			if equal(t, "the rate alone", header.Get("X-RateLimit-Limit"), "1000000"); time.Now().After(deadline) {
				t.Fatalf("%s: the quota never showed", mode)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func TestADenialThatIsAGuessSaysSo(t *testing.T) {
	silent := httptest.NewUnstartedServer(nil) // listens, and never answers
	defer silent.Close()
	for _, rule := range []string{"on_outage: local", "on_outage: share", "charge: always", "max_wait: 0"} {
		n := start(t, node.Config{Policy: parse(t, "name: r, limits: 2/month, "+rule), Redis: connect(t, silent.Listener.Addr().String())})
		w := getFrom(n)
		for i := 0; i < 3 && w.Code != http.StatusTooManyRequests; i++ {
			expectHeaders(t, w, map[string]string{"X-RateLimit-Remaining": "", "RateLimit": ""})
			w = getFrom(n)
		}
		equal(t, rule, w.Body.String(),
			`{"error":"rate_limit_guessed","message":"Your usage could not be checked just now, so this refusal is a guess. Try again in 5 seconds."}`)
		expectHeaders(t, w, map[string]string{"Retry-After": "5", "X-Should-Retry": "true", "X-RateLimit-Reset": "", "RateLimit": ""})
	}
}
