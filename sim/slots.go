package sim

import (
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
)

// stepSlots is step for the table of requests in flight.
func (p *process) stepSlots() {
	batches, next := p.slots.Step(p.clock())
	if next != allocation.Never {
		p.stepAt = min(p.stepAt, max(p.when(next), p.world.now+1))
	}
	for _, b := range batches {
		p.exchangeSlots(b)
	}
}

// exchangeSlots is exchange for a batch of slots.
func (p *process) exchangeSlots(b *inflight.Batch) {
	w, landed := p.world, false
	land := func(grants []inflight.Grant) {
		p.do(func() {
			switch {
			case landed:
			case grants == nil:
				p.slots.Fail(b, p.clock())
			default:
				p.slots.Complete(b, grants, p.clock())
			}
			landed = true
		})
	}
	w.at(p.when(b.Deadline), func() { land(nil) })
	w.carryRedis(p.node, func() {
		var grants []inflight.Grant
		if !w.suffers(p.node, RedisDown) {
			grants = w.redis.applySlots(b, w.now)
			w.gauge.countSlots(b, w.redis.slots.Len(), w.now)
		}
		w.carryRedis(p.node, func() { land(grants) })
	})
}

func (r *redis) applySlots(b *inflight.Batch, now micros) []inflight.Grant {
	if r.interceptSlots != nil {
		b = r.interceptSlots(b)
	}
	r.batches++
	r.ops += int64(len(b.Reports))
	return r.slots.Apply(b, r.epoch+now)
}

// hold releases an admitted request's slot, if it has one, once the request has lasted its time.
func (p *process) hold(slot *inflight.Claim, lasts time.Duration) {
	if slot != nil {
		w := p.world
		w.slotsUntil = max(w.slotsUntil, w.now+allocation.ToMicros(lasts))
		p.after(allocation.ToMicros(lasts), func() { p.slots.Release(slot, p.clock()) })
	}
}
