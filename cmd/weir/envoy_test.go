package main

import (
	"regexp"
	"testing"

	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/testenv"
)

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
	descriptor := func(key, value string) *ratelimit.RateLimitDescriptor {
		return &ratelimit.RateLimitDescriptor{Entries: []*ratelimit.RateLimitDescriptor_Entry{{Key: key, Value: value}}}
	}
	request := &rls.RateLimitRequest{Domain: setting(`domain: (\w+)`), Descriptors: []*ratelimit.RateLimitDescriptor{
		descriptor(setting(`- (remote_address):`), "192.0.2.1"),
		descriptor(setting(`descriptor_key: (\w+)`), apiKey),
	}}

	addr := testenv.FreeAddr(t)
	w := serve(t, "../../examples/envoy/limits.yaml", "--rls", addr)
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()
	client := rls.NewRateLimitServiceClient(conn)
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
