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
	tokens    *tokens // nil if the program verifies none

	plain bool       // the path is
	split *splitPath // of any other path, once a rule has asked
	words map[string]bool

	host    string
	addr    netip.Addr
	addrKey string
	queries map[string][]string
	body    *body // nil until a rule reads it
	// headerItems holds the results of itemsOf, by header.
	headerItems map[string]map[string]bool

	lent   R // what functions get, once isLent
	isLent bool
	// refused is what is wrong with the values read for the current rule. It never
	// quotes them.
	refused *Denial
}

func (p *Protocol[R]) read(request R, target Target, words map[string]bool) reading[R] {
	if p.Path != nil {
		target.Path = p.Path(request)
	}
	in := reading[R]{protocol: p, request: request, target: target, plain: isPlain(target.Path), words: words}
	in.preflight = p.Preflight != nil && p.Preflight(request)
	if p.VerifyJWT != nil {
		in.tokens = p.tokensOf(request)
	}
	return in
}

// forFunc returns the request as the program's functions get it: with the token in its context.
func (in *reading[R]) forFunc() R {
	if in.tokens == nil || in.protocol.Lend == nil {
		return in.request
	}
	if !in.isLent {
		in.lent, in.isLent = in.protocol.Lend(in.request, tokenKey{}, in.tokens), true
	}
	return in.lent
}

// finish keeps what the functions changed in the request, such as its body.
func (in *reading[R]) finish() {
	if in.isLent && in.protocol.Reclaim != nil {
		in.protocol.Reclaim(in.request, in.lent)
	}
}

// charges gives each rule's part in the request, with the rule's index. It stops at a
// rule that refuses the request.
func (in *reading[R]) charges(rules []*Rule, each func(rule int, c Charge)) *Denial {
	for i, rule := range rules {
		if !in.matches(rule) {
			continue
		}
		unanswered := in.tokens.unansweredCalls()
		c, applies, denial := in.charge(rule)
		// A token that cannot be checked is not a missing one: its holder must not be told to
		// log in again, nor get the limits of a stranger.
		if in.tokens.unansweredCalls() > unanswered {
			in.refused = Unavailable("Your token could not be checked.")
			applies, denial = false, in.refusal(rule)
		}
		if denial != nil && !rule.Shadow() {
			return denial
		}
		if applies {
			each(i, c)
		}
	}
	return nil
}

// charge returns a rule's part in the request, if it has one.
func (in *reading[R]) charge(rule *Rule) (c Charge, applies bool, _ *Denial) {
	if rule.broken {
		return Charge{}, false, misconfigured(rule.Name)
	}
	in.refused = nil
	key, missing := in.key(rule)
	apart := in.preflight && (missing != nil || rule.inPreflights())
	switch {
	case in.refused != nil:
		return Charge{}, false, in.refusal(rule)
	case missing == nil:
	case rule.OnMissingKey == policy.MissingKeyIP:
		key = in.addressKey(rule)
	case rule.OnMissingKey == policy.MissingKeySkip:
		return Charge{}, false, nil
	case in.preflight:
		c.Key, c.Cost = preflightKey+in.usualAddressKey(), 1
		c.Plan, c.Limits = rule.preflightLimits()
		return c, true, nil
	default:
		return Charge{}, false, missingKey(rule.Name, missing.Source)
	}
	if c = in.terms(rule, key); apart {
		c.Key = Shorten(preflightKey + key)
	}
	return c, in.refused == nil, in.refusal(rule)
}

func (in *reading[R]) refusal(rule *Rule) *Denial {
	if in.refused != nil {
		in.refused.Decision = node.Decision{Rule: rule.Name}
	}
	return in.refused
}

// complain refuses the request as malformed.
func (in *reading[R]) complain(message string) {
	in.refused = &Denial{Status: http.StatusBadRequest, Code: "invalid_request", Message: message}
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
	key = rule.CanonicalKey(Join(parts))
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
		in.complain("The " + describe(from.Source) + ` is ambiguous. Send the path without "..", ";" or escaped slashes.`)
	}
	return value
}

// terms returns the charge against a key. Its limits are, in this order: the key's
// override, the request's own, the plan that it names, and the rule's plan.
func (in *reading[R]) terms(rule *Rule, key string) Charge {
	c := Charge{Key: key}
	if plan, overridden := rule.overrides.Get(key); overridden {
		c.Plan = plan
	} else if c.Limits = in.ownLimits(&rule.limitsFrom); len(c.Limits) == 0 {
		c.Plan = cmp.Or(in.namedPlan(rule), rule.Plan)
	}
	c.Cost = in.cost(rule)
	return c
}

// namedPlan returns "" if the request names none of the rule's plans. Of an array
// claim, it takes the first item that names one.
func (in *reading[R]) namedPlan(rule *Rule) string {
	if rule.planFrom.Kind == policy.FromJWT {
		names := claimTexts(in.claim(&rule.planFrom))
		if i := slices.IndexFunc(names, rule.hasPlan); i >= 0 {
			return names[i]
		}
	} else if name := in.text(&rule.planFrom, in.protocol.PlanFuncs); rule.hasPlan(name) {
		return name
	}
	return ""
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
	in.complain("The " + describe(from.Source) + " must be a rate, such as 100/min.")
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
			in.complain("The " + describe(from.Source) + " must be a whole number, 0 or more.")
		}
		// A client writes its own body, and to many servers a size of 0 means the default.
		if cost > 0 || from.Kind != policy.FromBody {
			return int64(cost)
		}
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
	case policy.FromBody:
		return in.bodyField(from)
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
		in.complain("The request has more than one " + describe(from.Source) + ".")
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
		in.complain("The request has more than one " + describe(from.Source) + `, or one with a ";", "#" or "%" that is not escaped.`)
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
	switch {
	case in.addrKey != "":
	case in.protocol.ClientName != nil && !in.client().IsValid():
		in.addrKey = Shorten(in.protocol.ClientName(in.request))
	case in.protocol.AddressTexts != nil && in.client().Is4():
		peer, forwarded := in.protocol.AddressTexts(in.request)
		in.addrKey = ipv4Key(in.client(), peer, forwarded)
	default:
		in.addrKey = AddressKey(in.client())
	}
	return in.addrKey
}

// addressKey returns the client's address as the whole of a rule's key.
func (in *reading[R]) addressKey(rule *Rule) string {
	if rule.overrides == nil || !in.client().Is6() {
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
