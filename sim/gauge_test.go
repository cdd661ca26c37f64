package sim

import (
	"testing"

	"github.com/weir/weir/allocation"
)

func TestTheGaugeFindsTheBusiestSecondAndStretch(t *testing.T) {
	var g gauge
	for _, b := range []struct {
		second micros
		syncs  int
	}{{-1, 900}, {0, 50}, {0, 10}, {19, 40}, {20, 55}, {21, 25}, {1000, 30}, {1021, 58}} {
		batch := &allocation.Batch{Heartbeat: new(allocation.Heartbeat), Syncs: make([]allocation.Sync, b.syncs)}
		g.count(batch, &allocation.Reply{Results: make([]allocation.Result, b.syncs)}, b.syncs, 0, b.second*allocation.Second)
	}
	// The warm-up does not count. The busiest second is 0, and the busiest stretch is 2 to 21.
	if want := (StorePeak{Ops: 62, Batches: 2, SustainedOps: 123.0 / 20, Records: 58, Bytes: 58 * recordBytes}); g.peak != want {
		t.Errorf("got %+v, want %+v", g.peak, want)
	}
}
