package localbucket

import "math"

// A cadence is the usual time between a key's requests on this node. One short gap alone says
// little: of requests that come at random once a second, a tenth follow the last within 100 ms.
//
// It is a logarithm, with stepsPerDoubling. The leading bits of a float32 are just that.
type cadence uint8

const (
	stepsPerDoubling    = 4
	floatOne, stepShift = 0x3f800000, 21

	// unheard is the cadence of a key before its first request, and slowest that just after.
	unheard, slowest cadence = math.MaxUint8, math.MaxUint8 - 1
)

// after takes in the time from the last request to a new one. The cadence moves halfway to that
// gap, and at least to four times the gap, so that a sudden flood shows at once.
func (c cadence) after(gap micros) cadence {
	if c == unheard {
		return slowest
	}
	steps := int(math.Float32bits(float32(gap+1))-floatOne) >> stepShift
	return cadence(min((int(c)+steps+1)/2, steps+2*stepsPerDoubling))
}

// gap returns the time, in microseconds.
func (c cadence) gap() float64 {
	return float64(math.Float32frombits(uint32(c)<<stepShift + floatOne))
}
