package exact

import "math/bits"

// A wide is an unsigned 128-bit integer. The largest limit, in millionths of a
// token and times the longest period, takes 116 bits; math/big would hold it
// too, but would take most of a run's time.
type wide struct{ hi, lo uint64 }

func product(a, b int64) wide { return wide{lo: uint64(a)}.times(b) }

func (w wide) times(n int64) wide {
	hi, lo := bits.Mul64(w.lo, uint64(n))
	return wide{hi + w.hi*uint64(n), lo}
}

func (w wide) plus(v wide) wide {
	lo, carry := bits.Add64(w.lo, v.lo, 0)
	return wide{w.hi + v.hi + carry, lo}
}

// over returns by how much w exceeds v, or zero.
func (w wide) over(v wide) wide {
	lo, borrow := bits.Sub64(w.lo, v.lo, 0)
	hi, borrow := bits.Sub64(w.hi, v.hi, borrow)
	if borrow > 0 {
		return wide{}
	}
	return wide{hi, lo}
}

func (w wide) float() float64 { return float64(float64(w.hi)*0x1p64) + float64(w.lo) }
