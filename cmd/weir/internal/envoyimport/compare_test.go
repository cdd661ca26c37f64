package envoyimport_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/weir/weir/grpclimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// serve returns Envoy's client of a lone node. It connects in memory, which works in virtual time.
func serve(t *testing.T, p *policy.Policy) rlsv3.RateLimitServiceClient {
	n := must(node.New(node.Config{Policy: p, Logger: slog.New(slog.DiscardHandler)}))
	server, listener := grpc.NewServer(), bufconn.Listen(1<<16)
	grpclimit.RegisterRateLimitService(server, n, grpclimit.Options{})
	go func() { _ = server.Serve(listener) }()
	conn := must(grpc.NewClient("passthrough:///weir", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))
	t.Cleanup(func() { _ = conn.Close(); server.Stop(); _ = n.Close() })
	return rlsv3.NewRateLimitServiceClient(conn)
}

func standings(response *rlsv3.RateLimitResponse) (all []standing) {
	for _, status := range response.GetStatuses() {
		s := standing{over: status.GetCode() == rlsv3.RateLimitResponse_OVER_LIMIT}
		if limit := status.GetCurrentLimit(); limit != nil {
			s.limit, s.remaining = fmt.Sprint(limit.GetRequestsPerUnit(), "/", limit.GetUnit()), int64(status.GetLimitRemaining())
			s.reset = status.GetDurationUntilReset().GetSeconds() // all that Envoy reads
		}
		all = append(all, s)
	}
	return all
}

// agree lets a key that has used nothing report the shortest reset.
func agree(got, want standing) bool {
	if got.reset == 1 && strings.HasPrefix(want.limit, fmt.Sprint(want.remaining, "/")) {
		want.reset = 1
	}
	return got == want
}

func TestImportedPoliciesDecideAsTheOracleDoes(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { compare(t, rand.New(rand.NewPCG(seed, 0)), seen) })
	}
	for _, feature := range []string{"over", "check over", "shadow over", "shared", "replaced", "own limit", "all quotas over: true", "all quotas over: false"} {
		if seen[feature] < 10 {
			t.Errorf("only %d cases of %q", seen[feature], feature)
		}
	}
}

func compare(t *testing.T, r *rand.Rand, seen map[string]int) {
	o := &oracle{domains: map[string][]*spec{}, counts: map[string]int64{}, seen: seen}
	var files []string
	for _, domain := range []string{"one", "two"} {
		o.domains[domain] = randomSpecs(r, 3)
		files = append(files, string(must(yaml.Marshal(config{domain, o.domains[domain]}))))
	}
	p := imported(t, files...)
	synctest.Test(t, func(t *testing.T) {
		client := serve(t, p)
		for i := range 200 {
			if r.IntN(20) == 0 {
				time.Sleep(pick(r, 300*time.Millisecond, time.Second, 25*time.Second))
			}
			request := randomRequest(r)
			over, want := o.answer(request)
			response := must(client.ShouldRateLimit(t.Context(), request))
			if got := standings(response); over != (response.GetOverallCode() == rlsv3.RateLimitResponse_OVER_LIMIT) || !slices.EqualFunc(got, want, agree) {
				t.Fatalf("request %d: %v\ngot  %v %+v\nwant %v %+v", i, request, response.GetOverallCode(), got, over, want)
			}
		}
	})
}

func TestUnlimitedAndZero(t *testing.T) {
	p := imported(t, file("key: k, value: free, rate_limit: {unlimited: true}", "key: k, rate_limit: {unit: second, requests_per_unit: 0}"))
	client := serve(t, p)
	ask := func(key, value string) *rlsv3.RateLimitResponse_DescriptorStatus {
		d := &commonv3.RateLimitDescriptor{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: key, Value: value}}}
		return must(client.ShouldRateLimit(t.Context(), &rlsv3.RateLimitRequest{Domain: "d", Descriptors: []*commonv3.RateLimitDescriptor{d}})).GetStatuses()[0]
	}
	if s := ask("k", "free"); s.GetCode() != rlsv3.RateLimitResponse_OK || s.GetLimitRemaining() != math.MaxUint32 || s.GetCurrentLimit() != nil {
		t.Errorf("unlimited: %v", s)
	}
	if s := ask("other", "x"); s.GetCode() != rlsv3.RateLimitResponse_OK || s.GetLimitRemaining() != 0 || s.GetCurrentLimit() != nil {
		t.Errorf("no match: %v", s)
	}
	if s := ask("k", "x"); s.GetCode() != rlsv3.RateLimitResponse_OVER_LIMIT || s.GetCurrentLimit().GetUnit() != rlsv3.RateLimitResponse_RateLimit_SECOND {
		t.Errorf("zero: %v", s)
	}
}
