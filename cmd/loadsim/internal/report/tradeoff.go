package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"

	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/policy"
)

const (
	// axisLetters is how much text fits under a panel.
	axisLetters = 38
	// An axis shows at least this part of the requests or tokens, so that noise looks small.
	leastRange = 0.01
	// Figures that span more than this ratio get a logarithmic axis.
	linearRatio = 30
)

// A dimension is one of the settings that a sweep varies.
type dimension struct {
	name   string
	of     func(tuning.Point) float64
	label  func(float64) string
	legend string    // a format for the label
	values []float64 // in the sweep, ascending
}

func (d *dimension) index(p tuning.Point) int { return slices.Index(d.values, d.of(p)) }

// room is how many of the labels fit under a panel.
func (d *dimension) room() int {
	longest := 0
	for _, v := range d.values {
		longest = max(longest, len(d.label(v)))
	}
	return axisLetters / (longest + 1)
}

// dimensions returns the settings that go across, in colour, and in dashes. Those
// that vary come first.
func (s *Sweep) dimensions() (across, colour, dash *dimension) {
	all := []*dimension{{
		name: "sync interval", legend: "sync %s",
		of:    func(p tuning.Point) float64 { return float64(p.SyncInterval) },
		label: func(v float64) string { return span(time.Duration(v)) },
	}, {
		name: "fleet size", legend: "%s",
		of:    func(p tuning.Point) float64 { return float64(p.Nodes) },
		label: func(v float64) string { return plural(int64(v), "node") },
	}, {
		name: "tolerance", legend: "tolerance %s",
		of:    func(p tuning.Point) float64 { return float64(p.Tolerance) },
		label: func(v float64) string { return policy.Tolerance(v).String() },
	}}
	if mixesModes(s.Points) { // then the mode matters more than the fleet's size, and gets the colours
		all[1], all[2] = modeDimension(), all[1]
	}
	for _, d := range all {
		for _, p := range s.Points {
			d.values = append(d.values, d.of(p))
		}
		slices.Sort(d.values)
		d.values = slices.Compact(d.values)
	}
	slices.SortStableFunc(all, func(a, b *dimension) int { return cmp.Compare(min(len(b.values), 2), min(len(a.values), 2)) })
	return all[0], all[1], all[2]
}

// modeDimension is the tolerance within each mode. Those of approximate mode are negative.
func modeDimension() *dimension {
	return &dimension{
		name: "mode and tolerance", legend: "%s",
		of: func(p tuning.Point) float64 {
			if p.IsApproximate() {
				return -1 - float64(p.Tolerance)
			}
			return float64(p.Tolerance)
		},
		label: func(v float64) string {
			if v < 0 {
				return "approximate " + percentLabel(-1-v)
			}
			return "bounded " + percentLabel(v)
		},
	}
}

// WriteSVG writes the trade-off chart. It has no background, and suits a light page
// and a dark one.
func (s *Sweep) WriteSVG(w io.Writer) error {
	svg, err := s.tradeOff().svg(chartWidth)
	if err == nil {
		_, err = io.WriteString(w, svg)
	}
	return err
}

func (s *Sweep) tradeOff() *figure {
	errors := s.panel("Error against an exact limiter", func(p tuning.Point) float64 { return p.Result.Error })
	errors.Y.Min, errors.Y.Max = min(errors.Y.Min, -leastRange), max(errors.Y.Max, leastRange)
	mark(&errors.Y, 5, percentLabel)

	waits := s.panel("Requests that wait for Redis", tuning.Point.Waited)
	waits.Y.Max = max(waits.Y.Max, leastRange)
	mark(&waits.Y, 5, percentLabel)

	load := s.panel("Mean Redis operations a second", tuning.Point.OpsPerSecond)
	if load.Y.Min > 0 && load.Y.Max > linearRatio*load.Y.Min {
		markDecades(&load.Y, amount)
	} else {
		mark(&load.Y, 5, amount)
	}

	_, colour, dash := s.dimensions()
	legend := [][]legendEntry{
		colour.entries(func(i int) draw.LineStyle { return nthHue(i).pen(0) }),
		dash.entries(ink.pen),
	}
	if len(dash.values) == 1 { // then one name serves for both
		for i := range legend[0] {
			legend[0][i].name += ", " + legend[1][0].name
		}
		legend = legend[:1]
	}
	if len(s.recommended()) > 0 {
		legend[len(legend)-1] = append(legend[len(legend)-1], legendEntry{"recommended", new(plotter.Line)})
	}
	return &figure{height: 240, legend: legend, plots: []*plot.Plot{errors, waits, load}}
}

func (d *dimension) entries(pen func(int) draw.LineStyle) (row []legendEntry) {
	for i, v := range d.values {
		row = append(row, legendEntry{fmt.Sprintf(d.legend, d.label(v)), &plotter.Line{LineStyle: pen(i)}})
	}
	return row
}

// panel draws one figure of every point. The settings go across in even steps.
func (s *Sweep) panel(title string, value func(tuning.Point) float64) *plot.Plot {
	across, colour, dash := s.dimensions()
	curves := make([]plotter.XYs, len(colour.values)*len(dash.values))
	for _, point := range s.Points {
		curve := &curves[colour.index(point)*len(dash.values)+dash.index(point)]
		*curve = append(*curve, plotter.XY{X: float64(across.index(point)), Y: value(point)})
	}

	p := newPlot()
	for i, curve := range curves {
		slices.SortFunc(curve, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		pen := nthHue(i / len(dash.values)).pen(i % len(dash.values))
		dots := draw.GlyphStyle{Color: pen.Color, Radius: 1.8, Shape: draw.CircleGlyph{}}
		p.Add(&plotter.Line{XYs: curve, LineStyle: pen}, &plotter.Scatter{XYs: curve, GlyphStyle: dots})
	}
	for _, point := range s.recommended() {
		p.Add(&plotter.Scatter{XYs: plotter.XYs{{X: float64(across.index(point)), Y: value(point)}}, GlyphStyle: ring()})
	}
	var ticks plot.ConstantTicks
	for i := 0; i < len(across.values); i += 1 + (len(across.values)-1)/across.room() {
		ticks = append(ticks, plot.Tick{Value: float64(i), Label: across.label(across.values[i])})
	}
	p.Title.Text, p.X.Label.Text, p.X.Tick.Marker = title, across.name, ticks
	p.X.Tick.Label.Font.Size = 8.5
	return p
}
