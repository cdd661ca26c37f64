package sim

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/weir/weir/sim/exact"
)

// A Call is a request that a gateway has matched to the rules of a policy. It is
// admitted only if all its checks are, and is otherwise charged under none.
type Call struct {
	// Request has the client as its Key, and as its Cost the greatest among the
	// checks, if there are any. That is what the call adds to a Result's tokens.
	Request
	// Checks has at most one for each rule. It is valid until the next Call.
	Checks []Check
}

// A Check is one rule's part in a Call: a Cost against a Key. Its Rule is 0 for
// Config.Rule, and from 1 for Config.MoreRules. It may name a Plan or bring a Rate
// of its own, and its Correction is added to its cost once the call is admitted.
type Check = exact.Check

// Calls is like Arrivals, and gives each request with its checks.
func Calls(config Config) (iter.Seq[Call], error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	return config.calls, nil
}

func (c *Config) calls(yield func(Call) bool) {
	var checks []Check
	index := 0
	for r := range c.arrivals {
		if c.Match == nil {
			checks = append(checks[:0], c.checkOf(r))
		} else if checks = c.Match(checks[:0], index, r); len(checks) > 0 {
			r.Cost = slices.MaxFunc(checks, func(a, b Check) int { return cmp.Compare(a.Cost, b.Cost) }).Cost
		}
		if index++; !yield(Call{r, checks}) {
			return
		}
	}
}

func (c *Config) checkOf(r Request) Check { return Check{Key: r.Key, Cost: r.Cost, Plan: c.Plan} }

// checkCall finds a check that Match should not have made.
func (c *Config) checkCall(call *Call) error {
	for i := range call.Checks {
		check := &call.Checks[i]
		err := cmp.Or(
			within("rule", check.Rule, 0, len(c.MoreRules)), within("cost", check.Cost, 0, maxTokens),
			within("correction", check.Correction, -check.Cost, maxTokens),
		)
		if err != nil {
			return fmt.Errorf("request at %v: %w", call.At, err)
		}
	}
	return nil
}
