package admin

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// A target is the rule and the key that a request names.
type target struct {
	spec *policy.Rule
	rule *node.Rule
	key  string
	// filePlan is the plan that the policy's overrides give the key.
	filePlan string
}

func (a api) target(r *http.Request) (target, *refusal) {
	if r.ParseForm() != nil || !r.PostForm.Has("rule") || !r.PostForm.Has("key") {
		return target{}, badForm("rule and key")
	}
	t, refused := a.ruleNamed(r.PostForm.Get("rule"))
	if refused == nil {
		t.setKey(r.PostForm["key"])
	}
	return t, refused
}

func badForm(fields string) *refusal {
	return badRequest("the body must be a URL-encoded form of up to %d bytes, with %s", maxBodyBytes, fields)
}

func (a api) ruleNamed(name string) (target, *refusal) {
	spec, exists := a.node.Policy().Rule(name)
	rule, err := a.node.Rule(name)
	if exists && err == nil {
		return target{spec: &spec, rule: rule}, nil
	}
	var names []string
	for _, rule := range a.node.Policy().Rules {
		names = append(names, rule.Name)
	}
	// The name is not quoted: with the arguments swapped, it is a key.
	return target{}, &refusal{http.StatusNotFound, "unknown_rule", fmt.Sprintf("no such rule; the policy has %v", names)}
}

// ruleFilter returns the rule to which a list is narrowed, or "".
func (a api) ruleFilter(r *http.Request) (name string, refused *refusal) {
	if name = r.URL.Query().Get("rule"); name != "" {
		_, refused = a.ruleNamed(name)
	}
	return name, refused
}

func (t *target) setKey(parts []string) {
	t.key, t.filePlan = gateway.KeyOf(t.spec, parts)
	if network, ok := keymap.ParseNetwork(t.key); ok && t.spec.KeyedByAddress() && strings.Contains(t.key, "/") {
		t.key = network.String()
	}
}
