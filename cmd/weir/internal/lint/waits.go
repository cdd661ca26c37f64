package lint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// slowStart is how long a new node may go without an allowance before that is worth a warning.
const slowStart = 10 * time.Minute

// MostlyWaits returns the check for a bounded rule whose requests will mostly wait for
// Redis on a fleet of some size, always or for long after each deploy.
func MostlyWaits(nodes int) Check {
	return func(rule *policy.Rule, warn Warn) {
		if rule.Mode == policy.Approximate || rule.MaxWait != nil && *rule.MaxWait == 0 {
			return
		}
		check := func(field string, limits []policy.Limit) {
			if cause := whyWaits(rule, limits, nodes); cause != "" {
				warn(field, "%s; %s", cause, waitRemedy(*rule, nodes))
			}
		}
		check("limits", rule.Limits)
		for _, name := range slices.Sorted(maps.Keys(rule.Plans)) {
			check("plans."+name, rule.Plans[name])
		}
	}
}

// whyWaits rests on the two ways in which a node admits by itself: from its allowance, or
// from a lease, which only a busy key has. Of many keys few are busy, but a global one may be.
func whyWaits(rule *policy.Rule, limits []policy.Limit, nodes int) string {
	rates := slices.DeleteFunc(slices.Clone(limits), func(l policy.Limit) bool { return l.Unlimited || l.InFlight > 0 })
	switch {
	case slices.ContainsFunc(rates, func(l policy.Limit) bool { return l.Rate.Count == 0 }):
		return "" // the key is blocked
	case !isGlobal(rule) && slices.ContainsFunc(limits, func(l policy.Limit) bool { return l.InFlight > 0 }):
		return "requests will wait for Redis, but for those of the busiest keys: a node holds no spare in_flight slot for a quiet key"
	case len(rates) == 0:
		return ""
	}
	cost := max(rule.Cost, 1)
	settings := localbucket.Settings{Tolerance: rule.EffectiveTolerance(), SyncInterval: engine.DefaultSyncInterval}
	outlook, err := localbucket.Foresee(rates, settings, nodes, allocation.Tokens(cost))
	if err != nil || outlook.Leases && isGlobal(rule) {
		return ""
	}
	fleet, busy := fmt.Sprintf("on a fleet of %d", nodes), ""
	if outlook.Leases {
		busy = ", but for those of the busiest keys"
	}
	if outlook.Allowance < float64(cost) {
		return fmt.Sprintf("%s, requests will wait for Redis%s: a node may admit only %.3g tokens of a key without asking, and a request costs %d",
			fleet, busy, outlook.Allowance, cost)
	}
	if seconds := float64(cost) / outlook.Refill; seconds >= slowStart.Seconds() {
		return fmt.Sprintf("%s, requests will wait for Redis for %s after a node starts%s: it takes that long to earn the right to admit one without asking",
			fleet, roughly(seconds), busy)
	}
	return ""
}

func isGlobal(rule *policy.Rule) bool {
	return len(rule.Key) > 0 && !slices.ContainsFunc(rule.Key, func(s policy.Source) bool { return s.Kind != policy.FromGlobal })
}

func roughly(seconds float64) string {
	switch minutes := seconds / 60; {
	case minutes < 120:
		return fmt.Sprintf("%.0f minutes", minutes)
	case minutes < 48*60:
		return fmt.Sprintf("%.0f hours", minutes/60)
	default:
		return fmt.Sprintf("%.0f days", minutes/60/24)
	}
}

// waitRemedy names approximate mode, and says why not if the rule cannot have it.
func waitRemedy(rule policy.Rule, nodes int) string {
	rule.Mode, rule.MaxWait, rule.Replaces = policy.Approximate, nil, nil
	if fault, refused := errors.AsType[*policy.Error]((&policy.Policy{Rules: []policy.Rule{rule}}).Validate()); refused {
		return "mode: approximate never waits, but the rule cannot have it as it stands: " + fault.Message
	}
	return "use mode: approximate, which never waits, unless the limit must be a hard bound, as for logins and billed quotas; in that mode " + NoticeCost(nodes)
}

// NoticeCost words the part of an approximate rule's load on Redis that grows with the fleet.
func NoticeCost(nodes int) string {
	return fmt.Sprintf("Redis writes a notice to each of %d nodes whenever a key that floods is closed, "+
		"so 100 such closures a second cost up to %d writes a second; other closures cost no write", nodes, 100*nodes)
}
