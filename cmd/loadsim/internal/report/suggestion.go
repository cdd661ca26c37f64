package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/policy"
)

// A Suggestion is the lowest limit that meets a goal on a log.
type Suggestion struct {
	*replay.Suggestion
	Source *Source
}

func (s *Suggestion) limitAt(count int64) policy.Limit {
	limit := s.Goal.Limit
	limit.Rate.Count = count
	return limit
}

// WriteText gives the limit, and what those around it would do.
func (s *Suggestion) WriteText(w io.Writer) error {
	var text strings.Builder
	goal := fmt.Sprintf("at most %s of the %s", percentLabel(s.Goal.MaxAffected), plural(s.Keys, "client"))
	if s.Choice == nil {
		fmt.Fprintf(&text, "With that burst, no limit throttles %s.\n", goal)
	} else {
		limit := s.limitAt(s.Choice.Count)
		fmt.Fprintf(&text, "%v is the lowest limit that throttles %s.\n\n%v", limit.Rate, goal, s.curve())
		if len(s.Affected) > 0 {
			t := clientTable(s.Affected, false, printable)
			fmt.Fprintf(&text, "\nThrottled at %v%s:\n\n%v", limit.Rate, outOf(len(t.Rows), int64(len(s.Affected))), t)
		}
		fmt.Fprintf(&text, "\nIn a policy:\n\n  limits: %s\n", limitYAML(limit))
	}
	if s.OnPlans > 0 {
		fmt.Fprintf(&text, "\nThis leaves out %s with another plan, or with limits of their own.\n", plural(s.OnPlans, "request"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (s *Suggestion) curve() *table {
	t := &table{Header: []string{"limit", "clients throttled", "share", "requests denied", "share"}}
	for _, p := range s.Curve {
		t.add(s.limitAt(p.Count).Rate.String(), count(p.KeysDenied), percent(ratio(p.KeysDenied, s.Keys)), count(p.Denied), percent(ratio(p.Denied, s.Requests)))
		if t.Notes = append(t.Notes, ""); p == *s.Choice {
			t.Notes[len(t.Notes)-1] = "← suggested"
		}
	}
	return t
}

type curveJSON struct {
	Count      int64 `json:"limit"`
	KeysDenied int64 `json:"keys_denied"`
	Denied     int64 `json:"exact_denied"`
}

// WriteJSON writes one object, on one line. Its limit is null if none meets the goal.
func (s *Suggestion) WriteJSON(w io.Writer) error {
	out := struct {
		Limit       *int64           `json:"limit"`
		PerMS       float64          `json:"per_ms"`
		Algorithm   policy.Algorithm `json:"algorithm"`
		Burst       int64            `json:"burst,omitempty"`
		MaxAffected float64          `json:"max_affected"`
		Requests    int64            `json:"requests"`
		Keys        int64            `json:"keys"`
		OnPlans     int64            `json:"on_plans"`
		KeysDenied  int64            `json:"keys_denied"`
		ExactDenied int64            `json:"exact_denied"`
		TopKeys     []clientJSON     `json:"top_keys"`
		Curve       []curveJSON      `json:"curve"`
		Trace       *traceJSON       `json:"trace"`
	}{
		PerMS: milliseconds(s.Goal.Limit.Rate.Per), Algorithm: cmp.Or(s.Goal.Limit.Algorithm, policy.TokenBucket), Burst: s.Goal.Limit.Burst,
		MaxAffected: s.Goal.MaxAffected, Requests: s.Requests, Keys: s.Keys, OnPlans: s.OnPlans,
		TopKeys: clientsJSON(s.Affected[:min(len(s.Affected), listed)]), Curve: []curveJSON{}, Trace: s.Source.json(),
	}
	if c := s.Choice; c != nil {
		out.Limit, out.KeysDenied, out.ExactDenied = &c.Count, c.KeysDenied, c.Denied
	}
	for _, p := range s.Curve {
		out.Curve = append(out.Curve, curveJSON(p))
	}
	return json.NewEncoder(w).Encode(out)
}
