package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// choice reads the fields plan and limit, either of which may be absent.
func (t *target) choice(form url.Values) (override.Choice, *refusal) {
	choice := override.Choice{Plan: form.Get("plan")}
	if _, exists := t.spec.Plans[choice.Plan]; choice.Plan != "" && !exists {
		return choice, &refusal{http.StatusNotFound, "unknown_plan",
			fmt.Sprintf("the rule %s has no such plan; it has %v", t.spec.Name, slices.Sorted(maps.Keys(t.spec.Plans)))}
	}
	for _, text := range form["limit"] {
		limit, err := t.parseLimit(text)
		if err != nil {
			return choice, badRequest("limit: %v", err)
		}
		choice.Limits = append(choice.Limits, limit)
	}
	if choice.Limits == nil {
		return choice, nil
	}
	if choice.Plan != "" {
		return choice, badRequest("give a plan or limits, not both")
	}
	if err := policy.ValidateLimits(choice.Limits); err != nil {
		return choice, badRequest("%v", err)
	}
	return choice, nil
}

// parseLimit reads a limit as a policy file has it. A rate alone counts as the key's tier of
// that period does, so that a larger monthly quota is still the same calendar quota.
func (t *target) parseLimit(text string) (policy.Limit, error) {
	text = strings.Join(strings.Fields(text), " ")
	if strings.HasPrefix(text, "{") || strings.EqualFold(text, "unlimited") {
		p, err := policy.Parse([]byte("rules:\n- name: limit\n  limits: " + text))
		if fault, ok := errors.AsType[*policy.Error](err); ok {
			return policy.Limit{}, errors.New(fault.Message)
		}
		return p.Rules[0].Limits[0], err
	}
	rate, err := policy.ParseRate(text)
	for _, like := range slices.Concat(t.spec.Plans[cmp.Or(t.filePlan, t.spec.Plan)], t.spec.Limits) {
		if like.Rate.Per == rate.Per {
			return policy.Limit{Rate: rate, Algorithm: like.Algorithm, Zone: like.Zone, StartsOn: like.StartsOn}, err
		}
	}
	return policy.Limit{Rate: rate}, err
}

// droppedTiers warns if an override's limits leave out a tier that the policy gives the key.
func (t *target) droppedTiers(limits []policy.Limit) (caveats []string) {
	if len(limits) == 0 || limits[0].Unlimited {
		return nil
	}
	usual, planned := t.spec.Plans[cmp.Or(t.filePlan, t.spec.Plan)]
	if !planned {
		usual = t.spec.Limits
	}
	dropped := slices.DeleteFunc(slices.Clone(usual), func(tier policy.Limit) bool {
		return tier.Unlimited || slices.ContainsFunc(limits, func(l policy.Limit) bool { return l.Rate.Per == tier.Rate.Per })
	})
	if len(dropped) == 0 {
		return nil
	}
	return []string{"These limits replace all of the key's own, so it is no longer held to " + strings.Join(override.LimitsText(dropped), ", ") + "."}
}

// parsePeriod reads a length of time as a rate has it, such as "90s", "7d" or "month".
func parsePeriod(text string) (time.Duration, error) {
	rate, err := policy.ParseRate("1/" + text)
	return rate.Per, errors.Unwrap(err)
}
