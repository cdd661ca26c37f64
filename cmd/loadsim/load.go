package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/timespan"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// loadFlags describe made-up traffic.
type loadFlags struct {
	Load     perSecond     `default:"3000" placeholder:"RATE" help:"Requests to the whole fleet, a second or as a rate; with --shape, at the peak (default: ${default})."`
	Duration time.Duration `default:"30s" placeholder:"TIME" help:"How long the load lasts, such as 90s or 1d (default: ${default})."`
	Keys     int           `default:"1" placeholder:"N" help:"How many keys share the load (default: ${default})."`
	Zipf     float64       `placeholder:"EXPONENT" help:"How unequal the keys are, such as 1.1 (default: equal)."`
	Shape    shape         `placeholder:"SHAPE" help:"How the load varies: wave:PERIOD, ramp or on-off:ON/OFF, as in wave:1m or on-off:5s/25s (default: steady)."`
	Trough   part          `placeholder:"PART" help:"The shape's least load, as a part of --load (default: 0)."`
	Costs    costMix       `placeholder:"MIX" help:"What requests cost: a number, a range or a mix, as in 1:90%,100-4k:10% (default: the rule's cost)."`
	Lasts    durationMix   `placeholder:"MIX" help:"How long requests stay in flight, as in 2s or 50ms-200ms:99%,30s:1% (default: no time)."`
	Team     []team        `sep:"none" placeholder:"TEAM" help:"A named key and its own load, as NAME=[KEYSx]LOAD[:NODES][@FROM[-TO]]: batch=5000, chat=200:5-8@10s, tenant=50x8. May be repeated, in place of --load and --keys."`
}

var loadFlagNames = []string{"load", "duration", "keys", "zipf", "shape", "trough", "costs", "lasts", "team"}

func (f *loadFlags) apply(sh *shell, c *sim.Config) error {
	t := &c.Traffic
	t.Load, t.Duration, t.Keys, t.Zipf, t.Cost = float64(f.Load), f.Duration, f.Keys, f.Zipf, c.Rule.Cost
	t.Shape, t.Costs, t.Lasts = sim.Shape(f.Shape), sim.Mix[int64](f.Costs), sim.Mix[time.Duration](f.Lasts)
	t.Shape.Trough = float64(f.Trough)
	switch {
	case f.Zipf > 0 && f.Keys == 1:
		return fmt.Errorf("--zipf %v has one key to choose from: add --keys, such as --keys 10000", f.Zipf)
	case c.Rule.CapsInFlight() && len(f.Lasts) == 0:
		return errors.New("a limit on requests in flight needs requests that last: add --lasts, such as --lasts 100ms")
	case sh.given["trough"] && f.Shape.Kind == sim.Steady:
		return fmt.Errorf("--trough %v needs a load that varies: add --shape, such as --shape wave:1m", f.Trough)
	}
	return cmp.Or(
		addTeams(sh, t, f.Team),
		within("duration", f.Duration, time.Millisecond, maxDuration),
		within("keys", f.Keys, 1, maxKeys),
		within("zipf", f.Zipf, 0, 10),
	)
}

type shape sim.Shape

func (s *shape) UnmarshalText(text []byte) (err error) {
	kind, times, timed := strings.Cut(strings.ToLower(strings.TrimSpace(string(text))), ":")
	on, off, both := strings.Cut(times, "/")
	switch *s = (shape{Kind: sim.ShapeKind(kind)}); {
	case kind == "steady" && !timed:
		s.Kind = sim.Steady
	case s.Kind == sim.Ramp && !timed:
	case s.Kind == sim.Wave && timed:
		s.Period, err = timespan.Parse(times)
	case s.Kind == sim.OnOff && both:
		var offErr error
		s.On, err = timespan.Parse(on)
		s.Period, offErr = timespan.Parse(off)
		s.Period, err = s.Period+s.On, cmp.Or(err, offErr)
	default:
		err = fmt.Errorf("%.40q: want wave:PERIOD, ramp or on-off:ON/OFF, such as wave:1m or on-off:5s/25s", text)
	}
	return err
}

type (
	costMix     sim.Mix[int64]
	durationMix sim.Mix[time.Duration]
)

func (m *costMix) UnmarshalText(text []byte) error {
	mix, err := parseMix(string(text), func(count string) (int64, error) {
		r, err := policy.ParseRate(count + "/s")
		if err != nil {
			return 0, fmt.Errorf("%.40q: want a whole number, such as 100 or 4k", count)
		}
		return r.Count, nil
	})
	*m = costMix(mix)
	return err
}

func (m *durationMix) UnmarshalText(text []byte) error {
	mix, err := parseMix(string(text), timespan.Parse)
	*m = durationMix(mix)
	return err
}

// parseMix reads LEAST[-MOST][:PERCENT], with commas between several. Those
// need their percentages, so that 1,000 is not taken for a 1 and a 0.
func parseMix[T ~int64](text string, parse func(string) (T, error)) (mix sim.Mix[T], err error) {
	var total float64
	for item := range strings.SplitSeq(text, ",") {
		values, weight, weighed := strings.Cut(item, ":")
		least, most, isRange := strings.Cut(values, "-")
		if !isRange {
			most = least
		}
		share := part(1)
		if weighed {
			err = share.UnmarshalText([]byte(weight))
		}
		from, fromErr := parse(least)
		to, toErr := parse(most)
		if err := cmp.Or(fromErr, toErr, err); err != nil {
			return nil, err
		}
		mix, total = append(mix, sim.Range[T]{Least: from, Most: to, Weight: float64(share)}), total+float64(share)
	}
	if total < 0.989 || total > 1.011 { // three times 33% will do
		return nil, fmt.Errorf("%.40q: the parts add up to %s%%: want 100%%, as in A:90%%,B:10%%", text, strconv.FormatFloat(100*total, 'g', 4, 64))
	}
	return mix, nil
}
