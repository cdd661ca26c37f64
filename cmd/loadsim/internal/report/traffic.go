package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/sim"
)

// describeVariety tells how a load varies, in clauses that each begin with a comma.
func describeVariety(t *sim.Traffic) (text string) {
	trough := amount(t.Shape.Trough*t.Load) + " a second"
	switch s := t.Shape; s.Kind {
	case sim.Wave:
		text = fmt.Sprintf(", falling to %s in waves of %s", trough, span(s.Period))
	case sim.Ramp:
		text = ", reached by a ramp from " + trough
	case sim.OnOff:
		text = fmt.Sprintf(", on for %s and then at %s for %s", span(s.On), trough, span(s.Period-s.On))
	}
	return text + describeMix(", costing ", t.Costs, count) + describeMix(", lasting ", t.Lasts, span)
}

func describeMix[T ~int64](lead string, mix sim.Mix[T], spell func(T) string) string {
	if len(mix) == 0 {
		return ""
	}
	var items []string
	for _, r := range mix {
		item := spell(r.Least)
		if r.Most != r.Least {
			item += " to " + spell(r.Most)
		}
		if len(mix) > 1 {
			item += " (" + amount(100*r.Weight) + "%)"
		}
		items = append(items, item)
	}
	return lead + strings.Join(items, " or ")
}

func describeRTT(c *sim.Config) string {
	if len(c.NodeRTTs) == 0 {
		return "round trip " + span(cmp.Or(c.RTT, time.Millisecond))
	}
	var trips []string
	for _, rtt := range c.NodeRTTs {
		trips = append(trips, span(rtt))
	}
	return "round trips " + strings.Join(trips, "/") + " by node"
}
