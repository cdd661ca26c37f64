package report

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/weir/weir/internal/timespan"
	"github.com/weir/weir/sim"
)

const (
	// A chart joins the timeline's slots into stretches with enough requests for a
	// steady line, within these bounds on their number.
	minStretches, maxStretches = 30, 120
	requestsPerStretch         = 20
	// Offered tokens get a chart of their own if they are this many times the admitted.
	floodRatio = 8
	// visibleWaits is the least change in the part of the requests that wait which is worth a chart.
	visibleWaits = 0.1
	// maxBands is how many parts of the fleet a chart can tell apart.
	maxBands              = 8
	faultShade            = 0.08
	faultLabels           = 4 // rows of them
	faultRow    vg.Length = 13
)

// A stretch is a part of a run, and its figures.
type stretch struct {
	sim.Slot
	from, to time.Duration
}

// A history draws a run over time.
type history struct {
	*Run
	stretches []stretch
	unit      timeUnit // of its rates
}

// newHistory makes stretches of a natural length. Traffic repeats by the clock, so
// others would each hold a different number of its bursts.
func newHistory(r *Run) *history {
	line, end := &r.Result.Timeline, r.Result.Duration
	h := &history{Run: r, unit: unitFor(r.Result.Requests, end)}
	most := min(max(r.Result.Requests/requestsPerStretch, minStretches), maxStretches)
	step := timespan.Natural(end/time.Duration(most), line.Slot)
	for from := time.Duration(0); from < end; {
		to := from + step
		switch {
		case r.Source != nil && from > 0 && to > end: // a part of a stretch may hold a whole burst, or none
			return h
		case to > end, r.Source == nil && end-to < step/2: // a sliver at the end would have a wild rate
			to = end
		}
		h.stretches = append(h.stretches, stretch{line.Sum(from, to), from, to})
		from = to
	}
	return h
}

// curve has a point in the middle of each stretch, and runs on to both ends.
func (h *history) curve(value func(stretch) float64) plotter.XYs {
	points := plotter.XYs{{Y: value(h.stretches[0])}}
	for _, s := range h.stretches {
		points = append(points, plotter.XY{X: (s.from + s.to).Seconds() / 2, Y: value(s)})
	}
	return append(points, plotter.XY{X: h.stretches[len(h.stretches)-1].to.Seconds(), Y: points[len(points)-1].Y})
}

func (h *history) rate(tokens func(stretch) int64) plotter.XYs {
	return h.curve(func(s stretch) float64 { return perSecond(tokens(s), s.to-s.from) * h.unit.length.Seconds() })
}

func (h *history) flooded() bool {
	return ratio(h.Result.Offered, max(h.Result.Admitted, h.Result.Exact)) > floodRatio
}

func (h *history) offeredArea() legendEntry {
	return legendEntry{"offered", &plotter.Line{XYs: h.rate(func(s stretch) int64 { return s.Offered }), FillColor: ink.at(0.2)}}
}

func (h *history) offered() *figure { return h.figure(110, amount, h.offeredArea()) }

func (h *history) admitted() *figure {
	line := func(name string, pen draw.LineStyle, tokens func(stretch) int64) legendEntry {
		return legendEntry{name, &plotter.Line{XYs: h.rate(tokens), LineStyle: pen}}
	}
	series := []legendEntry{
		h.offeredArea(),
		line("even split", orange.pen(0), func(s stretch) int64 { return s.EvenSplit }),
		line("admitted by Weir", blue.pen(0), func(s stretch) int64 { return s.Admitted }),
		line("exact", green.pen(1), func(s stretch) int64 { return s.Exact }),
	}
	if h.flooded() {
		series = series[1:]
	}
	return h.figure(220, amount, series...)
}

// waitsVary reports whether a chart of the waits and fallbacks would be more than a flat line.
func (h *history) waitsVary() bool {
	mean := ratio(h.Result.Waited, h.Result.Requests)
	return h.Result.Fallbacks > 0 || slices.ContainsFunc(h.stretches, func(s stretch) bool {
		return s.Requests >= requestsPerStretch && math.Abs(ratio(s.Waited, s.Requests)-mean) > visibleWaits
	})
}

// nodesDiffer reports whether anything but chance sets the nodes apart.
func (h *history) nodesDiffer() bool {
	c := &h.Config
	return len(h.stretches[0].Nodes) > 1 && (c.Traffic.Skew > 0 || c.Traffic.Sticky > 0 || len(c.Faults)+len(c.NodeRTTs) > 0)
}

func (h *history) waits() *figure {
	line := func(name string, colour hue, requests func(stretch) int64) legendEntry {
		part := h.curve(func(s stretch) float64 { return ratio(requests(s), s.Requests) })
		return legendEntry{name, &plotter.Line{XYs: part, LineStyle: colour.pen(0)}}
	}
	return h.figure(130, percentLabel,
		line("decided without Redis", red, func(s stretch) int64 { return s.Fallbacks }),
		line("waited for Redis", purple, func(s stretch) int64 { return s.Waited }))
}

// nodes stacks each node's part, or in a large fleet each group's.
func (h *history) nodes() *figure {
	size := len(h.stretches[0].Nodes)
	group := (size + maxBands - 1) / maxBands
	var bands []legendEntry
	for first := 0; first < size; first += group {
		last := min(first+group, size)
		top := h.rate(func(s stretch) (tokens int64) {
			for _, part := range s.Nodes[:last] {
				tokens += part
			}
			return tokens
		})
		if last == size {
			last = max(last, h.Config.Nodes) // the timeline's last node stands for the rest
		}
		name := fmt.Sprintf("node %d", last)
		if last > first+1 {
			name = fmt.Sprintf("nodes %d-%d", first+1, last)
		}
		bands = append(bands, legendEntry{name, &plotter.Line{XYs: top, FillColor: nthHue(len(bands)).at(1)}})
	}
	slices.Reverse(bands) // each covers the lower part of the one before
	f := h.figure(190, amount, bands...)
	slices.Reverse(f.legend[0])
	return f
}

func (h *history) figure(height vg.Length, label func(float64) string, series ...legendEntry) *figure {
	p := newPlot()
	p.Add(faultShading{h.Config.Faults, h.Result.Duration})
	for _, s := range series {
		p.Add(s.style)
	}
	p.X.Max = h.Result.Duration.Seconds()
	mark(&p.Y, float64(height/40), label)
	// Padding the labels keeps one chart's time over the next one's.
	p.Y.Tick.Length = max(48-p.Y.Tick.Label.Width(label(p.Y.Max)), 4)
	names := faultRow * vg.Length(min(len(h.Config.Faults), faultLabels))
	p.Y.Max *= float64(1 + names/(height-2*faultRow)) // they stand over the grid
	return &figure{height: height + names, legend: [][]legendEntry{series}, plots: []*plot.Plot{p}, timeTicks: h.ticks}
}

func (h *history) ticks(most int) plot.ConstantTicks {
	var start time.Time
	if h.Source.dated() && h.Source.Speed == 1 && len(h.Config.Faults) == 0 { // faults are timed from the start
		start = h.Source.Start
	}
	return timeTicks(start, 0, h.Result.Duration, most)
}

// faultShading shades and names the time of each fault.
type faultShading struct {
	faults []sim.Fault
	run    time.Duration
}

// Plot implements plot.Plotter.
func (s faultShading) Plot(c draw.Canvas, p *plot.Plot) {
	x, _ := p.Transforms(&c)
	for i, f := range s.faults {
		from, to := x(f.From.Seconds()), x(faultEnd(f, s.run).Seconds())
		c.FillPolygon(red.at(faultShade), []vg.Point{{X: from, Y: c.Min.Y}, {X: to, Y: c.Min.Y}, {X: to, Y: c.Max.Y}, {X: from, Y: c.Max.Y}})
		c.StrokeLine2(draw.LineStyle{Color: red.at(0.6), Width: 0.75}, from, c.Min.Y, from, c.Max.Y)

		style, name := red.text(), faultName(f)
		at := vg.Point{X: min(from+4, c.Max.X-style.Width(name)), Y: c.Max.Y - faultRow*vg.Length(1+i%faultLabels) + 1}
		c.FillText(style, at, name)
	}
}
