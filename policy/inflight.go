package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// maxInFlight keeps the square of a cap exact in Lua's doubles.
const maxInFlight = 10_000_000

func capsInFlight(l Limit) bool { return l.InFlight != 0 }

// CapsInFlight reports whether the rule's limits, or any plan's, have an InFlight tier.
func (r *Rule) CapsInFlight() bool { return r.inFlightField() != "" }

// inFlightField returns the field of the first such limits, or nothing.
func (r *Rule) inFlightField() string {
	if slices.ContainsFunc(r.Limits, capsInFlight) {
		return "limits"
	}
	for _, name := range slices.Sorted(maps.Keys(r.Plans)) {
		if slices.ContainsFunc(r.Plans[name], capsInFlight) {
			return "plans." + name
		}
	}
	return ""
}

func (l Limit) validateInFlight() error {
	switch {
	case l != Limit{InFlight: l.InFlight}:
		return errors.New("in_flight is a limit of its own; write it beside the rate, as in [100/s, {in_flight: 3}]")
	case l.InFlight < 0 || l.InFlight > maxInFlight:
		return within("in_flight", fmt.Errorf("%d is out of range; a cap is from 1 to %d requests", l.InFlight, maxInFlight))
	}
	return nil
}

// validateInFlight refuses a cap that the rule could not keep.
func (r *Rule) validateInFlight() error {
	switch field := r.inFlightField(); {
	case field == "":
	case r.Match.Domain != "":
		return faultf(field, "in_flight needs to see a request end, and Envoy's rate limit service never does; "+
			"apply the rule in the middleware or with weir serve --upstream")
	case r.MaxWait != nil && *r.MaxWait == 0:
		return faultf(field, "only Redis knows whether an in_flight slot is free, and max_wait: 0 never waits for Redis; remove max_wait")
	}
	return nil
}
