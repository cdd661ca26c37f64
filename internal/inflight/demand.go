package inflight

// busyTurnover is how many of a key's requests must end or be denied in a lease
// interval for a lease to be cheaper than asking. Arrivals alone are not enough: slots
// that are only filling up are never reused, and a spare one is denied to another node.
const busyTurnover = 2

// A demand estimates how many slots one key would use on a node if nothing were denied.
type demand struct {
	since                   micros // the start of the interval being counted
	admitted, denied, ended int64
	peak                    int64

	// Each interval halves the weight of the past in these two.
	turnover, slots float64
	arrivals        int64 // in the last interval
}

func (d *demand) admit(running int64) { d.admitted, d.peak = d.admitted+1, max(d.peak, running) }

// estimate returns the demand, or zero if the key is too quiet to lease.
func (d *demand) estimate(running int64, now micros) int64 {
	if elapsed := now - d.since; elapsed >= leaseInterval {
		intervals := float64(elapsed) / float64(leaseInterval)
		*d = demand{
			since: now, peak: running, arrivals: d.admitted + d.denied,
			turnover: (d.turnover + float64(d.ended+d.denied)) / (2 * intervals),
			slots:    (d.slots + float64(d.current())) / 2,
		}
	}
	arrivals := max(d.arrivals, d.admitted+d.denied)
	if arrivals == 0 || (d.turnover < busyTurnover && d.ended+d.denied < 2*busyTurnover) {
		return 0
	}
	// Traffic that has moved to another node gives up its slots without the average's delay.
	return min(max(int64(d.slots+0.5), d.current()), running+arrivals)
}

// current scales the peak by the part that was denied. Requests that outlast the
// interval can have added no more than their number.
func (d *demand) current() int64 {
	if d.admitted == 0 {
		return d.peak + d.denied
	}
	return d.peak + min(d.denied, d.peak*d.denied/d.admitted)
}
