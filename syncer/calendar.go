package syncer

import (
	"time"

	"github.com/weir/weir/allocation"
)

// calendars works out calendar windows for the script, which knows no time
// zones. The script picks among them by its own clock, so a wrong estimate of
// that clock can cost a round trip but never change an answer.
type calendars struct {
	around allocation.Micros // the estimate
	known  []calendar
}

type calendar struct {
	zone     *time.Location
	period   allocation.Micros
	startsOn int
	edges    [6]allocation.Micros
}

func followsCalendar(t *allocation.Tier) bool {
	return t.Kind == allocation.FixedWindow && t.Zone != nil
}

// edges returns the bounds of the tier's current window, and of two on either side. The
// script may find itself in any but the outermost.
func (c *calendars) edges(t *allocation.Tier) [6]allocation.Micros {
	for _, known := range c.known {
		if known.zone == t.Zone && known.period == t.Period && known.startsOn == t.StartsOn {
			return known.edges
		}
	}
	start, end := t.Window(c.around)
	before, _ := t.Window(start - 1)
	_, after := t.Window(end)
	first, _ := t.Window(before - 1)
	_, last := t.Window(after)
	edges := [6]allocation.Micros{first, before, start, end, after, last}
	c.known = append(c.known, calendar{t.Zone, t.Period, t.StartsOn, edges})
	return edges
}

// calendarSpan returns the time that the edges of all a call's calendars cover.
func (x *exchange) calendarSpan(c *call) (from, to allocation.Micros) {
	to = allocation.Never
	for i := range c.indexes(syncPart) {
		tiers := x.batch.Syncs[i].Tiers
		for j := range tiers {
			if followsCalendar(&tiers[j]) {
				edges := x.calendars.edges(&tiers[j])
				from, to = max(from, edges[1]), min(to, edges[len(edges)-2])
			}
		}
	}
	return from, to
}
