package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// A ShapeKind is a way in which a load varies over time.
type ShapeKind string

// The shapes of a load.
const (
	Steady ShapeKind = ""
	// Wave rises from the trough to the peak and falls back, once in each Period.
	Wave ShapeKind = "wave"
	// Ramp rises evenly from the trough to the peak over the whole run.
	Ramp ShapeKind = "ramp"
	// OnOff is at the peak for the first On of each Period, and at the trough for the rest.
	OnOff ShapeKind = "on-off"
)

// A Shape varies a load between a trough and a peak, which is Traffic.Load.
type Shape struct {
	Kind       ShapeKind
	Period, On time.Duration
	// Trough is the least load, as a part of the peak.
	Trough float64
}

func (s Shape) check() error {
	trough := within("trough", s.Trough, 0, 1)
	switch s.Kind {
	case Steady:
		if s != (Shape{}) {
			return errors.New("the load's shape has no kind: want wave, ramp or on-off")
		}
		return nil
	case Ramp:
		return trough
	case Wave:
		return cmp.Or(trough, within("period of the wave", s.Period, time.Millisecond, maxDuration))
	case OnOff:
		return cmp.Or(trough, within("time on", s.On, time.Millisecond, maxDuration), within("time off", s.Period-s.On, time.Millisecond, maxDuration))
	}
	return fmt.Errorf("the load's shape is %q: want wave, ramp or on-off", s.Kind)
}

// level returns the load at an instant of a run, as a part of the peak.
func (s Shape) level(at, run time.Duration) float64 {
	height := 1.0
	switch {
	case s.Kind == Wave:
		height = (1 - math.Cos(2*math.Pi*float64(at%s.Period)/float64(s.Period))) / 2
	case s.Kind == Ramp:
		height = float64(at) / float64(run)
	case s.Kind == OnOff && at%s.Period >= s.On:
		height = 0
	}
	return s.Trough + float64(height*(1-s.Trough))
}

// A Mix is a choice among ranges of values, made afresh for each request.
type Mix[T ~int64] []Range[T]

// A Range is drawn in proportion to its Weight, and then each value from Least
// to Most is as likely as another.
type Range[T ~int64] struct {
	Least, Most T
	Weight      float64
}

func (m Mix[T]) check(name string, most T) (err error) {
	for _, r := range m {
		err = cmp.Or(err, within(name, r.Most, 0, most), within(name, r.Least, 0, r.Most), within("weight of a "+name, r.Weight, 1e-9, 1e9))
	}
	return err
}

// draw returns otherwise if the mix is empty.
func (m Mix[T]) draw(random *rand.Rand, otherwise T) T {
	if len(m) == 0 {
		return otherwise
	}
	var total float64
	for _, r := range m {
		total += r.Weight
	}
	i, left := 0, float64(random.Float64()*total)
	for ; i < len(m)-1 && left >= m[i].Weight; i++ {
		left -= m[i].Weight
	}
	return m[i].Least + T(random.Int64N(int64(m[i].Most-m[i].Least)+1))
}
