// Package gateway is what the HTTP and gRPC layers share: it finds the rules that
// match a request, reads its key, plan and cost, and words the answer.
//
// A rule that cannot be applied, because it names a function or needs a JWT key
// that the program did not supply, refuses what it matches. A shadow rule never
// refuses anything, and is in no answer. The package reads no body and does no I/O
// but logging.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// A Protocol says how to read requests of type R.
type Protocol[R any] struct {
	// Serves reports whether a rule is for this protocol.
	Serves func(*policy.Match) bool
	// Header is given a name in canonical form. Query is nil if there are no queries.
	Header, Query func(r R, name string) []string
	Address       func(R) netip.Addr
	// ReadsResponses says that settle_from can be applied.
	ReadsResponses bool

	VerifyJWT  func(token string) (map[string]any, error)
	KeyFuncs   map[string]func(R) string
	PlanFuncs  map[string]func(R) string
	CostFuncs  map[string]func(R) (int64, bool)
	LimitFuncs map[string]func(R) []policy.Limit
}

// Check returns what keeps any of a policy's rules from being applied.
func (p *Protocol[R]) Check(pol *policy.Policy) error {
	var faults []error
	for i := range pol.Rules {
		if rule := &pol.Rules[i]; p.Serves(&rule.Match) {
			faults = append(faults, p.fault(rule))
		}
	}
	return errors.Join(faults...)
}

// A Gate applies a node's policy, whichever is in force, to one protocol.
type Gate[R any] struct {
	node     *node.Node
	protocol Protocol[R]
	logger   *slog.Logger

	compiling sync.Mutex
	current   atomic.Pointer[ruleSet]
}

type ruleSet struct {
	policy *policy.Policy
	rules  []*Rule
}

// New returns a gate. It logs each rule that cannot be applied, now and at the
// first request after a reload.
func New[R any](n *node.Node, protocol Protocol[R], logger *slog.Logger) *Gate[R] {
	g := &Gate[R]{node: n, protocol: protocol, logger: cmp.Or(logger, slog.Default())}
	g.compile()
	return g
}

// Rules returns the protocol's rules in the policy in force.
func (g *Gate[R]) Rules() []*Rule {
	if set := g.current.Load(); set.policy == g.node.Policy() {
		return set.rules
	}
	return g.compile()
}

func (g *Gate[R]) compile() []*Rule {
	g.compiling.Lock()
	defer g.compiling.Unlock()
	set := &ruleSet{policy: g.node.Policy()}
	if old := g.current.Load(); old != nil && old.policy == set.policy {
		return old.rules
	}
	for i := range set.policy.Rules {
		spec := &set.policy.Rules[i]
		handle, err := g.node.Rule(spec.Name) // fails if a newer policy has just dropped it
		if err != nil || !g.protocol.Serves(&spec.Match) {
			continue
		}
		rule := newRule(spec, handle)
		if err := g.protocol.fault(spec); err != nil {
			rule.broken = true
			g.logger.Error("a rate limit rule cannot be applied", "rule", spec.Name, "refuses_requests", !rule.Shadow(), "error", err)
		}
		set.rules = append(set.rules, rule)
	}
	g.current.Store(set)
	return set.rules
}

// Admit decides a request under all the rules that match it, queueing where they
// say so. It fills in the ticket, and returns nil unless the request is refused.
func (g *Gate[R]) Admit(ctx context.Context, request R, target Target, ticket *Ticket) *Denial {
	in := reading[R]{protocol: &g.protocol, request: request}
	var checks []node.Check
	for _, rule := range g.Rules() {
		if !rule.matches(&target) {
			continue
		}
		check, applies, denial := in.check(rule)
		if denial != nil && !rule.Shadow() {
			return denial
		}
		if applies {
			checks = append(checks, check)
			ticket.Add(rule)
		}
	}
	if len(checks) == 0 {
		return ticket.Close(nil)
	}
	return ticket.Close(g.node.WaitAll(ctx, checks...))
}

// Terms returns the limits and the cost of a request whose key the caller has made.
func (g *Gate[R]) Terms(request R, rule *Rule, key string) (*node.Rule, int64, *Denial) {
	if rule.broken {
		return nil, 0, misconfigured(rule.Name)
	}
	in := reading[R]{protocol: &g.protocol, request: request}
	limits, cost := in.limits(rule, key), in.cost(rule)
	return limits, cost, in.refusal(rule)
}
