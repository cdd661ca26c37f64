package admin

import (
	"errors"
	"net/http"
	"time"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const staleCopy = "Overrides and bans cannot be read from Redis or a peer. The node's own copy may lack the latest changes."

func (a api) setOverride(r *http.Request) (any, *refusal) {
	t, e, refused := a.subject(r)
	if refused != nil {
		return nil, refused
	}
	form := r.PostForm
	present := a.presentLimits(r.Context(), t, e, form)
	if e.Choice, refused = t.choice(form, present.models()); refused != nil {
		return nil, refused
	}
	block, refused := flag(form, "block")
	if refused != nil {
		return nil, refused
	}
	kind, err := override.KindOf(e.Choice, block)
	switch {
	case e.Kind == override.Shadow && err == nil:
		return nil, badRequest("shadow is for the whole rule, and takes no plan, limit or block")
	case e.Kind != override.Shadow && err != nil:
		return nil, badRequest("%v", err)
	case e.Kind != override.Shadow:
		e.Kind = kind
	}
	var lasts time.Duration
	if form.Has("for") {
		if lasts, err = parsePeriod(form.Get("for")); err != nil {
			return nil, badRequest("for: %v", err)
		}
	}
	caveats, refused := t.checkNetwork(e)
	if refused != nil {
		return nil, refused
	}
	if e.CapsInFlight() && !t.spec.CapsInFlight() {
		caveats = append(caveats, "in_flight needs to see a request end. Forward auth, and Allow in Go, will refuse every request of this key.")
	}
	if e.Note = form.Get("note"); !isEmpty(e.Choice) {
		caveats = append(caveats, present.losses(t.limitsOf(e.Choice))...)
	}
	if e, err = a.node.Control().Set(r.Context(), e, lasts); err != nil {
		return nil, refusalOf(err)
	}
	return a.overrides([]override.Entry{e}, 1, caveats), nil
}

func (a api) removeOverride(r *http.Request) (any, *refusal) {
	_, e, refused := a.subject(r)
	if refused != nil {
		return nil, refused
	}
	removed, err := a.node.Control().Remove(r.Context(), e)
	if err != nil {
		return nil, refusalOf(err)
	}
	return a.overrides(removed, len(removed), nil), nil
}

func (a api) listOverrides(r *http.Request) (any, *refusal) {
	limit, refused := listLimit(r, 1000)
	if refused != nil {
		return nil, refused
	}
	var caveats []string
	if a.node.Control().Refresh(r.Context()) != nil {
		caveats = append(caveats, staleCopy)
	}
	rule := r.URL.Query().Get("rule")
	entries := a.node.Control().List(rule)
	if _, refused := a.ruleFilter(r); refused != nil && len(entries) == 0 {
		return nil, refused
	}
	return a.overrides(entries, limit, caveats), nil
}

// subject reads what an override is for: a key, the id of one, or with shadow the whole rule.
func (a api) subject(r *http.Request) (t target, e override.Entry, refused *refusal) {
	if r.ParseForm() != nil || !r.PostForm.Has("rule") {
		return t, e, badForm("rule, and key, id or shadow")
	}
	form := r.PostForm
	shadow, refused := flag(form, "shadow")
	if refused != nil {
		return t, e, refused
	}
	e.Rule = form.Get("rule")
	if t, refused = a.ruleNamed(e.Rule); refused != nil {
		// What is left of a rule that the policy has dropped can still be removed.
		if len(a.node.Control().List(e.Rule)) == 0 || e.Rule == "" {
			return t, e, refused
		}
		t.spec = &policy.Rule{Name: e.Rule}
	}
	switch key, id := form.Get("key") != "", form.Has("id"); {
	case key && !id && !shadow:
		t.setKey(form["key"])
		e.Subject = override.SubjectOf(t.spec, t.key)
	case id && !key && !shadow:
		if err := e.ID.UnmarshalText([]byte(form.Get("id"))); err != nil {
			return t, e, badRequest("%v", err)
		}
	case shadow && !key && !id:
		e.Kind = override.Shadow
	default:
		return t, e, badRequest("give exactly one of a key, an id, and shadow for the whole rule")
	}
	return t, e, nil
}

// checkNetwork finds a network that would not cover what its author thinks.
func (t *target) checkNetwork(e override.Entry) (caveats []string, _ *refusal) {
	network, ok := keymap.ParseNetwork(t.key)
	switch {
	case !ok || network.IsSingleIP():
		return nil, nil
	case !e.Network.IsValid():
		return []string{"The rule is not keyed by address, so this covers no network: only a key that is spelled the same."}, nil
	case t.spec.Match.Direct:
		return nil, nil
	}
	client, _ := gateway.KeyOf(t.spec, []string{network.Addr().String()})
	if own, _ := keymap.ParseNetwork(client); own.Bits() < network.Bits() {
		return nil, badRequest("an IPv6 client is known by its /64, so no request would fall in a smaller network; give the /64")
	}
	return nil, nil
}

func refusalOf(err error) *refusal {
	if errors.Is(err, node.ErrUnavailable) {
		return unavailable(err)
	}
	return badRequest("%v", err)
}

func (a api) overrides(entries []override.Entry, limit int, caveats []string) adminapi.Overrides {
	answer := adminapi.Overrides{Overrides: []adminapi.Override{}, Total: len(entries), Caveats: caveats}
	for _, e := range entries[:min(limit, len(entries))] {
		answer.Overrides = append(answer.Overrides, *a.describe(e))
	}
	return answer
}

func (a api) describe(e override.Entry) *adminapi.Override {
	o := &adminapi.Override{
		Rule: e.Rule, Kind: e.Kind, Key: e.Text(), Plan: e.Plan, Limits: override.LimitsText(e.Limits),
		Note: e.Note, Since: e.Since.UTC(), Until: e.Until.UTC(),
	}
	if e.Kind != override.Shadow {
		o.ID = e.ID.String()
	}
	if err := a.node.Control().Fault(e); err != nil {
		o.Ignored = err.Error()
	}
	return o
}
