package admin

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// export streams a rule's use, as one JSON object a line. The last line says whether the
// list is whole, since the status is sent long before that is known.
func (a api) export(w http.ResponseWriter, r *http.Request) {
	t, period, refused := a.exportTarget(r)
	if refused != nil {
		refused.serve(w, r)
		return
	}
	out, rows := json.NewEncoder(w), 0
	for row, err := range t.rule.ListUsage(r.Context(), period) {
		switch {
		case err != nil && rows == 0:
			unavailable(err).serve(w, r)
			return
		case err != nil:
			_ = out.Encode(adminapi.ExportLine{Error: err.Error()}) // fails only if the client has gone
			return
		case rows == 0:
			setHeaders(w, "application/x-ndjson")
		}
		line := adminapi.UsageRow{Key: row.Key, ID: row.ID, PeriodStart: row.PeriodStart, PeriodEnd: row.PeriodEnd, Used: row.Used}
		if !row.Unlimited {
			line.Limit = &row.Limit
		}
		if rows++; out.Encode(adminapi.ExportLine{Row: &line}) != nil {
			return
		}
	}
	if rows == 0 && !mayHaveCalendar(t.spec) {
		badRequest("the rule has no calendar quota to list; that is a limit such as {rate: 100k/month, algorithm: fixed-window}").serve(w, r)
		return
	}
	setHeaders(w, "application/x-ndjson")
	_ = out.Encode(adminapi.ExportLine{Complete: true})
}

func (a api) exportTarget(r *http.Request) (t target, period node.Period, refused *refusal) {
	if refused = a.guard.check(r); refused != nil {
		return t, period, refused
	}
	previous, refused := flag(r.URL.Query(), "previous")
	if refused != nil {
		return t, period, refused
	}
	if previous {
		period = node.PreviousPeriod
	}
	t, refused = a.ruleNamed(r.URL.Query().Get("rule"))
	return t, period, refused
}

func mayHaveCalendar(r *policy.Rule) bool {
	limits := slices.Concat(append(slices.Collect(maps.Values(r.Plans)), r.Limits)...)
	return r.LimitsFrom != (policy.Source{}) || slices.ContainsFunc(limits, policy.Limit.FollowsCalendar)
}

func (refused *refusal) serve(w http.ResponseWriter, r *http.Request) {
	query(func(*http.Request) (any, *refusal) { return nil, refused }).ServeHTTP(w, r)
}
