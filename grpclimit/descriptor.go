package grpclimit

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
)

type (
	descriptor = commonv3.RateLimitDescriptor
	entry      = commonv3.RateLimitDescriptor_Entry
)

// envoyProtocol reads descriptors, whose entries stand in for headers.
func (o Options) envoyProtocol() gateway.Protocol[Call] {
	p := o.funcs()
	p.Serves = func(m *policy.Match) bool { return m.Domain != "" }
	p.Header = func(c Call, name string) (values []string) {
		for _, e := range c.Request.(*descriptor).GetEntries() {
			if strings.EqualFold(e.GetKey(), name) {
				values = append(values, e.GetValue())
			}
		}
		return values
	}
	return p
}

// keyOf joins the values that tell a rule's clients apart: not those that the rule
// fixes or pools, nor those that give a plan, limits or a cost. A rule for a whole
// domain sees descriptors of any shape, so there each value follows its entry's key.
func keyOf(rule *gateway.Rule, d *descriptor) string {
	var parts []string
	m := &rule.Match
	for i, e := range d.GetEntries() {
		value := e.GetValue()
		if e.GetKey() == "remote_address" && !m.MostSpecific { // which counts each value, as envoyproxy/ratelimit does
			value = gateway.AddressTextKey(value)
		}
		switch {
		case givesTerms(rule, e):
		case len(m.Descriptor) == 0:
			parts = append(parts, e.GetKey(), value)
		case m.Descriptor[i].Value == "",
			m.MostSpecific && strings.Contains(m.Descriptor[i].Value, "*") && !slices.Contains(m.SharedEntries, i):
			parts = append(parts, value)
		}
	}
	if m.MostSpecific && len(m.Descriptor) == 0 && d.GetLimit() != nil {
		// The same entries may come with a limit for a second, and with one for a day.
		parts = append(parts, strings.ToLower(d.GetLimit().GetUnit().String()))
		if multiplier := d.GetLimit().GetUnitMultiplier().GetValue(); multiplier > 1 {
			parts = append(parts, strconv.FormatUint(uint64(multiplier), 10))
		}
	}
	if len(parts) == 0 {
		return gateway.GlobalKey
	}
	return gateway.Shorten(rule.CanonicalKey(gateway.Join(parts)))
}

func givesTerms(rule *gateway.Rule, e *entry) bool {
	return slices.ContainsFunc([]policy.Source{rule.PlanFrom, rule.LimitsFrom, rule.CostFrom}, func(s policy.Source) bool {
		return s.Kind == policy.FromHeader && strings.EqualFold(s.Name, e.GetKey())
	})
}

// hits returns how many requests a descriptor stands for. Only its own count can be
// zero: in the request, zero means unset.
func hits(request *rlsv3.RateLimitRequest, d *descriptor) uint64 {
	if own := d.GetHitsAddend(); own != nil {
		return own.GetValue()
	}
	return uint64(max(request.GetHitsAddend(), 1))
}

// times multiplies without overflow. A negative cost stays as it is, for the node to refuse.
func times(cost int64, hits uint64) int64 {
	switch {
	case cost <= 0:
		return cost
	case hits > uint64(math.MaxInt64/cost):
		return math.MaxInt64
	default:
		return cost * int64(hits)
	}
}

type unit struct {
	name   rlsv3.RateLimitResponse_RateLimit_Unit
	length time.Duration
}

// units lists Envoy's units of time, longest first. A most_specific rule has the month
// of envoyproxy/ratelimit.
func units(rule *gateway.Rule) [7]unit {
	month := policy.Month
	if rule.Match.MostSpecific {
		month = 30 * policy.Day
	}
	return [...]unit{
		{rlsv3.RateLimitResponse_RateLimit_YEAR, 12 * policy.Month},
		{rlsv3.RateLimitResponse_RateLimit_MONTH, month},
		{rlsv3.RateLimitResponse_RateLimit_WEEK, policy.Week},
		{rlsv3.RateLimitResponse_RateLimit_DAY, policy.Day},
		{rlsv3.RateLimitResponse_RateLimit_HOUR, time.Hour},
		{rlsv3.RateLimitResponse_RateLimit_MINUTE, time.Minute},
		{rlsv3.RateLimitResponse_RateLimit_SECOND, time.Second},
	}
}

// ownLimit returns a descriptor's own limit: a token bucket or, under a most_specific
// rule, a fixed window. With an unknown unit or too long a period it is not valid, and
// the node refuses the request.
func ownLimit(rule *gateway.Rule, d *descriptor) policy.Limit {
	own := d.GetLimit()
	rate := policy.Rate{Count: int64(own.GetRequestsPerUnit())}
	multiplier := int64(max(own.GetUnitMultiplier().GetValue(), 1))
	for _, u := range units(rule) {
		if u.name.String() == own.GetUnit().String() && multiplier <= int64(policy.MaxPeriod/u.length) {
			rate.Per = time.Duration(multiplier) * u.length
		}
	}
	if rule.Match.MostSpecific {
		return policy.Limit{Rate: rate, Algorithm: policy.FixedWindow}
	}
	return policy.Limit{Rate: rate}
}

func currentLimit(rule *gateway.Rule, rate policy.Rate) *rlsv3.RateLimitResponse_RateLimit {
	quota, seconds := gateway.Quota(rate)
	limit := &rlsv3.RateLimitResponse_RateLimit{Name: rule.Name, RequestsPerUnit: clamp32(quota)}
	window := time.Duration(seconds) * time.Second
	for _, u := range units(rule) {
		if window%u.length == 0 {
			if limit.Unit = u.name; window > u.length {
				limit.UnitMultiplier = wrapperspb.UInt32(uint32(window / u.length))
			}
			break
		}
	}
	return limit
}
