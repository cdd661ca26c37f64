// Package link keeps the state of a node's way to the ledger: which batches are on
// their way, how long answers take, whether the far end is failing, and what its
// clock shows. It does not know what a batch holds, nor what carries it.
package link

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

type micros = allocation.Micros

// ProbeEvery is how often a line that is down is tried again.
const ProbeEvery = allocation.Second

const (
	// maxFlights bounds the batches on their way. A batch that is not full waits for
	// the one before it, or for spacing, and gathers asks meanwhile.
	maxFlights = 4
	spacing    = 2 * allocation.Millisecond
	// baseLife is how long the best round trip stands for that of an idle ledger.
	baseLife = 30 * allocation.Second
)

// A Line leads to one ledger, such as a Redis primary, and has that ledger's breaker.
//
// Any failed batch opens the breaker. Only a probe is then sent, once a second, until
// one is answered. Down, SlowerThan and Quickest are safe for concurrent use; calls of
// the other methods must not overlap.
type Line struct {
	down     atomic.Bool
	oldest   atomic.Int64 // when the first batch that is still on its way was sent
	quickest atomic.Int64 // of roundTrips

	flights  []flight
	lastSent micros
	answered int64 // the latest Seq that was
	probeAt  micros
	hasteAt  micros // when a probe may next go ahead of its time

	roundTrips      [3]micros // the last ones, latest first
	base, baseUntil micros
}

type flight struct {
	seq  int64
	sent micros
}

// NewLine returns a line that is up.
func NewLine() *Line {
	l := new(Line)
	l.oldest.Store(int64(allocation.Never))
	return l
}

// Down reports whether the breaker is open.
func (l *Line) Down() bool { return l.down.Load() }

// Quickest returns the best of the last few round trips.
func (l *Line) Quickest() allocation.Micros { return micros(l.quickest.Load()) }

// SlowerThan reports whether there is no hope of an answer in time: the last answers
// all came later, or a batch ahead is already too late.
func (l *Line) SlowerThan(patience, now allocation.Micros) bool {
	return l.Quickest() > patience || now-micros(l.oldest.Load()) > patience
}

// Busy reports whether a batch is on its way.
func (l *Line) Busy() bool { return len(l.flights) > 0 }

// SendAt returns when the next batch may go. For a distant ledger, those that are not
// full are spread over the round trip.
func (l *Line) SendAt(full bool) allocation.Micros {
	switch n := len(l.flights); {
	case n >= maxFlights || (n > 0 && l.Down()):
		return allocation.Never
	case l.Down():
		return l.probeAt
	case n == 0 || full:
		return 0
	case n == 1:
		return l.lastSent + spacing
	default:
		return l.lastSent + max(spacing, l.Quickest()/(maxFlights-1))
	}
}

// Sent notes a batch, which must come back once, through Answered or Failed.
func (l *Line) Sent(seq int64, now allocation.Micros) {
	l.flights, l.lastSent, l.probeAt = append(l.flights, flight{seq, now}), now, now+ProbeEvery
	l.oldest.Store(int64(l.flights[0].sent))
}

func (l *Line) land(seq int64) (sent micros) {
	i := slices.IndexFunc(l.flights, func(f flight) bool { return f.seq == seq })
	sent = l.flights[i].sent
	l.flights = slices.Delete(l.flights, i, i+1)
	if len(l.flights) == 0 {
		l.oldest.Store(int64(allocation.Never))
	} else {
		l.oldest.Store(int64(l.flights[0].sent))
	}
	return sent
}

// Answered closes the breaker, and reports whether it was open. queueing is by how much
// the round trip exceeded that of an idle ledger.
func (l *Line) Answered(seq int64, now allocation.Micros) (queueing allocation.Micros, wasDown bool) {
	roundTrip := now - l.land(seq)
	l.answered = max(l.answered, seq)
	copy(l.roundTrips[1:], l.roundTrips[:])
	l.roundTrips[0] = roundTrip
	l.quickest.Store(int64(slices.Min(l.roundTrips[:])))
	if roundTrip <= l.base || now >= l.baseUntil {
		l.base, l.baseUntil = roundTrip, now+baseLife
	}
	return roundTrip - l.base, l.down.Swap(false)
}

// Failed opens the breaker, unless a later batch has been answered, and reports whether
// that is a change. One lost connection is no outage, so the first probe goes at once,
// unless the breaker has just been open.
func (l *Line) Failed(seq int64, now allocation.Micros) (wentDown bool) {
	if l.land(seq); seq < l.answered || l.down.Swap(true) {
		return false
	}
	l.probeAt = max(now, l.hasteAt)
	l.Hasten(now)
	return true
}

// Trip opens the breaker of a line that has to prove itself, and has a probe go at once.
func (l *Line) Trip() {
	l.down.Store(true)
	l.probeAt = 0
}

// Hasten brings the next probe forward, at most once a second.
func (l *Line) Hasten(now allocation.Micros) {
	if l.Down() && now >= l.hasteAt {
		l.probeAt, l.hasteAt = now, now+ProbeEvery
	}
}
