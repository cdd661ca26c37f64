package node

import (
	"context"
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
)

// An outcome is what a decision meant for its request.
type outcome uint8

const (
	allowed outcome = iota
	denied
	degraded
	shadowed
	outcomes
)

const (
	// fromStandIn counts what a peer decided in Redis's place, by whatever means.
	fromStandIn = localbucket.FromEstimate + 1
	sources     = fromStandIn + 1
	// sampleEvery is how many decisions of a kind pass for each one that is timed.
	sampleEvery = 256
	// unsampled stands for the start of a decision that queued by choice.
	unsampled time.Duration = -1
)

// counts is a rule's decisions, in stripes so that cores do not share a cache line.
type counts struct {
	stripes []stripe
	shift   uint8
}

type stripe [8][outcomes]atomic.Uint64 // by source; 256 bytes

func newCounts() counts {
	width := min(bits.Len(uint(16*runtime.GOMAXPROCS(0)-1)), 8)
	return counts{stripes: make([]stripe, 1<<width), shift: uint8(64 - width)}
}

// add counts a decision, and returns its number in its stripe. Go does not say which
// core is running, but the address of a stack variable tells goroutines apart.
func (c *counts) add(source localbucket.Source, o outcome) uint64 {
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local))) >> 11
	return c.stripes[stack*0x9e3779b97f4a7c15>>(c.shift&63)][source&7][o%outcomes].Add(1)
}

func (c *counts) sum(source localbucket.Source, o outcome) (n uint64) {
	for i := range c.stripes {
		n += c.stripes[i][source][o].Load()
	}
	return n
}

func sourceOf(r *engine.Result) localbucket.Source {
	if r.StandIn && !r.Guess() {
		return fromStandIn
	}
	return r.Source
}

func (d *Decision) outcome() outcome {
	switch {
	case !d.Allowed:
		return denied
	case !d.OverLimit:
		return allowed
	case d.Shadow:
		return shadowed
	default:
		return degraded
	}
}

// record does all that follows a final decision, which began at an instant of the node's clock.
func (r *Rule) record(ctx context.Context, d *Decision, source localbucket.Source, key string, cost int64, began time.Duration) {
	if d.Reason == ReasonTooManyInFlight {
		r.state.slotDenials.Add(1)
	}
	o := d.outcome()
	if n := r.state.counts.add(source, o); d.Borrowed || r.state.notable(o, n) {
		r.announce(ctx, d, source, key, cost, began, n)
	}
}

// notable reports whether the nth decision of a kind is one to announce.
func (s *ruleState) notable(o outcome, n uint64) bool {
	return n%sampleEvery == 1 || s.activity.Wants(o != allowed, n) || s.node.onDecision != nil
}

// announce tells of a decision to whichever of the metrics, the activity and the user wants it.
func (r *Rule) announce(ctx context.Context, d *Decision, source localbucket.Source, key string, cost int64, began time.Duration, n uint64) {
	s := r.state
	if d.Borrowed {
		s.borrowed.Add(1)
	}
	if n%sampleEvery == 1 && began != unsampled {
		s.node.metrics.checkSeconds[source].Observe((time.Since(s.node.epoch) - began).Seconds())
	}
	if unusual := d.outcome() != allowed; s.activity.Wants(unusual, n) {
		s.activity.Record(activity.Decision{Key: key, Cost: cost, Limiter: r.limiter, Allowed: d.Allowed, Guess: d.Guess, Unusual: unusual}, s.node.now())
	}
	if s.node.onDecision != nil {
		s.node.onDecision(Event{Key: key, Cost: cost, Decision: *d, Context: ctx})
	}
}
