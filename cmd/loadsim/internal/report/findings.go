package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// has reports whether any rule is in a mode.
func (s *Setup) has(mode policy.Mode) bool {
	return slices.ContainsFunc(s.Config.Rules(), func(r policy.Rule) bool {
		return (r.Mode == policy.Approximate) == (mode == policy.Approximate)
	})
}

func (r *Run) totals() []fact {
	s := r.Result
	offered := plural(s.Requests, "request")
	if s.Offered != s.Requests {
		offered = plural(s.Offered, "token") + " in " + offered
	}
	facts := []fact{
		{"Offered", offered + " for " + plural(s.Keys, "key")},
		{"Denied", plural(s.Denied, "request") + ", where an exact limiter denies " + count(s.ExactDenied)},
	}
	if sum := s.Timeline.Sum(0, math.MaxInt64); len(sum.Nodes) > 1 {
		nodes := len(sum.Nodes)
		if nodes < r.Config.Nodes {
			nodes-- // the last stands for all the rest
		}
		facts = append(facts, fact{"Each node", fmt.Sprintf("was offered %s tokens, and admitted %s",
			spread(sum.NodesOffered[:nodes]), spread(sum.Nodes[:nodes]))})
	}
	return facts
}

func spread(counts []int64) string {
	least, most := slices.Min(counts), slices.Max(counts)
	if least == most {
		return count(least)
	}
	return count(least) + " to " + count(most)
}

// fairness tells how single keys fared.
func (r *Run) fairness() []fact {
	s := r.Result
	wrongly, limited := "none: no key kept within its limit", "none"
	if s.WithinLimit > 0 {
		wrongly = fmt.Sprintf("%s (%s) of the %s of keys within their limit",
			count(s.WronglyDenied), percent(ratio(s.WronglyDenied, s.WithinLimit)), plural(s.WithinLimit, "request"))
	}
	if s.LimitedKeys == 1 {
		limited = "1, with an error of " + signedPercent(s.KeyErrorMin)
	} else if s.LimitedKeys > 1 {
		limited = fmt.Sprintf("%s, each with an error from %s to %s", count(s.LimitedKeys), signedPercent(s.KeyErrorMin), signedPercent(s.KeyErrorMax))
	}
	facts := slices.Concat([]fact{{"Wrongly denied", wrongly}}, r.harm(), []fact{{"Limited keys", limited}})
	peak, mean := r.inFlight()
	if s.PeakBursts > 0 || peak == 0 {
		facts = append(facts, fact{"Peak", fmt.Sprintf("a key got %.2f bursts ahead of its refill; an exact limiter allows 1", s.PeakBursts)})
	}
	if peak > 0 {
		facts = append(facts, fact{"In flight", fmt.Sprintf("at most %s for one key, and %s on average for all", plural(peak, "request"), amount(mean))})
	}
	return facts
}

// harm tells how many customers noticed. A run with faults is judged by it, so there it is never left out.
func (r *Run) harm() []fact {
	s := r.Result
	keys := plural(s.Keys-s.LimitedKeys, "key")
	switch {
	case s.HarmedKeys > 0:
		return []fact{{"Harmed", fmt.Sprintf("%s of the %s within their limit; the worst lost %s of its requests",
			count(s.HarmedKeys), keys, percent(s.WorstHarm))}}
	case s.WithinLimit > 0 && len(r.Config.Faults) > 0:
		return []fact{{"Harmed", "none of the " + keys + " within their limit"}}
	default:
		return nil
	}
}

// inFlight returns the most requests that ran under one key's cap, and the mean under all caps.
func (r *Run) inFlight() (peak int64, mean float64) {
	for _, rule := range r.Result.Rules {
		peak, mean = max(peak, rule.PeakInFlight), mean+rule.MeanInFlight
	}
	return peak, mean
}

// costs tells what the decisions took, and whether they kept to the bound.
func (r *Run) costs() []fact {
	s := r.Result
	waits, fallbacks := "none", "none"
	if s.Waited > 0 {
		waits = plural(s.Waited, "request") + ", for at most " + span(s.LongestWait)
	}
	if s.Fallbacks > 0 {
		fallbacks = plural(s.Fallbacks, "request") + " " + r.fallbacksAre()
	}
	facts := slices.Concat([]fact{{"Waited", waits}}, r.ledger(), []fact{{"Fallbacks", fallbacks}})
	if r.has(policy.Approximate) && !r.Config.NoRedis {
		facts = append(facts, fact{"Notices", plural(s.Notices, "notice") + " closed a key"})
	}
	if r.has(policy.Bounded) {
		facts = append(facts, fact{"Excess", r.describeExcess()})
	}
	return facts
}

func (r *Run) fallbacksAre() string {
	if r.Config.NoRedis {
		return "decided without a peer's answer"
	}
	return "decided without Redis"
}

func (r *Run) describeExcess() string {
	bound := "the limit"
	if len(r.Config.MoreRules) > 0 {
		bound = "a bounded rule's limit plus its tolerance"
	} else if r.tolerance() > 0 {
		bound += " plus " + r.tolerance().String()
	}
	switch s := r.Result; {
	case slices.ContainsFunc(s.Rules, func(rule sim.RuleResult) bool { return s.Excess > 0 && rule.SlotExcess == s.Excess }):
		return plural(s.Excess, "request") + " in flight OVER the cap"
	case s.Excess > 0:
		return fmt.Sprintf("%s OVER %s", plural(s.Excess, "token"), bound)
	case s.Fallbacks > 0:
		return "none: never found over " + bound + ", fallbacks aside"
	default:
		return "none: never found over " + bound
	}
}
