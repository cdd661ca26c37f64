// Package gateway is what the HTTP and gRPC layers share: it finds the rules that
// match a request, reads its key, plan and cost, and words the answer.
//
// A rule that cannot be applied, because it names a function or needs a JWT key
// that the program did not supply, refuses what it matches. A shadow rule never
// refuses anything, and is in no answer. The package does no I/O of its own but
// logging.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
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
	// AddressTexts, if not nil, returns the texts that Address reads. A key that is a part
	// of one needs no allocation.
	AddressTexts func(R) (peer string, forwarded []string)
	// Body returns a whole body, or why it cannot, and leaves the request able to give it
	// again. It is nil if body: sources cannot be applied, and otherwise needs the other two.
	Body     func(R) ([]byte, *Denial)
	HasBody  func(R) bool
	RawQuery func(R) string
	// ClientName, if not nil, gives the key of a client that has no Address, as in a log of host names.
	ClientName func(R) string
	// Path, if not nil, replaces a Target's Path with RoutedPath's.
	Path func(R) string
	// Preflight is nil if there are no CORS preflights.
	Preflight func(R) bool
	// CORSOrigins are the origins whose scripts may read a denial.
	CORSOrigins []string

	// Lend returns the request that the functions below get, with a value added to its
	// context. Reclaim, if not nil, copies back what they changed.
	Lend    func(r R, key, value any) R
	Reclaim func(r, lent R)
	// ReadsResponses says that settle_from can be applied.
	ReadsResponses bool
	// SeesEnd says that in_flight can: the caller of Admit will Release the ticket.
	SeesEnd bool

	VerifyJWT  func(token string) (map[string]any, error)
	JWTFrom    []policy.Source
	KeyFuncs   map[string]func(R) string
	PlanFuncs  map[string]func(R) string
	CostFuncs  map[string]func(R) (int64, bool)
	LimitFuncs map[string]func(R) []policy.Limit
}

func (p *Protocol[R]) serves(m *policy.Match) bool { return !m.Direct && p.Serves(m) }

// Check returns what keeps any of a policy's rules from being applied.
func (p *Protocol[R]) Check(pol *policy.Policy) error {
	faults := []error{CheckOrigins(p.CORSOrigins), p.checkJWTFrom()}
	for i := range pol.Rules {
		if rule := &pol.Rules[i]; p.serves(&rule.Match) {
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
	words  map[string]bool // the segments of the rules' paths
}

func (s *ruleSet) add(spec *policy.Rule) *Rule {
	rule := newRule(spec)
	s.rules = append(s.rules, rule)
	for _, segment := range slices.Concat(rule.match.paths...) {
		s.words[segment.word] = true
	}
	return rule
}

// New returns a gate. It logs each rule that cannot be applied, now and at the
// first request after a reload.
func New[R any](n *node.Node, protocol Protocol[R], logger *slog.Logger) *Gate[R] {
	g := &Gate[R]{node: n, protocol: protocol, logger: cmp.Or(logger, slog.Default())}
	if err := CheckOrigins(protocol.CORSOrigins); err != nil {
		g.logger.Error("an entry of Options.CORSOrigins has no effect", "error", err)
	}
	if err := protocol.checkJWTFrom(); err != nil {
		g.logger.Error("an entry of Options.JWTFrom has no effect", "error", err)
	}
	g.compile()
	return g
}

// Rules returns the protocol's rules in the policy in force.
func (g *Gate[R]) Rules() []*Rule { return g.ruleSet().rules }

func (g *Gate[R]) ruleSet() *ruleSet {
	if set := g.current.Load(); set.policy == g.node.Policy() {
		return set
	}
	return g.compile()
}

func (g *Gate[R]) compile() *ruleSet {
	g.compiling.Lock()
	defer g.compiling.Unlock()
	set := &ruleSet{policy: g.node.Policy(), words: map[string]bool{}}
	if old := g.current.Load(); old != nil && old.policy == set.policy {
		return old
	}
	for i := range set.policy.Rules {
		spec := &set.policy.Rules[i]
		handle, err := g.node.Rule(spec.Name) // fails if a newer policy has just dropped it
		if err != nil || !g.protocol.serves(&spec.Match) {
			continue
		}
		rule := set.add(spec)
		rule.attach(handle)
		if err := g.protocol.fault(spec); err != nil {
			rule.broken = true
			g.logger.Error("a rate limit rule cannot be applied", "rule", spec.Name, "refuses_requests", !rule.Shadow(), "error", err)
		}
	}
	g.current.Store(set)
	return set
}

// Admit decides a request under all the rules that match it, queueing where they
// say so. It fills in the ticket, and returns nil unless the request is refused.
func (g *Gate[R]) Admit(ctx context.Context, request R, target Target, ticket *Ticket) *Denial {
	checks, denial := g.checks(make([]node.Check, 0, len(ticket.few)), request, target, ticket)
	switch {
	case denial != nil:
	case len(checks) == 0:
		return ticket.Close(nil)
	case g.protocol.SeesEnd:
		denial = ticket.Close(g.node.AcquireAll(ctx, checks...))
	default:
		denial = ticket.Close(g.node.WaitAll(ctx, checks...))
	}
	if denial != nil && len(g.protocol.CORSOrigins) > 0 {
		denial.cors = corsFor(g.protocol.CORSOrigins, g.protocol.Header(request, "Origin"))
	}
	return denial
}

// checks reads a request. It appends a check for each rule that applies, and adds the rule
// to the ticket.
func (g *Gate[R]) checks(checks []node.Check, request R, target Target, ticket *Ticket) ([]node.Check, *Denial) {
	set := g.ruleSet()
	in := g.protocol.read(request, target, set.words)
	defer in.finish()
	ticket.tokens = in.tokens
	denial := in.charges(set.rules, func(i int, c Charge) {
		checks = append(checks, set.rules[i].limiter(&c).Check(c.Key, c.Cost))
		ticket.Add(set.rules[i])
	})
	return checks, denial
}

// Terms returns the limits and the cost of a request whose key the caller has made.
func (g *Gate[R]) Terms(request R, rule *Rule, key string) (*node.Rule, int64, *Denial) {
	if rule.broken {
		return nil, 0, misconfigured(rule.Name)
	}
	in := reading[R]{protocol: &g.protocol, request: request}
	c := in.terms(rule, key)
	return rule.limiter(&c), c.Cost, in.refusal(rule)
}
