package replay

import (
	"maps"
	"slices"

	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/policy"
)

// bindCaps takes the caps on requests in flight out of a rule, if the log cannot tell when a request ended.
func (b *binder) bindCaps(rule *policy.Rule) {
	switch {
	case !rule.CapsInFlight():
	case !b.log.Has(trace.Latency):
		b.note("has in_flight, which needs latencies that the log lacks, so the cap is left out: supply them with %s", b.log.Remedy(trace.Latency.Flag()))
		RemoveCaps(rule)
	case b.log.WholeSeconds:
		b.note("has in_flight, and the log's times are whole seconds: the requests of one second seem to start together, so the cap denies too many")
	}
}

// RemoveCaps leaves a rule without in_flight. It does not change what the rule shares with its copies.
func RemoveCaps(rule *policy.Rule) {
	rates := func(limits []policy.Limit) []policy.Limit {
		if limits = slices.DeleteFunc(slices.Clone(limits), func(l policy.Limit) bool { return l.InFlight > 0 }); len(limits) == 0 {
			return []policy.Limit{{Unlimited: true}}
		}
		return limits
	}
	if len(rule.Limits) > 0 {
		rule.Limits = rates(rule.Limits)
	}
	rule.Plans = maps.Clone(rule.Plans)
	for name, limits := range rule.Plans {
		rule.Plans[name] = rates(limits)
	}
}
