package main

import (
	"regexp"
	"strings"
	"testing"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/testenv"
)

func descriptor(key, value string) *ratelimit.RateLimitDescriptor {
	return &ratelimit.RateLimitDescriptor{Entries: []*ratelimit.RateLimitDescriptor_Entry{{Key: key, Value: value}}}
}

func dialGRPC(t *testing.T, addr string) *grpc.ClientConn {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Debian has no Envoy, so this sends what the example's Envoy would.
func TestEnvoyExample(t *testing.T) {
	t.Parallel()
	config := shipped(t, "examples/envoy/envoy.yaml")
	setting := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(config)
		if match == nil {
			t.Fatalf("envoy.yaml has no %s", pattern)
		}
		return match[1]
	}
	request := &rls.RateLimitRequest{Domain: setting(`domain: (\w+)`), Descriptors: []*ratelimit.RateLimitDescriptor{
		descriptor(setting(`- (remote_address):`), "192.0.2.1"),
		descriptor(setting(`descriptor_key: (\w+)`), apiKey),
	}}

	addr := testenv.FreeAddr(t)
	w := serve(t, "../../examples/envoy/limits.yaml", "--rls", addr)
	client := rls.NewRateLimitServiceClient(dialGRPC(t, addr))
	for i := range 6 {
		reply, err := client.ShouldRateLimit(t.Context(), request)
		check(t, err)
		over := reply.GetOverallCode() == rls.RateLimitResponse_OVER_LIMIT
		addressLimited := over || reply.GetStatuses()[0].GetCurrentLimit().GetName() == "address"
		if over != (i == 5) || !addressLimited || len(reply.GetResponseHeadersToAdd()) == 0 {
			t.Errorf("request %d: %v", i+1, reply)
		}
	}
	if usage := decode[adminapi.Usage](t, w.query(t, "usage", "api", apiKey, "--json")); usage.Tiers[0].Used != 5 {
		t.Errorf("usage: %+v", usage)
	}

	request.Domain = string(make([]byte, 300<<10))
	if _, err := client.ShouldRateLimit(t.Context(), request); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("an oversized message gets %v", err)
	}
}

const ratelimitExample = "../../examples/envoy/ratelimit.yaml"

func TestImportEnvoy(t *testing.T) {
	t.Parallel()
	r := run(t, nil, "import", "envoy", ratelimitExample)
	contains(t, r.stderr, "ratelimit.yaml:18: detailed_metric is left out")
	checked := run(t, nil, "check", tempFile(t, "imported.yaml", r.stdout))
	if contains(t, checked.stdout, "is valid", "standard"); checked.stderr != "" || strings.Contains(checked.stdout, "warning") {
		t.Errorf("weir check doubts an imported policy: %+v", checked)
	}

	other := tempFile(t, "a,b.yaml", "domain: edge\ndescriptors: [{key: org}]")
	if r = run(t, nil, "import", "envoy", ratelimitExample, other); r.status != 1 || r.stdout != "" {
		t.Errorf("one domain in two files: %+v", r)
	}
	contains(t, r.stderr, "a,b.yaml:1", "--merge-domains")
	contains(t, run(t, nil, "import", "envoy", "--merge-domains", ratelimitExample, other).stdout, "edge.org", "standard")
}

func TestCheckPointsAnEnvoyFileToTheImport(t *testing.T) {
	t.Parallel()
	for _, file := range []string{ratelimitExample, tempFile(t, "bare.json", `{"descriptors": [], "domain": "edge"}`)} {
		if r := run(t, nil, "check", file); r.status != 1 || !strings.Contains(r.stderr, "weir import envoy") {
			t.Errorf("%s: %+v", file, r)
		}
	}
	misplaced := tempFile(t, "limits.yaml", "domain: edge\nrules: [{name: api, limits: 1/s}]")
	contains(t, run(t, nil, "check", misplaced).stderr, `unknown field "domain"`)
}

// Envoy may send a call's check to one node, and its report to another.
func TestAnImportedTokenBudgetBindsAcrossAFleet(t *testing.T) {
	t.Parallel()
	config := tempFile(t, "ratelimit.yaml", shipped(t, "examples/envoy/ratelimit.yaml", "unit: day", "unit: year"))
	file, redis := tempFile(t, "limits.yaml", run(t, nil, "import", "envoy", config).stdout), testenv.StartRedis(t)
	join := func() func(hits int64) *rls.RateLimitResponse_DescriptorStatus {
		addr := testenv.FreeAddr(t)
		serve(t, file, "--rls", addr, "--redis", redis.URL, "--max-wait", "10s")
		client := rls.NewRateLimitServiceClient(dialGRPC(t, addr))
		return func(hits int64) *rls.RateLimitResponse_DescriptorStatus {
			d := descriptor("tokens", "ann")
			d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(uint64(max(hits, -hits))), hits < 0
			reply, err := client.ShouldRateLimit(t.Context(), &rls.RateLimitRequest{Domain: "edge", Descriptors: []*ratelimit.RateLimitDescriptor{d}})
			check(t, err)
			return reply.GetStatuses()[0]
		}
	}
	checker, reporter := join(), join()
	for i := range 4 {
		if s := checker(0); s.GetCode() != rls.RateLimitResponse_OK {
			t.Fatalf("after %d calls of 300: %v", i, s)
		}
		reporter(300)
	}
	testenv.Eventually(t, "the debt to reach the other node", func() bool { return checker(0).GetCode() == rls.RateLimitResponse_OVER_LIMIT })
	reporter(-450)
	if s := checker(0); s.GetCode() != rls.RateLimitResponse_OK || s.GetLimitRemaining() != 250 {
		t.Errorf("after a refund: %v", s)
	}
}

func TestGRPCHealth(t *testing.T) {
	t.Parallel()
	addr := testenv.FreeAddr(t)
	w := serve(t, "../../examples/envoy/limits.yaml", "--rls", addr, "--drain-timeout", "1h")
	client := health.NewHealthClient(dialGRPC(t, addr))
	for _, service := range []string{"", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"} {
		reply, err := client.Check(t.Context(), &health.HealthCheckRequest{Service: service})
		if reply.GetStatus() != health.HealthCheckResponse_SERVING {
			t.Errorf("service %q: %v, %v", service, reply, err)
		}
	}
	watch, err := client.Watch(t.Context(), &health.HealthCheckRequest{})
	check(t, err)
	if reply, err := watch.Recv(); reply.GetStatus() != health.HealthCheckResponse_SERVING {
		t.Fatalf("watching: %v, %v", reply, err)
	}
	w.Stop() // the watch must not hold it up
	if reply, err := watch.Recv(); reply.GetStatus() != health.HealthCheckResponse_NOT_SERVING {
		t.Errorf("while draining: %v, %v", reply, err)
	}
}
