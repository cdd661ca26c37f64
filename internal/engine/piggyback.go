package engine

import "github.com/weir/weir/localbucket"

// A piggyback is the reports that wait for a line's next batch. They all go with the first
// that must, so a call that cannot wait for the interval's end takes that one's place.
type piggyback struct {
	keys     []*localbucket.Bucket
	deadline micros // for that batch, or never
}

func (p *piggyback) leaveBy(deadline micros) { p.deadline = min(p.deadline, deadline) }

// A dispatcher is the driver as a localbucket.Dispatcher.
type dispatcher struct{ *Driver }

func (d dispatcher) Enqueue(turn *localbucket.Turn) { d.enqueue(turn) }

func (d dispatcher) Piggyback(turn *localbucket.Turn, deadline micros) {
	p := &d.routes[turn.ID().Tag()].reports
	p.keys = append(p.keys, turn.Bucket())
	p.leaveBy(deadline)
}

// gather puts a line's waiting reports in its queue.
func (d *Driver) gather(l *line, now micros) {
	const mostKept = 4096 // after a flood
	keys := l.reports.keys
	for _, b := range keys {
		d.visit(b, now, func(turn *localbucket.Turn) {
			if turn.StopWaiting() {
				d.enqueue(turn)
			}
		})
	}
	if clear(keys); cap(keys) > mostKept {
		keys = nil
	}
	l.reports = piggyback{keys[:0], never}
}

// nextReport returns the first deadline that is still to come.
func (d *Driver) nextReport(now micros) micros {
	next := never
	for _, l := range d.lines {
		if l.reports.deadline > now {
			next = min(next, l.reports.deadline)
		}
	}
	return next
}
