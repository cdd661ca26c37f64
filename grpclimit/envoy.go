package grpclimit

import (
	"context"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/node"
)

// The most that one request to the rate limit service may hold.
const (
	maxDescriptors = 128
	maxEntries     = 32 // in a descriptor
)

// RegisterRateLimitService serves envoy.service.ratelimit.v3.RateLimitService by the
// rules of n's policy that match a domain. A request's descriptors are all or nothing.
//
// Envoy lets a request through if the answer is late or an error. So the service
// never queues, and on_breach: delay rejects; and whatever would be refused over
// HTTP, a rule that cannot be applied included, is OVER_LIMIT.
func RegisterRateLimitService(server grpc.ServiceRegistrar, n *node.Node, options Options) {
	gate := gateway.New(n, options.envoyProtocol(), options.Logger)
	rlsv3.RegisterRateLimitServiceServer(server, &rateLimitService{node: n, gate: gate})
}

type rateLimitService struct {
	rlsv3.UnimplementedRateLimitServiceServer
	node *node.Node
	gate *gateway.Gate[Call]
}

func (s *rateLimitService) ShouldRateLimit(ctx context.Context, request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	if err := validate(request); err != nil {
		return nil, err
	}
	var (
		ticket gateway.Ticket
		checks []node.Check
		starts []int // of each descriptor's checks, and then their end
	)
	rules := s.gate.Rules()
	for i, d := range request.GetDescriptors() {
		starts = append(starts, len(checks))
		for _, rule := range rules {
			if rule.Match.Domain != request.GetDomain() || !matches(rule, d) {
				continue
			}
			check, denial := s.check(ctx, rule, d, hits(request, d))
			if denial == nil {
				checks = append(checks, check)
				ticket.Add(rule)
			} else if !rule.Shadow() {
				return refuseUndecided(len(request.GetDescriptors()), i, denial), nil
			}
		}
	}
	starts = append(starts, len(checks))

	var answers node.Reservations
	if len(checks) > 0 {
		answers = s.node.ReserveAll(ctx, checks...)
	}
	denial := ticket.Close(answers)
	response := respond(&ticket.Decision, denial)
	for i := range request.GetDescriptors() {
		response.Statuses = append(response.Statuses, descriptorStatus(ticket.DecisionOf(starts[i], starts[i+1])))
	}
	return response, nil
}

func validate(request *rlsv3.RateLimitRequest) error {
	tooLong := func(d *descriptor) bool { return len(d.GetEntries()) > maxEntries }
	switch {
	case request.GetDomain() == "":
		return status.Error(codes.InvalidArgument, "the request has no domain")
	case len(request.GetDescriptors()) > maxDescriptors || slices.ContainsFunc(request.GetDescriptors(), tooLong):
		return status.Errorf(codes.InvalidArgument, "a request may have %d descriptors, of %d entries each", maxDescriptors, maxEntries)
	}
	return nil
}

func (s *rateLimitService) check(ctx context.Context, rule *gateway.Rule, d *descriptor, hits uint64) (node.Check, *gateway.Denial) {
	key := keyOf(rule, d)
	limits, cost, denial := s.gate.Terms(Call{ctx, rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, d}, rule, key)
	if denial != nil {
		return node.Check{}, denial
	}
	if _, overridden := rule.Overrides[key]; !overridden && d.GetLimit() != nil {
		limits = limits.WithLimits(limitOf(d))
	}
	return limits.Check(key, times(cost, hits)), nil
}

// respond gives Envoy the headers and the body that the HTTP middleware would send.
func respond(decision *node.Decision, denial *gateway.Denial) *rlsv3.RateLimitResponse {
	response, header := &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, http.Header{}
	if denial != nil {
		response.OverallCode, response.RawBody = rlsv3.RateLimitResponse_OVER_LIMIT, gateway.Body(denial.Code, denial.Message)
		denial.SetHeaders(header)
		header.Set("Content-Type", "application/json")
	} else {
		gateway.SetHeaders(header, decision)
		if decision.OverLimit {
			response.RequestHeadersToAdd = []*corev3.HeaderValue{{Key: "x-ratelimit-degraded", Value: decision.Rule}}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		response.ResponseHeadersToAdd = append(response.ResponseHeadersToAdd, &corev3.HeaderValue{Key: strings.ToLower(name), Value: header.Get(name)})
	}
	return response
}

// refuseUndecided refuses a request on account of one descriptor, before the node has seen any.
func refuseUndecided(descriptors, culprit int, denial *gateway.Denial) *rlsv3.RateLimitResponse {
	response := respond(nil, denial)
	for i := range descriptors {
		response.Statuses = append(response.Statuses, descriptorStatus(node.Decision{Allowed: i != culprit}))
	}
	return response
}

func descriptorStatus(d node.Decision) *rlsv3.RateLimitResponse_DescriptorStatus {
	s := &rlsv3.RateLimitResponse_DescriptorStatus{Code: rlsv3.RateLimitResponse_OK}
	if !d.Allowed && d.Reason != node.ReasonOtherRule {
		s.Code = rlsv3.RateLimitResponse_OVER_LIMIT
	}
	if d.Tier == nil || d.Reason == node.ReasonOtherRule {
		return s
	}
	s.CurrentLimit, s.LimitRemaining = currentLimit(d.Rule, d.Tier.Rate), clamp32(d.Remaining)
	s.DurationUntilReset = durationpb.New(d.ResetAfter)
	if d.RetryAfter > 0 { // Envoy makes its Retry-After of this
		s.DurationUntilReset = durationpb.New(d.RetryAfter)
	}
	return s
}

func clamp32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
