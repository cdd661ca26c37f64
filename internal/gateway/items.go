package gateway

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// An item is an entry of the lists in RateLimit and RateLimit-Policy.
type item struct {
	node.Standing
	rule string
	// more is when more quota comes. For the tier that denies, that is Retry-After.
	more time.Duration
	// byPeriod says that the item's name has the tier's period after the rule, and byAlgorithm
	// that its algorithm follows, since an earlier tier has that period too.
	byPeriod, byAlgorithm bool
}

// Shown returns the tier for an answer that has room for one: the tier that binds or, if
// that is not known, the known one with the least left. It reports false if none is known.
func Shown(d *node.Decision) (shown node.Standing, known bool) {
	for s := range d.Tiers() {
		switch {
		case !s.Known:
		case s.Tier == d.Tier:
			return s, true
		case !known || s.Remaining < shown.Remaining:
			shown, known = s, true
		}
	}
	return shown, known
}

// listItems appends the items of the decision that binds, and then those of the ticket's
// other rules. t may be nil.
func listItems(items []item, binding *node.Decision, t *Ticket) []item {
	items = appendItems(items, binding)
	if t == nil {
		return items
	}
	for i, r := range t.reservations {
		if d := &r.Decision; d.Tier != binding.Tier && !t.rules[i].Shadow() && !hasRule(items, d.Rule) {
			items = appendItems(items, d)
		}
	}
	return items
}

// hasRule finds a rule that applies to several descriptors of one Envoy request.
func hasRule(items []item, rule string) bool {
	for i := range items {
		if items[i].rule == rule {
			return true
		}
	}
	return false
}

// appendItems appends an item in the rule's name, for the tier that is Shown. If the key
// has several tiers, an item follows for each that is known.
func appendItems(items []item, d *node.Decision) []item {
	shown, known := Shown(d)
	if !known || shown.Tier.InFlight > 0 {
		return items
	}
	items = append(items, newItem(d, shown, false))
	first, periods := len(items), make([]time.Duration, 0, policy.MaxTiers)
	for s := range d.Tiers() {
		if s.Known {
			it := newItem(d, s, true)
			it.byAlgorithm = slices.Contains(periods, s.Tier.Rate.Per)
			items = append(items, it)
		}
		periods = append(periods, s.Tier.Rate.Per)
	}
	if len(periods) == 1 {
		return items[:first]
	}
	return items
}

func newItem(d *node.Decision, s node.Standing, byPeriod bool) item {
	it := item{Standing: s, rule: d.Rule, more: s.ResetAfter, byPeriod: byPeriod}
	if it.Remaining = max(s.Remaining, 0); s.Tier == d.Tier && d.RetryAfter > 0 {
		if it.more = d.RetryAfter; d.Guess || it.ResetAfter < d.RetryAfter { // a guess sends nobody away for long
			it.ResetAfter = d.RetryAfter
		}
	}
	return it
}

// appendName starts the item at an index of its list, with such as "api", "api/month" or
// "api/15-minute". A valid policy's rule names have nothing to escape.
func (it *item) appendName(b []byte, index int) []byte {
	if index > 0 {
		b = append(b, ", "...)
	}
	if b = append(append(b, '"'), it.rule...); it.byPeriod {
		b = appendPeriod(append(b, '/'), it.Tier.Rate.Per)
	}
	if it.byAlgorithm {
		b = append(append(b, '/'), cmp.Or(it.Tier.Algorithm, policy.TokenBucket)...)
	}
	return append(b, '"')
}

func appendPeriod(b []byte, period time.Duration) []byte {
	units := periodUnits()
	i := len(units) - 1
	for i > 0 && (period < units[i].length || period%units[i].length != 0) {
		i--
	}
	if n := period / units[i].length; n != 1 {
		b = append(strconv.AppendInt(b, int64(n), 10), '-')
	}
	return append(b, units[i].name...)
}
