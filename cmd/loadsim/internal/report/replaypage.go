package report

import (
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/weir/weir/cmd/loadsim/internal/replay"
	"github.com/weir/weir/cmd/loadsim/internal/trace"
	"github.com/weir/weir/internal/gateway"
)

// WriteHTML writes a page that opens with the verdict, and leaves the fleet to the end.
func (r *Replay) WriteHTML(w io.Writer) error {
	p := &page{
		Title: "Replay of " + baseName(r.Source.Name), Subtitle: r.Source.period(),
		Verdict: r.verdict(), Remarks: r.remarks(), Caveats: r.Source.caveats(r.ShowKeys), Cards: r.cards(),
	}
	mask := &mask{labels: map[string]string{}}
	write := mask.key
	if r.ShowKeys {
		write = printable
	}
	who := r.who(write)
	if len(mask.labels) > 0 {
		who[0].Note = "Keys other than addresses are hidden. To show them, write the page with --show-keys."
	}
	p.Sections = slices.Concat(r.when(), who, r.fleet(), r.traceSection())
	return p.write(w)
}

// A mask numbers the keys that are no addresses. Unlike a prefix or a hash, a number
// tells nothing of a key that is short or easy to guess.
type mask struct{ labels map[string]string }

func (m *mask) key(key string) string {
	addr, addrErr := netip.ParseAddr(key)
	_, networkErr := netip.ParsePrefix(key)
	if addrErr == nil && addr.Zone() == "" || networkErr == nil || key == gateway.GlobalKey || key == trace.SingleKey {
		return key
	}
	if m.labels[key] == "" {
		m.labels[key] = "hidden key " + strconv.Itoa(len(m.labels)+1)
	}
	return m.labels[key]
}

var quotation = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// withoutQuotes hides what messages quote from a file, any of which may be a key.
func withoutQuotes(messages []string, show bool) (out []string) {
	for _, message := range messages {
		if !show {
			message = quotation.ReplaceAllString(message, `"…"`)
		}
		out = append(out, message)
	}
	return out
}

// caveats are the reasons to doubt a replay's figures.
func (s *Source) caveats(showKeys bool) (all []string) {
	if s == nil {
		return nil
	}
	if s.Skipped > 0 {
		all = append(all, plural(int64(s.Skipped), "row")+" of the log could not be read")
	}
	if s.Speed != 1 {
		all = append(all, fmt.Sprintf("the log is played at %v× its speed", s.Speed))
	}
	return slices.Concat(all, withoutQuotes(s.Warnings, showKeys), s.Notes)
}

func (s *Setup) traceSection() []section {
	source := s.Source
	if source == nil {
		return nil
	}
	facts := []fact{
		{"File", baseName(source.Name)}, {"Period", source.period()}, {"Read as", source.reading()}, {"Skipped", plural(int64(source.Skipped), "row")},
	}
	for _, problem := range withoutQuotes(source.problems(), s.ShowKeys) {
		facts = append(facts, fact{Value: problem})
	}
	return []section{{Title: "The log", Facts: facts}}
}

func (r *Replay) cards() (cards []card) {
	i := r.Impact
	if throttled := int64(len(i.Throttled)); r.knowsClients() {
		cards = append(cards, card{Name: "Clients throttled", Value: percent(ratio(throttled, i.Clients)), Note: count(throttled) + " of " + count(i.Clients)})
	}
	cards = append(cards, card{Name: "Requests denied", Value: percent(ratio(i.Denied, i.Requests)), Note: count(i.Denied) + " of " + count(i.Requests)})
	if change := i.Baseline; change != nil {
		note := "compared with " + baseName(r.BaselineFile)
		cards = append(cards, card{Name: "Newly throttled", Value: count(int64(len(change.Newly))), Note: note},
			card{Name: "No longer throttled", Value: count(int64(len(change.NoLonger))), Note: note})
	} else if len(i.Throttled) > 0 && r.knowsClients() {
		worst := i.Throttled[0]
		cards = append(cards, card{Name: "The worst-hit client", Value: count(worst.Denied), Note: "denied, of its " + plural(worst.Requests, "request")})
	}
	if excess := r.Result.Excess; excess > 0 {
		cards = append(cards, card{Name: "Excess", Value: count(excess), Note: "tokens past the bound", Alarm: true})
	}
	return cards
}

// when charts the requests and the denials on the log's own clock.
func (r *Replay) when() []section {
	c := &r.Impact.Calendar
	if len(c.Periods) < 2 {
		return nil
	}
	note := "Requests in each " + each(c.Length) + "."
	if worst := slices.MaxFunc(c.Periods, func(a, b replay.Period) int { return int(a.Denied - b.Denied) }); worst.Denied > 0 {
		from := max(c.Start+time.Duration(slices.Index(c.Periods, worst))*c.Length, 0)
		note += fmt.Sprintf(" The worst begins at %s, with %s of %s denied.", r.Source.moment(from), count(worst.Denied), count(worst.Requests))
	}
	p := newPlot()
	p.Add(bars{c})
	mark(&p.Y, 4, amount)
	return []section{{Title: "When", Note: note, figure: &figure{
		height: 170, plots: []*plot.Plot{p},
		legend: [][]legendEntry{{{"admitted", &plotter.Line{FillColor: blue.at(barShade)}}, {"denied", &plotter.Line{FillColor: red.at(1)}}}},
		timeTicks: func(most int) plot.ConstantTicks {
			return timeTicks(r.Source.clockStart(), c.Start, c.Start+time.Duration(len(c.Periods))*c.Length, most)
		},
	}}}
}

// clockStart is the real time of the first request, or else zero.
func (s *Source) clockStart() time.Time {
	if !s.dated() {
		return time.Time{}
	}
	return s.Start
}

const barShade = 0.35

// bars draws a calendar, with the denials at the foot of each bar so that they can be compared.
type bars struct{ *replay.Calendar }

func (b bars) edge(i int) float64 { return (b.Start + time.Duration(i)*b.Length).Seconds() }

// DataRange implements plot.DataRanger.
func (b bars) DataRange() (left, right, bottom, top float64) {
	for _, period := range b.Periods {
		top = max(top, float64(period.Requests))
	}
	return b.edge(0), b.edge(len(b.Periods)), 0, top
}

// Plot implements plot.Plotter.
func (b bars) Plot(c draw.Canvas, p *plot.Plot) {
	x, y := p.Transforms(&c)
	for i, period := range b.Periods {
		left, right := x(b.edge(i)), x(b.edge(i+1))
		right -= (right - left) / 6
		box := func(from, to vg.Length) []vg.Point {
			return []vg.Point{{X: left, Y: from}, {X: right, Y: from}, {X: right, Y: to}, {X: left, Y: to}}
		}
		middle := y(0)
		if period.Denied > 0 {
			middle = max(y(float64(period.Denied)), middle+1) // a few among many still show
			c.FillPolygon(red.at(1), box(y(0), middle))
		}
		if top := y(float64(period.Requests)); top > middle {
			c.FillPolygon(blue.at(barShade), box(middle, top))
		}
	}
}

// fleet tells how far a real fleet is from the exact limiter. It has charts only if
// there is an incident or a difference to see.
func (r *Replay) fleet() []section {
	all := []section{{
		Title: "On a fleet",
		Note:  "The figures above are those of one exact limiter. " + r.accuracy(),
		Facts: slices.Concat(r.facts(), r.fairness(), r.costs()),
	}}
	if len(r.Config.Faults) > 0 || r.Result.Error > visibleError || r.Result.Error < -visibleError {
		all = append(all, r.sections("")...)
	}
	return all
}

// visibleError is about the least that shows in a chart.
const visibleError = 0.02
