package tuning

import (
	"math"
	"time"

	"github.com/weir/weir/sim"
)

// A stretch is at least this long, and has at least this many requests that the exact
// limiter admits. Among fewer, one request would look like a large error.
const (
	stretchTime     = 20 * time.Second
	stretchRequests = 100
)

// A Stretch is a part of a run, and the fleet's error in it.
type Stretch struct {
	From, To time.Duration
	Error    float64
}

// WorstStretch returns the stretch whose error is furthest from zero. Early gains and
// late losses cancel in a run's total, and a lag fades in it as the run gets longer.
// In a stretch they do neither. A run with too little in it is one stretch.
func WorstStretch(r *sim.Result) Stretch {
	slots, length := r.Timeline.Slots, r.Timeline.Slot
	worst, found := Stretch{To: r.Duration, Error: r.Error}, false
	var admitted, exact, requests int64
	add := func(s *sim.Slot, sign int64) {
		admitted, exact, requests = admitted+sign*s.Admitted, exact+sign*s.Exact, requests+sign*(s.Requests-s.ExactDenied)
	}
	for from, to := 0, 0; from < len(slots); from++ {
		enough := func() bool { return time.Duration(to-from)*length >= stretchTime && requests >= stretchRequests }
		for ; to < len(slots) && !enough(); to++ {
			add(&slots[to], 1)
		}
		if !enough() {
			break
		}
		if e := float64(admitted-exact) / float64(max(exact, 1)); !found || math.Abs(e) > math.Abs(worst.Error) {
			worst, found = Stretch{time.Duration(from) * length, min(time.Duration(to)*length, r.Duration), e}, true
		}
		add(&slots[from], -1)
	}
	return worst
}

// fineSlot returns a slot in which a long run's stretches show, or zero if the usual one will do.
func fineSlot(run time.Duration) time.Duration {
	const usualSlots, mostSlots, step = 300, 2500, stretchTime / 2
	if run <= usualSlots*step {
		return 0
	}
	return (run / mostSlots).Truncate(step) + step
}
