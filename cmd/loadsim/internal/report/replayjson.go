package report

import (
	"cmp"
	"encoding/json"
	"io"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/policy"
)

type replayedRuleJSON struct {
	ruleJSON
	Key           string              `json:"key"`
	OnBreach      policy.BreachAction `json:"on_breach"`
	ClientsDenied int64               `json:"clients_denied"`
	Refused       int64               `json:"refused"`
	KeysBanned    int64               `json:"keys_banned,omitempty"`
}

type impactJSON struct {
	Clients       int64         `json:"clients"`
	ClientsDenied int           `json:"clients_denied"`
	TopClients    []clientJSON  `json:"top_clients"`
	Refused       int64         `json:"refused"`
	Baseline      *baselineJSON `json:"baseline,omitempty"`
}

type baselineJSON struct {
	ExactDenied   int64        `json:"exact_denied"`
	ClientsDenied int64        `json:"clients_denied"`
	Refused       int64        `json:"refused"`
	Newly         []clientJSON `json:"newly_throttled"`
	NoLonger      []clientJSON `json:"no_longer_throttled"`
}

type clientJSON struct {
	Name     string `json:"key"`
	Requests int64  `json:"requests"`
	Denied   int64  `json:"denied"`
	Before   int64  `json:"baseline_denied,omitempty"`
}

func clientsJSON(clients []replay.Client) []clientJSON {
	out := make([]clientJSON, len(clients))
	for i, c := range clients {
		out[i] = clientJSON(c)
	}
	return out
}

// WriteJSON writes one object, on one line.
func (r *Replay) WriteJSON(w io.Writer) error {
	var rules []replayedRuleJSON
	for i, rule := range rulesJSON(r.Result) {
		action, impact := cmp.Or(r.Policy.Rules[i].OnBreach, policy.Reject), r.Impact.Rules[i]
		rules = append(rules, replayedRuleJSON{rule, r.Policy.KeyName(i), action, impact.Clients, impact.Refused, impact.Banned})
	}
	return json.NewEncoder(w).Encode(struct {
		score
		setupJSON
		impactJSON
		Rules    []replayedRuleJSON `json:"rules"`
		Timeline timelineJSON       `json:"timeline"`
	}{r.score(), r.json(), impactOf(r.Impact), rules, timelineOf(&r.Result.Timeline)})
}

func impactOf(i *replay.Impact) impactJSON {
	out := impactJSON{
		Clients: i.Clients, ClientsDenied: len(i.Throttled), Refused: i.Refused(),
		TopClients: clientsJSON(i.Throttled[:min(len(i.Throttled), listed)]),
	}
	if b := i.Baseline; b != nil {
		out.Baseline = &baselineJSON{b.Denied, b.Throttled, b.Refused, clientsJSON(b.Newly), clientsJSON(b.NoLonger)}
	}
	return out
}
