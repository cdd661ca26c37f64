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
	// A page has each chart in both widths, and shows the one that suits the screen.
	chartWidth, narrowWidth vg.Length = 720, 260

	legendRow vg.Length = 20
	fontSize  vg.Length = 9.5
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

// ring circles the point that a sweep recommends.
func ring() draw.GlyphStyle {
	return draw.GlyphStyle{Color: red.at(1), Radius: 5.5, Shape: ringGlyph{}}
}

// A ringGlyph is bolder than the library's, which is lost among the lines.
type ringGlyph struct{}

// DrawGlyph implements draw.GlyphDrawer.
func (ringGlyph) DrawGlyph(c *draw.Canvas, style draw.GlyphStyle, at vg.Point) {
	var path vg.Path
	path.Move(vg.Point{X: at.X + style.Radius, Y: at.Y})
	path.Arc(at, style.Radius, 0, 2*math.Pi)
	c.SetLineStyle(draw.LineStyle{Color: style.Color, Width: 1.75})
	c.Stroke(path)
}

// A legendEntry names a line, an area or, if its style is neither, a ring.
type legendEntry struct {
	name  string
	style *plotter.Line
}

// A figure is plots side by side or, where it is narrow, one under another.
type figure struct {
	height vg.Length
	legend [][]legendEntry // each list starts a row
	plots  []*plot.Plot
	// timeTicks, if set, marks the X axis with at most so many labels.
	timeTicks func(most int) plot.ConstantTicks
}

// svg returns an svg element, which can stand alone or in a page.
func (f *figure) svg(width vg.Length) (string, error) {
	const timeLabel vg.Length = 64
	rows := wrapLegend(f.legend, width)
	legend := legendRow*vg.Length(len(rows)) + 8
	tiles := draw.Tiles{Rows: 1, Cols: len(f.plots), PadX: 26, PadY: 20, PadTop: legend, PadLeft: 2, PadRight: 6, PadBottom: 4}
	height := f.height
	if width < chartWidth {
		tiles.Rows, tiles.Cols, height = tiles.Cols, 1, min(height, 190)*vg.Length(tiles.Cols)
	}
	canvas := vgsvg.New(width, height+legend)
	whole := draw.New(canvas)
	for i, row := range rows {
		drawLegend(whole, whole.Max.Y-legendRow*(vg.Length(i)+0.5), row)
	}
	for i, p := range f.plots {
		if f.timeTicks != nil {
			p.X.Tick.Marker = f.timeTicks(int(width / timeLabel))
		}
		p.Draw(tiles.At(whole, i%tiles.Cols, i/tiles.Cols))
	}
	var out bytes.Buffer
	if _, err := canvas.WriteTo(&out); err != nil {
		return "", err
	}
	_, element, _ := strings.Cut(out.String(), "<svg")
	// The text was measured in Liberation Sans, and these have the same widths.
	return "<svg" + strings.ReplaceAll(element, "Liberation Sans", "Helvetica,Arial,Liberation Sans,sans-serif"), nil
}

const swatch, swatchGap vg.Length = 18, 5

func (e legendEntry) width() vg.Length {
	return swatch + 3*swatchGap + 1.15*ink.text().Width(e.name) // a reader's font may be wider
}

func wrapLegend(lists [][]legendEntry, width vg.Length) (rows [][]legendEntry) {
	for _, list := range lists {
		used := width
		for _, entry := range list {
			if used += entry.width(); used > width {
				rows, used = append(rows, nil), entry.width()
			}
			rows[len(rows)-1] = append(rows[len(rows)-1], entry)
		}
	}
	return rows
}

func drawLegend(c draw.Canvas, y vg.Length, row []legendEntry) {
	style, x := ink.text(), c.Min.X+2
	style.YAlign = draw.YCenter
	for _, entry := range row {
		switch fill := entry.style.FillColor; {
		case fill == nil && entry.style.Width == 0:
			c.DrawGlyph(ring(), vg.Point{X: x + swatch/2, Y: y})
		case fill != nil:
			c.FillPolygon(fill, []vg.Point{{X: x, Y: y - 4}, {X: x + swatch, Y: y - 4}, {X: x + swatch, Y: y + 4}, {X: x, Y: y + 4}})
		default:
			c.StrokeLine2(entry.style.LineStyle, x, y, x+swatch, y)
		}
		c.FillText(style, vg.Point{X: x + swatch + swatchGap, Y: y + 1}, entry.name)
		x += entry.width()
	}
}
