package allocation

import "testing"

const interval = 200 * Millisecond

// offer adds the same traffic for 20 intervals.
func offer(d *Demand, requests int64, cost Tokens) {
	for range 20 {
		d.Add(requests, Tokens(requests)*cost)
		d.Update(d.updated+interval, interval)
	}
}

func TestDemandFollowsTheTraffic(t *testing.T) {
	d := NewDemand(0)
	offer(&d, 1, 3)
	if d.Busy() || d.Want() != 0 {
		t.Errorf("a sparse key wants %d", d.Want())
	}
	offer(&d, 100, 3)
	if rate, want := d.PerSecond(interval), d.Want(); !d.Busy() || rate != 1500 || d.MeanCost() != 3 || want <= 300 || want > 900 {
		t.Errorf("300 tokens an interval read as %d a second at %d each, and want %d", rate, d.MeanCost(), want)
	}
	offer(&d, 0, 0)
	if d.Busy() || d.Want() != 0 {
		t.Errorf("an idle key wants %d", d.Want())
	}
}

func TestOnlySmallLimitsHaveAFloor(t *testing.T) {
	d := NewDemand(0)
	offer(&d, 100, 1)
	if small, large := d.Floor(1, 8), d.Floor(200, 8); small < 8 || large != 0 {
		t.Errorf("the floors are %d for a slow refill and %d for a quick one", small, large)
	}
}
