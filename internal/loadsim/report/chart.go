package report

import (
	"bytes"
	"image/color"
	"math"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	chartWidth vg.Length = 720
	legendRow  vg.Length = 20
	fontSize   vg.Length = 9.5
)

// A hue is a colour as 0xRRGGBB. Charts have no background, and these show on both
// white and black.
type hue uint32

const (
	ink    hue = 0x7b838c
	blue   hue = 0x2f81f7
	orange hue = 0xdb7a1e
	green  hue = 0x2ea05a
	purple hue = 0xa371f7
	red    hue = 0xe5534b
	teal   hue = 0x1fa8b5
	pink   hue = 0xdb61a2
	olive  hue = 0x9a9a1f
)

func nthHue(n int) hue {
	hues := [...]hue{blue, orange, green, purple, teal, pink, olive, red}
	return hues[n%len(hues)]
}

func (h hue) at(opacity float64) color.Color {
	return color.NRGBA{R: uint8(h >> 16), G: uint8(h >> 8), B: uint8(h), A: uint8(255 * opacity)}
}

// pen draws a solid line for pattern 0, and another broken one for each that follows.
func (h hue) pen(pattern int) draw.LineStyle {
	dashes := [...][]vg.Length{nil, {5, 3}, {1.5, 2.5}, {8, 2.5, 1.5, 2.5}, {11, 5}}
	return draw.LineStyle{Color: h.at(1), Width: 1.5, Dashes: dashes[pattern%len(dashes)]}
}

func (h hue) text() draw.TextStyle {
	return draw.TextStyle{
		Color: h.at(1), Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: fontSize}, Handler: plot.DefaultTextHandler,
	}
}

// newPlot returns empty axes over a faint grid.
func newPlot() *plot.Plot {
	p := plot.New()
	p.BackgroundColor = nil
	for _, style := range []*draw.TextStyle{&p.Title.TextStyle, &p.X.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label} {
		style.Color, style.Font = ink.at(1), ink.text().Font
	}
	p.Title.TextStyle.Font.Size, p.Title.Padding, p.X.Label.Padding = 11.5, 10, 5
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color, axis.Tick.Length, axis.Padding = color.Transparent, color.Transparent, 4, 0
	}
	p.Add(&plotter.Grid{Horizontal: draw.LineStyle{Color: ink.at(0.28), Width: 0.5}})
	return p
}

// mark widens an axis to round figures that take in zero, and marks about so many steps.
func mark(axis *plot.Axis, steps float64, label func(float64) string) {
	low, high := min(axis.Min, 0), max(axis.Max, 0)
	if low == high {
		high = 1
	}
	step := roundStep((high - low) / steps)
	first, last := math.Floor(low/step), math.Ceil(high/step)
	var ticks plot.ConstantTicks
	for i := first; i <= last; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: label(i * step)})
	}
	axis.Min, axis.Max, axis.Tick.Marker = first*step, last*step, ticks
}

// markDecades makes an axis of positive figures logarithmic.
func markDecades(axis *plot.Axis, label func(float64) string) {
	var ticks plot.ConstantTicks
	axis.Min, axis.Max = math.Pow(10, math.Floor(math.Log10(axis.Min))), roundStep(axis.Max)
	for value := axis.Min; value < 0.9*axis.Max; value *= 10 {
		ticks = append(ticks, plot.Tick{Value: value, Label: label(value)})
	}
	ticks = append(ticks, plot.Tick{Value: axis.Max, Label: label(axis.Max)})
	axis.Scale, axis.Tick.Marker = plot.LogScale{}, ticks
}

// roundStep returns the first of 1, 2, 5, 10 and so on that is no less than x.
func roundStep(x float64) float64 {
	decade := math.Pow(10, math.Floor(math.Log10(x)))
	for _, n := range []float64{1, 2, 5} {
		if n*decade >= x {
			return n * decade
		}
	}
	return 10 * decade
}

func percentLabel(part float64) string { return amount(100*part) + "%" }

// A legendEntry names a line or an area.
type legendEntry struct {
	name  string
	style *plotter.Line
}

// A figure is plots side by side, under rows of legend.
type figure struct {
	height vg.Length
	legend [][]legendEntry
	plots  []*plot.Plot
}

// svg returns an svg element, which can stand alone or in a page.
func (f *figure) svg() (string, error) {
	legend := legendRow*vg.Length(len(f.legend)) + 8
	canvas := vgsvg.New(chartWidth, f.height+legend)
	whole := draw.New(canvas)
	for i, row := range f.legend {
		drawLegend(whole, whole.Max.Y-legendRow*(vg.Length(i)+0.5), row)
	}
	tiles := draw.Tiles{Rows: 1, Cols: len(f.plots), PadX: 26, PadTop: legend, PadLeft: 2, PadRight: 6, PadBottom: 4}
	for i, p := range f.plots {
		p.Draw(tiles.At(whole, i, 0))
	}
	var out bytes.Buffer
	if _, err := canvas.WriteTo(&out); err != nil {
		return "", err
	}
	_, element, _ := strings.Cut(out.String(), "<svg")
	// The text was measured in Liberation Sans, and these have the same widths.
	return "<svg" + strings.ReplaceAll(element, "Liberation Sans", "Helvetica,Arial,Liberation Sans,sans-serif"), nil
}

func drawLegend(c draw.Canvas, y vg.Length, row []legendEntry) {
	const swatch, gap vg.Length = 18, 5
	style, x := ink.text(), c.Min.X+2
	style.YAlign = draw.YCenter
	for _, entry := range row {
		if fill := entry.style.FillColor; fill != nil {
			c.FillPolygon(fill, []vg.Point{{X: x, Y: y - 4}, {X: x + swatch, Y: y - 4}, {X: x + swatch, Y: y + 4}, {X: x, Y: y + 4}})
		} else {
			c.StrokeLine2(entry.style.LineStyle, x, y, x+swatch, y)
		}
		c.FillText(style, vg.Point{X: x + swatch + gap, Y: y + 1}, entry.name)
		x += swatch + 3*gap + 1.15*style.Width(entry.name) // a reader's font may be wider
	}
}
