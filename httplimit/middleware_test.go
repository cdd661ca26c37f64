package httplimit_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func expectHeaders(t *testing.T, w *httptest.ResponseRecorder, want map[string]string) {
	t.Helper()
	for name, value := range want {
		equal(t, name, strings.Join(w.Header().Values(name), " | "), value)
	}
}

func TestResponsesSayWhereTheKeyStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httplimit.Options{}, "name: api, limits: {rate: 100/min, algorithm: fixed-window}")
		reset := strconv.FormatInt(time.Now().Add(time.Minute).Unix(), 10)
		time.Sleep(18500 * time.Millisecond)
		expectHeaders(t, s.get("/"), map[string]string{
			"X-RateLimit-Limit": "100", "X-RateLimit-Remaining": "99", "X-RateLimit-Reset": reset,
			"RateLimit": `"api";r=99;t=42`, "RateLimit-Policy": `"api";q=100;w=60`, "Retry-After": "",
		})
		for range 99 {
			s.expect([]int{200}, "/")
		}
		w := s.get("/")
		equal(t, "status", w.Code, 429)
		equal(t, "body", w.Body.String(), `{"error":"rate_limit_exceeded","message":"You have exceeded 100 requests per minute. Try again in 42 seconds."}`)
		expectHeaders(t, w, map[string]string{
			"X-RateLimit-Limit": "100", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset,
			"RateLimit": `"api";r=0;t=42`, "RateLimit-Policy": `"api";q=100;w=60`, "Retry-After": "42", "Content-Type": "application/json",
		})
	})
}

func TestAClientThatObeysRetryAfterIsAdmitted(t *testing.T) {
	for wait, want := range map[string]int{"1ms": 1, "900ms": 1, "1000ms": 1, "1900ms": 2} {
		bubble(t, wait, func(t *testing.T) {
			s := newSite(t, httplimit.Options{}, "name: r, limits: 1/"+wait)
			s.expect([]int{200}, "/")
			equal(t, "Retry-After", s.get("/").Header().Get("Retry-After"), strconv.Itoa(want))
			time.Sleep(time.Duration(want) * time.Second)
			s.expect([]int{200}, "/")
		})
	}
}

func TestDenialsNameTheLimitThatBinds(t *testing.T) {
	for _, c := range []struct{ rule, message, policy, retry string }{
		{"limits: [9/s, 1/15m]", "You have exceeded 1 request per 15 minutes. Try again in 900 seconds.", `q=1;w=900, "r/second";q=9;w=1, "r/15-minute";q=1;w=900`, "900"},
		{"limits: 1/250ms", "You have exceeded 1 request per 250 milliseconds. Try again in 1 second.", "q=4;w=1", "1"},
		{"limits: 5/day, cost: 5", "You have exceeded 5 units per day. Try again in 86400 seconds.", "q=5;w=86400", "86400"},
		{"limits: 5/s, cost: 6", "This request costs more than your whole limit of 5 units.", "q=5;w=1", ""},
		{"limits: 0/h", "Your limit is 0 requests.", "q=0;w=3600", ""},
	} {
		bubble(t, c.rule, func(t *testing.T) {
			s := newSite(t, httplimit.Options{}, "name: roomy, limits: 99/s", "name: r, "+c.rule)
			s.get("/")
			w := s.get("/")
			if w.Code != http.StatusTooManyRequests || !strings.Contains(w.Body.String(), c.message) {
				t.Errorf("got %d %s, want %q", w.Code, w.Body, c.message)
			}
			expectHeaders(t, w, map[string]string{"RateLimit-Policy": `"r";` + c.policy, "Retry-After": c.retry})
		})
	}
}

func TestADenialChargesNoRule(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: address, limits: 3/h", "name: account, limits: 1/h, key: header:User")
	s.expect([]int{200, 429, 429, 429}, "/", "User: a")
	s.expect([]int{401, 401}, "/")
	s.expect([]int{200}, "/", "User: b")
	s.expect([]int{200}, "/", "User: c")
	s.expect([]int{429}, "/", "User: d")
	s.expect([]int{200}, "/", "User: d", "From: 203.0.113.7:1")
}

func TestLimitsComeFromOverrideThenRequestThenRule(t *testing.T) {
	options := httplimit.Options{
		PlanFuncs: map[string]func(*http.Request) string{"plan": func(r *http.Request) string { return r.Header.Get("Plan") }},
		LimitFuncs: map[string]func(*http.Request) []policy.Limit{"own": func(r *http.Request) []policy.Limit {
			if count, err := strconv.ParseInt(r.Header.Get("Own"), 10, 64); err == nil {
				return []policy.Limit{{Rate: policy.Rate{Count: count, Per: time.Hour}}}
			}
			return nil
		}},
	}
	s := newSite(t, options, `name: r, key: query:k, limits: 1/h, plans: {free: 2/h, pro: 3/h, staff: unlimited, suspended: 0},
		overrides: {banned: suspended}, plan: free, plan_from: func:plan, limits_from: func:own`)
	s.expect([]int{200, 200, 429}, "/?k=a", "Plan: unknown")
	s.expect([]int{200, 200, 200, 429}, "/?k=b", "Plan: pro")
	s.expect([]int{200, 200, 200, 200, 429}, "/?k=c", "Plan: pro", "Own: 4")
	s.expect([]int{429}, "/?k=banned", "Plan: pro", "Own: 4")
	s.expect([]int{500}, "/?k=d", "Own: -1")
	equal(t, "headers of an unlimited key", len(s.get("/?k=e", "Plan: staff").Header()), 0)
}

func TestCostsAndLimitsFromHeaders(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 10/h, cost: 4, cost_from: header:Cost, limits_from: header:Rate")
	for _, header := range []string{"Cost: -1", "Cost: 1.5", "Cost: 9223372036854775808", "Cost: <b>", "Rate: <b>"} {
		if w := s.get("/", header); w.Code != http.StatusBadRequest || strings.Contains(w.Body.String(), "b\\u003e") {
			t.Errorf("%s: got %d %s", header, w.Code, w.Body)
		}
	}
	s.expect([]int{429}, "/", "Cost: 9223372036854775807")
	s.expect([]int{200, 200, 429}, "/")
	s.expect([]int{200, 429}, "/", "Cost: 2")
	s.expect([]int{200}, "/", "Cost: 0")
	s.expect([]int{200, 429}, "/", "Rate: 4 per hour", "From: 203.0.113.7:1")
}

func TestDelayHoldsARequestWithinItsQueue(t *testing.T) {
	for _, rule := range []string{"limits: 1/s, on_breach: delay", "limits: {rate: 1/s, burst: 5, algorithm: leaky-bucket}"} {
		bubble(t, rule, func(t *testing.T) {
			s, began := newSite(t, httplimit.Options{}, "name: r, "+rule), time.Now()
			s.expect([]int{200, 200, 200}, "/")
			equal(t, "time", time.Since(began).Round(100*time.Millisecond), 2*time.Second)
		})
	}
	bubble(t, "too long", func(t *testing.T) {
		newSite(t, httplimit.Options{}, "name: r, limits: 1/min, on_breach: delay").expect([]int{200, 429}, "/")
	})
}

func tellDecision(w http.ResponseWriter, r *http.Request) {
	d := httplimit.Decision(r.Context())
	fmt.Fprintf(w, "%s allowed=%t over=%t", d.Rule, d.Allowed, d.OverLimit)
}

func TestDegradeAdmitsAndTellsTheHandler(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, on_breach: degrade")
	s.backend = tellDecision
	equal(t, "first", s.get("/").Body.String(), "r allowed=true over=false")
	w := s.get("/")
	equal(t, "second", w.Body.String(), "r allowed=true over=true")
	expectHeaders(t, w, map[string]string{"X-RateLimit-Remaining": "0", "Retry-After": ""})
}

func TestAShadowRuleIsCountedAndNeverSeen(t *testing.T) {
	s := newSite(t, httplimit.Options{Logger: slog.New(slog.DiscardHandler)},
		"name: trial, limits: 1/h, on_breach: shadow",
		"name: keyless, limits: 1/h, on_breach: shadow, key: bearer",
		"name: malformed, limits: 1/h, on_breach: shadow, cost_from: header:Cost",
		"name: broken, limits: 1/h, on_breach: shadow, key: func:absent",
		"name: real, limits: 9/h, match: {path: /real}")
	s.backend = tellDecision
	for range 2 {
		w := s.get("/", "Cost: x")
		equal(t, "decision", w.Body.String(), " allowed=true over=false")
		expectHeaders(t, w, map[string]string{"X-RateLimit-Limit": "", "RateLimit": ""})
	}
	equal(t, "decisions counted", len(s.keys), 2)
	w := s.get("/real")
	equal(t, "decision", w.Body.String(), "real allowed=true over=false")
	expectHeaders(t, w, map[string]string{"X-RateLimit-Remaining": "8"})
}

func TestAHandlerSettlesTheTrueCost(t *testing.T) {
	s := newSite(t, httplimit.Options{CostFuncs: map[string]func(*http.Request) (int64, bool){
		"estimate": func(*http.Request) (int64, bool) { return 60, true },
	}}, "name: tokens, limits: 100/day, cost_from: func:estimate")
	inner := start(t, node.Config{Policy: parse(t, "name: calls, limits: 9/h")})
	s.backend = httplimit.Middleware(inner, httplimit.Options{})(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		equal(t, "settled", httplimit.Settle(r.Context(), "tokens", 15), true)
		equal(t, "settled another rule", httplimit.Settle(r.Context(), "absent", 15), false)
	})).ServeHTTP
	s.expect([]int{200, 200, 200, 429}, "/")
}

func answerAsAsked(w http.ResponseWriter, r *http.Request) {
	for _, step := range r.URL.Query()["do"] {
		switch step {
		case "write":
			_, _ = io.WriteString(w, "x")
		case "panic":
			panic(http.ErrAbortHandler)
		default:
			w.WriteHeader(must(strconv.Atoi(step)))
		}
	}
}

func TestOnlyChosenStatusesStayCharged(t *testing.T) {
	const login = "name: r, limits: 2/h, count: {only: 401}"
	s := newSite(t, httplimit.Options{}, login)
	s.backend = answerAsAsked
	s.expect([]int{200, 200, 200}, "/")
	s.expect([]int{200, 200, 200}, "/?do=write&do=401")
	s.get("/?do=103&do=401")
	s.expect([]int{401, 429}, "/?do=401")

	s = newSite(t, httplimit.Options{}, "name: r, limits: 2/h, count: {except: 304}", "name: all, limits: 5/h")
	s.backend = answerAsAsked
	s.expect([]int{304, 304, 304, 304, 304, 429}, "/?do=304")

	newSite(t, httplimit.Options{CountAll: true}, login).expect([]int{200, 200, 429}, "/")
}

func TestNeitherAPanicNorHangingUpEarnsARefund(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 2/h, count: {only: 401}")
	s.backend = answerAsAsked
	func() {
		defer func() { equal(t, "panicked", recover() != nil, true) }()
		s.get("/?do=panic")
	}()
	ctx, hangUp := context.WithCancel(t.Context())
	s.backend = func(w http.ResponseWriter, _ *http.Request) { hangUp(); w.WriteHeader(http.StatusBadGateway) }
	s.ServeHTTP(httptest.NewRecorder(), request("/").WithContext(ctx))
	s.expect([]int{429}, "/")
}

func TestTheDenialCanBeReplaced(t *testing.T) {
	s := newSite(t, httplimit.Options{Deny: func(w http.ResponseWriter, r *http.Request, d httplimit.Denial) {
		d.Status, d.Message = http.StatusForbidden, fmt.Sprint(d.Status, " ", d.Decision.Rule)
		d.ServeHTTP(w, r)
	}}, "name: api, limits: 0/h")
	w := s.get("/")
	equal(t, "status", w.Code, 403)
	equal(t, "body", w.Body.String(), `{"error":"rate_limit_exceeded","message":"429 api"}`)
	expectHeaders(t, w, map[string]string{"X-RateLimit-Limit": "0"})
}

func TestARuleThatCannotBeAppliedIsReportedAndRefuses(t *testing.T) {
	for field, want := range map[string]string{
		"key: [ip, func:f]":                       `key: func:f needs a Go function "f" in Options.KeyFuncs`,
		"key: jwt:sub, on_missing_key: skip":      "key: jwt:sub needs a JWT secret or public key",
		"plan_from: func:f, plans: {pro: 9/s}":    "Options.PlanFuncs",
		"cost_from: func:f":                       "Options.CostFuncs",
		"limits_from: func:f, on_breach: degrade": "Options.LimitFuncs",
	} {
		var log strings.Builder
		options := httplimit.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}
		good, bad := "name: r, limits: 9/h", parse(t, "name: r, limits: 9/h, match: {path: /a}, "+field)
		if err := options.Check(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Check: got %v, want %q", err, want)
		}
		s := newSite(t, options, good)
		equal(t, "reload", s.node.SetPolicy(bad), nil)
		s.expect([]int{500, 500}, "/a")
		s.expect([]int{200}, "/b")
		equal(t, "errors logged", strings.Count(log.String(), "level=ERROR"), 1)
		equal(t, "reload", s.node.SetPolicy(parse(t, good)), nil)
		s.expect([]int{200}, "/a")
	}
	equal(t, "another layer's rule", httplimit.Options{}.Check(parse(t, "name: r, limits: 1/s, key: func:f, match: {grpc_method: /a.B/}")), nil)
}

func TestAReloadKeepsUseAndChangesRules(t *testing.T) {
	s := newSite(t, httplimit.Options{}, "name: r, limits: 1/h, match: {path: /a}")
	s.expect([]int{200, 429}, "/a")
	s.expect([]int{200}, "/b")
	equal(t, "reload", s.node.SetPolicy(parse(t, "name: r, limits: 1/h, match: {path: /b}")), nil)
	s.expect([]int{200}, "/a")
	s.expect([]int{429}, "/b")
}

func TestClientsAreToldNotToWaitLong(t *testing.T) {
	for rule, want := range map[string]string{
		"limits: 1/s": "", "limits: 1/min": "", "limits: 1/s, key: bearer": "",
		"limits: 1/61s": "false", "limits: 1/day": "false", "limits: 0": "false", "limits: 5/s, cost_from: header:Cost": "false",
	} {
		bubble(t, rule, func(t *testing.T) {
			s := newSite(t, httplimit.Options{}, "name: r, "+rule)
			s.get("/", "Cost: 6")
			w := s.get("/", "Cost: 6")
			equal(t, "refused", w.Code >= 400, true)
			equal(t, "X-Should-Retry", w.Header().Get("X-Should-Retry"), want)
		})
	}
}
