package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
)

// What the promise about requests in flight leaves out. It follows from the faults
// alone, so a node that stops renewing its slots for no reason is not excused.
const (
	// slotLife is how long Redis keeps the slots of a node that it does not hear from.
	slotLife = 5 * time.Second
	// A node may lose its slots once it has been out of touch for longOutage, where each
	// fault counts for the lostRenewal that it can cost beside its own length.
	longOutage  = 3 * time.Second
	lostRenewal = time.Second
)

// A slotAudit replays the requests that took a slot, in order of time, to find the
// most by which any key was over its cap, fallbacks aside.
type slotAudit struct {
	faults   []Fault
	duration time.Duration // of the load
	started  queue[flight]
	keys     map[*scoredKey]*flights
}

// A flight is one request that held a slot.
type flight struct {
	charge
	node                int
	offered, start, end time.Duration
	fallback            bool
}

// flights are those of one key that may still be running.
type flights struct {
	running queue[*flight] // by their ends
	count   int64
	limit   int64 // the largest that the key has had

	// all are those and the ones that the promise leaves out.
	all      queue[struct{}]
	allCount int64
}

func (a *slotAudit) admit(c *charge, o *offer, d *Decision) {
	if c.whole.InFlight > 0 {
		start := max(d.Started, o.at).Truncate(time.Microsecond) // as the nodes' clocks do
		a.started.push(allocation.ToMicros(start), flight{*c, o.node, o.at, start, start + d.Delay + o.lasts, d.Fallback})
	}
}

func (a *slotAudit) replay(upTo micros) {
	for a.started.due(upTo) {
		now, f := a.started.pop()
		key := a.keys[f.key]
		if key == nil {
			key = new(flights)
			a.keys[f.key] = key
		}
		if a.gauge(key, &f); f.fallback {
			continue
		}
		key.running.push(allocation.ToMicros(f.end), &f)
		key.count, key.limit = key.count+1, max(key.limit, f.whole.InFlight)
		for ; key.running.due(now); key.count-- {
			key.running.pop()
		}
		if key.count > key.limit {
			a.dropExcused(key, f.start)
		}
		if over := key.count - key.limit; over > f.rule.overCap {
			f.rule.overCap, f.rule.deepestAt = over, now
		}
	}
}

// gauge counts a request among all that run, until it ends or its process does.
func (a *slotAudit) gauge(key *flights, f *flight) {
	end := f.end
	for _, fault := range a.faults {
		if fault.is(Crash, Leave, Restart) && fault.affects(f.node) && f.offered <= fault.From {
			end = min(end, max(fault.From, f.start))
		}
	}
	for ; key.all.due(allocation.ToMicros(f.start)); key.allCount-- {
		key.all.pop()
	}
	key.all.push(allocation.ToMicros(end), struct{}{})
	key.allCount++
	f.rule.peakInFlight = max(f.rule.peakInFlight, key.allCount)
	f.rule.meanInFlight += max(min(end, a.duration)-f.start, 0).Seconds() / a.duration.Seconds()
}

func (a *slotAudit) dropExcused(key *flights, now time.Duration) {
	var kept flights
	for key.running.due(allocation.Never) {
		if end, f := key.running.pop(); !a.excuses(f, now) {
			kept.running.push(end, f)
			kept.count++
		}
	}
	key.running, key.count = kept.running, kept.count
}

// excuses reports whether a request has died with its process, or may have lost its slot.
func (a *slotAudit) excuses(f *flight, now time.Duration) bool {
	var outOfTouch time.Duration
	return slices.ContainsFunc(a.faults, func(fault Fault) bool {
		switch {
		case fault.losesData():
			lost := max(fault.From, fault.To)
			return lost <= now && f.start < lost+slotLife
		case !fault.affects(f.node) || fault.From > now:
		case fault.is(Crash, Leave, Restart):
			return f.offered <= fault.From
		case fault.is(Pause, Isolate, RedisDown, RedisSilent, RedisSlow, Lossy):
			until := min(cmp.Or(fault.To, now)+lostRenewal, now)
			outOfTouch += max(until-max(fault.From, f.start-slotLife), 0)
		}
		return outOfTouch >= longOutage
	})
}
