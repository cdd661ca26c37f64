package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/weir/weir/internal/loadsim/tuning"
	"github.com/weir/weir/policy"
)

// Advice is the settings for a workload, or why there are none.
type Advice struct {
	Setup
	*tuning.Advice
	// PolicyFile is where the rule came from, if it did not come from flags.
	PolicyFile string
}

// WriteText writes the settings as Go and YAML, with their cost.
func (a *Advice) WriteText(w io.Writer) error {
	facts := append(a.workload(),
		fact{"Fleet", plural(int64(a.Config.Nodes), "node") + ", " + a.describeNetwork()},
		fact{"Goal", fmt.Sprintf("an error within ±%s, for at most %s key operations a second",
			percentLabel(a.Goal.Error), amount(a.Goal.OpsPerSecond))})
	verdict := a.whyNone
	if a.Choice != nil {
		verdict = a.recommendation
	}
	_, err := fmt.Fprint(w, listFacts(facts), "\n", verdict())
	return err
}

func (a *Advice) recommendation() string {
	p := *a.Choice
	var text strings.Builder
	fmt.Fprintf(&text, "Use a sync interval of %s and a tolerance of %v. On this traffic they cost:\n\n%v\n",
		span(p.SyncInterval), p.Tolerance, pointTable([]tuning.Point{p}))
	if float64(p.Tolerance) > a.Goal.Error {
		fmt.Fprintf(&text, "No lower tolerance met the goal. On other traffic, the fleet may go up to %v\nover the limit.\n\n", p.Tolerance)
	}
	if p.Result.Fallbacks > 0 {
		text.WriteString("Fallbacks are outside the bound that the tolerance sets.\n\n")
	}
	fmt.Fprintf(&text, "In Go:\n\n  node.Config{\n      Policy:       p,\n      Redis:        client,\n      SyncInterval: %s,\n  }\n\n",
		goDuration(p.SyncInterval))
	if a.PolicyFile != "" {
		fmt.Fprintf(&text, "In %s, beside the rule's other fields:\n\n", a.PolicyFile)
	} else {
		text.WriteString("In the policy file:\n\n")
	}
	for line := range strings.Lines(a.yaml()) {
		text.WriteString("  " + line)
	}
	return text.String()
}

func goDuration(d time.Duration) string {
	switch {
	case d%time.Second == 0:
		return fmt.Sprintf("%d * time.Second", d/time.Second)
	case d%time.Millisecond == 0:
		return fmt.Sprintf("%d * time.Millisecond", d/time.Millisecond)
	default:
		return fmt.Sprintf("%d * time.Microsecond", d/time.Microsecond)
	}
}

// yaml is a whole policy for a rule from flags, and else the fields to change.
func (a *Advice) yaml() string {
	rule := &a.Config.Rule
	text := fmt.Sprintf("rules:\n  - name: %s\n", rule.Name)
	if a.PolicyFile == "" {
		text += "    limits:\n"
		for _, l := range rule.Limits {
			text += "      - " + limitYAML(l) + "\n"
		}
	}
	text += fmt.Sprintf("    tolerance: %v\n", a.Choice.Tolerance)
	if rule.MaxWait != nil {
		text += fmt.Sprintf("    max_wait: %v\n", *rule.MaxWait)
	}
	return text
}

func limitYAML(l policy.Limit) string {
	text := "{rate: " + l.Rate.String()
	if l.Burst != 0 {
		text += fmt.Sprintf(", burst: %d", l.Burst)
	}
	if l.Algorithm != "" {
		text += ", algorithm: " + string(l.Algorithm)
	}
	return text + "}"
}

func (a *Advice) whyNone() string {
	var text strings.Builder
	fmt.Fprintf(&text, "None of the %s tried will do.\n", plural(int64(len(a.Tried)), "setting"))
	if p := a.Cheapest; p == nil {
		text.WriteString("\nNone is that accurate, at any load on Redis.\n")
	} else {
		fmt.Fprintf(&text, "\nThat accuracy takes at least %s key operations a second:\n\n%v", amount(p.OpsPerSecond()), pointTable([]tuning.Point{*p}))
	}
	if p := a.Closest; p == nil {
		text.WriteString("\nNone is within that budget, whatever its error.\n")
	} else {
		fmt.Fprintf(&text, "\nWithin that budget, the least error is %s:\n\n%v", signedPercent(p.Result.Error), pointTable([]tuning.Point{*p}))
	}
	if p := a.Cheapest; p != nil && p.Waited() > asksMostly {
		text.WriteString("\nThis limit is small beside the fleet, so nodes ask Redis. Route each key to one\n" +
			"node, or try --max-wait 0, which never waits and gives up the bound.\n")
	} else if p != nil {
		text.WriteString("\nEach node syncs each of its busy keys. Fewer nodes, a larger burst, or routing\neach key to one node would need less.\n")
	}
	return text.String()
}

// asksMostly is the part of the requests that wait, past which asks are the load on Redis.
const asksMostly = 0.1

// WriteJSON writes one object, on one line.
func (a *Advice) WriteJSON(w io.Writer) error {
	scoreOf := func(p *tuning.Point) *score {
		if p == nil {
			return nil
		}
		return new(a.at(*p).score())
	}
	return json.NewEncoder(w).Encode(struct {
		setupJSON
		Rules    []ruleJSON `json:"rules"`
		Choice   *score     `json:"choice"`
		Cheapest *score     `json:"cheapest,omitempty"`
		Closest  *score     `json:"closest,omitempty"`
		Points   []score    `json:"points"`
	}{a.json(), rulesJSON(a.Tried[0].Result), scoreOf(a.Choice), scoreOf(a.Cheapest), scoreOf(a.Closest), a.scores(a.Tried)})
}
