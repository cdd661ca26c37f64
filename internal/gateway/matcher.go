package gateway

import "github.com/weir/weir/policy"

// A Charge is a rule's part in a request.
type Charge struct {
	Key  string
	Cost int64
	// Limits are the request's own. Without any, Plan applies, or else the rule's limits.
	Plan   string
	Limits []policy.Limit
}

// A Matcher reads requests as a Gate does, but has no node and decides nothing.
// It is safe for concurrent use.
type Matcher[R any] struct {
	protocol Protocol[R]
	set      ruleSet
}

// NewMatcher applies all of some rules, whatever the protocol Serves. The protocol
// must have every function that they name.
func NewMatcher[R any](rules []policy.Rule, protocol Protocol[R]) *Matcher[R] {
	m := &Matcher[R]{protocol, ruleSet{words: map[string]bool{}}}
	for i := range rules {
		m.set.add(&rules[i])
	}
	return m
}

// Charges gives each rule's part in a request, with the rule's index. If a rule refuses
// the request, it returns that denial, and the charges so far are void.
func (m *Matcher[R]) Charges(request R, target Target, each func(rule int, c Charge)) *Denial {
	in := m.protocol.read(request, target, m.set.words)
	defer in.finish()
	return in.charges(m.set.rules, each)
}
