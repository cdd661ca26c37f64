package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize/english"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/sim/exact"
)

// listed is how many clients a table has. JSON and CSV have them all.
const listed = 10

// A Replay is a run of recorded traffic, and whom its policy throttles.
type Replay struct {
	*Run
	Policy *replay.Policy
	Impact *replay.Impact
	// PolicyFile is empty for a limit from flags, and BaselineFile without a baseline.
	PolicyFile, BaselineFile string
}

// A keyWriter gives a key the form in which a reader gets it.
type keyWriter func(key string) string

// WriteText tells who is throttled, and then how the fleet does.
func (r *Replay) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, sentence := range append([]string{r.verdict()}, r.remarks()...) {
		text.WriteString(sentence + "\n")
	}
	for _, s := range r.who(printable) {
		fmt.Fprintf(&text, "\n%s:\n\n%v", s.Title, s.Table)
	}
	text.WriteString("\nThat is under an exact limiter. On a fleet:\n\n")
	if _, err := io.WriteString(w, text.String()); err != nil {
		return err
	}
	return r.Run.WriteText(w)
}

// printable keeps a key from steering a terminal, or from filling it.
func printable(key string) string {
	const most = 60
	if runes := []rune(key); len(runes) > most {
		key = string(runes[:most]) + "…"
	}
	if strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(key)
	}
	return key
}

// share spells a part of a whole, as in "54 of 1,753 clients (3.08%)".
func share(part, whole int64, noun string) string {
	return fmt.Sprintf("%s of %s (%s)", count(part), plural(whole, noun), percent(ratio(part, whole)))
}

// knowsClients reports whether the log or the rules tell clients apart.
func (r *Replay) knowsClients() bool { return r.Impact.ClientsBy != "" && r.Impact.Clients > 0 }

// verdict answers the question in one sentence.
func (r *Replay) verdict() string {
	i, subject := r.Impact, "The policy "+baseName(r.PolicyFile)
	if r.PolicyFile == "" {
		subject = "A limit of " + r.rates()
	}
	var text string
	switch {
	case i.Denied == 0 && r.knowsClients():
		text = fmt.Sprintf("%s would throttle none of the %s, in %s", subject, plural(i.Clients, "client"), plural(i.Requests, "request"))
	case i.Denied == 0:
		text = fmt.Sprintf("%s would throttle none of the %s", subject, plural(i.Requests, "request"))
	case r.knowsClients():
		text = fmt.Sprintf("%s would throttle %s, and deny %s", subject, share(int64(len(i.Throttled)), i.Clients, "client"), share(i.Denied, i.Requests, "request"))
	default:
		text = fmt.Sprintf("%s would deny %s", subject, share(i.Denied, i.Requests, "request"))
	}
	if refused := i.Refused(); refused > 0 {
		text += "; it would refuse " + share(refused, i.Requests, "request") + " outright"
	}
	return text + "."
}

// rates names the limits in few words.
func (s *Setup) rates() string {
	var rates []string
	for _, l := range s.limits() {
		if l.Unlimited || l.InFlight > 0 {
			rates = append(rates, describeLimit(l))
		} else {
			rates = append(rates, l.Rate.String())
		}
	}
	text := english.WordSeries(rates, "and")
	if shared := s.Config.Rule.SharedLimit; shared != nil {
		return fmt.Sprintf("%v for all keys, with %s guaranteed to each,", shared.Rate, text)
	}
	return text
}

// remarks are what the verdict leaves out, in sentences.
func (r *Replay) remarks() (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if change := r.Impact.Baseline; change != nil {
		say("The baseline %s throttles %s and denies %s: %s newly throttled, and %s spared.", baseName(r.BaselineFile),
			plural(change.Throttled, "client"), plural(change.Denied, "request"), clientsAre(len(change.Newly)), clientsAre(len(change.NoLonger)))
		if change.Refused > 0 {
			say("The baseline also refuses %s outright.", plural(change.Refused, "request"))
		}
	}
	for i, rule := range r.Result.Rules {
		spec, refused := &r.Policy.Rules[i], r.Impact.Rules[i].Refused
		switch {
		case refused > 0:
			say("Rule %s refuses %s with 401 or 400, for lack of a key or for a value that it cannot read.", rule.Name, plural(refused, "request"))
		case rule.Matched == 0:
			say("Rule %s applies to no request in the log.", rule.Name)
		}
		if banned := r.Impact.Rules[i].Banned; banned > 0 {
			say("Rule %s bans %s. Requests during a ban count as denied.", rule.Name, plural(banned, "key"))
		}
		if exact.Soft(spec) && rule.ExactDenials.Count > 0 {
			say("Rule %s has on_breach: %s, and so denies nothing. It finds %s over its limit.", rule.Name, spec.OnBreach, plural(rule.ExactDenials.Count, "request"))
		}
	}
	return sentences
}

func clientsAre(n int) string {
	return plural(int64(n), "client") + " " + english.PluralWord(n, "is", "are")
}

// who has the tables of clients, rules and keys.
func (r *Replay) who(write keyWriter) (all []section) {
	if change := r.Impact.Baseline; change != nil {
		all = append(all, r.clients("Newly throttled", change.Newly, write)...)
		all = append(all, r.clients("No longer throttled", change.NoLonger, write)...)
	}
	if r.PolicyFile != "" {
		all = append(all, section{Title: "By rule", Table: r.ruleTable()})
	}
	if r.Impact.Baseline == nil && r.knowsClients() && (len(r.Policy.Rules) > 1 || r.Result.Keys == 1 && r.Impact.Clients > 1) {
		all = append(all, r.clients("The worst-hit clients", r.Impact.Throttled, write)...)
	}
	for i := range r.Result.Rules {
		all = append(all, r.worstKeys(i, write)...)
	}
	return all
}

func (r *Replay) ruleTable() *table {
	t := &table{Header: []string{"rule", "key", "matched", "denied", "keys", "keys denied", "clients denied"}, Labels: 2}
	for i, rule := range r.Result.Rules {
		name, clients := rule.Name, none
		if spec := &r.Policy.Rules[i]; exact.Soft(spec) {
			name += " (" + string(spec.OnBreach) + ")"
		}
		if r.knowsClients() {
			clients = count(r.Impact.Rules[i].Clients)
		}
		t.add(name, printable(r.Policy.KeyName(i)), count(rule.Matched), count(rule.ExactDenials.Count), count(rule.Keys), count(rule.LimitedKeys), clients)
	}
	return t
}

// outOf ends the title of a table that has only the first of some things.
func outOf(shown int, all int64) string {
	if int64(shown) == all {
		return ""
	}
	return fmt.Sprintf(", %d of %s", shown, count(all))
}

func (r *Replay) clients(title string, clients []replay.Client, write keyWriter) []section {
	if len(clients) == 0 {
		return nil
	}
	t := clientTable(clients, r.Impact.Baseline != nil, write)
	return []section{{Title: title + outOf(len(t.Rows), int64(len(clients))), Table: t}}
}

func clientTable(clients []replay.Client, baseline bool, write keyWriter) *table {
	t := &table{Header: []string{"client", "requests", "denied", "share"}, Labels: 1}
	if baseline {
		t.Header[3] = "before"
	}
	for _, c := range clients[:min(len(clients), listed)] {
		last := percent(ratio(c.Denied, c.Requests))
		if baseline {
			last = count(c.Before)
		}
		t.add(write(c.Name), count(c.Requests), count(c.Denied), last)
	}
	return t
}

func (r *Replay) worstKeys(index int, write keyWriter) []section {
	rule := &r.Result.Rules[index]
	if len(rule.TopKeys) == 0 {
		return nil
	}
	t := &table{Header: []string{"key", "requests", "denied", "share", "first denial", "last denial"}, Labels: 1}
	for _, key := range rule.TopKeys {
		d := key.ExactDenials
		t.add(write(key.Key), count(key.Requests), count(d.Count), percent(ratio(d.Count, key.Requests)),
			r.Source.moment(r.Source.logged(d.First)), r.Source.moment(r.Source.logged(d.Last)))
	}
	title := "The worst-hit keys"
	if r.PolicyFile != "" {
		title += " of rule " + rule.Name
	}
	return []section{{Title: title + outOf(len(t.Rows), rule.LimitedKeys), Table: t}}
}
