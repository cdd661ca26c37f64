package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageTemplate string

type page struct {
	Title    string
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
func (s section) Chart() (template.HTML, error) {
	if s.figure == nil {
		return "", nil
	}
	svg, err := s.figure.svg()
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
	p := &page{Title: "A simulated fleet", Facts: r.facts(), Cards: r.cards(), Sections: r.sections("")}
	if r.Live {
		p.Title = "A fleet on a real Redis"
	}
	p.Sections = append(p.Sections, around.section("The same traffic, simulated at other sync intervals."))
	p.Sections = append(p.Sections, r.Source.sections()...)
	return p.write(w)
}

// WriteHTML writes the sweep's page, which also shows one of its runs over time.
func (s *Sweep) WriteHTML(w io.Writer) error {
	typical := s.typical()
	p := &page{Title: "One workload, " + plural(int64(len(s.Points)), "setting"), Facts: s.facts()}
	p.Sections = append(p.Sections, s.section("Each dot is one run of the same requests."))
	p.Sections = append(p.Sections, typical.sections(" For "+typical.describeSettings()+".")...)
	p.Sections = append(p.Sections, section{Title: "Every run", Note: s.verdict(), Table: s.table()})
	p.Sections = append(p.Sections, s.Source.sections()...)
	return p.write(w)
}

func (s *Sweep) section(note string) section {
	return section{Title: "The trade-off", Note: note, figure: s.tradeOff()}
}

func (r *Run) cards() []card {
	s := r.Result
	return []card{
		{Name: "Error", Value: signedPercent(s.Error), Note: count(s.Admitted) + " against " + count(s.Exact)},
		{Name: "Waited", Value: percent(ratio(s.Waited, s.Requests)), Note: "of " + plural(s.Requests, "request")},
		{Name: "Redis ops/s", Value: amount(perSecond(s.StoreOps, s.Duration)), Note: amount(opsPerRequest(s)) + " a request"},
		{Name: "Fallbacks", Value: percent(ratio(s.Fallbacks, s.Requests)), Note: "decided without Redis"},
		{Name: "Excess", Value: count(s.Excess), Note: "tokens past the bound", Alarm: s.Excess > 0},
	}
}

// sections shows a run over time. Each note ends with which.
func (r *Run) sections(which string) (all []section) {
	h := newHistory(r)
	if h.flooded() {
		all = append(all, section{Title: "Offered", Note: "Tokens a second." + which, figure: h.offered()})
	}
	all = append(all, section{
		Title: "Admitted, beside an exact limiter", Note: "Tokens a second." + which, figure: h.admitted(), Table: r.comparison(),
	})
	if len(r.Config.Faults) > 0 {
		all = append(all, section{Title: "Through the faults", Note: "Tokens admitted in each phase." + which, Table: r.phases()})
	}
	return append(all,
		section{Title: "Each node's part", Note: "Tokens admitted a second." + which, figure: h.nodes()},
		section{Title: "Waits and fallbacks", Note: "As a part of the requests." + which, figure: h.waits()})
}

func (s *Source) sections() []section {
	if s == nil {
		return nil
	}
	facts := []fact{{"File", s.Name}, {"Read as", s.reading()}, {"Skipped", plural(int64(s.Skipped), "row")}}
	for _, problem := range s.problems() {
		facts = append(facts, fact{Value: problem})
	}
	return []section{{Title: "The trace", Facts: facts}}
}
