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

// choice reads the fields plan and limit, either of which may be absent. own are the key's limits so far.
func (t *target) choice(form url.Values, own []policy.Limit) (override.Choice, *refusal) {
	choice := override.Choice{Plan: form.Get("plan")}
	if _, exists := t.spec.Plans[choice.Plan]; choice.Plan != "" && !exists {
		return choice, &refusal{http.StatusNotFound, "unknown_plan",
			fmt.Sprintf("the rule %s has no such plan; it has %v", t.spec.Name, slices.Sorted(maps.Keys(t.spec.Plans)))}
	}
	for _, text := range form["limit"] {
		limit, err := parseLimit(text, slices.Concat(own, t.usualLimits(), t.spec.Limits))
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

// parseLimit reads a limit as a policy file has it. A rate alone counts as the first model of
// that period does, so that a larger monthly quota is still the same calendar quota.
func parseLimit(text string, models []policy.Limit) (policy.Limit, error) {
	text = strings.Join(strings.Fields(text), " ")
	if strings.HasPrefix(text, "{") || strings.EqualFold(text, "unlimited") {
		p, err := policy.Parse([]byte("rules:\n- name: limit\n  limits: " + text))
		if fault, ok := errors.AsType[*policy.Error](err); ok {
			return policy.Limit{}, errors.New(fault.Message)
		}
		return p.Rules[0].Limits[0], err
	}
	rate, err := policy.ParseRate(text)
	for _, like := range models {
		if like.Rate.Per == rate.Per {
			return policy.Limit{Rate: rate, Algorithm: like.Algorithm, Zone: like.Zone, StartsOn: like.StartsOn}, err
		}
	}
	return policy.Limit{Rate: rate}, err
}

// usualLimits returns the limits that the policy gives the key, if its requests choose none.
func (t *target) usualLimits() []policy.Limit {
	return t.limitsOf(override.Choice{Plan: cmp.Or(t.filePlan, t.spec.Plan)})
}

func (t *target) limitsOf(choice override.Choice) []policy.Limit {
	if plan, exists := t.spec.Plans[choice.Plan]; exists {
		return plan
	}
	if choice.Limits != nil {
		return choice.Limits
	}
	return t.spec.Limits
}

// parsePeriod reads a length of time as a rate has it, such as "90s", "7d" or "month".
func parsePeriod(text string) (time.Duration, error) {
	rate, err := policy.ParseRate("1/" + text)
	return rate.Per, errors.Unwrap(err)
}
