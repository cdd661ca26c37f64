package grpclimit

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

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
// rules of n's policy that match a domain. A request that is refused is charged only
// to the rules with charge: always. A descriptor of zero hits is a node.Rule.Peek,
// and one of negative hits is a refund.
//
// Envoy lets a request through if the answer is late or an error. So the service
// never queues, and on_breach: delay rejects; and whatever would be refused over
// HTTP, a rule that cannot be applied included, is OVER_LIMIT.
func RegisterRateLimitService(server grpc.ServiceRegistrar, n *node.Node, options Options) {
	gate := gateway.New(n, options.envoyProtocol(), options.Logger)
	rlsv3.RegisterRateLimitServiceServer(server, &rateLimitService{node: n, gate: gate, omitHeaders: options.OmitEnvoyHeaders})
}

type rateLimitService struct {
	rlsv3.UnimplementedRateLimitServiceServer
	node  *node.Node
	gate  *gateway.Gate[Call]
	index atomic.Pointer[ruleIndex]

	omitHeaders bool
}

func (s *rateLimitService) ShouldRateLimit(ctx context.Context, request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	if err := validate(request); err != nil {
		return nil, err
	}
	descriptors := request.GetDescriptors()
	matched := s.rules().apply(request.GetDomain(), descriptors)
	parts := matched[:0]
	for _, p := range matched {
		if denial := s.setTerms(ctx, &p, hits(request, p.descriptor)); denial == nil {
			parts = append(parts, p)
		} else if !p.rule.Shadow() {
			return s.refuseUndecided(len(descriptors), p.index, denial), nil
		}
	}
	ticket, denial := decide(ctx, s.node, parts)
	response := s.respond(ticket, denial)
	for i := range descriptors {
		n := 0
		for n < len(parts) && parts[n].index == i {
			n++
		}
		response.Statuses, parts = append(response.Statuses, statusOf(parts[:n])), parts[n:]
	}
	return response, nil
}

func (s *rateLimitService) rules() *ruleIndex {
	rules, index := s.gate.Rules(), s.index.Load()
	if !index.isOf(rules) {
		index = newRuleIndex(rules)
		s.index.Store(index)
	}
	return index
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

// setTerms fills in a part's key, limits, cost and action, unless it cannot be decided.
func (s *rateLimitService) setTerms(ctx context.Context, p *part, hits uint64) *gateway.Denial {
	p.key = keyOf(p.rule, p.descriptor)
	limits, cost, denial := s.gate.Terms(Call{ctx, rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, p.descriptor}, p.rule, p.key)
	if denial != nil {
		return denial
	}
	if !p.rule.Overridden(p.key) && p.descriptor.GetLimit() != nil {
		limits = limits.WithLimits(ownLimit(p.rule, p.descriptor))
	}
	p.limits, p.cost = limits, times(cost, hits)
	switch {
	case cost <= 0: // free, or for the node to refuse
	case p.descriptor.GetIsNegativeHits():
		p.action = refund
	case hits == 0:
		p.action = peek
	}
	return nil
}

// respond gives Envoy the headers and the body that the HTTP middleware would send.
func (s *rateLimitService) respond(ticket *gateway.Ticket, denial *gateway.Denial) *rlsv3.RateLimitResponse {
	response, header := &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, http.Header{}
	if denial != nil {
		response.OverallCode, response.RawBody = rlsv3.RateLimitResponse_OVER_LIMIT, gateway.Body(denial.Code, denial.Message)
		denial.SetHeaders(header)
		header.Set("Content-Type", "application/json")
	} else {
		ticket.SetHeaders(header)
		if ticket.Decision.OverLimit {
			response.RequestHeadersToAdd = []*corev3.HeaderValue{{Key: "x-ratelimit-degraded", Value: ticket.Decision.Rule}}
		}
	}
	if s.omitHeaders {
		gateway.DeleteHeaders(header)
	}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		response.ResponseHeadersToAdd = append(response.ResponseHeadersToAdd, &corev3.HeaderValue{Key: strings.ToLower(name), Value: header.Get(name)})
	}
	return response
}

// refuseUndecided refuses a request on account of one descriptor, before the node has seen any.
func (s *rateLimitService) refuseUndecided(descriptors, culprit int, denial *gateway.Denial) *rlsv3.RateLimitResponse {
	response := s.respond(nil, denial)
	for range descriptors {
		response.Statuses = append(response.Statuses, statusOf(nil))
	}
	response.Statuses[culprit].Code = rlsv3.RateLimitResponse_OVER_LIMIT
	return response
}

// statusOf reports the decision that binds among one descriptor's parts, shadows aside.
func statusOf(parts []part) *rlsv3.RateLimitResponse_DescriptorStatus {
	answers := make(node.Reservations, 0, 8)
	for _, p := range parts {
		if p.answer != nil && !p.rule.Shadow() {
			answers = append(answers, p.answer)
		}
	}
	d := answers.Decision()
	s := &rlsv3.RateLimitResponse_DescriptorStatus{Code: rlsv3.RateLimitResponse_OK}
	if len(answers) == 0 || d.Reason == node.ReasonOtherRule {
		return s
	}
	if !d.Allowed {
		s.Code = rlsv3.RateLimitResponse_OVER_LIMIT
	}
	rule := parts[slices.IndexFunc(parts, func(p part) bool { return p.rule.Name == d.Rule })].rule
	if d.Tier == nil {
		if d.Allowed && rule.Match.MostSpecific && len(rule.Match.Descriptor) > 0 {
			s.LimitRemaining = math.MaxUint32 // how envoyproxy/ratelimit says unlimited
		}
		return s
	}
	shown, known := gateway.Shown(&d)
	if !known {
		return s
	}
	s.CurrentLimit, s.LimitRemaining = currentLimit(rule, shown.Tier.Rate), clamp32(shown.Remaining)
	// Envoy makes its reset and its Retry-After of this, and reads only the whole seconds.
	reset := cmp.Or(d.RetryAfter, shown.ResetAfter) + time.Second - 1
	s.DurationUntilReset = durationpb.New(max(reset.Truncate(time.Second), time.Second))
	return s
}

func clamp32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
