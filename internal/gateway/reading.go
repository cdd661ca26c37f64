package gateway

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const maxRateBytes = 64

// A reading takes values from one request, and works out the costly ones once.
type reading[R any] struct {
	protocol  *Protocol[R]
	request   R
	target    Target
	preflight bool
	token     *token // nil if the program verifies none

	plain bool       // the path is
	split *splitPath // of any other path, once a rule has asked
	words map[string]bool

	host    string
	addr    netip.Addr
	addrKey string
	queries map[string][]string
	lent    R // what functions get, once isLent
	isLent  bool
	// complaint is what is wrong with the values read for the current rule. It
	// never quotes them.
	complaint string
}

func (p *Protocol[R]) read(request R, target Target, words map[string]bool) reading[R] {
	if p.Path != nil {
		target.Path = p.Path(request)
	}
	in := reading[R]{protocol: p, request: request, target: target, plain: isPlain(target.Path), words: words}
	in.preflight = p.Preflight != nil && p.Preflight(request)
	if p.VerifyJWT != nil {
		in.token = &token{text: bearerToken(p.Header(request, "Authorization")), verify: p.VerifyJWT}
	}
	return in
}

// forFunc returns the request as the program's functions get it: with the token in its context.
func (in *reading[R]) forFunc() R {
	if in.token == nil || in.protocol.Lend == nil {
		return in.request
	}
	if !in.isLent {
		in.lent, in.isLent = in.protocol.Lend(in.request, tokenKey{}, in.token), true
	}
	return in.lent
}

// finish keeps what the functions changed in the request, such as its body.
func (in *reading[R]) finish() {
	if in.isLent && in.protocol.Reclaim != nil {
		in.protocol.Reclaim(in.request, in.lent)
	}
}

// check returns a rule's part in the request, if it has one.
func (in *reading[R]) check(rule *Rule) (_ node.Check, applies bool, _ *Denial) {
	if rule.broken {
		return node.Check{}, false, misconfigured(rule.Name)
	}
	in.complaint = ""
	key, missing := in.key(rule)
	apart := in.preflight && (missing != nil || rule.inPreflights())
	switch {
	case in.complaint != "":
		return node.Check{}, false, in.refusal(rule)
	case missing == nil:
	case rule.OnMissingKey == policy.MissingKeyIP:
		key = in.addressKey(rule)
	case rule.OnMissingKey == policy.MissingKeySkip:
		return node.Check{}, false, nil
	case in.preflight:
		return rule.preflightLimits().Check(preflightKey+in.usualAddressKey(), 1), true, nil
	default:
		return node.Check{}, false, missingKey(rule.Name, missing.Source)
	}
	limits, cost := in.limits(rule, key), in.cost(rule)
	if apart {
		key = Shorten(preflightKey + key)
	}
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
	if len(rule.key) == 1 && rule.key[0].Kind == policy.FromIP {
		return in.addressKey(rule), nil
	}
	parts := make([]string, 0, 4)
	for i := range rule.key {
		part := in.keyPart(rule, &rule.key[i])
		if part == "" {
			return "", &rule.key[i]
		}
		parts = append(parts, part)
	}
	key = Join(parts)
	if rule.OnMissingKey == policy.MissingKeyIP {
		key = apartFromAddresses(key)
	}
	return Shorten(apartFromPreflights(key)), nil
}

func (in *reading[R]) keyPart(rule *Rule, from *source) string {
	if from.Kind != policy.FromPath {
		return in.text(from, in.protocol.KeyFuncs)
	}
	value := in.pathValue(rule, from.Name)
	if value == "" {
		in.complaint = "The " + describe(from.Source) + ` is ambiguous. Send the path without "..", ";" or escaped slashes.`
	}
	return value
}

// limits chooses, in this order: the key's override, the request's own limits, the
// plan that it names, and the rule's plan.
func (in *reading[R]) limits(rule *Rule, key string) *node.Rule {
	if plan, overridden := rule.overrides.Get(key); overridden {
		return rule.plans[plan]
	}
	if own := in.ownLimits(&rule.limitsFrom); len(own) > 0 {
		return rule.handle.WithLimits(own...)
	}
	return cmp.Or(in.namedPlan(rule), rule.usual)
}

// namedPlan returns nil if the request names none of the rule's plans. Of an array
// claim, it takes the first item that names one.
func (in *reading[R]) namedPlan(rule *Rule) *node.Rule {
	if rule.planFrom.Kind != policy.FromJWT {
		return rule.plans[in.text(&rule.planFrom, in.protocol.PlanFuncs)]
	}
	for _, name := range claimTexts(in.claim(&rule.planFrom)) {
		if plan := rule.plans[name]; plan != nil {
			return plan
		}
	}
	return nil
}

func (in *reading[R]) ownLimits(from *source) []policy.Limit {
	if from.Kind == policy.FromFunc {
		return in.protocol.LimitFuncs[from.Name](in.forFunc())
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
		if cost, ok := in.protocol.CostFuncs[from.Name](in.forFunc()); ok {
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
		return in.usualAddressKey()
	case policy.FromHeader:
		return in.only(from, in.protocol.Header(in.request, from.lookup))
	case policy.FromBearer:
		return in.bearer(from)
	case policy.FromJWT:
		return claimText(in.claim(from))
	case policy.FromQuery:
		return in.query(from)
	case policy.FromCookie:
		carrier := http.Request{Header: http.Header{"Cookie": in.protocol.Header(in.request, "Cookie")}}
		if cookie, err := carrier.Cookie(from.Name); err == nil {
			return cookie.Value
		}
	case policy.FromGlobal:
		return GlobalKey
	case policy.FromFunc:
		return funcs[from.Name](in.forFunc())
	}
	return ""
}

// only refuses values that differ: the backend might act on one while another is charged.
func (in *reading[R]) only(from *source, values []string) string {
	if len(values) == 0 {
		return ""
	}
	if differ(values) {
		in.complaint = "The request has more than one " + describe(from.Source) + "."
	}
	return strings.TrimSpace(values[0])
}

func differ(values []string) bool {
	return slices.ContainsFunc(values, func(v string) bool { return v != values[0] })
}

func (in *reading[R]) query(from *source) string {
	values, known := in.queries[from.Name]
	if !known && in.protocol.Query != nil {
		if in.queries == nil {
			in.queries = map[string][]string{}
		}
		values = in.protocol.Query(in.request, from.Name)
		in.queries[from.Name] = values
	}
	if differ(values) {
		in.complaint = "The request has more than one " + describe(from.Source) + `, or one with a ";", "#" or "%" that is not escaped.`
		return ""
	}
	return in.only(from, values)
}

func (in *reading[R]) client() netip.Addr {
	if !in.addr.IsValid() {
		in.addr = in.protocol.Address(in.request)
	}
	return in.addr
}

func (in *reading[R]) usualAddressKey() string {
	if in.addrKey == "" {
		in.addrKey = AddressKey(in.client())
	}
	return in.addrKey
}

// addressKey returns the client's address as the whole of a rule's key.
func (in *reading[R]) addressKey(rule *Rule) string {
	if rule.overrides == nil || in.client().Is4() {
		return in.usualAddressKey()
	}
	return addressKey(rule.overrides, in.client())
}

func (in *reading[R]) bearer(from *source) string {
	lines := in.protocol.Header(in.request, "Authorization")
	if in.only(from, lines) == "" {
		return ""
	}
	return bearerToken(lines)
}

func (in *reading[R]) claim(from *source) any {
	if in.bearer(from) == "" {
		return nil
	}
	return findClaim(in.token.claims(), from.Name)
}
