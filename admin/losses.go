package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// presentLimits are the limits that an override is about to replace.
type presentLimits struct {
	own        []policy.Limit // beneath any override; the rule's, if they are not known
	overridden []policy.Limit // by the key's last override
	known      bool
	caveats    []string
}

// presentLimits asks the fleet only if the form gives limits, and requests choose the key's own.
func (a api) presentLimits(ctx context.Context, t target, e override.Entry, form url.Values) (p presentLimits) {
	if t.rule == nil || e.Kind == override.Shadow || (form.Get("plan") == "" && len(form["limit"]) == 0) {
		return presentLimits{known: true}
	}
	q, c := &inquiry{target: t}, a.node.Control()
	var seen control.Remembered
	if t.filePlan == "" && (t.requestsChoose() || c.Varies(e.Rule) || t.spec.Match.Direct) {
		seen = q.recall(ctx, c, e.ID)
	}
	p.own = t.limitsOf(q.choose(override.Choice{}, seen))
	if p.known = q.Source != adminapi.FromGuess; p.known && seen.Disagree {
		p.caveats = []string{"The key's requests have not all chosen the same limits. This goes by the latest."}
	}
	if last, found := c.Find(t.spec, t.key); found && t.key != "" && !isEmpty(last.Choice) {
		p.overridden = t.limitsOf(last.Choice)
	}
	return p
}

// models returns the tiers whose algorithm and calendar a rate alone should take, best first.
func (p *presentLimits) models() []policy.Limit {
	if p.known {
		return slices.Concat(p.own, p.overridden)
	}
	return slices.Concat(p.overridden, p.own)
}

// losses says what the key loses under other limits, or that this cannot be known.
func (p *presentLimits) losses(limits []policy.Limit) []string {
	if !p.known {
		return unknownLosses(limits)
	}
	caveats := p.caveats
	var dropped []policy.Limit
	for _, tier := range p.own {
		switch i := slices.IndexFunc(limits, func(l policy.Limit) bool { return l.Rate.Per == tier.Rate.Per }); {
		case tier.Unlimited || limits[0].Unlimited:
		case i < 0:
			dropped = append(dropped, tier)
		case isQuota(tier) && !slices.ContainsFunc(limits, func(l policy.Limit) bool { return countAlike(l, tier) }):
			caveats = append(caveats, fmt.Sprintf("The quota %s has another algorithm or calendar than the key's own, %s, and so may be counted afresh.",
				limitText(limits[i]), limitText(tier)))
		}
	}
	if dropped != nil {
		caveats = append(caveats, "These limits replace all of the key's own, so it is no longer held to "+strings.Join(override.LimitsText(dropped), ", ")+".")
	}
	return caveats
}

func unknownLosses(limits []policy.Limit) []string {
	caveats := []string{"The key's own limits are not known: requests choose them, and no node remembers one of this key. " +
		"The override replaces them all, so any quota that it does not repeat is no longer enforced."}
	for _, l := range limits {
		if isQuota(l) && algorithmOf(l) == policy.TokenBucket {
			caveats = append(caveats, fmt.Sprintf("%v is a token bucket. If the key has a calendar quota, set the override again with "+
				"'{rate: %[1]v, algorithm: fixed-window}', and that quota's zone and starts_on.", l.Rate))
		}
	}
	return caveats
}

func isQuota(l policy.Limit) bool { return l.Rate.Per >= policy.Day && l.Rate.Count > 0 }

func algorithmOf(l policy.Limit) policy.Algorithm { return cmp.Or(l.Algorithm, policy.TokenBucket) }

func countAlike(a, b policy.Limit) bool {
	return a.Rate.Per == b.Rate.Per && algorithmOf(a) == algorithmOf(b) && a.Zone == b.Zone && a.StartsOn == b.StartsOn
}

func limitText(l policy.Limit) string { return override.LimitsText([]policy.Limit{l})[0] }
