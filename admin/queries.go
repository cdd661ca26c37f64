package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

type api struct {
	node  *node.Node
	guard guard
}

func badRequest(format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, "bad_request", fmt.Sprintf(format, args...)}
}

func unavailable(err error) *refusal {
	return &refusal{http.StatusServiceUnavailable, "unavailable", err.Error()}
}

// health ignores Redis: a node without it still decides, and a restart would not help.
func (a api) health(*http.Request) (any, *refusal) {
	mode := a.node.Status().Mode
	if mode == node.ModeClosed {
		return nil, unavailable(errors.New("the node is closed"))
	}
	return map[string]node.Mode{"mode": mode}, nil
}

func (a api) status(r *http.Request) (any, *refusal) {
	status := a.node.Status()
	// The error may quote the file, whose overrides are keys.
	if status.PolicyError != "" && a.guard.check(r) != nil {
		status.PolicyError = "the new policy was refused; the cause is in the log"
	}
	return status, nil
}

func (a api) top(r *http.Request) (any, *refusal) {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "10"))
	if err != nil || limit < 1 {
		return nil, badRequest("the limit must be a positive whole number")
	}
	return adminapi.Top{Offenders: a.node.Top(limit)}, nil
}

func (a api) usage(r *http.Request) (any, *refusal) {
	t, refused := a.target(r)
	if refused != nil {
		return nil, refused
	}
	tiers, err := t.rule.Usage(r.Context(), t.key)
	if err != nil {
		return nil, unavailable(err)
	}
	answer := adminapi.Usage{Rule: t.name, Tiers: make([]adminapi.Tier, len(tiers))}
	for i, u := range tiers {
		answer.Tiers[i] = adminapi.Tier{
			Rate: u.Tier.Rate.String(), Algorithm: string(cmp.Or(u.Tier.Algorithm, policy.TokenBucket)),
			Limit: u.Limit, Used: u.Used, Remaining: u.Remaining, ResetAfterSeconds: u.ResetAfter.Seconds(),
		}
		if u.Tier.InFlight > 0 {
			answer.Tiers[i].Rate, answer.Tiers[i].Algorithm = fmt.Sprint(u.Limit, " at once"), "in-flight"
		}
	}
	return answer, nil
}

func (a api) reset(r *http.Request) (any, *refusal) {
	t, refused := a.target(r)
	if refused != nil {
		return nil, refused
	}
	if err := t.rule.Reset(r.Context(), t.key); err != nil {
		return nil, unavailable(err)
	}
	return adminapi.Reset{Rule: t.name, Reset: true}, nil
}

// A target is the rule, under its plan, and the key that a request names.
type target struct {
	name string
	rule *node.Rule
	key  string
}

func (a api) target(r *http.Request) (target, *refusal) {
	if r.ParseForm() != nil || !r.PostForm.Has("rule") || !r.PostForm.Has("key") {
		return target{}, badRequest("the body must be a URL-encoded form of up to %d bytes, with rule and key", maxBodyBytes)
	}
	name, plan := r.PostForm.Get("rule"), r.PostForm.Get("plan")
	spec, exists := a.node.Policy().Rule(name)
	rule, err := a.node.Rule(name)
	if !exists || err != nil {
		// The name is not quoted: with the arguments swapped, it is a key.
		return target{}, &refusal{http.StatusNotFound, "unknown_rule", fmt.Sprintf("no such rule; the policy has %v", a.ruleNames())}
	}
	if _, exists := spec.Plans[plan]; plan != "" && !exists {
		return target{}, &refusal{http.StatusNotFound, "unknown_plan", fmt.Sprintf("the rule %s has no such plan", name)}
	}
	key, overridden := gateway.KeyOf(&spec, r.PostForm["key"])
	return target{name, rule.Plan(cmp.Or(overridden, plan, spec.Plan)), key}, nil
}

func (a api) ruleNames() (names []string) {
	for _, rule := range a.node.Policy().Rules {
		names = append(names, rule.Name)
	}
	return names
}
