package envoyimport_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// This file is a model of envoyproxy/ratelimit. It shares no code with the product.

type config struct {
	Domain      string  `yaml:"domain"`
	Descriptors []*spec `yaml:"descriptors"`
}

type spec struct {
	Key         string     `yaml:"key"`
	Value       string     `yaml:"value,omitempty"`
	Limit       *specLimit `yaml:"rate_limit,omitempty"`
	Shadow      bool       `yaml:"shadow_mode,omitempty"`
	Quota       bool       `yaml:"quota_mode,omitempty"`
	Share       bool       `yaml:"share_threshold,omitempty"`
	Descriptors []*spec    `yaml:"descriptors,omitempty"`
}

type specLimit struct {
	Name      string              `yaml:"name,omitempty"`
	Unit      string              `yaml:"unit,omitempty"`
	Count     int64               `yaml:"requests_per_unit"`
	Unlimited bool                `yaml:"unlimited,omitempty"`
	Replaces  []map[string]string `yaml:"replaces,omitempty"`
}

var unitSeconds = map[string]int64{"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400, "MONTH": 30 * 86400, "YEAR": 365 * 86400}

type oracle struct {
	domains map[string][]*spec
	counts  map[string]int64
	seen    map[string]int // how often each feature had a say
}

// lookUp returns the descriptor of the configuration that applies, and its counter's name.
func (o *oracle) lookUp(domain string, d *commonv3.RateLimitDescriptor) (found *spec, counter string) {
	level, known := o.domains[domain]
	if own := d.GetLimit(); known && own != nil {
		o.seen["own limit"]++
		if usual, _ := o.lookUp(domain, &commonv3.RateLimitDescriptor{Entries: d.GetEntries()}); usual != nil && usual.Shadow {
			counter = "apart " // that service shares the shadow's count, and Weir does not
		}
		for _, e := range d.GetEntries() {
			counter += e.GetKey() + "=" + e.GetValue() + " "
		}
		return &spec{Limit: &specLimit{Unit: own.GetUnit().String(), Count: int64(own.GetRequestsPerUnit())}}, counter
	}
	for _, e := range d.GetEntries() {
		i := slices.IndexFunc(level, func(s *spec) bool { return s.Key == e.GetKey() && s.Value == e.GetValue() })
		if i < 0 {
			i = slices.IndexFunc(level, func(s *spec) bool {
				return s.Key == e.GetKey() && regexp.MustCompile("^"+strings.ReplaceAll(s.Value, "*", ".*")+"$").MatchString(e.GetValue())
			})
		}
		if i < 0 {
			i = slices.IndexFunc(level, func(s *spec) bool { return s.Key == e.GetKey() && s.Value == "" })
		}
		if i < 0 {
			return nil, ""
		}
		value := e.GetValue()
		if found, level = level[i], level[i].Descriptors; found.Share {
			o.seen["shared"]++
			value = found.Value
		}
		counter += e.GetKey() + "=" + value + " "
	}
	if found.Limit == nil {
		return nil, ""
	}
	return found, counter
}

// A standing is what is compared of a descriptor's status.
type standing struct {
	over             bool
	limit            string
	remaining, reset int64
}

func (o *oracle) answer(request *rlsv3.RateLimitRequest) (over bool, all []standing) {
	descriptors := request.GetDescriptors()
	specs, counters, replaced := make([]*spec, len(descriptors)), make([]string, len(descriptors)), map[string]bool{}
	for i, d := range descriptors {
		if specs[i], counters[i] = o.lookUp(request.GetDomain(), d); specs[i] != nil {
			for _, r := range specs[i].Limit.Replaces {
				replaced[r["name"]] = true
			}
		}
	}
	all = make([]standing, len(descriptors))
	quotas, quotasOver := 0, 0
	for i, s := range specs {
		if s == nil || s.Limit.Unlimited {
			continue
		}
		if replaced[s.Limit.Name] {
			o.seen["replaced"]++
			continue
		}
		if all[i] = o.count(request, descriptors[i], s.Limit, counters[i]); s.Shadow {
			if all[i].over {
				o.seen["shadow over"]++
			}
			all[i] = standing{} // that service gives a shadow's figures, and Weir does not
		}
		if s.Quota {
			quotas++
		}
		if all[i].over && s.Quota {
			quotasOver++
		} else if all[i].over {
			o.seen["over"]++
			over = true
		}
	}
	if quotasOver > 0 {
		o.seen[fmt.Sprint("all quotas over: ", quotasOver == quotas)]++
	}
	return over || (quotas > 0 && quotasOver == quotas), all
}

func (o *oracle) count(request *rlsv3.RateLimitRequest, d *commonv3.RateLimitDescriptor, limit *specLimit, counter string) standing {
	hits := int64(max(request.GetHitsAddend(), 1))
	if d.GetHitsAddend() != nil {
		hits = int64(d.GetHitsAddend().GetValue())
	}
	if d.GetIsNegativeHits() {
		hits = -hits
	}
	now, length := time.Now().Unix(), unitSeconds[limit.Unit]
	counter = fmt.Sprint(request.GetDomain(), " ", counter, limit.Unit, now/length)
	o.counts[counter] = max(o.counts[counter]+hits, 0)
	used := o.counts[counter]
	if hits == 0 && used > limit.Count {
		o.seen["check over"]++
	}
	return standing{used > limit.Count && !d.GetIsNegativeHits(), fmt.Sprint(limit.Count, "/", limit.Unit), max(limit.Count-used, 0), length - now%length}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomSpecs(r *rand.Rand, depth int) (all []*spec) {
	for range 2 + r.IntN(6) {
		s := &spec{Key: pick(r, "j", "k"), Value: pick(r, "", "", "", "a", "ab", "*", "a*", "*b", "a*a", "*a*b*")}
		if slices.ContainsFunc(all, func(other *spec) bool { return other.Key == s.Key && other.Value == s.Value }) {
			continue
		}
		s.Share = strings.Contains(s.Value, "*") && r.IntN(2) == 0
		if r.IntN(5) > 0 {
			s.Limit, s.Shadow, s.Quota = randomLimit(r), r.IntN(6) == 0, r.IntN(3) == 0
		}
		if depth > 1 && r.IntN(2) == 0 {
			s.Descriptors = randomSpecs(r, depth-1)
		}
		all = append(all, s)
	}
	return all
}

func randomLimit(r *rand.Rand) *specLimit {
	l := &specLimit{Name: pick(r, "", "", "x", "y"), Unlimited: r.IntN(8) == 0}
	if !l.Unlimited {
		l.Unit, l.Count = pick(r, "SECOND", "MINUTE", "MINUTE", "HOUR", "DAY", "MONTH", "YEAR"), 1+r.Int64N(8)
	}
	if other := pick(r, "x", "y"); other != l.Name && r.IntN(4) == 0 {
		l.Replaces = []map[string]string{{"name": other}}
	}
	return l
}

func randomRequest(r *rand.Rand) *rlsv3.RateLimitRequest {
	request := &rlsv3.RateLimitRequest{Domain: pick(r, "one", "one", "one", "one", "two", "unknown"), HitsAddend: pick[uint32](r, 0, 0, 1, 2)}
	for range 1 + r.IntN(3) {
		d := &commonv3.RateLimitDescriptor{}
		for range pick(r, 1, 1, 1, 2, 2, 3) {
			d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: pick(r, "j", "k"), Value: pick(r, "a", "ab", "aba", "b", "c")})
		}
		switch r.IntN(12) {
		case 0, 1:
			d.HitsAddend = wrapperspb.UInt64(pick[uint64](r, 0, 0, 3, 10))
		case 2:
			d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(pick[uint64](r, 1, 4)), true
		}
		if r.IntN(10) == 0 {
			d.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{
				RequestsPerUnit: 1 + r.Uint32N(4), Unit: pick(r, typev3.RateLimitUnit_MINUTE, typev3.RateLimitUnit_MONTH),
			}
		}
		request.Descriptors = append(request.Descriptors, d)
	}
	return request
}
