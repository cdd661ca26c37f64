package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
)

// Advice is the settings for a workload, or why there are none.
type Advice struct {
	Setup
	*tuning.Advice
	// PolicyFile is where the rule came from, if it did not come from flags.
	PolicyFile string
	// Interrupted says that the search did not end.
	Interrupted bool
}

// WriteText writes the settings as Go and YAML, with their cost.
func (a *Advice) WriteText(w io.Writer) error {
	facts := append(a.workload(),
		fact{"Fleet", plural(int64(a.Config.Nodes), "node") + ", " + a.describeStore()},
		fact{"Goal", describeAccuracy(a.Goal)},
		fact{Value: "at most " + amount(a.Goal.OpsPerSecond) + " operations a second in Redis's busiest 20 seconds"})
	if a.Interrupted {
		facts = append(facts, interruption(a.Tried))
	}
	verdict := a.whyNone
	if a.Choice != nil {
		verdict = a.recommendation
	}
	_, err := fmt.Fprint(w, listFacts(facts), "\n", verdict())
	return err
}

func describeAccuracy(g tuning.Goal) string {
	return fmt.Sprintf("an error within ±%s in all, ±%s in any stretch and ±%s for any key",
		percentLabel(g.Error), percentLabel(g.StretchError), percentLabel(g.KeyError))
}

func (a *Advice) settings(p tuning.Point) string {
	text := fmt.Sprintf("%s mode with a sync interval of %s", modeOf(p), span(p.SyncInterval))
	if p.IsApproximate() {
		return fmt.Sprintf("%s and a tolerance of %v", text, p.Tolerance)
	}
	return fmt.Sprintf("%s, a tolerance of %v and a max wait of %s", text, p.Tolerance, span(a.at(p).maxWait()))
}

// outcome lists all that a point is judged by.
func (a *Advice) outcome(p tuning.Point) string {
	run := a.at(p)
	return listFacts(slices.Concat([]fact{
		{"Error", signedPercent(p.Result.Error) + " in all"},
		{"Worst stretch", fmt.Sprintf("%s, from %s to %s", signedPercent(p.Worst.Error), span(p.Worst.From), span(p.Worst.To))},
	}, run.fairness(), run.costs()))
}

// whyThisMode compares the choice with the other mode.
func (a *Advice) whyThisMode() string {
	choice, other := a.Choice, a.Other
	switch {
	case !mixesModes(a.Tried) || a.Interrupted && other == nil:
		return ""
	case !choice.IsApproximate() && other == nil:
		return "Approximate mode met the goal at no setting that was tried.\n\n"
	case !choice.IsApproximate():
		return fmt.Sprintf("Approximate mode meets the goal too, at %s operations a second. But few requests wait\n"+
			"in bounded mode, and it alone guarantees the limit.\n\n", amount(other.BusyOps()))
	case other == nil:
		return "Bounded mode met the goal at no setting that was tried. Keep it all the same for logins\n" +
			"and billed quotas, which need its guarantee: see what it takes with --mode bounded.\n\n"
	}
	return fmt.Sprintf("For logins and billed quotas, which need a guarantee, use\n%s.\n"+
		"It meets the goal too, at %s operations a second, but %s of the requests wait and %s fall back.\n\n",
		a.settings(*other), amount(other.BusyOps()), percent(other.Waited()), percent(other.Fallbacks()))
}

func (a *Advice) recommendation() string {
	p := *a.Choice
	var text strings.Builder
	fmt.Fprintf(&text, "Use %s. On this traffic:\n\n%s\n%s", a.settings(p), a.outcome(p), a.whyThisMode())
	if !p.IsApproximate() && float64(p.Tolerance) > a.Goal.Error {
		fmt.Fprintf(&text, "No lower tolerance met the goal. On other traffic, the fleet may go up to %v\nover the limit.\n\n", p.Tolerance)
	}
	if !p.IsApproximate() && p.Result.Fallbacks > 0 {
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
	rule := &a.at(*a.Choice).Config.Rule
	text := fmt.Sprintf("rules:\n  - name: %s\n", rule.Name)
	if a.PolicyFile == "" {
		text += "    limits:\n"
		for _, l := range rule.Limits {
			text += "      - " + limitYAML(l) + "\n"
		}
		if rule.SharedLimit != nil {
			text += "    shared_limit: " + limitYAML(*rule.SharedLimit) + "\n"
		}
	}
	if a.Choice.IsApproximate() || a.mode() == policy.Approximate {
		text += fmt.Sprintf("    mode: %s\n", modeOf(*a.Choice))
	}
	text += fmt.Sprintf("    tolerance: %v\n", a.Choice.Tolerance)
	if rule.MaxWait != nil {
		text += fmt.Sprintf("    max_wait: %v\n", *rule.MaxWait)
	} else if a.PolicyFile != "" && a.Config.Rule.MaxWait != nil {
		text += "    # and remove max_wait\n"
	}
	return text
}

func limitYAML(l policy.Limit) string {
	if l.InFlight > 0 {
		return fmt.Sprintf("{in_flight: %d}", l.InFlight)
	}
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
		fmt.Fprintf(&text, "\nThat accuracy takes at least %s operations a second, in\n%s:\n\n%s", amount(p.BusyOps()), a.settings(*p), a.outcome(*p))
	}
	if p := a.Closest; p == nil {
		text.WriteString("\nNone is within that budget, whatever its error.\n")
	} else {
		fmt.Fprintf(&text, "\nWithin that budget, the most accurate is\n%s:\n\n%s\nIt needs a higher %s.\n",
			a.settings(*p), a.outcome(*p), english.WordSeries(missedFlags(a.Goal, *p), "and"))
	}
	if p := a.Cheapest; p != nil && p.Waited() > asksMostly {
		text.WriteString("\nThis limit is small beside the fleet, so in bounded mode nodes ask Redis. Route each key\n" +
			"to one node, or use approximate mode, which never waits and gives up the bound.\n")
	} else if p != nil && !p.IsApproximate() {
		text.WriteString("\nEach node syncs each of its busy keys. Fewer nodes, a larger burst, or routing\neach key to one node would need less.\n")
	}
	return text.String()
}

// missedFlags names the bounds on the error that a point is past.
func missedFlags(g tuning.Goal, p tuning.Point) (flags []string) {
	if max(math.Abs(p.Result.Error), p.WronglyDenied()) > g.Error {
		flags = append(flags, "--max-error")
	}
	if math.Abs(p.Worst.Error) > g.StretchError {
		flags = append(flags, "--max-stretch-error")
	}
	if math.Abs(p.KeyError()) > g.KeyError {
		flags = append(flags, "--max-key-error")
	}
	return flags
}

// asksMostly is the part of the requests that wait, past which asks are the load on Redis.
const asksMostly = 0.1

// WriteJSON writes one object, on one line.
func (a *Advice) WriteJSON(w io.Writer) error {
	of := func(p *tuning.Point) *pointJSON {
		if p == nil {
			return nil
		}
		point := a.pointJSON(*p)
		point.Mode = modeOf(*p)
		return &point
	}
	return json.NewEncoder(w).Encode(struct {
		setupJSON
		Interrupted bool        `json:"interrupted"`
		Rules       []ruleJSON  `json:"rules"`
		Choice      *pointJSON  `json:"choice"`
		Other       *pointJSON  `json:"other_mode,omitempty"`
		Cheapest    *pointJSON  `json:"cheapest,omitempty"`
		Closest     *pointJSON  `json:"closest,omitempty"`
		Points      []pointJSON `json:"points"`
	}{a.json(), a.Interrupted, rulesJSON(a.Tried[0].Result), of(a.Choice), of(a.Other), of(a.Cheapest), of(a.Closest), a.pointsJSON(a.Tried)})
}
