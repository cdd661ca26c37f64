package grpclimit_test

import (
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/grpclimit"
	"github.com/weir/weir/node"
)

type descriptor = commonv3.RateLimitDescriptor

// describe makes a descriptor of "key=value" entries.
func describe(entries ...string) *descriptor {
	d := &descriptor{}
	for _, e := range entries {
		key, value, _ := strings.Cut(e, "=")
		d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: value})
	}
	return d
}

// envoy asks as Envoy does, in the domain "edge".
type envoy struct {
	rlsv3.RateLimitServiceClient
	t    *testing.T
	node *node.Node
	key  *string
	hits uint32
}

func withEnvoy(t *testing.T, rules []string, test func(*testing.T, *envoy)) {
	synctest.Test(t, func(t *testing.T) {
		n, key := start(t, rules...)
		server := grpc.NewServer()
		grpclimit.RegisterRateLimitService(server, n, grpclimit.Options{Logger: slog.New(slog.DiscardHandler)})
		test(t, &envoy{RateLimitServiceClient: rlsv3.NewRateLimitServiceClient(connect(t, server)), t: t, node: n, key: key})
	})
}

func (e *envoy) ask(descriptors ...*descriptor) *rlsv3.RateLimitResponse {
	return must(e.ShouldRateLimit(e.t.Context(), &rlsv3.RateLimitRequest{Domain: "edge", Descriptors: descriptors, HitsAddend: e.hits}))
}

// expect asks once for each word, whose letters are the descriptors' codes: y is OK and n is OVER_LIMIT.
func (e *envoy) expect(want string, descriptors ...*descriptor) {
	e.t.Helper()
	var got []string
	for range strings.Fields(want) {
		response, word := e.ask(descriptors...), ""
		for _, s := range response.GetStatuses() {
			word += string("?yn"[s.GetCode()])
		}
		equal(e.t, "overall OK", response.GetOverallCode() == rlsv3.RateLimitResponse_OK, !strings.Contains(word, "n"))
		got = append(got, word)
	}
	equal(e.t, "codes", strings.Join(got, " "), want)
}

func header(headers []*corev3.HeaderValue, name string) string {
	if i := slices.IndexFunc(headers, func(h *corev3.HeaderValue) bool { return h.GetKey() == name }); i >= 0 {
		return headers[i].GetValue()
	}
	return ""
}

const perUser = "name: users, match: {domain: edge, descriptor: user}, "

func TestEnvoyGetsEveryTier(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: [2/min, 9/day]"}, func(t *testing.T, e *envoy) {
		equal(t, "header", header(e.ask(describe("user=ann")).GetResponseHeadersToAdd(), "ratelimit"),
			`"users";r=1;t=30, "users/minute";r=1;t=30, "users/day";r=8;t=9600`)
	})
}

func TestEnvoyGetsTheLimitHeadersAndBody(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 2/10m"}, func(t *testing.T, e *envoy) {
		response := e.ask(describe("user=ann"))
		first := response.GetStatuses()[0]
		want := &rlsv3.RateLimitResponse_RateLimit{Name: "users", RequestsPerUnit: 2, Unit: rlsv3.RateLimitResponse_RateLimit_MINUTE, UnitMultiplier: wrapperspb.UInt32(10)}
		if !proto.Equal(first.GetCurrentLimit(), want) {
			t.Errorf("current limit: got %v, want %v", first.GetCurrentLimit(), want)
		}
		equal(t, "remaining", first.GetLimitRemaining(), 1)
		equal(t, "header", header(response.GetResponseHeadersToAdd(), "x-ratelimit-remaining"), "1")

		e.expect("y", describe("user=ann"))
		response = e.ask(describe("user=ann"))
		equal(t, "reset", response.GetStatuses()[0].GetDurationUntilReset().AsDuration(), 5*time.Minute)
		equal(t, "header", header(response.GetResponseHeadersToAdd(), "retry-after"), "300")
		equal(t, "body", string(response.GetRawBody()), `{"error":"rate_limit_exceeded","message":"You have exceeded 2 requests per 10 minutes. Try again in 300 seconds."}`)
	})
}

func TestEnvoysResetIsRoundedUpToWholeSeconds(t *testing.T) {
	for limit, want := range map[string]time.Duration{"1/100ms": time.Second, "1/s": time.Second, "1/1500ms": 2 * time.Second} {
		withEnvoy(t, []string{perUser + "limits: " + limit}, func(t *testing.T, e *envoy) {
			for _, answer := range []string{"admitted", "refused"} {
				equal(t, limit+" "+answer, e.ask(describe("user=ann")).GetStatuses()[0].GetDurationUntilReset().AsDuration(), want)
				time.Sleep(time.Millisecond)
			}
		})
	}
}

func TestTheLimitHeadersCanBeLeftToEnvoy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, _ := start(t, perUser+"limits: 1/day")
		server := grpc.NewServer()
		grpclimit.RegisterRateLimitService(server, n, grpclimit.Options{OmitEnvoyHeaders: true})
		e := &envoy{RateLimitServiceClient: rlsv3.NewRateLimitServiceClient(connect(t, server)), t: t}
		for _, want := range []string{"", "content-type retry-after x-should-retry"} {
			response := e.ask(describe("user=ann"))
			var names []string
			for _, h := range response.GetResponseHeadersToAdd() {
				names = append(names, h.GetKey())
			}
			equal(t, "headers", strings.Join(names, " "), want)
			equal(t, "the limit for Envoy's own", response.GetStatuses()[0].GetCurrentLimit().GetRequestsPerUnit(), 1)
		}
	})
}

func TestEntriesSelectARuleAndMakeItsKey(t *testing.T) {
	for _, c := range []struct{ match, entries, key string }{
		{"domain: edge, descriptor: [{key: route, value: search}, remote_address]", "route=search remote_address=203.0.113.7", "203.0.113.7"},
		{"domain: edge, descriptor: remote_address", "remote_address=2001:db8::1", "2001:db8::/64"},
		{"domain: edge, descriptor: [org, user]", "org=a,b user=c", "a%2Cb,c"},
		{"domain: edge, descriptor: {key: route, value: search}", "route=search", "global"},
		{"domain: edge", "org=a user=c", "org,a,user,c"},
		{"domain: edge, descriptor: {key: route, value: search}", "route=other", ""},
		{"domain: edge, descriptor: [org, user]", "user=c org=a", ""},
		{"domain: edge, descriptor: org", "org=a user=c", ""},
		{"domain: other", "org=a", ""},
		{"path: /", "org=a", ""},
	} {
		withEnvoy(t, []string{"name: r, limits: 1/h, match: {" + c.match + "}"}, func(t *testing.T, e *envoy) {
			want := "y n"
			if c.key == "" {
				want = "y y"
			}
			e.expect(want, describe(strings.Fields(c.entries)...))
			equal(t, c.match, *e.key, c.key)
		})
	}
}

func TestDescriptorsAreAllOrNothing(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 1/h", "name: orgs, match: {domain: edge, descriptor: org}, limits: 2/h"}, func(_ *testing.T, e *envoy) {
		e.expect("yyy yyn yyn", describe("org=a"), describe("unknown=x"), describe("user=ann"))
		e.expect("yy", describe("org=a"), describe("user=bob"))
		e.expect("ny", describe("org=a"), describe("user=cy"))
		e.expect("y n", describe("user=cy"))
	})
}

func TestARepeatedDescriptorIsChargedTwice(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 3/h"}, func(t *testing.T, e *envoy) {
		ann := describe("user=ann")
		e.expect("yy", ann, ann)
		equal(t, "with room for one", e.ask(ann, ann).GetOverallCode(), rlsv3.RateLimitResponse_OVER_LIMIT)
		e.expect("y n", ann)
	})
}

func TestHitsMultiplyTheCost(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 20/h, cost: 2"}, func(_ *testing.T, e *envoy) {
		e.hits = 4
		ann := describe("user=ann")
		e.expect("y y n", ann)
		ann.HitsAddend = wrapperspb.UInt64(math.MaxUint64)
		e.expect("n", ann)
		ann.HitsAddend, ann.IsNegativeHits = wrapperspb.UInt64(1), true
		e.expect("y y y", ann)
		ann.IsNegativeHits = false
		e.expect("y y y y y n", ann)
		ann.HitsAddend = wrapperspb.UInt64(0)
		e.expect("n", ann)
	})
}

// times gives a descriptor hits of its own. Fewer than none are a refund.
func times(hits int64, entries ...string) *descriptor {
	d := describe(entries...)
	d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(uint64(max(hits, -hits))), hits < 0
	return d
}

func TestATokenBudgetBinds(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		withEnvoy(t, []string{perUser + "charge: always, limits: {rate: 1000/h, algorithm: " + algorithm + "}"}, func(t *testing.T, e *envoy) {
			check, passed := times(0, "user=ann"), 0
			for range 50 {
				if e.ask(check).GetOverallCode() == rlsv3.RateLimitResponse_OK {
					passed++
					e.ask(times(300, "user=ann"))
				}
			}
			equal(t, algorithm+": rounds that passed", passed, 4)
			e.expect("y", times(-100, "user=ann")) // a refund is OK even if a debt remains
			e.expect("n", check)
			equal(t, "left after a refund", e.ask(times(-350, "user=ann")).GetStatuses()[0].GetLimitRemaining(), 250)
			e.expect("y", times(-math.MaxInt64, "user=ann"))
			equal(t, "left after too large a refund", e.ask(check).GetStatuses()[0].GetLimitRemaining(), 1000)
		})
	}
}

func TestARefusalIsChargedOnlyWhereARuleSaysAlways(t *testing.T) {
	rules := []string{
		perUser + "limits: 2/h",
		"name: tokens, match: {domain: edge, descriptor: budget}, limits: 10/h, charge: always",
		"name: models, match: {domain: edge, descriptor: model}, limits: 2/h, quota_mode: true",
	}
	withEnvoy(t, rules, func(t *testing.T, e *envoy) {
		ann, model := describe("user=ann"), describe("model=a")
		e.expect("n", times(11, "budget=spent"))
		e.expect("yyn yyn yyn", ann, model, times(0, "budget=spent"))
		e.expect("y y n", model)
		e.expect("yy yy ny ny", ann, describe("budget=new"))
		equal(t, "left", e.ask(times(0, "budget=new")).GetStatuses()[0].GetLimitRemaining(), 6)
	})
}

func TestQuotaModeRefusesWhenNoQuotaIsLeft(t *testing.T) {
	rules := []string{
		"name: small, match: {domain: edge, descriptor: small}, limits: 1/min, quota_mode: true",
		"name: large, match: {domain: edge, descriptor: large}, limits: 2/h, quota_mode: true",
	}
	withEnvoy(t, rules, func(t *testing.T, e *envoy) {
		small, large := describe("small=x"), describe("large=x")
		e.expect("yy", small, large)
		response := e.ask(small, large)
		equal(t, "overall", response.GetOverallCode(), rlsv3.RateLimitResponse_OK)
		equal(t, "the quota that is used up", response.GetStatuses()[0].GetCode(), rlsv3.RateLimitResponse_OVER_LIMIT)
		e.expect("nn", small, large)
		equal(t, "until the first is back", header(e.ask(large, small).GetResponseHeadersToAdd(), "retry-after"), "60")
	})
}

func TestOnlyTheMostSpecificRuleApplies(t *testing.T) {
	rule := func(name, descriptor string) string {
		return "name: " + name + ", limits: 9/h, match: {domain: edge, most_specific: true, descriptor: " + descriptor + "}"
	}
	rules := []string{
		rule("any", "k"), rule("ends", `{key: k, value: "a*a"}`), rule("three", `{key: k, value: "*a*b*"}`), rule("exact", "{key: k, value: aba}"),
		rule("nested", "[k, j]"), rule("pool", `[{key: k, value: "p*", share_threshold: true}, j]`), rule("address", "remote_address"),
	}
	withEnvoy(t, rules, func(t *testing.T, e *envoy) {
		for entries, want := range map[string]string{
			"k=aba": "exact global", "k=abba": "ends abba", "k=aa": "ends aa", "k=a": "any a", "k=xaxbx": "three xaxbx", "k=ba": "any ba",
			"k=x j=y": "nested x,y", "k=p1 j=y": "pool y", "remote_address=2001:db8::1": "address 2001:db8::1",
			"k=aba j=y": " ", "k=p1": " ", "k=x j=y i=z": " ", "j=y": " ", // no going back, and no limit short of the last entry
		} {
			*e.key = ""
			name := e.ask(describe(strings.Fields(entries)...)).GetStatuses()[0].GetCurrentLimit().GetName()
			equal(t, entries, name+" "+*e.key, want)
		}
	})
}

func TestPlainRulesApplyBesideTheMostSpecific(t *testing.T) {
	rules := []string{
		"name: vip, match: {domain: edge, descriptor: {key: user, value: ann}, most_specific: true}, limits: unlimited",
		`name: star, match: {domain: edge, descriptor: {key: user, value: "a*"}}, limits: 0`,
		perUser + "limits: 2/h",
	}
	withEnvoy(t, rules, func(_ *testing.T, e *envoy) {
		e.expect("y y n", describe("user=ann"))
		e.expect("n", describe("user=a*"))
	})
}

func TestEnvoyRulesFollowAReload(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 0"}, func(t *testing.T, e *envoy) {
		e.expect("ny", describe("user=ann"), describe("org=a"))
		equal(t, "reload", e.node.SetPolicy(parse("name: users, match: {domain: edge, descriptor: org}, limits: 0")), nil)
		e.expect("yn", describe("user=ann"), describe("org=a"))
	})
}

func TestADescriptorBringsAPlanOrALimit(t *testing.T) {
	rule := "name: r, match: {domain: edge, descriptor: [user, plan]}, limits: 1/h, plans: {pro: 2/h, none: 0}, plan_from: header:plan, overrides: {eve: none}"
	withEnvoy(t, []string{rule}, func(t *testing.T, e *envoy) {
		e.expect("y y n", describe("user=ann", "plan=pro"))
		equal(t, "key", *e.key, "ann")
		bob, eve := describe("user=bob", "plan=free"), describe("user=eve", "plan=pro")
		bob.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 3, Unit: typev3.RateLimitUnit_HOUR}
		eve.Limit = bob.Limit
		e.expect("y y y n", bob)
		e.expect("n", eve)
		bob.Limit.Unit = typev3.RateLimitUnit_UNKNOWN
		equal(t, "an invalid limit is named", strings.Contains(string(e.ask(bob).GetRawBody()), "not valid"), true)
	})
}

func TestIgnoreCaseHoldsForDescriptors(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 1/h, ignore_case: true, plans: {pro: 2/h}, overrides: {Ann: pro}"}, func(_ *testing.T, e *envoy) {
		long := strings.Repeat("k", 300)
		e.expect("y", describe("user="+long))
		e.expect("n", describe("user="+strings.ToUpper(long)))
		withOwnLimit := describe("user=aNN")
		withOwnLimit.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 9, Unit: typev3.RateLimitUnit_HOUR}
		e.expect("y y n", withOwnLimit)
	})
}

func TestBreachActionsInEnvoy(t *testing.T) {
	ann := describe("user=ann")
	withEnvoy(t, []string{perUser + "limits: 1/s, on_breach: delay"}, func(_ *testing.T, e *envoy) { e.expect("y n", ann) })
	withEnvoy(t, []string{perUser + "limits: 1/h, on_breach: degrade"}, func(t *testing.T, e *envoy) {
		equal(t, "within the limit", header(e.ask(ann).GetRequestHeadersToAdd(), "x-ratelimit-degraded"), "")
		equal(t, "over it", header(e.ask(ann).GetRequestHeadersToAdd(), "x-ratelimit-degraded"), "users")
		e.expect("y", ann)
	})
	withEnvoy(t, []string{perUser + "limits: 1/h, on_breach: shadow"}, func(t *testing.T, e *envoy) {
		e.expect("y y", ann)
		const ok = rlsv3.RateLimitResponse_OK
		want := &rlsv3.RateLimitResponse{OverallCode: ok, Statuses: []*rlsv3.RateLimitResponse_DescriptorStatus{{Code: ok}}}
		if got := e.ask(ann); !proto.Equal(got, want) {
			t.Errorf("a shadow rule shows: %v", got)
		}
	})
}

func TestARuleThatCannotBeAppliedIsOverLimitAndNoError(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 9/h, cost_from: func:absent"}, func(_ *testing.T, e *envoy) {
		e.expect("yn", describe("org=a"), describe("user=ann"))
	})
}

func TestMalformedAndOversizedRequestsAreRefused(t *testing.T) {
	withEnvoy(t, []string{perUser + "limits: 9/h"}, func(t *testing.T, e *envoy) {
		for name, request := range map[string]*rlsv3.RateLimitRequest{
			"no domain":   {Descriptors: []*descriptor{describe("user=ann")}},
			"descriptors": {Domain: "edge", Descriptors: slices.Repeat([]*descriptor{describe("user=ann")}, 129)},
			"entries":     {Domain: "edge", Descriptors: []*descriptor{describe(make([]string, 33)...)}},
		} {
			_, err := e.ShouldRateLimit(t.Context(), request)
			equal(t, name, status.Code(err), codes.InvalidArgument)
		}
	})
}
