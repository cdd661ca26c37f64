package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"

	"gonum.org/v1/plot/vg"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
)

//go:embed page.html
var pageTemplate string

type page struct {
	Title, Subtitle string
	// Verdict is one sentence, Remarks follow it, and Caveats are reasons to doubt it.
	Verdict          string
	Remarks, Caveats []string

	Facts    []fact
	Cards    []card
	Sections []section
}

// A card is a headline figure.
type card struct {
	Name, Value, Note string
	Alarm             bool
}

type section struct {
	Title, Note string
	Table       *table
	Facts       []fact
	figure      *figure
}

// Chart is safe as HTML: the library escapes its text, none of which is from a trace.
func (s section) Chart() (template.HTML, error) { return s.chart(chartWidth) }

// NarrowChart is Chart for a phone.
func (s section) NarrowChart() (template.HTML, error) { return s.chart(narrowWidth) }

func (s section) chart(width vg.Length) (template.HTML, error) {
	if s.figure == nil {
		return "", nil
	}
	svg, err := s.figure.svg(width)
	return template.HTML(svg), err
}

func (p *page) write(w io.Writer) error {
	t, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	return t.Execute(w, p)
}

// WriteHTML writes the run's page. The sweep is of the same workload, simulated.
func (r *Run) WriteHTML(w io.Writer, around *Sweep) error {
	p := &page{Title: "A simulated fleet", Verdict: r.verdict(), Remarks: []string{r.accuracy()}, Facts: r.facts(), Cards: r.cards()}
	if r.Live {
		p.Title = "A fleet on a real Redis"
	}
	across, _, _ := around.dimensions()
	p.Sections = append(r.sections(""),
		section{Title: "Single keys, and the cost", Facts: slices.Concat(r.fairness(), r.costs())},
		around.section("The same traffic, simulated at other "+across.name+"s."))
	return p.write(w)
}

func (r *Run) verdict() string {
	s := r.Result
	if s.Keys <= 1 {
		return fmt.Sprintf("Under a limit of %s, the fleet denies %s.", strings.TrimSuffix(r.rates(), ","), share(s.Denied, s.Requests, "request"))
	}
	return fmt.Sprintf("A limit of %s throttles %s, and the fleet denies %s.",
		r.rates(), share(s.LimitedKeys, s.Keys, "key"), share(s.Denied, s.Requests, "request"))
}

// accuracy sets the fleet beside the exact limiter, in a sentence.
func (r *Run) accuracy() string {
	s := r.Result
	return fmt.Sprintf("A fleet of %s denies %s where an exact limiter denies %s, and %s of the requests wait for Redis.",
		plural(int64(r.Config.Nodes), "node"), plural(s.Denied, "request"), count(s.ExactDenied), percent(ratio(s.Waited, s.Requests)))
}

// WriteHTML writes the sweep's page, which also shows one of its runs over time.
func (s *Sweep) WriteHTML(w io.Writer) error {
	typical := s.typical()
	p := &page{
		Title: "One workload, " + plural(int64(len(s.Points)), "setting"), Verdict: s.headline(), Remarks: []string{typical.verdict()},
		Facts: s.facts(), Caveats: s.Source.caveats(s.ShowKeys),
	}
	if s.Source != nil {
		p.Title, p.Subtitle = baseName(s.Source.Name)+" under "+plural(int64(len(s.Points)), "setting"), s.Source.period()
	}
	if len(s.recommended()) > 0 {
		p.Sections = []section{{Title: "Recommended", Note: s.verdict(), Table: s.table().markedRows()}}
	}
	p.Sections = slices.Concat(p.Sections,
		[]section{s.section("Each dot is one run of the same requests.")},
		typical.sections(" For "+typical.describeSettings()+"."),
		[]section{{Title: "Every run", Table: s.table()}},
		s.traceSection())
	return p.write(w)
}

// headline gives the recommendation for the middle fleet size.
func (s *Sweep) headline() string {
	if len(s.recommended()) == 0 {
		return s.verdict()
	}
	run := s.typical()
	return fmt.Sprintf("For %s, use %s mode with a sync interval of %s and a tolerance of %v.",
		plural(int64(run.Config.Nodes), "node"), run.mode(), span(run.syncInterval()), run.tolerance())
}

func (s *Sweep) section(note string) section {
	return section{Title: "The trade-off", Note: note, figure: s.tradeOff()}
}

func (r *Run) cards() []card {
	s := r.Result
	cards := []card{
		{Name: "Error", Value: signedPercent(s.Error), Note: count(s.Admitted) + " against " + count(s.Exact)},
		{Name: "Waited", Value: percent(ratio(s.Waited, s.Requests)), Note: "of " + plural(s.Requests, "request")},
		r.loadCard(),
		{Name: "Fallbacks", Value: percent(ratio(s.Fallbacks, s.Requests)), Note: r.fallbacksAre()},
	}
	if len(r.Config.Faults) > 0 && s.WithinLimit > 0 {
		cards = append(cards, card{Name: "Harmed", Value: count(s.HarmedKeys), Note: "of " + plural(s.Keys-s.LimitedKeys, "key") + " within their limit"})
	}
	if r.has(policy.Bounded) {
		cards = append(cards, card{Name: "Excess", Value: count(s.Excess), Note: "tokens past the bound", Alarm: s.Excess > 0})
	}
	return cards
}

func (r *Run) loadCard() card {
	s := r.Result
	if r.Config.NoRedis {
		return card{Name: "Messages/s", Value: amount(perSecond(s.PeerMessages, s.Duration)), Note: "between nodes"}
	}
	return card{Name: "Redis ops/s", Value: amount(tuning.Point{Result: s}.OpsPerSecond()), Note: "requests cause " + amount(opsPerRequest(s)) + " each"}
}

// sections shows a run over time, but for charts that would be flat. Each note ends with which.
func (r *Run) sections(which string) (all []section) {
	h := newHistory(r)
	counted := "Tokens"
	if r.Result.Offered == r.Result.Requests {
		counted = "Requests"
	}
	rate := counted + " " + h.unit.perOne + "." + which
	if h.flooded() {
		all = append(all, section{Title: "Offered", Note: rate, figure: h.offered()})
	}
	all = append(all, section{Title: "Admitted, beside an exact limiter", Note: rate, figure: h.admitted(), Table: r.comparison()})
	if len(r.Result.Teams) > 0 {
		all = append(all, section{Title: "What each team got", Note: "Requests, while the team was sending." + which, Table: r.teams()})
	}
	if len(r.Config.Faults) > 0 {
		all = append(all, section{Title: "Through the faults", Note: counted + " admitted in each phase." + which, Table: r.phases()})
	}
	if h.nodesDiffer() {
		all = append(all, section{Title: "What each node admitted", Note: rate, figure: h.nodes()})
	}
	if h.waitsVary() {
		all = append(all, section{Title: "Waits and fallbacks", Note: "As a part of the requests." + which, figure: h.waits()})
	}
	return all
}
