package main

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/weir/weir/internal/timespan"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// These types read a flag's value as the rest of Weir reads it.
type (
	rate      policy.Rate
	tolerance policy.Tolerance
	algorithm policy.Algorithm
	fault     sim.Fault
)

func (r *rate) UnmarshalText(text []byte) error {
	parsed, err := policy.ParseRate(string(text))
	*r = rate(parsed)
	return err
}

func (t *tolerance) UnmarshalText(text []byte) error {
	parsed, err := policy.ParseTolerance(string(text))
	*t = tolerance(parsed)
	return err
}

func (a *algorithm) UnmarshalText(text []byte) error {
	parsed, err := policy.ParseAlgorithm(string(text))
	*a = algorithm(parsed)
	return err
}

func (f *fault) UnmarshalText(text []byte) error {
	parsed, err := sim.ParseFault(string(text))
	*f = fault(parsed)
	return err
}

type mode policy.Mode

func (m *mode) UnmarshalText(text []byte) error {
	if *m = mode(strings.ToLower(strings.TrimSpace(string(text)))); *m != mode(policy.Bounded) && *m != mode(policy.Approximate) {
		return fmt.Errorf("%.40q: want bounded or approximate", text)
	}
	return nil
}

// durations lets every flag of time take days and weeks too.
func durations() kong.Option {
	return kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		var text string
		if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
			return err
		}
		d, err := timespan.Parse(text)
		target.SetInt(int64(d))
		return err
	}))
}

// givenFlags returns the names of the flags that were typed. It refuses a second
// value for a flag that holds one, which would silently replace the first.
func givenFlags(command *kong.Context) (map[string]bool, error) {
	given := make(map[string]bool)
	for _, step := range command.Path {
		if flag := step.Flag; flag != nil {
			if given[flag.Name] && !flag.IsCumulative() && !flag.IsBool() {
				return nil, fmt.Errorf("--%s is given twice, and takes one value: remove one of them", flag.Name)
			}
			given[flag.Name] = true
		}
	}
	return given, nil
}

// perSecond is a frequency above zero, typed as a number or as a rate.
type perSecond float64

func (p *perSecond) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(string(text)), "/s"), 64)
	if err != nil {
		if r, err := policy.ParseRate(string(text)); err == nil && r.Count > 0 {
			n = float64(r.Count) / r.Per.Seconds()
		}
	}
	if !(n > 0) || math.IsInf(n, 0) {
		return fmt.Errorf("%.40q: want a number a second or a rate, above zero, such as 3000, 3000/s or 10k/min", text)
	}
	*p = perSecond(n)
	return nil
}

// part is from 0 to 1, typed as such or as a percentage.
type part float64

func (p *part) UnmarshalText(text []byte) error {
	number, isPercent := strings.CutSuffix(strings.TrimSpace(string(text)), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if isPercent {
		n /= 100
	}
	if err != nil || !(n >= 0 && n <= 1) {
		return fmt.Errorf("%.40q: want a part from 0 to 1, such as 0.9 or 90%%", text)
	}
	*p = part(n)
	return nil
}

// percent is a part that must be typed as a percentage, since 0.5 could be either.
type percent float64

func (p *percent) UnmarshalText(text []byte) error {
	parsed, err := policy.ParseTolerance(string(text))
	if err != nil {
		return fmt.Errorf("%.40q: want a percentage from 0%% to 100%%, such as 0.5%%", text)
	}
	*p = percent(parsed)
	return nil
}

// within names a flag whose value is out of range. NaN always is.
func within[T cmp.Ordered](flag string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("--%s is %v: want %v to %v", flag, value, least, most)
}
