package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/node"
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

func listLimit(r *http.Request, byDefault int) (int, *refusal) {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), strconv.Itoa(byDefault)))
	if err != nil || limit < 1 {
		return 0, badRequest("the limit must be a positive whole number")
	}
	return limit, nil
}

// flag reads a field that is true or false. One without a value is true.
func flag(fields url.Values, name string) (bool, *refusal) {
	on, err := strconv.ParseBool(cmp.Or(fields.Get(name), strconv.FormatBool(fields.Has(name))))
	if err != nil {
		return false, badRequest("%s must be true or false", name)
	}
	return on, nil
}

func (a api) top(r *http.Request) (any, *refusal) {
	limit, badLimit := listLimit(r, 10)
	rule, badRule := a.ruleFilter(r)
	fleet, badFlag := flag(r.URL.Query(), "fleet")
	if refused := cmp.Or(badLimit, badRule, badFlag); refused != nil {
		return nil, refused
	}
	q := control.TopQuery{Rule: rule, Limit: limit, By: control.Order(r.URL.Query().Get("by"))}
	if q.By != "" && q.By != control.ByDenials && q.By != control.ByUsage {
		return nil, badRequest("by must be denials or usage")
	}
	if !fleet {
		return topOf(q, a.node.Control().Local(q, false), nil), nil
	}
	uses, coverage, err := a.node.Control().Top(r.Context(), q)
	if err != nil {
		return nil, unavailable(fmt.Errorf("the fleet cannot be asked, only this node: %w", err))
	}
	return topOf(q, uses, &coverage), nil
}

func topOf(q control.TopQuery, uses []control.Use, coverage *control.Coverage) adminapi.Top {
	top := adminapi.Top{Offenders: make([]adminapi.Use, len(uses)), By: q.By, Coverage: coverage}
	for i, u := range uses {
		top.Offenders[i] = adminapi.Use{Rule: u.Rule, Key: string(u.Key), ID: u.ID.String(), Counts: u.Counts}
	}
	return top
}

func (a api) usage(r *http.Request) (any, *refusal) {
	q, refused := a.inquire(r, false)
	if refused != nil {
		return nil, refused
	}
	if _, err := q.readUse(r.Context()); err != nil {
		return nil, unavailable(err)
	}
	return q.Usage, nil
}
