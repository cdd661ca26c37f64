package gateway

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const (
	maxTokenBytes = 16 << 10
	maxRateBytes  = 64
)

// A reading takes values from one request, and works out the costly ones once.
type reading[R any] struct {
	protocol *Protocol[R]
	request  R

	address  string
	verified bool
	claims   map[string]any
	// complaint is what is wrong with the values read for the current rule. It
	// never quotes them.
	complaint string
}

// check returns a rule's part in the request, if it has one.
func (in *reading[R]) check(rule *Rule) (_ node.Check, applies bool, _ *Denial) {
	if rule.broken {
		return node.Check{}, false, misconfigured(rule.Name)
	}
	in.complaint = ""
	key, missing := in.key(rule)
	switch {
	case in.complaint != "":
		return node.Check{}, false, in.refusal(rule)
	case missing == nil:
	case rule.OnMissingKey == policy.MissingKeyIP:
		key = in.addressKey()
	case rule.OnMissingKey == policy.MissingKeySkip:
		return node.Check{}, false, nil
	default:
		return node.Check{}, false, missingKey(rule.Name, missing.Source)
	}
	limits, cost := in.limits(rule, key), in.cost(rule)
	return limits.Check(key, cost), in.complaint == "", in.refusal(rule)
}

func (in *reading[R]) refusal(rule *Rule) *Denial {
	if in.complaint == "" {
		return nil
	}
	return &Denial{Status: http.StatusBadRequest, Code: "invalid_request", Message: in.complaint, Decision: node.Decision{Rule: rule.Name}}
}

// key returns the request's key, or the part that it lacks.
func (in *reading[R]) key(rule *Rule) (key string, missing *source) {
	parts := make([]string, 0, 4)
	for i := range rule.key {
		part := in.text(&rule.key[i], in.protocol.KeyFuncs)
		if part == "" {
			return "", &rule.key[i]
		}
		parts = append(parts, part)
	}
	key = Join(parts)
	if rule.OnMissingKey == policy.MissingKeyIP && rule.key[0].Kind != policy.FromIP {
		key = apartFromAddresses(key)
	}
	return Shorten(key), nil
}

// limits chooses, in this order: the key's override, the request's own limits, the
// plan that it names, and the rule's plan.
func (in *reading[R]) limits(rule *Rule, key string) *node.Rule {
	if _, overridden := rule.Overrides[key]; overridden {
		return rule.handle
	}
	if own := in.ownLimits(&rule.limitsFrom); len(own) > 0 {
		return rule.handle.WithLimits(own...)
	}
	return cmp.Or(rule.plans[in.text(&rule.planFrom, in.protocol.PlanFuncs)], rule.usual)
}

func (in *reading[R]) ownLimits(from *source) []policy.Limit {
	if from.Kind == policy.FromFunc {
		return in.protocol.LimitFuncs[from.Name](in.request)
	}
	text := in.text(from, nil)
	if text == "" {
		return nil
	}
	if len(text) <= maxRateBytes {
		if rate, err := policy.ParseRate(text); err == nil {
			return []policy.Limit{{Rate: rate}}
		}
	}
	in.complaint = "The " + describe(from.Source) + " must be a rate, such as 100/min."
	return nil
}

func (in *reading[R]) cost(rule *Rule) int64 {
	from := &rule.costFrom
	if from.Kind == policy.FromFunc {
		if cost, ok := in.protocol.CostFuncs[from.Name](in.request); ok {
			return cost
		}
	} else if text := in.text(from, nil); text != "" {
		cost, err := strconv.ParseUint(text, 10, 63)
		if err != nil {
			in.complaint = "The " + describe(from.Source) + " must be a whole number, 0 or more."
		}
		return int64(cost)
	}
	return max(rule.Cost, 1)
}

// text returns a source's value, or "" if the request has none.
func (in *reading[R]) text(from *source, funcs map[string]func(R) string) string {
	switch from.Kind {
	case policy.FromIP:
		return in.addressKey()
	case policy.FromHeader:
		return in.only(from, in.protocol.Header(in.request, from.lookup))
	case policy.FromBearer:
		return in.bearer(from)
	case policy.FromJWT:
		return in.claim(from)
	case policy.FromQuery:
		if in.protocol.Query != nil {
			return in.only(from, in.protocol.Query(in.request, from.Name))
		}
	case policy.FromCookie:
		carrier := http.Request{Header: http.Header{"Cookie": in.protocol.Header(in.request, "Cookie")}}
		if cookie, err := carrier.Cookie(from.Name); err == nil {
			return cookie.Value
		}
	case policy.FromGlobal:
		return GlobalKey
	case policy.FromFunc:
		return funcs[from.Name](in.request)
	}
	return ""
}

// only refuses values that differ: the backend might act on one while another is charged.
func (in *reading[R]) only(from *source, values []string) string {
	if len(values) == 0 {
		return ""
	}
	if slices.ContainsFunc(values[1:], func(v string) bool { return v != values[0] }) {
		in.complaint = "The request has more than one " + describe(from.Source) + "."
	}
	return strings.TrimSpace(values[0])
}

func (in *reading[R]) addressKey() string {
	if in.address == "" {
		in.address = AddressKey(in.protocol.Address(in.request))
	}
	return in.address
}

func (in *reading[R]) bearer(from *source) string {
	credentials := in.only(from, in.protocol.Header(in.request, "Authorization"))
	if i := strings.IndexAny(credentials, " \t"); i > 0 && strings.EqualFold(credentials[:i], "Bearer") {
		return strings.TrimSpace(credentials[i:])
	}
	return ""
}

func (in *reading[R]) claim(from *source) string {
	if token := in.bearer(from); !in.verified && token != "" && len(token) <= maxTokenBytes {
		in.verified = true
		if claims, err := in.protocol.VerifyJWT(token); err == nil {
			in.claims = claims
		}
	}
	return claimText(in.claims, from.Name)
}

// claimText returns the claim of a name or, failing that, of a path such as "org.id".
func claimText(claims map[string]any, name string) string {
	switch value := claims[name].(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case bool:
		return strconv.FormatBool(value)
	}
	outer, inner, _ := strings.Cut(name, ".")
	if object, ok := claims[outer].(map[string]any); ok {
		return claimText(object, inner)
	}
	return ""
}
